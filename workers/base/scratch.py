"""Folders on the node's own disk, for the option `scratch`. The warden imports this, so it stays light.

Each lease has one, named after its foreman's process, so that whoever finds it can tell when it is abandoned.
"""

import contextlib
import os
import zlib
from collections.abc import Iterable, Iterator

from sweepery.tasks.base import linux
from sweepery.workers.base import processes


def _disk() -> str:
    return os.path.abspath(os.environ.get("TMPDIR") or "/tmp")


def _prefix() -> str:
    """Other machines may share the folder, and their process numbers mean nothing here."""
    return f"sweepery-scratch-{zlib.crc32(processes.pid_space().encode()):08x}-"


@contextlib.contextmanager
def lease_folder(token: str) -> Iterator[str]:
    remove_abandoned()
    path = f"{_disk()}/{_prefix()}{os.getpid()}-{linux.birth(os.getpid())}-{token}"
    os.mkdir(path, 0o700)
    try:
        yield path
    finally:
        remove(path)


def remove_abandoned() -> None:
    """Remove the folders of foremen that were killed."""
    prefix = _prefix()
    with contextlib.suppress(OSError):
        for name in os.listdir(_disk()):
            pid, _, rest = name.removeprefix(prefix).partition("-")
            if name.startswith(prefix) and pid.isdigit() and not rest.startswith(f"{linux.birth(int(pid))}-"):
                remove(f"{_disk()}/{name}")


def remove(path: str) -> None:
    import shutil

    shutil.rmtree(path, ignore_errors=True)
    if os.path.isdir(path) and not os.path.islink(path):  # a point has made some of its folders read-only
        for parent, names, _ in os.walk(path):
            for folder in (os.path.join(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    if not os.path.islink(folder):
                        os.chmod(folder, 0o700)
        shutil.rmtree(path, ignore_errors=True)


def matching(source: str, option: object) -> set[str]:
    """The names in a folder that the option `scratch` lists."""
    import glob

    globs = option if isinstance(option, list) else []
    return {name for each in globs for name in glob.glob(each, root_dir=source, recursive=True)}


def copy_outputs(source: str, names: Iterable[str], target: str) -> None:
    """Copy these files and folders. Links are followed, since what they lead to is about to go."""
    import shutil

    for name in names:
        original, copy = os.path.join(source, name), os.path.join(target, name)
        if os.path.isdir(original):
            shutil.copytree(original, copy, dirs_exist_ok=True, ignore=_unreadable)
        elif os.path.isfile(original):
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            shutil.copy2(original, copy)


def _unreadable(folder: str, names: list[str]) -> list[str]:
    """Such as pipes, and links that lead nowhere."""
    paths = {name: os.path.join(folder, name) for name in names}
    return [name for name, path in paths.items() if not (os.path.isfile(path) or os.path.isdir(path))]


def rescue(source: str, target: str) -> bool:
    """Move a failed attempt's folder, or as much of it as there is room for. Returns whether anything came back."""
    import shutil

    from sweepery.tasks.base import folders

    with contextlib.suppress(OSError):
        if os.listdir(source):
            folders.make_attempt(target)
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    remove(source)
    return os.path.isdir(target)
