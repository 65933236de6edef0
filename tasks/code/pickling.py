"""Pickling of parameters and results that may hold the user's functions and classes."""

import copyreg
import dataclasses
import functools
import importlib.util
import io
import itertools
import marshal
import pickle
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_CLASS, _DYNAMIC_CLASS_TRACKER_BY_ID, _dynamic_class_reduce

from sweepery.tasks.base import configs
from sweepery.tasks.code import config_identity, ownership, rebuild
from sweepery.tasks.code.libraries import typings
from sweepery.tasks.code.libraries.pickles import Mender

_BufferCallback = Callable[[pickle.PickleBuffer], Any] | None


class Call:
    """Unpickles as the result of a call, which is made at that place in the pickle."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle, but code keeps its file's name, caches stay behind, and loading never alters an existing class."""

    def __init__(self, file: Any, protocol: int, buffer_callback: _BufferCallback = None) -> None:
        super().__init__(file, protocol, buffer_callback)
        self._mender = Mender()

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is CodeType:
            return rebuild.code, (rebuild.PYTHON, importlib.util.MAGIC_NUMBER, _marshalled(obj))
        if kind is functools.cached_property:
            return kind, (obj.func,), {"attrname": obj.attrname}
        if kind is rebuild.LRU_CACHE and not self.is_importable(obj):
            options = obj.cache_parameters()
            return rebuild.cached, (obj.__wrapped__, options["maxsize"], options["typed"])
        if kind is FunctionType and rebuild.is_dispatcher(obj) and not self.is_importable(obj):
            return rebuild.dispatcher, (obj.__wrapped__,), dict(obj.registry), None, None, rebuild.register
        if typings.is_users(obj) and not self.is_made_by_import(obj):
            return typings.reduced(obj)
        if mended := self._mender.reduced(obj):
            return mended
        if issubclass(kind, type) and not self.is_importable(obj) and ownership.is_own_class(obj):
            return self.class_by_value(obj)
        return super().reducer_override(obj)

    def is_importable(self, obj: Any) -> bool:
        return obj.__module__ != "__main__" and ownership.is_named(obj)

    def is_made_by_import(self, obj: Any) -> bool:
        """Whether importing its module makes it again."""
        return bool(obj.__module__ != "__main__")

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


def dumps(value: Any, protocol: int = 5, buffer_callback: _BufferCallback = None) -> bytes:
    """For `codec.Encoder`. An instance of a script's class loads as the reader's own class, if it has that script."""
    file = io.BytesIO()
    Pickler(file, protocol, buffer_callback).dump(value)
    return file.getvalue()


class _ArgumentPickler(Pickler):
    """A config is stored by its fields' names, and loads with the latest version of its class that the batch has."""

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if issubclass(kind, type):
            if not self.is_importable(obj) and ownership.is_own_class(obj) and config_identity.class_name(obj):
                return rebuild.config_class, (config_identity.class_name(obj), dumps(obj))
        elif config_identity.class_name(kind):
            return _config_by_names(obj)
        return super().reducer_override(obj)


def _config_by_names(config: Any) -> tuple[Any, ...]:
    """Without cached properties, which a mended method would leave stale."""
    kind = type(config)
    if dataclasses.is_dataclass(kind):  # one with slots would be stored by position
        return copyreg.__newobj__, (kind,), config_identity.attributes(config), None, None, rebuild.set_fields  # type: ignore[attr-defined]
    make, arguments, state, *rest = config.__reduce_ex__(5)

    def uncached(held: Mapping[str, object]) -> dict[str, object]:
        return {name: item for name, item in held.items() if not config_identity.is_cached(kind, name)}

    if configs.is_pydantic(kind):
        state = state | {"__dict__": uncached(state["__dict__"])}
    return make, arguments, uncached(state) if type(state) is dict else state, *rest


def dumps_argument(value: Any, protocol: int = 5, buffer_callback: _BufferCallback = None) -> bytes:
    """As `dumps`, for the value of a parameter."""
    file = io.BytesIO()
    _ArgumentPickler(file, protocol, buffer_callback).dump(value)
    return file.getvalue()


def _marshalled(code: CodeType) -> bytes:
    """In marshal's version 2 if it can be, which has no back-references that vary with reference counts."""
    try:
        return marshal.dumps(code, 2)
    except ValueError:  # since Python 3.14, a slice such as `[:4]` is a constant
        return marshal.dumps(code)
