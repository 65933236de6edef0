"""Whether the text of previews puts their objects in the right order.

It does for `Adam()` and `SGD()`, or for times in one zone. It does not for `Model(9)` and `Model(10)`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from sweepery.tasks.tables import cells

_NUMBER = re.compile(r"(?<![\w.])(-?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf\b|nan\b))")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?[-+]\d\d:\d\d")
_DURATION = re.compile(r"(?:(-?\d{1,8}) days?,? \+?)?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
# An address, text that is cut short, a complex number, and the label of a large value
_WITHOUT_ORDER = re.compile(r" at 0x|\.\.\.|[\d.]j\b|^<array |^<\w+ of ")


def time_of(text: str) -> Any:
    """The datetime with an offset from UTC, or the timedelta, that the text shows. Else None."""
    if found := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in found.groups())
        return timedelta(days, seconds, hours=hours, minutes=minutes)
    try:
        return datetime.fromisoformat(text) if _INSTANT.fullmatch(text) else None
    except ValueError:
        return None


def have_one_form(first: str, second: str) -> bool:
    """Whether they differ only in their numbers."""
    return _NUMBER.split(first)[::2] == _NUMBER.split(second)[::2]


def compares_as_text(preview: str, text: str) -> bool:
    """Whether the preview is of a time that lies on the same side of `text` as the preview does."""
    own, other = time_of(preview), time_of(text)
    if type(own) is datetime and other is None:  # a date or a time without an offset is one in the cell's own zone
        return bool(re.match(r"\d{4}", text))
    return (
        own is not None and type(own) is type(other) and (own < other, own > other) == (preview < text, preview > text)
    )


class Previews:
    """Gathers the cells of a plain column. Each place in a list or a dict is judged by itself."""

    def __init__(self) -> None:
        self._texts: dict[Hashable, Counter[str]] = defaultdict(Counter)
        self._examples: dict[Hashable, cells.Preview] = {}
        self._not_all_text: set[Hashable] = set()

    def note(self, values: Iterable[Any]) -> None:
        for value in values:
            self._note(value, ())

    def _note(self, value: Any, place: tuple[Any, ...]) -> None:
        if type(value) in cells.TEXTS:
            self._texts[place][value] += 1
            if isinstance(value, cells.Preview):
                self._examples.setdefault(place, value)
        elif value is not None:
            self._not_all_text.add(place)
            if type(value) in (list, tuple, dict):
                for step, item in value.items() if type(value) is dict else enumerate(value):
                    self._note(item, (*place, step))

    def out_of_order(self, *, are_parameters: bool) -> cells.Preview | None:
        """A preview from among those that their text would sort wrongly, if there are such."""
        for place, example in self._examples.items():
            texts = self._texts[place]
            if (
                place in self._not_all_text
                or any(map(_WITHOUT_ORDER.search, texts))
                or not all(_precedes(*pair) for pair in pairwise(sorted(texts)))
                or (not are_parameters and any(count > 1 and _may_be_rounded(text) for text, count in texts.items()))
            ):
                return example
        return None


def _may_be_rounded(text: str) -> bool:
    return time_of(text) is None and any("." in number for number in _NUMBER.findall(text))


def _precedes(first: str, second: str) -> bool:
    """Whether the first of two texts in order also comes first by what it says."""
    early, late = time_of(first), time_of(second)
    if early is not None or late is not None:
        return type(early) is type(late) and early <= late
    if not (first[:1].isalpha() and second[:1].isalpha()) and not have_one_form(first, second):  # as with two units
        return False
    for at, (a, b) in enumerate(zip(_NUMBER.split(first), _NUMBER.split(second), strict=False)):
        if a != b:
            return at % 2 == 0 or float(a) < float(b)
    return True
