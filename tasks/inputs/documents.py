"""JSON, JSON Lines and TOML as records. These formats state each value's type, so nothing is guessed."""

import json
import re
import tomllib
from collections.abc import Iterator
from typing import Any

from sweepery.tasks.base.json_objects import without_repeats
from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs import limits
from sweepery.tasks.inputs.decoding import invisible
from sweepery.tasks.inputs.values import parse_float, shown

Record = tuple[str, Any]  # where it stands, and what should be a point

_BLANK = re.compile(r"\s*")


def records_of(document: Any, places: dict[int, str] | None = None) -> list[Record]:
    """The points of a document: a list of them, one key that holds that list, or a single point.

    `places` says where objects stand, by their id.
    """
    if isinstance(document, dict):
        tables = [
            key for key, value in document.items() if isinstance(value, list) and value and type(value[0]) is dict
        ]
        if tables and len(document) > 1:
            other = next(key for key in document if key != tables[0])
            raise InputError(
                f"it has {shown(other)} beside the list {shown(tables[0])}, which would be ignored. "
                "Remove it, or put it in each point."
            )
        if tables or document.get("points") == []:
            document = next(iter(document.values()))
        elif nested := [key for key, value in document.items() if isinstance(value, list | dict)]:
            raise InputError(
                f"{shown(nested[0])} holds several values, and it is not clear how they make points. Write a list "
                'with an object for each point, like [{"x": 1}, {"x": 2}] (in TOML, a [[points]] table for each).'
            )
    items = document if isinstance(document, list) else [document] if document else []
    return [((places or {}).get(id(item), f"point {number}"), item) for number, item in enumerate(items, 1)]


def read_json(text: str, *, lines: bool) -> list[Record]:
    """One document, or one object after another."""
    if text.count("{") > limits.MAX_VALUES or text.count(",") > limits.MAX_VALUES:
        raise limits.too_much(f"more than {limits.MAX_VALUES:,} values")
    if lines:
        limits.check_lines(text)
    try:
        records = list(_json_values(text))
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {error.lineno}, column {error.colno} is not JSON: {error.msg.lower()}. "
            "JSON needs double quotes, and allows no comments and no comma after the last item."
        ) from None
    if (
        len(records) == 1
        and not text.lstrip().startswith("[")
        and not (lines and list(records[0][1] or ()) != ["points"])
    ):
        return records_of(records[0][1])
    return records


def _json_values(text: str) -> Iterator[Record]:
    """The items of the outer array, or the values that follow one another, each with its line."""
    decoder = json.JSONDecoder(object_pairs_hook=without_repeats, parse_float=parse_float)

    def skip(position: int) -> int:
        blank = _BLANK.match(text, position)
        return blank.end() if blank else position

    at = skip(0)
    if in_array := text.startswith("[", at):
        at = skip(at + 1)
    line, counted, count = 1, 0, 0
    while not text.startswith("]", at) if in_array else at < len(text):
        if in_array and count:
            if not text.startswith(",", at):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
            at = skip(at + 1)
        line, counted, count = line + text.count("\n", counted, at), at, count + 1
        limits.check_size(count, 1)
        try:
            value, end = decoder.raw_decode(text, at)
        except RecursionError:
            raise limits.too_deep(f"line {line}") from None
        except json.JSONDecodeError:
            raise
        except ValueError as error:
            raise InputError(f"line {line}: {error}") from None
        if not isinstance(value, dict):
            raise not_a_point(f"line {line}", value)
        yield f"line {line}", value
        at = skip(end)
    if in_array and skip(at + 1) < len(text):
        raise json.JSONDecodeError("Text follows the list", text, skip(at + 1))


def not_a_point(place: str, value: Any) -> InputError:
    kind = "a list" if isinstance(value, list) else shown(value)
    return InputError(f'{place} is {kind}, not a point. Give each point names and values, like {{"x": 1}}.')


def read_toml(text: str) -> list[Record]:
    # tomllib takes quadratic time over a dotted key.
    part = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+"""
    if deep := re.search(rf"(?m)(?:^|[{{,\[])[ \t]*+(?:{part}\.[ \t]*+){{{limits.MAX_DEPTH + 2}}}", text):
        raise limits.too_deep(f"line {text.count(chr(10), 0, deep.end()) + 1}")
    try:
        document = tomllib.loads(text, parse_float=lambda t: float(t) if t[-1] in "fn" else parse_float(t))
    except RecursionError:
        raise limits.too_deep("a value") from None
    except InputError:
        raise
    except ValueError as error:
        line = re.search(r"line (\d+)", str(error))
        advice = invisible(text, int(line[1]) if line else 0) or ' Correct it; text such as "007" needs quotes.'
        raise InputError(f"it is not TOML: {error}.{advice}") from None
    records = records_of(document)
    starts = [number for number, line in enumerate(text.split("\n"), 1) if line.lstrip().startswith("[[")]
    if len(starts) != len(records):
        return records
    return [(f"line {start}", point) for start, (_, point) in zip(starts, records, strict=True)]
