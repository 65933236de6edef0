"""YAML as records, built from the parser's events.

PyYAML's own loader follows YAML 1.1, in which `no` is false, `010` is 8, `1:30` is 90 and `1e-3` is text. It also lets
a repeated key win silently, and puts no bound on what aliases expand to.
"""

import math
from collections.abc import Iterator
from typing import Any

import yaml

from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs import limits
from sweepery.tasks.inputs.decoding import invisible
from sweepery.tasks.inputs.documents import Record, records_of
from sweepery.tasks.inputs.values import parse_value, shown

_MAX_ALIASED_VALUES = 1_000_000
_TAG = "tag:yaml.org,2002:"
_WORDS = {"": None, "~": None, "null": None, ".nan": math.nan, ".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf}


def read_yaml(text: str, spellings: dict[int, str]) -> list[Record]:
    """Notes in `spellings` how each float was written, by its id."""
    builder = _Builder(yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)), spellings)
    try:
        documents = list(builder.documents())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):
            raise limits.too_deep(f"line {line}") from None
        advice = invisible(text, line) or " Indent with spaces, not tabs, and quote text that holds : or #."
        raise InputError(f"line {line} is not YAML: {error.problem}.{advice}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise InputError(f"line {line} holds a control character, which YAML does not allow. Remove it.") from None
    return [record for document in documents for record in records_of(document, builder.places)]


class _Builder:
    def __init__(self, events: Iterator[Any], spellings: dict[int, str]) -> None:
        self._spellings = spellings
        self.places: dict[int, str] = {}
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with the number of values that it expands to
        self._count = self._aliased = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._node(next(self._events), 0)

    def _node(self, event: Any, depth: int) -> Any:
        place = _place(event)
        if depth > limits.MAX_DEPTH + 3:
            raise limits.too_deep(place)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place)
        if event.tag not in (
            None,
            "!",
            *(_TAG + kind for kind in ("str", "int", "float", "bool", "null", "seq", "map")),
        ):
            raise InputError(f"{place} has the tag {shown(event.tag)}. Points hold plain values only, so remove it.")
        before = self._count
        self._count += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event, place)
            self._count += len(event.value) // 100
            if type(value) is float:
                self._spellings[id(value)] = event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth)
            self.places[id(value)] = place
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, anchor: str, place: str) -> Any:
        if anchor not in self._anchors:
            raise InputError(f"{place} uses *{anchor}, which is not complete above it. Define &{anchor} first.")
        value, size = self._anchors[anchor]
        self._count += size
        self._aliased += size
        if self._aliased > _MAX_ALIASED_VALUES:
            raise limits.too_much(f"aliases that expand to more than {_MAX_ALIASED_VALUES:,} values by {place}")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key in self._children():
            if not isinstance(key, yaml.ScalarEvent):
                raise InputError(f"{_place(key)} has a key that is not a name. Write it as `name: value`.")
            if key.value in own:
                raise InputError(
                    f"{_place(key)} repeats the key {shown(key.value)}. Remove one, or start a point with -."
                )
            value = self._node(next(self._events), depth + 1)
            if key.value != "<<" or key.style:
                own[key.value] = value
                continue
            for defaults in value if isinstance(value, list) else [value]:
                if not isinstance(defaults, dict):
                    raise InputError(f"{_place(key)} merges something that has no keys. Give << a mapping.")
                merged |= {name: item for name, item in defaults.items() if name not in merged}
        return merged | own


def _place(event: Any) -> str:
    return f"line {event.start_mark.line + 1}"


def _scalar(event: Any, place: str) -> Any:
    kind = (event.tag or "").removeprefix(_TAG)
    if kind in ("str", "!") or (event.style and not kind):
        return event.value
    try:
        value = _WORDS[event.value.lower()] if event.value.lower() in _WORDS else parse_value(event.value)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if kind == "float" and type(value) is int and abs(value) < 1e308:
        return float(value)
    if kind and kind != ("null" if value is None else type(value).__name__):
        raise InputError(f"{place}: {shown(event.value)} is not a plain {kind}. Remove the tag, or correct the value.")
    return value
