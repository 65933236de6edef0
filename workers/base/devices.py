"""Which GPUs a process may use, and the variables that confine a child to some of them.

NVIDIA reads `CUDA_VISIBLE_DEVICES` and Intel `ZE_AFFINITY_MASK`. AMD filters twice: `ROCR_VISIBLE_DEVICES` picks
devices, and `HIP_VISIBLE_DEVICES`, or without it `CUDA_VISIBLE_DEVICES`, then counts among those that are left.
Slurm sets the variables of all three makers to one list, whatever the node has.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
INTEL, OPENCL = "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL"

_DEV = Path("/dev")
_NO_DEVICE = "10000"  # as HTCondor writes it. To Intel an empty list means every device
_NUMBER = r"\d{1,3}(\.\d+)*"  # Intel's `0.1` is a tile of a device


def named(environ: Mapping[str, str]) -> list[str] | None:
    """The devices that the variables leave to this process. None if no variable is set."""
    cuda, rocr, hip, intel = (_devices(environ.get(name)) for name in (CUDA, ROCR, HIP, INTEL))
    if not _is_amd(environ):
        return cuda if cuda is not None else intel or None
    chosen = cuda if hip is None else hip
    if rocr is None:
        return chosen
    if chosen and chosen != rocr and all(each.isdecimal() and int(each) < len(rocr) for each in chosen):
        return [rocr[int(each)] for each in chosen]
    return rocr


def reachable() -> list[str]:
    """The NVIDIA devices that this process may open, by the numbers that CUDA gives them. A cgroup may hide others."""
    count = sum(os.access(path, os.R_OK | os.W_OK) for path in _DEV.glob("nvidia[0-9]*"))
    return [str(number) for number in range(count)]


def confine(devices: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables with which a child of a process that has `environ` sees exactly these devices."""
    own = ",".join(devices)
    variables = {name: own for name in (CUDA, HIP, OPENCL) if name == CUDA or name in environ}
    # HIP takes an empty list for no list, so only ROCm's own filter can hide every device.
    if ROCR in environ or (not devices and _has("kfd")):
        places = ",".join(map(str, range(len(devices))))
        counted = [HIP, OPENCL, CUDA] if _is_amd(environ) else [HIP, OPENCL]
        variables |= {ROCR: own} | dict.fromkeys(counted, places)
    may_be_intel = INTEL in environ or not (_has("nvidiactl") or _has("kfd"))
    if may_be_intel and all(re.fullmatch(_NUMBER, each) for each in devices):
        variables[INTEL] = own or _NO_DEVICE
    return variables


def _is_amd(environ: Mapping[str, str]) -> bool:
    if ROCR not in environ and HIP not in environ:
        return False
    return CUDA not in environ or (_has("kfd") and not _has("nvidiactl"))


def _has(driver: str) -> bool:
    return (_DEV / driver).exists()


def _devices(listed: str | None) -> list[str] | None:
    """Leaves out the ways of saying "none": HTCondor's 10000, Slurm's NoDevFiles, and -1."""
    if listed is None:
        return None
    return [name for name in re.split(r"[,\s]+", listed) if re.fullmatch(rf"{_NUMBER}|(GPU|MIG)-\S+", name)]
