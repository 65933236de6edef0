"""An executor's calls as they travel. Runners import this."""

import functools
import inspect
import io
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from sweepery.tasks.base import names
from sweepery.tasks.code import pickling
from sweepery.tasks.code.ownership import home_of, is_module, is_own_python, namespace_of
from sweepery.tasks.stand_ins import preview


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, object] | None = None) -> Any:
    """The one function of an executor's batch, so that one runner serves whatever is submitted."""
    value = function(*args, **kwargs or {})
    if inspect.iscoroutine(value):
        import asyncio

        return asyncio.run(value)
    return value


@functools.lru_cache(maxsize=8)
def load(data: bytes) -> Any:
    """Equal functions are loaded once, and so keep their globals from call to call, as in a sweep."""
    return names.loads(data)


class Function:
    """A function as it is now. It unpickles as the function itself."""

    def __init__(self, function: Callable[..., Any]) -> None:
        file = io.BytesIO()
        pickler = _Pickler(file)
        pickler.dump(function)
        self.data = file.getvalue()
        self.named = pickler.named
        self._label = preview(getattr(function, "func", function))

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.data,)

    def __repr__(self) -> str:
        return self._label


class _Pickler(pickling.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)
        self.named: list[Any] = []  # of the user's modules: what goes by name alone, and so must be in the snapshot

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is FunctionType or isinstance(obj, type):
            if self.is_importable(obj) and is_own_python(home_of(obj)):
                self.named.append(obj)
        elif is_module(obj) and is_own_python(namespace_of(obj)) and obj.__name__ != "__main__":
            self.named.append(obj)
        return super().reducer_override(obj)
