"""Code that an app reaches only through its configs: structured configs, and targets in its main script."""

import dataclasses
import enum
import io
import pickle
import sys
import typing
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

import cloudpickle
from hydra.core.config_store import ConfigNode, ConfigStore
from omegaconf import DictConfig, OmegaConf

Named = dict[str, Any]  # classes and functions, by their module's name and their own


def find(configs: Iterable[DictConfig]) -> Named:
    found: set[Any] = set()
    waiting = list(_schemas(ConfigStore.instance().repo))
    while waiting:
        kind = waiting.pop()
        waiting += typing.get_args(kind)
        if _is_structured(kind) and kind not in found:
            found.add(kind)
            waiting += [hint for base in kind.__mro__ for hint in getattr(base, "__annotations__", {}).values()]
    if any("__main__." in str(OmegaConf.to_container(config)) for config in configs):
        defined = [each for each in vars(sys.modules["__main__"]).values() if isinstance(each, type | FunctionType)]
        found.update(each for each in defined if each.__module__ == "__main__")
    return dict(sorted({f"{each.__module__}.{each.__qualname__}": each for each in found}.items()))


def _schemas(group: dict[str, Any]) -> Iterator[Any]:
    for each in group.values():
        yield from [OmegaConf.get_type(each.node)] if isinstance(each, ConfigNode) else _schemas(each)


def _is_structured(kind: Any) -> bool:
    if not isinstance(kind, type) or kind.__module__.partition(".")[0] in ("hydra", "hydra_plugins"):
        return False
    return dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__") or issubclass(kind, enum.Enum)


def expose(named: Named) -> None:
    """A runner never runs the main script, so `_target_: __main__.Model` would find nothing."""
    for name, thing in named.items():
        module, _, own = name.rpartition(".")
        if module == "__main__":
            vars(sys.modules[module]).setdefault(own, thing)


def dumps(value: Any, named: Named) -> bytes:
    """What is in `named` goes by name, so that it loads as the batch's present code."""
    names = {id(thing): name for name, thing in named.items()}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, thing: Any) -> str | None:
            return names.get(id(thing))

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def loads(data: bytes, named: Named) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            if name not in named:
                raise pickle.UnpicklingError(f"The job needs {name}, which the app has lost since. Launch it again.")
            return named[name]

    return Unpickler(io.BytesIO(data)).load()
