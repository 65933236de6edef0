"""When the text of previews may be sorted and compared.

It may for times whose text has their order, and for parameters that only name something, such as `Adam()` and `SGD()`.
Digits could be anything: `Model(10)` comes after `Model(9)`, and `Version('1.10')` after `Version('1.9')`.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from sweepery.tasks.tables import cells

_NUMBER = re.compile(r"(?<![\w.])(-?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf\b|nan\b))")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?[-+]\d\d:\d\d")
_DURATION = re.compile(r"(?:(-?\d{1,8}) days?,? \+?)?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_MORE_THAN_A_NAME = re.compile(r"\d|\.\.\.")  # or text that is cut short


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
        self._texts: dict[Hashable, set[str]] = defaultdict(set)
        self._examples: dict[Hashable, cells.Preview] = {}
        self._not_all_text: set[Hashable] = set()

    def note(self, values: Iterable[Any]) -> None:
        for value in values:
            self._note(value, ())

    def _note(self, value: Any, place: tuple[Any, ...]) -> None:
        if type(value) in cells.TEXTS:
            self._texts[place].add(value)
            if isinstance(value, cells.Preview):
                self._examples.setdefault(place, value)
        elif value is not None:
            self._not_all_text.add(place)
            if type(value) in (list, tuple, dict):
                for step, item in value.items() if type(value) is dict else enumerate(value):
                    self._note(item, (*place, step))

    def out_of_order(self, *, are_parameters: bool) -> cells.Preview | None:
        """A preview from among those that their text may sort wrongly, if there are such."""
        for place, example in self._examples.items():
            texts = self._texts[place]
            are_names = are_parameters and not any(map(_MORE_THAN_A_NAME.search, texts))
            if place in self._not_all_text or not (are_names or _are_times_in_order(sorted(texts))):
                return example
        return None


def _are_times_in_order(texts: list[str]) -> bool:
    times = list(map(time_of, texts))
    return None not in times and all(type(early) is type(late) and early <= late for early, late in pairwise(times))
