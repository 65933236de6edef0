"""Installed packages and their versions, read from the names of their records without importing anything."""

import functools
import os
import re
import sys
from collections.abc import Collection, Iterable
from typing import NamedTuple

_RECORD = re.compile(r"([^-]+)-([^-]+)(?:-py[\d.]+.*)?\.(?:dist|egg)-info")


class Package(NamedTuple):
    name: str
    version: str
    record: str  # the path of its `.dist-info` folder


def packages(folder: str) -> list[Package]:
    try:
        entries = sorted(os.listdir(folder))
    except OSError:
        return []
    found = filter(None, map(_RECORD.fullmatch, entries))
    return [Package(_normal(match[1]), match[2], os.path.join(folder, match[0])) for match in found]


def versions(folders: Iterable[str]) -> dict[str, str]:
    """By name. The first folder that has a package counts, as in an import."""
    return {each.name: each.version for folder in reversed(list(folders)) for each in packages(folder)}


def library_folders() -> list[str]:
    """The folders on this process's path that hold installed packages."""
    return [folder for folder in map(os.path.abspath, sys.path) if packages(folder)]


def providing(modules: Collection[str], folder: str) -> list[Package]:
    """The packages of a folder that hold these top-level modules."""
    installed, wanted = packages(folder), {_normal(module) for module in modules}
    found = [each for each in installed if each.name in wanted]
    named = {each.name for each in found}
    if rest := {module for module in modules if _normal(module) not in named}:
        found += [each for each in installed if each.name not in named and _top_modules(each.record) & rest]
    return found


@functools.cache  # a record's name holds its version
def _top_modules(record: str) -> set[str]:
    for name in ("top_level.txt", "RECORD"):
        try:
            with open(os.path.join(record, name), errors="replace") as file:
                return set(re.findall(r"^\w+(?=[/.]|$)", file.read(), re.MULTILINE))
        except OSError:
            continue
    return set()


@functools.cache
def _normal(name: str) -> str:
    return re.sub(r"[_.]", "-", name.lower())
