"""Pickling what a library's own pickle would change. Stored pickles call the functions named `restore_...`."""

import importlib
import sys
from typing import Any

from sweepery.tasks.base import configs
from sweepery.tasks.code import rebuild
from sweepery.tasks.code.libraries import content, generators, units


class Mender:
    """For one pickler. An object that needs a step after loading is pickled inside the call that takes the step."""

    def __init__(self) -> None:
        self._inside: dict[int, Any] = {}  # holds each object, so that its id is not used again

    def reduced(self, obj: Any) -> tuple[Any, ...] | None:
        """As `__reduce__` gives it, or None if the object's own way will do."""
        if place := generators.global_place(obj):
            return restore_global, place
        if id(obj) in self._inside:
            return None
        kind = type(obj)
        library = str((obj if issubclass(kind, type) else kind).__module__).partition(".")[0]
        if library == "pint":
            return units.reduced(obj)
        if library == "scipy" and _chooses_its_class(kind):
            return restore_instance, (kind,), obj.__dict__
        if library == "argparse" and (names := _suppressed(obj)):
            return self._around(obj, restore_suppressed, names)
        if attributes := content.lost_attributes(obj):
            return self._around(obj, restore_attributes, attributes)
        if (grad := _gradient(obj)) is not None:
            return self._around(obj, restore_attributes, {"grad": grad})
        if configs.is_omegaconf(obj) and id(root := obj._get_root()) not in self._inside:
            self._inside[id(root)] = root
            if values := _interpolated(root):
                return self._around(obj, restore_interpolated, values)
        return None

    def _around(self, obj: Any, step: Any, *arguments: Any) -> tuple[Any, ...]:
        self._inside[id(obj)] = obj
        return step, (obj, *arguments)


def restore_global(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _chooses_its_class(kind: type) -> bool:
    """Without arguments, as pickle calls it, `scipy.stats.Normal.__new__` makes a standard normal distribution."""
    return any(each.__name__ == "_ProbabilityDistribution" for each in kind.__mro__)


def restore_instance(kind: type) -> Any:
    return object.__new__(kind)


def _suppressed(action: Any) -> list[str]:
    """The attributes that are `argparse.SUPPRESS`, which is text that argparse looks for with `is`."""
    marker = sys.modules["argparse"].SUPPRESS
    is_action = issubclass(type(action), sys.modules["argparse"].Action)
    return [name for name, item in vars(action).items() if item is marker] if is_action else []


def restore_suppressed(action: Any, names: list[str]) -> Any:
    return restore_attributes(action, dict.fromkeys(names, sys.modules["argparse"].SUPPRESS))


def _gradient(value: Any) -> Any:
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and issubclass(type(value), torch.Tensor)
    return value.grad if is_tensor and value.is_leaf else None


def restore_attributes(target: Any, attributes: dict[str, object]) -> Any:
    rebuild.set_attributes(target, attributes)
    return target


def _interpolated(container: Any, path: tuple[Any, ...] = ()) -> dict[tuple[Any, ...], Any]:
    """The value of each of an OmegaConf container's interpolations that can be resolved here, by its keys."""
    omegaconf, found = sys.modules["omegaconf"], {}
    for key in configs.keys_of(container):
        if omegaconf.OmegaConf.is_interpolation(container, key):
            if (value := configs.resolved_item(container, key)) is not configs.UNRESOLVED:
                found[(*path, key)] = value
        elif not omegaconf.OmegaConf.is_missing(container, key) and configs.is_omegaconf(container[key]):
            found |= _interpolated(container[key], (*path, key))
    return found


def restore_interpolated(container: Any, values: dict[tuple[Any, ...], Any]) -> Any:
    """Put in the submitter's value where an interpolation gives another here, as one of the environment may."""
    import omegaconf

    for (*path, key), value in values.items():
        holder = container._get_root()
        for step in path:
            holder = holder[step]
        if repr(configs.resolved_item(holder, key)) != repr(value):
            with omegaconf.flag_override(holder, ["readonly", "allow_objects"], [False, True]):
                holder[key] = value
    return container
