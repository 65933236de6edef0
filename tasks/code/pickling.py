"""Pickling of parameters and results that may hold the user's functions and classes."""

import functools
import importlib.util
import io
import itertools
import marshal
import pickle
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_CLASS, _DYNAMIC_CLASS_TRACKER_BY_ID, _dynamic_class_reduce

from sweepery.tasks.code import ownership, rebuild


class Call:
    """Unpickles as the result of a call, which is made at that place in the pickle."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle, but code keeps its file's name, caches stay behind, and loading never alters an existing class."""

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is CodeType:  # version 2 has no back-references, which would vary with reference counts
            return rebuild.code, (rebuild.PYTHON, importlib.util.MAGIC_NUMBER, marshal.dumps(obj, 2))
        if kind is functools.cached_property:
            return kind, (obj.func,), {"attrname": obj.attrname}
        if kind is rebuild.LRU_CACHE and not self.is_importable(obj):
            options = obj.cache_parameters()
            return rebuild.cached, (obj.__wrapped__, options["maxsize"], options["typed"])
        if kind is FunctionType and rebuild.is_dispatcher(obj) and not self.is_importable(obj):
            return rebuild.dispatcher, (obj.__wrapped__,), dict(obj.registry), None, None, rebuild.register
        if issubclass(kind, type) and not self.is_importable(obj) and ownership.is_own_class(obj):
            return self.class_by_value(obj)
        return super().reducer_override(obj)

    def is_importable(self, obj: Any) -> bool:
        return obj.__module__ != "__main__" and ownership.is_named(obj)

    def class_by_value(self, cls: type) -> tuple[Any, ...]:
        key = _track(cls)
        make, arguments, state, _, _, fill = _dynamic_class_reduce(cls)
        state[0].pop("__slotnames__", None)  # left by an earlier pickling
        place = (ownership.origin_of(ownership.home_of(cls)), cls.__qualname__) if ownership.is_named(cls) else None
        state[0]["__qualname__"] = cls.__qualname__
        return rebuild.empty_class, (key, place, make, arguments), (fill, state), None, None, rebuild.fill_class


def _track(cls: type) -> str:
    """Give cloudpickle a key that follows from the class's content, where it would draw a random one."""
    if cls not in _DYNAMIC_CLASS_TRACKER_BY_CLASS:
        from sweepery.tasks.code.fingerprint import callable_digest

        digest = callable_digest(cls).hex()
        keys = (f"{digest}-{number}" for number in itertools.count())
        key = next(key for key in keys if key not in _DYNAMIC_CLASS_TRACKER_BY_ID)
        _DYNAMIC_CLASS_TRACKER_BY_CLASS[cls], _DYNAMIC_CLASS_TRACKER_BY_ID[key] = key, cls
    return str(_DYNAMIC_CLASS_TRACKER_BY_CLASS[cls])


def dumps(value: Any, protocol: int = 5, buffer_callback: Callable[[pickle.PickleBuffer], Any] | None = None) -> bytes:
    """For `codec.Encoder`. An instance of a script's class loads as the reader's own class, if it has that script."""
    file = io.BytesIO()
    Pickler(file, protocol, buffer_callback).dump(value)
    return file.getvalue()
