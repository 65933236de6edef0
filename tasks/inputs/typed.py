"""What the user typed beside the value that it became, kept until it is known what will receive the value."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

_JUDGED = 10_000  # values of each type whose spelling is looked at
_KEPT = 3


class Typed(NamedTuple):
    name: str
    text: str
    value: bool | int | float | str
    in_file: bool = False

    @property
    def is_rewritten(self) -> bool:
        """Whether a program gets other text than was typed, as `3.1` for `3.10`."""
        return self.text != _spelling(self.value)


def examples(name: str, pairs: Iterable[tuple[object, object]], *, in_file: bool = False) -> list[Typed]:
    """A few of each sort among a parameter's values, each given with what was typed, or with itself if nothing was."""
    judged, kept = Counter[type](), Counter[tuple[object, ...]]()
    found: list[Typed] = []
    for source, value in pairs:
        if not isinstance(value, int | float | str) or judged[type(value)] >= _JUDGED:
            continue
        judged[type(value)] += 1
        typed = Typed(name, source if isinstance(source, str) else _spelling(value), value, in_file)
        is_whole = isinstance(value, float) and value.is_integer()
        sort = (type(value), typed.is_rewritten, is_whole, typed.text[:1].isalpha(), "e-" in typed.text.lower())
        if kept[sort] < _KEPT and typed not in found:
            kept[sort] += 1
            found.append(typed)
    return found


def _spelling(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
