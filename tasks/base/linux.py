"""Every call that only Linux has: /proc, control groups, prctl, memfd and abstract sockets.

Wardens import this, so it stays light. It imports on any system, and what it cannot read counts as empty.
"""

import contextlib
import ctypes
import os

TYPE_CHECKING = False  # importing `typing` would cost a warden more than all the rest
if TYPE_CHECKING:
    import socket

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_LIBC = ctypes.CDLL(None)  # opened here, since that is not safe in the child of a process with threads


def _read(path: str, most: int = -1) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(most)
    except OSError:
        return b""


# Parents and children


def signal_on_parent_death(number: int, parent: int) -> None:
    """Have this process sent a signal when `parent` dies, or now if it has died already."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)
    if os.getppid() != parent:
        os.kill(os.getpid(), number)


def adopt_orphans() -> None:
    """Descendants whose parent dies become this process's children, even after `setsid`."""
    _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    if os.path.exists(f"/proc/{pid}/task/{pid}/children"):
        return [int(child) for thread in threads for child in _read(f"/proc/{pid}/task/{thread}/children").split()]
    others = [int(name) for name in os.listdir("/proc") if name.isdigit()]  # a kernel without that file
    return [other for other in others if _stat(other)[1:2] == [b"%d" % pid]]


def own_processes() -> list[int]:
    """Those of this user."""
    found, user = [], os.getuid()
    for entry in os.scandir("/proc"):
        with contextlib.suppress(OSError):
            if entry.name.isdigit() and entry.stat().st_uid == user:
                found.append(int(entry.name))
    return found


def environment(pid: int) -> bytes:
    """The variables with which a process started, each ended by a NUL."""
    return _read(f"/proc/{pid}/environ")


def program_name(pid: int) -> str:
    """The name of what a process runs; for a script, its interpreter's."""
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return ""


def _stat(pid: int) -> list[bytes]:
    """The fields of a process's `stat`, from its state onward."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


# Telling processes apart


def has_proc() -> bool:
    return os.path.exists("/proc/self/stat")


def birth(pid: int) -> str | None:
    """When a process started, in ticks since boot, which setting the clock does not change. None if it has ended."""
    stat = _stat(pid)
    return stat[19].decode() if stat and stat[0] not in (b"Z", b"X") else None


def boot_id() -> str:
    """Equal for processes under one running kernel."""
    return _read("/proc/sys/kernel/random/boot_id").decode().strip()


def pid_namespace() -> int | None:
    """Equal, under one kernel, for processes that see the same process numbers."""
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return None


# Memory


def resident_bytes(pid: int) -> int:
    fields = _read(f"/proc/{pid}/statm").split()
    return int(fields[1]) * _PAGE_BYTES if fields else 0


def proportional_bytes(pid: int) -> int:
    """Like `resident_bytes`, but pages shared with forks count once in all. It is slow."""
    return _bytes_after(b"\nPss:", _read(f"/proc/{pid}/smaps_rollup")) or resident_bytes(pid)


def peak_bytes(pid: int) -> int:
    """The most that a process has had resident since `reset_peak`."""
    return _bytes_after(b"\nVmHWM:", _read(f"/proc/{pid}/status"))


def reset_peak(pid: int) -> None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/clear_refs", "wb", buffering=0) as file:
        file.write(b"5")


def _bytes_after(label: bytes, text: bytes) -> int:
    return int(text.partition(label)[2].split(maxsplit=1)[0]) * 1024 if label in text else 0


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed for memory since it started."""
    return int(_read("/proc/vmstat").partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)


def memory_file(size: int) -> int:
    """The descriptor of a new file in memory, which processes can map to share it."""
    try:
        descriptor = os.memfd_create("sweepery")
    except (AttributeError, OSError):  # an old C library or kernel
        import tempfile

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


# The machine


def allowed_cores() -> int:
    """How many cores this process may be scheduled on."""
    return len(os.sched_getaffinity(0))


def allowed_cpus() -> list[int]:
    """The system's numbers for those cores."""
    return sorted(os.sched_getaffinity(0))


def cgroup_settings(name: str) -> list[str]:
    """A setting such as `memory.max`, at each level of this process's control group that has it."""
    parts = _read("/proc/self/cgroup").decode().rpartition("0::")[2].strip().rstrip("/").split("/")
    found = (_read(f"/sys/fs/cgroup{'/'.join(parts[: depth + 1])}/{name}") for depth in range(len(parts)))
    return [text.decode().strip() for text in found if text]


def processor_model() -> str:
    for line in _read("/proc/cpuinfo", 4096).decode(errors="replace").splitlines():
        label, _, value = line.partition(":")
        if label.strip() in ("model name", "CPU part"):
            return value.strip()
    return ""


# Sockets


def abstract_address() -> str:
    """A new address for a Unix socket that has no file, and so leaves none behind. Any user can connect to it."""
    return f"\0sweepery-{os.urandom(16).hex()}"


def peer_user(peer: "socket.socket") -> int:
    """The user id of the process at the other end of a Unix socket."""
    import socket
    import struct

    return int(struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1])


# Disks


def punch_hole(descriptor: int, start: int, size: int) -> None:
    """Free a stretch of a file, which then reads as zeros. Not every file system does."""
    punch_and_keep_size = 3
    _LIBC.fallocate(descriptor, punch_and_keep_size, ctypes.c_int64(start), ctypes.c_int64(size))


def quota_left(folder: str) -> int | None:
    """Bytes until this user's quota there is reached. None if there is none, or the kernel does not tell."""
    quotactl_fd, get_user_quota = 443, 0x80000700
    quota = (ctypes.c_uint64 * 9)()
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError:
        return None
    failed = _LIBC.syscall(quotactl_fd, descriptor, ctypes.c_uint(get_user_quota), os.getuid(), quota)
    os.close(descriptor)
    hard, soft, used = quota[:3]
    return None if failed or not (soft or hard) else max(0, 1024 * (soft or hard) - used)
