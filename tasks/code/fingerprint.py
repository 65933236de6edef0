"""Fingerprints: whether two submissions have the same code, and if not, what differs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import FunctionType, MappingProxyType
from typing import Any

from sweepery.tasks.code.bytecode import checksum
from sweepery.tasks.code.canonical import FORMAT
from sweepery.tasks.code.ownership import origin
from sweepery.tasks.code.reach import Variable, cells, trial_imports
from sweepery.tasks.code.walk import METHODS, Walk

__all__ = [
    "Fingerprint", "callable_digest", "changes", "fingerprint", "held_objects", "of_methods", "origin", "rebinding",
]  # fmt: skip

_ROOT = "the choice of "


@dataclass(frozen=True)
class Fingerprint:
    digest: str  # 12 hexadecimal digits: the table's `_code`
    parts: dict[str, str]  # hashes, by names such as "function sim.step" and "global sim.SCALE"
    files: frozenset[str] = frozenset()  # marked input files that the code holds; their content is not part of it

    @staticmethod
    def of(parts: Mapping[str, str], files: Iterable[str] = ()) -> "Fingerprint":
        ordered = dict(sorted(parts.items()))
        return Fingerprint(checksum(ordered)[:12], ordered, frozenset(files))


def fingerprint(
    roots: Mapping[str, Any], extra: Mapping[str, str] = MappingProxyType({}), format: int = FORMAT
) -> Fingerprint:
    """Of the code in memory that `roots` reach, with the ready-made parts `extra`. A root that is None is absent."""
    walk = _walked(roots, Walk(format))
    return Fingerprint.of({**walk.parts, **extra}, walk.files)


def of_methods(name: str, cls: type) -> Fingerprint:
    """One part for the methods of a config's class, with all of the user's that they reach."""
    walk = Walk()
    with trial_imports():
        own = walk.methods(cls)
        walk.finish()
    return Fingerprint.of({METHODS + name: checksum(own, sorted(walk.parts.items()))}, walk.files)


def rebinding(root: Any) -> Callable[[], bool]:
    """A quick test of whether a global or closure variable that `root` reaches has since been given another object."""
    variables, closures = _bindings(root)

    def has_happened() -> bool:
        return any(namespace.get(name, value) is not value for namespace, name, value in variables) or any(
            then.get(name) is not value for function, then in closures for name, value in cells(function).items()
        )

    return has_happened


def held_objects(root: Any) -> list[Any]:
    """The values of the globals and closure variables that `root` reaches."""
    variables, closures = _bindings(root)
    return [*(each.value for each in variables), *(value for _, found in closures for value in found.values())]


def _bindings(root: Any) -> tuple[list[Variable], list[tuple[FunctionType, dict[str, Any]]]]:
    walk = _walked({"value": root}, Walk(hashes_data=False))
    return walk.variables, [(each, cells(each)) for each in walk.found if type(each) is FunctionType]


def callable_digest(obj: Any, format: int = FORMAT) -> bytes:
    """Of a function or class that is a parameter's value, with everything of the user's that it reaches."""
    return bytes.fromhex(checksum(sorted(_walked({"value": obj}, Walk(format)).parts.items())))


def changes(old_parts: Mapping[str, str], new_parts: Mapping[str, str]) -> list[str]:
    """One phrase for each part that differs."""
    changed = [f"{name} changed" for name in sorted(new_parts) if old_parts.get(name) not in (None, new_parts[name])]
    new = [f"{name} is new" for name in sorted(new_parts.keys() - old_parts.keys())]
    return changed + new + [f"{name} is no longer used" for name in sorted(old_parts.keys() - new_parts.keys())]


def _walked(roots: Mapping[str, Any], walk: Walk) -> Walk:
    with trial_imports():
        for name, root in sorted(roots.items()):
            if root is not None:
                walk.add(_ROOT + name, lambda root=root: checksum(walk.value(root)))  # type: ignore[misc]
        walk.finish()
    return walk
