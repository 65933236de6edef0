"""Fingerprints: whether two submissions have the same code, and if not, what differs."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from sweepery.tasks.code.bytecode import checksum
from sweepery.tasks.code.ownership import origin
from sweepery.tasks.code.reach import trial_imports
from sweepery.tasks.code.walk import Walk

__all__ = ["Fingerprint", "callable_digest", "changes", "fingerprint", "origin"]

_ROOT = "the choice of "

_walk: ContextVar[Walk | None] = ContextVar("the walk in progress", default=None)


@dataclass(frozen=True)
class Fingerprint:
    digest: str  # 12 hexadecimal digits: the table's `_code`
    parts: dict[str, str]  # hashes, by names such as "function sim.step" and "global sim.SCALE"


def fingerprint(roots: Mapping[str, Any], extra: Mapping[str, str] = MappingProxyType({})) -> Fingerprint:
    """Of the code in memory that `roots` reach, with the ready-made parts `extra`. A root that is None is absent."""
    parts = dict(sorted({**_parts(roots), **extra}.items()))
    return Fingerprint(checksum(parts)[:12], parts)


def callable_digest(obj: Any) -> bytes:
    """Of a function or class that is a parameter's value, with everything of the user's that it reaches."""
    if walk := _walk.get():  # `identity.digest` met it in data that the walk handed over
        return bytes.fromhex(checksum(walk.value(obj)))
    return bytes.fromhex(checksum(sorted(_parts({"value": obj}).items())))


def changes(old_parts: Mapping[str, str], new_parts: Mapping[str, str]) -> list[str]:
    """One phrase for each part that differs."""
    changed = [f"{name} changed" for name in sorted(new_parts) if old_parts.get(name) not in (None, new_parts[name])]
    new = [f"{name} is new" for name in sorted(new_parts.keys() - old_parts.keys())]
    return changed + new + [f"{name} is no longer used" for name in sorted(old_parts.keys() - new_parts.keys())]


def _parts(roots: Mapping[str, Any]) -> dict[str, str]:
    walk = Walk()
    token = _walk.set(walk)
    try:
        with trial_imports():
            for name, root in sorted(roots.items()):
                if root is not None:
                    walk.parts[_ROOT + name] = checksum(walk.value(root))
            return walk.finish()
    finally:
        _walk.reset(token)
