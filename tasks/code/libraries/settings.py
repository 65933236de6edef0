"""Settings that a script applies to a library and that change what a function computes. Runners get them too."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class _Setting(NamedTuple):
    module: str
    default: Any
    read: Callable[[Any], Any]  # as plain data
    write: Callable[[Any, Any], object]


def _set_precision(module: Any, digits: int) -> None:
    module.getcontext().prec = module.DefaultContext.prec = digits


# The names are stored.
_SETTINGS = {
    "PyTorch's default dtype": _Setting(
        "torch",
        "float32",
        lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
    ),
    "PyTorch's choice of deterministic algorithms": _Setting(
        "torch",
        [False, False],
        lambda torch: [
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ],
        lambda torch, given: torch.use_deterministic_algorithms(given[0], warn_only=given[1]),
    ),
    "NumPy's handling of floating-point errors": _Setting(
        "numpy",
        {},
        lambda numpy: {kind: how for kind, how in numpy.geterr().items() if how == "raise"},
        lambda numpy, given: numpy.seterr(**given),
    ),
    "mpmath's precision": _Setting(
        "mpmath", 53, lambda mpmath: mpmath.mp.prec, lambda mpmath, bits: setattr(mpmath.mp, "prec", bits)
    ),
    "decimal's precision": _Setting("decimal", 28, lambda module: module.getcontext().prec, _set_precision),
}


def changed() -> dict[str, object]:
    """The settings of the imported libraries that are not their defaults."""
    found = {name: each.read(module) for name, each in _SETTINGS.items() if (module := sys.modules.get(each.module))}
    return {name: value for name, value in found.items() if value != _SETTINGS[name].default}


def restore_settings(values: Mapping[str, object]) -> None:
    for name, value in values.items():
        _SETTINGS[name].write(importlib.import_module(_SETTINGS[name].module), value)
