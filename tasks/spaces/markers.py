"""Marks on single values, and `chunk`."""

import glob
import operator
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweepery.tasks.codec import File
from sweepery.tasks.errors import InputError, suggest

_marked: set[str] = set()  # by this process


@dataclass(frozen=True, eq=False)
class Fixed:
    value: Any

    def __repr__(self) -> str:
        return f"fixed({self.value!r})"


def fixed(value: Any) -> Fixed:
    """Pass `value` whole to every point, even if it is a list, range or array."""
    return value if isinstance(value, Fixed) else Fixed(value)


def file(path: str | os.PathLike[str]) -> File:
    """Mark an input file: the function gets its path as text, and the point runs again when the file changes."""
    found = Path(_text(path, "file"))
    if os.path.isdir(found):
        raise InputError(f"{found} is a folder, and file() marks one file. Use files({str(found / '*')!r}).")
    if not os.path.isfile(found):
        near = [str(found.parent / name) for name in glob.glob("*", root_dir=found.parent)[:1000]]
        hint = " For a pattern, use files()." if glob.has_magic(str(found)) else suggest(str(found), near)
        raise InputError(f"The input file {found} does not exist{_where(found)}.{hint}")
    _marked.add(str(found))
    return File(found)


def marked_again(values: list[Any]) -> list[Any]:
    """Mark again the files among these values, since pandas and NumPy turn a marked file into plain text."""
    return [File(each) if type(each) is str and each in _marked else each for each in values] if _marked else values


def files(pattern: str | os.PathLike[str]) -> list[File]:
    """The files that match a glob, sorted and marked, for use as an axis. `**` matches any depth of folders."""
    text = _text(pattern, "files")
    found = sorted({str(Path(path)) for path in glob.glob(text, recursive=True) if not os.path.isdir(path)})
    if not found:
        inside = f" It is a folder: use {os.path.join(text, '*')!r}." if os.path.isdir(text) else " Check the pattern."
        raise InputError(f"No file matches {text!r}{_where(Path(text))}.{inside}")
    return [file(path) for path in found]


def _text(path: str | os.PathLike[str], caller: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"{caller}() takes one path, not {type(path).__name__}. For several: [file(p) for p in paths]."
        )
    return os.path.expanduser(os.fspath(path))


def _where(path: Path) -> str:
    return "" if path.is_absolute() else f" in {Path.cwd()}"


def chunk(n: int, i: int, k: int) -> range:
    """Part `i`, counting from 0, of `range(n)` cut into `k` consecutive parts whose lengths differ by at most one."""
    n, i, k = whole(n, "chunk()'s n"), whole(i, "chunk()'s i"), whole(k, "chunk()'s k")
    if n < 0 or not 0 <= i < k:
        raise InputError(f"chunk(n={n}, i={i}, k={k}) needs n >= 0 and 0 <= i < k: the k parts are counted from 0.")
    length, longer = divmod(n, k)
    return range(i * length + min(i, longer), (i + 1) * length + min(i + 1, longer))


def whole(value: Any, what: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{what} must be an integer, not {value!r}.")
    return operator.index(value)
