"""The variables that tell any launcher where an MPI job's ranks go.

Variables, and not flags, since a launcher ignores those of other makers, and since they also reach the `mpirun` in a
site's own line or in a user's script.
"""

import re
import shlex
from collections.abc import Mapping

from sweepery.tasks.programs.mpi.placement import Placement, nodes_of

# Left alone, every mpirun binds its first rank to core 0.
UNBOUND = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "I_MPI_PIN": "0",
    "MV2_ENABLE_AFFINITY": "0",
}
CROWDED = {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}

# What describes the pilot's own job or launch, and would be taken for the point's.
_OF_THE_PILOT = re.compile(
    r"PMI_.*|PMIX_(?!MCA_).*|OMPI_COMM_WORLD_.*|(I_MPI_)?HYDRA_(BOOTSTRAP|LAUNCHER).*"
    r"|(OMPI_MCA_plm_slurm|PRTE_MCA_plm_slurm)_args|SRUN_CPUS_PER_TASK"
    r"|SLURM_(NTASKS.*|NPROCS|NNODES|JOB_NUM_NODES|CPUS_PER_TASK|TRES_PER_TASK|CPU_BIND.*|MEM_PER_.*|PROCID|MPI_TYPE)"
)
# What a node has of its own, or what its scheduler gives each process.
_OF_A_NODE = re.compile(
    r"HOSTNAME|HOST|TMP|TEMP|TMPDIR|XDG_RUNTIME_DIR|SSH_.*|_|SHLVL|OLDPWD|(BASH|SHELL)OPTS|UID|EUID|PPID"
    r"|SLURM_(?!CONF$).*|SLURMD_.*|SRUN_.*|PBS_.*|LSB_.*|LS_.*|SGE_(?!ROOT$|CELL$|\w+_PORT$).*|PE_HOSTFILE|NCPUS|QUEUE"
    r"|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)


def exports(environment: Mapping[str, str]) -> str:
    """Lines of shell that set these variables."""
    named = (name for name in environment if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII))
    return "".join(f"export {name}={shlex.quote(environment[name])}\n" for name in named)


def for_other_nodes(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that mean the same on every node, such as those of loaded modules."""
    return {name: value for name, value in environment.items() if not _OF_A_NODE.fullmatch(name)}


def without_the_pilots(environment: Mapping[str, str]) -> dict[str, str]:
    own_choice = {name: value for name, value in environment.items() if name == "SLURM_MPI_TYPE" and value != "none"}
    return {name: value for name, value in environment.items() if not _OF_THE_PILOT.fullmatch(name)} | own_choice


def for_launcher(placement: Placement, hostfile: str, slurm_hostfile: str, agent: str) -> dict[str, str]:
    """`agent` is a program that runs a command on another node, as rsh does."""
    spans = len(nodes_of(placement)) > 1
    open_mpi = {  # version 5 has PRTE_MCA_ and prte in place of OMPI_MCA_ and orte, and ssh in place of rsh
        "ras": "^slurm,gridengine,tm,pbs,lsf",  # or it would take the whole job for its own
        "plm": "rsh",
        "plm_rsh_agent": agent,
        "plm_rsh_disable_qrsh": "1",
        "plm_rsh_no_tree_spawn": "1",  # the agent is on this node alone
        "orte_default_hostfile": hostfile,
        "orte_keep_fqdn_hostnames": "1",
        "orte_leave_session_attached": "1",  # a scheduler ends a daemon that detaches
    }
    variables = {f"OMPI_MCA_{name}": value for name, value in open_mpi.items()}
    for name, value in (open_mpi | {"plm": "ssh"}).items():
        variables[f"PRTE_MCA_{name.replace('orte', 'prte').replace('rsh_', 'ssh_', 1)}"] = value
    variables |= {
        "OMPI_MCA_rmaps_base_mapping_policy": "slot",
        "PRTE_MCA_rmaps_default_mapping_policy": "slot",
        "OMPI_MCA_if_base_do_not_resolve": "1",  # a scheduler's name for a node need not be a host name
    }
    if placement["crowded"]:
        variables["OMPI_MCA_mpi_yield_when_idle"] = "1"
    for prefix in ("HYDRA_", "I_MPI_HYDRA_"):
        variables |= {f"{prefix}HOST_FILE": hostfile, f"{prefix}BOOTSTRAP": "rsh" if spans else "fork"}
        variables[f"{prefix}BOOTSTRAP_EXEC"] = agent
    variables["I_MPI_JOB_RESPECT_PROCESS_PLACEMENT"] = "0"
    return variables | {
        "SLURM_HOSTFILE": slurm_hostfile,
        "SLURM_DISTRIBUTION": "arbitrary",
        # Steps share the job's nodes, and each rank then binds itself to the cores that were booked for it.
        "SLURM_OVERLAP": "1",
        "SLURM_WHOLE": "1",
        "SLURM_CPU_BIND": "none",
        "SLURM_MEM_PER_NODE": "0",
        "SLURM_KILL_BAD_EXIT": "1",
        "SLURM_EXPORT_ENV": "ALL",
    }
