"""Whether two results of one point agree: bit for bit, within a tolerance, or by the user's function."""

import cmath
import hashlib
import numbers
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweepery.tasks import stand_ins
from sweepery.tasks.code.identity import digest

_NUMBER = re.compile(r"([-+]?(?:\d+\.\d*|\.\d+|\d+(?=[eE][-+]?\d))(?:[eE][-+]?\d+)?)")
_TEXT_FILE_BYTES = 64 * 2**20


def values_agree(a: Any, b: Any, how: Any) -> bool:
    if callable(how):
        return bool(how(a, b))
    return digest(a) == digest(b) if how in (None, "bitwise") else _close(a, b, how)


def _close(a: Any, b: Any, tolerance: float) -> bool:
    """The tolerance is relative, and absolute below 1. Integers must be equal; decimals in text count as numbers."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(a, numpy.ndarray) and isinstance(b, numpy.ndarray) and a.shape == b.shape:
        if a.dtype.kind in "fc" and b.dtype.kind in "fc":
            room = tolerance * numpy.maximum(1, numpy.maximum(abs(a), abs(b)))
            with numpy.errstate(invalid="ignore"):
                near = (abs(a - b) <= room) & numpy.isfinite(room)
            return bool((near | (a == b) | (numpy.isnan(a) & numpy.isnan(b))).all())
        if a.dtype.kind == "O":
            return _close(a.tolist(), b.tolist(), tolerance)
    elif isinstance(a, numbers.Complex) and isinstance(b, numbers.Complex):
        if isinstance(a, numbers.Integral) and isinstance(b, numbers.Integral):
            return bool(a == b)
        x, y = complex(a), complex(b)
        return cmath.isclose(x, y, rel_tol=tolerance, abs_tol=tolerance) or (cmath.isnan(x) and cmath.isnan(y))
    elif isinstance(a, str) and isinstance(b, str):
        ours, theirs = _NUMBER.split(a), _NUMBER.split(b)
        return ours[::2] == theirs[::2] and _close([*map(float, ours[1::2])], [*map(float, theirs[1::2])], tolerance)
    elif isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_close(a[key], b[key], tolerance) for key in a)
    elif isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(_close(x, y, tolerance) for x, y in zip(a, b, strict=True))
    elif type(a) is type(b) and (plain := stand_ins.stand_in(a)) is not None:
        return _close(plain, stand_ins.stand_in(b), tolerance)
    return digest(a) == digest(b)


def _files(folder: Path) -> dict[str, Path]:
    return {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if path.is_file()}


def _content(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def folder_digest(folder: Path) -> str:
    whole = hashlib.sha256()
    for name, path in _files(folder).items():
        whole.update(os.fsencode(name) + b"\0" + _content(path))
    return whole.hexdigest()[:32]


def folders_close(a: Path, b: Path, tolerance: float) -> bool:
    """Text files may differ in their decimals. All others must be the same."""
    ours, theirs = _files(a), _files(b)
    if ours.keys() != theirs.keys():
        return False
    for name, path in ours.items():
        if _content(path) != _content(theirs[name]):
            try:
                small = max(path.stat().st_size, theirs[name].stat().st_size) <= _TEXT_FILE_BYTES
                if not (small and _close(path.read_text("utf-8"), theirs[name].read_text("utf-8"), tolerance)):
                    return False
            except UnicodeDecodeError:
                return False
    return True
