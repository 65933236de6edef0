"""The option `depends_on`: files, folders and globs that count as code."""

import glob
import hashlib
import os
from collections.abc import Iterable

from sweepery.tasks.base.places import pretended
from sweepery.tasks.errors import InputError

_NAMED_FILES = 100  # a pattern with more files is one part of the fingerprint, and a change names only the pattern


def files(pattern: str) -> list[str]:
    """The files that a path or a glob stands for. Within a folder, hidden files and `__pycache__` are left out."""
    pattern = os.path.expanduser(pattern)
    found = []
    for path in [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True):
        if not os.path.isdir(path):
            found.append(path)
        for folder, folders, names in os.walk(path):
            folders[:] = [name for name in folders if not name.startswith(".")]
            found += [os.path.join(folder, name) for name in names if not name.startswith(".")]
    return sorted({os.path.normpath(path) for path in found if os.path.isfile(path) and "__pycache__" not in path})


def parts(patterns: Iterable[str]) -> dict[str, str]:
    """Their parts of a fingerprint: hashes, by names such as "file mesh.dat"."""
    found: dict[str, str] = {}
    for pattern in patterns:
        digests = {f"file {_shown(path)}": _digest(path) for path in files(pattern)}
        if not digests:
            raise InputError(f"depends_on names {pattern!r}, which matches no file from {os.getcwd()}.")
        if len(digests) > _NAMED_FILES:
            digests = {f"a file of {_shown(pattern)}": hashlib.sha256(ascii(digests).encode()).hexdigest()}
        found |= digests
    return found


def _shown(path: str) -> str:
    """Relative below the working folder, so that the project can be moved."""
    relative = os.path.relpath(path)
    shown = pretended()(path) if os.path.isabs(path) and relative.startswith(os.pardir) else relative
    return os.fsencode(shown).decode(errors="backslashreplace")


def _digest(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}, which depends_on names: {error.strerror}.") from None
