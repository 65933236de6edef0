"""Asking for several nodes, and reading which were granted."""

import pytest

from sweepery.hpc.schedulers.base.nodes import granted
from sweepery.tasks.errors import InputError


@pytest.mark.parametrize(
    ("backend", "lines"),
    [
        ("slurm", ["--nodes=2\n", "--ntasks-per-node=1\n", "--cpus-per-task=3\n", "--mem=3072M\n"]),
        ("sge", ["-pe mpi 6\n", "h_vmem=1024M\n"]),
        ("lsf", ["-n 6\n", "span[ptile=3]"]),
        ("pbs", ["select=2:ncpus=3:mpiprocs=3:mem=3072mb\n", "place=scatter\n"]),
        ("torque", ["nodes=2:ppn=3\n", "pmem=1024mb\n"]),
    ],
)
def test_amounts_are_for_each_node(bench_for, backend, lines):
    bench = bench_for(backend)
    (submission,) = bench.scheduler.render(bench.request(nodes=2, cores=3, memory_bytes=3 * 2**30))
    assert [line for line in lines if line not in submission.script] == []


@pytest.mark.parametrize(
    ("backend", "message"),
    [("local", "cannot honour --nodes"), ("condor", "cannot honour --nodes"), ("ssh", "the hosts file has 2")],
)
def test_nodes_that_cannot_be_had_are_refused(bench_for, backend, message):
    bench = bench_for(backend)
    with pytest.raises(InputError, match=message):
        bench.scheduler.render(bench.request(nodes=3))


def test_a_template_that_ignores_nodes_is_refused(bench_for, tmp_path):
    bench = bench_for("pbs")
    (template := tmp_path / "own.j2").write_text("#!/bin/bash\n#PBS -l nodes=1\n{{ body }}\n")
    with pytest.raises(InputError, match="cannot honour --nodes"):
        bench.site.scheduler(template=template).render(bench.request(nodes=2))


def test_slurms_lists_are_expanded():
    environ = {"SLURM_JOB_NODELIST": "n[08-09,11],r[1-2]-g3", "SLURM_JOB_CPUS_PER_NODE": "72(x2),36,4(x2)"}
    nodes = [(node.name, node.cores) for node in granted("slurm", environ)]
    assert nodes == [("n08", 72), ("n09", 72), ("n11", 36), ("r1-g3", 4), ("r2-g3", 4)]


def test_a_grid_engine_host_in_two_queues_is_one_node(tmp_path):
    (listing := tmp_path / "hosts").write_text("a 2 x.q@a UNDEFINED\nb 3 x.q@b UNDEFINED\na 1 y.q@a UNDEFINED\n")
    assert [node[:2] for node in granted("sge", {"PE_HOSTFILE": str(listing)})] == [("a", 3), ("b", 3)]
