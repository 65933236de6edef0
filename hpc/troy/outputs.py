"""Copying units' outputs to the paths that the description gives."""

import contextlib
import filecmp
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from sweepery.hpc.troy.groups import digest
from sweepery.tasks.base.home import Home, write_private
from sweepery.tasks.base.messages import say
from sweepery.tasks.errors import InputError


def check_writable(path: Path) -> None:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"The output {path} cannot be written, as {folder} is not a folder of yours. Give another.")


def bring_home(home: Home, component: str, sources: Sequence[Path], target: Path) -> None:
    """Copy to `target` the files and folders that the component's units wrote for that path."""
    for source in sources:
        if not source.is_dir():
            _copy_file(source, target)
    if folders := [source for source in sources if source.is_dir()]:
        _copy_folders(folders, target, home.folder("troy") / f"{digest([component, str(target.absolute())])}.json")


def _copy_file(source: Path, target: Path) -> None:
    if not (target.is_file() and filecmp.cmp(source, target, shallow=False)):
        if target.is_file():
            say(f"Replacing {target}.")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)


def _copy_folders(sources: Sequence[Path], target: Path, record: Path) -> None:
    """Merge the folders into `target`. Of its other files, only untouched ones from the last copy are removed."""
    names = {str(path.relative_to(source)) for source in sources for path in source.rglob("*") if path.is_file()}
    for name, modified in (json.loads(record.read_bytes()) if record.exists() else {}).items():
        with contextlib.suppress(OSError):
            if name not in names and (path := target / name).stat().st_mtime_ns == modified:
                path.unlink()
                for parent in Path(name).parents[:-1]:
                    (target / parent).rmdir()
    for source in sources:
        shutil.copytree(source, target, dirs_exist_ok=True)
    write_private(record, json.dumps({name: (target / name).stat().st_mtime_ns for name in names}).encode())
