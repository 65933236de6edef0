"""Where a batch's code came from, and how the files have changed since."""

import difflib
import os
import platform
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict

from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.code import definitions, installed, sources
from sweepery.tasks.code import manifest as stored
from sweepery.tasks.code.ownership import origin

_GIT_SECONDS = 5


class _Checkout(TypedDict):
    """Each is None outside git."""

    commit: str | None
    branch: str | None
    dirty: bool | None


class Provenance(_Checkout):
    python: str
    packages: dict[str, str]  # versions, by name


def record(roots: Mapping[str, Any] | None = None) -> Provenance:
    """Plain data on this moment.

    The repository is the one that holds the first of `roots` with a file, or else the working folder.
    """
    files = [origin(root) for root in (roots or {}).values() if callable(root)]
    folder = next((os.path.dirname(file) for file in files if os.path.isabs(file)), ".")
    return {**_git(folder), "python": platform.python_version(), "packages": _packages()}


def _git(folder: str) -> _Checkout:
    # Untracked files are slow to list, and are mostly results. Without locks, git leaves the index as it is.
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS)
        lines = done.stdout.decode(errors="replace").splitlines()
    except (OSError, subprocess.TimeoutExpired):
        lines = []
    headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# branch."))
    if headers.get("branch.oid", "(initial)") == "(initial)":
        return {"commit": None, "branch": None, "dirty": None}
    branch = None if headers["branch.head"] == "(detached)" else headers["branch.head"]
    return {"commit": headers["branch.oid"], "branch": branch, "dirty": any(line[0] != "#" for line in lines)}


def _packages() -> dict[str, str]:
    """Versions of the installed packages that are imported. `importlib.metadata` takes a second to tell this."""
    imported = {name.partition(".")[0] for name in list(sys.modules)} - sys.stdlib_module_names
    found = [each for folder in reversed(installed.library_folders()) for each in installed.providing(imported, folder)]
    return dict(sorted({each.name: each.version for each in found}.items()))


def describe(record: Mapping[str, Any]) -> list[str]:
    """Lines for people."""
    lines = [f"Python {record['python']}"]
    if record["commit"]:
        branch = f" on {record['branch']}" if record["branch"] else ""
        state = "with uncommitted changes" if record["dirty"] else "clean"
        lines.insert(0, f"git commit {record['commit'][:12]}{branch}, {state}")
    if record["packages"]:
        lines.append("packages: " + ", ".join(f"{name} {version}" for name, version in record["packages"].items()))
    return lines


def diff_since(manifest: bytes, source: BlobSource) -> str:
    """A unified diff from the stored files to the files as they are now. Empty if they are equal."""
    lines: list[str] = []
    for path, text in stored.sources(manifest, source)["files"].items():
        now, name = sources.on_disk(path), shown(path)
        after = (now.text.splitlines(), f"{name} (now)") if now else ([], f"{name} (missing)")
        lines += difflib.unified_diff(text.splitlines(), after[0], f"{name} (submitted)", after[1], lineterm="")
    return "".join(f"{line}\n" for line in lines)


def files_differ(manifest: bytes, source: BlobSource) -> list[str]:
    """The stored files that are now missing or different, comments, docstrings and formatting aside."""
    return [
        shown(path)
        for path, text in stored.sources(manifest, source)["files"].items()
        if not (now := sources.on_disk(path)) or (now.text != text and now.meaning != sources.parse(text).meaning)
    ]


def definitions_differ(manifest: bytes, source: BlobSource, parts: Iterable[str]) -> list[str]:
    """The stored files that now define one of these parts of a fingerprint otherwise, judged by their text alone."""
    try:
        return [shown(path) for path in definitions.edited(stored.sources(manifest, source), parts)]
    except RecursionError:  # a generated formula of thousands of terms must not keep results from being read
        return []


def shown(path: str) -> str:
    return os.path.relpath(path) if Path(path).is_relative_to(os.getcwd()) else path
