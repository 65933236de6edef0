"""Rules that give each point a resource of its own: a function of parameters by name, or text with placeholders."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.programs import placeholders

RESOURCES = ("cores", "ranks", "memory", "gpus", "time_limit")
_NUMBERS = ("cores", "ranks", "gpus")

_Kind = inspect.Parameter


def is_rule(option: str, value: Any) -> bool:
    return option in RESOURCES and (callable(value) or (isinstance(value, str) and "{" in value))


@dataclass(frozen=True)
class SizeRule:
    option: str
    given: str | Callable[..., Any]

    def __post_init__(self) -> None:
        if isinstance(self.given, str) and any("{" in each for each in self._text().pieces if isinstance(each, str)):
            raise InputError(
                f"{self} has braces that are no placeholder. Only a parameter's name goes there, as in {{n}}. "
                "To compute with it, derive a column, or give a function."
            )
        if any(each.kind in (_Kind.POSITIONAL_ONLY, _Kind.VAR_POSITIONAL) for each in self._parameters()):
            raise InputError(f"{self} must take parameters by name, as `lambda n: 2 * n` does.")

    def __str__(self) -> str:
        if isinstance(self.given, str):
            return f"{self.option}={self.given!r}"
        return f"the function for {self.option}"

    def _text(self) -> placeholders.Text:
        return placeholders.parse("" if callable(self.given) else self.given, self.option)

    def _parameters(self) -> list[inspect.Parameter]:
        if isinstance(self.given, str):
            return []
        try:
            return list(inspect.signature(self.given).parameters.values())
        except ValueError:  # some built-in functions do not tell
            raise InputError(f"{self} must take parameters by name, as `lambda n: 2 * n` does.") from None

    @property
    def named(self) -> list[str]:
        """The parameters that it names."""
        if isinstance(self.given, str):
            return [each.name for each in self._text().fields]
        return [each.name for each in self._parameters() if each.kind is not _Kind.VAR_KEYWORD]

    def uses(self, names: Sequence[str]) -> list[str]:
        """Those of a sweep's parameters that it is given. Raises if it needs another."""
        optional = {each.name for each in self._parameters() if each.default is not _Kind.empty}
        for name in self.named:
            if name not in names and name not in optional:
                raise InputError(
                    f"{str(self).capitalize() if callable(self.given) else self} names {name!r}, which is not among "
                    f"the parameters: {', '.join(names) or 'there are none'}.{suggest(name, names)}"
                )
        takes_all = any(each.kind is _Kind.VAR_KEYWORD for each in self._parameters())
        return [name for name in names if takes_all or name in self.named]

    def function(self) -> Callable[[Mapping[str, Any]], Any]:
        """From a point's parameters to the option's value, as a user would give that."""
        given, text = self.given, self._text()

        def value(params: Mapping[str, Any]) -> Any:
            found: Any = given(**params) if callable(given) else text.fill(params) or None
            found = found.item() if hasattr(found, "item") else found
            if isinstance(found, str) and self.option in _NUMBERS:
                found = as_number(found)
            return int(found) if isinstance(found, float) and found.is_integer() else found

        return value


def as_number(text: str) -> int | float | str:
    """Text that is no number stays as it is."""
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() else number
