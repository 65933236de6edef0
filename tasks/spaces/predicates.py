"""How `where` and `derive` call the user's function."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.spaces.columns import ABSENT
from sweepery.tasks.stand_ins import preview


class Row(dict[str, Any]):
    """A point that answers both `row["a"]` and `row.a`. A parameter named `items` or `values` wins over the method."""

    def __getattribute__(self, name: str) -> Any:
        return self[name] if name in self else super().__getattribute__(name)


class Predicate:
    def __init__(self, function: Callable[..., object], known: Sequence[str], caller: str = "where()") -> None:
        if not callable(function):
            example = "lambda a, b: a < b" if caller == "where()" else "lambda nx: 0.5 / nx"
            raise InputError(f"{caller} takes a function, such as {example}, and was given {preview(function)}.")
        self._caller = caller
        self._function = function
        self._known = known
        try:
            declared = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            declared = [inspect.Parameter("point", inspect.Parameter.POSITIONAL_ONLY)]
        named = [each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        required = [each for each in named if each.default is each.empty]
        unknown = [each for each in required if each.name not in known]
        # The name of the one argument that takes the whole point.
        self._row = unknown[0].name if len(required) == 1 and unknown and unknown[0] is declared[0] else None
        if unknown and (self._row is None or unknown[0].kind is inspect.Parameter.KEYWORD_ONLY):
            raise InputError(f"{caller}'s function takes {unknown[0].name!r}, {self._not_a_parameter(unknown[0].name)}")
        takes_all = self._row or any(each.kind is each.VAR_KEYWORD for each in declared)
        self.named = [each.name for each in named if each.name in known]
        self.names = list(known) if takes_all else self.named
        self._positional = [each.name for each in required if each.kind is each.POSITIONAL_ONLY]
        self._required = {each.name for each in required}

    def _not_a_parameter(self, name: str) -> str:
        return f"which is not one of the parameters ({', '.join(self._known)}).{suggest(name, self._known)}"

    def __call__(self, point: dict[str, Any]) -> bool:
        return bool(self.value(point, bool))

    def value(self, point: dict[str, Any], convert: Callable[[Any], Any] = lambda value: value) -> Any:
        for value in point.values():
            if value is ABSENT:
                point = {
                    name: None if each is ABSENT else each
                    for name, each in point.items()
                    if each is not ABSENT or (name in self._required and not self._row)
                }
                break
        try:
            if self._row:
                return convert(self._function(Row(point)))
            if not self._positional:
                return convert(self._function(**point))
            rest = {name: value for name, value in point.items() if name not in self._positional}
            return convert(self._function(*(point[name] for name in self._positional), **rest))
        except Exception as error:
            hint = (
                f" It was given the whole point as {self._row!r}, {self._not_a_parameter(self._row)}"
                if self._row
                else ""
            )
            raise InputError(
                f"{self._caller}'s function raised {type(error).__name__}: {error}, at {preview(point)}.{hint}"
            ) from error
