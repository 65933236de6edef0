"""Single cells: their plain form, their identity and order, and their text."""

import json
import math
import re
from collections import Counter
from collections.abc import Hashable, Mapping
from decimal import Decimal
from json.encoder import encode_basestring_ascii
from typing import Any

import numpy as np

from sweepery.tasks.stand_ins import Distinct, Measure, Opaque, preview, stand_in
from sweepery.tasks.tables.naming import Key, Naming


class Preview(str):
    """The text that shows an object. It is written as text, but cannot be sorted or compared as the object would be."""


class Quantity(Preview):
    """A number with a unit. A column of them is numbers if they all have the same."""

    number: int | float
    unit: str


TEXTS = frozenset({str, Preview, Quantity})
SCALARS = frozenset({type(None), bool, int, float, bytes}) | TEXTS
SEQUENCES = (list, tuple, np.ndarray)
_DEEPEST = 32
_NUMBERS_AT_ONCE = 2**17
# Previews that are as good as the object: of a function or class, an enum's member, a UUID, and a date or time in UTC.
_FAITHFUL = re.compile(
    r"[^\W\d]\w*(\.(\w+|<locals>))*|<[\w.]+\.\w+: .*>|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"
    r"|(?=\d)(\d{4}-\d\d(-\d\d)?)?([T ]?\d\d:\d\d(:\d\d(\.\d+)?)?(\+00:00)?)?"
)


def plain(value: Any, _within: tuple[int, ...] = ()) -> Any:
    """The value in SCALARS, lists, tuples, dicts with text keys and real arrays. Anything else becomes its text."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is Opaque:
        return _shown(value.preview)
    if kind is Measure:
        quantity = Quantity(value.preview)
        quantity.number, quantity.unit = value.number, value.unit
        return quantity
    if id(value) in _within or len(_within) > _DEEPEST:
        return Preview(preview(value))
    within = (*_within, id(value))
    if kind is list or kind is tuple:
        return value if SCALARS.issuperset(map(type, value)) else kind(plain(item, within) for item in value)
    if kind is dict:
        return {key: plain(item, within) for key, item in with_text_keys(value).items()}
    if kind is np.ndarray or isinstance(value, np.generic):
        if value.dtype.char == "g":
            return plain(value.astype(float), within)
        if value.dtype.kind in "mM" or value.dtype.char == "G":
            texts = value.astype(str).tolist()
            return _shown(texts) if type(texts) is str else texts
        if kind is np.ndarray and value.ndim and value.dtype.kind in "biuf":
            return value
        return plain(value.tolist(), within)
    if isinstance(value, str):
        return str.__str__(value)
    if (shown := stand_in(value)) is not None:
        return plain(shown, within)
    is_masked_or_matrix = isinstance(value, np.ma.MaskedArray | np.matrix)
    return plain(value.tolist(), within) if is_masked_or_matrix else _shown(preview(value))


def _shown(text: str) -> str:
    return text if _FAITHFUL.fullmatch(text) else Preview(text)


def preview_in(value: Any) -> Preview | None:
    """The first preview in a plain value, at any depth."""
    if type(value) in (list, tuple, dict):
        items = value.values() if type(value) is dict else value
        if not {Preview, Quantity, list, tuple, dict}.isdisjoint(map(type, items)):
            return next((found for found in map(preview_in, items) if found is not None), None)
    return value if isinstance(value, Preview) else None


def with_text_keys(record: Mapping[Any, Any]) -> Mapping[str, Any]:
    """The record with each key as text. Beside `"1"`, the key `1` becomes `"1 (int)"`."""
    if all(type(key) is str for key in record):
        return record
    return dict(zip(Naming().of_dict(keys_of(record)), record.values(), strict=True))


def keys_of(record: Mapping[Any, Any]) -> list[Key]:
    """The record's keys in order, no two of them equal."""
    keys = list(map(_key, record))
    if len(set(keys)) < len(keys):
        counts, seen = Counter(keys), Counter[Key]()
        for at, key in enumerate(keys):
            if counts[key] > 1:
                seen[key] += 1
                keys[at] = key._replace(place=seen[key])
    return keys


def _key(key: Any) -> Key:
    key = key.shown if type(key) is Distinct else key
    shown = plain(key)
    is_previewed = type(shown) in TEXTS and not isinstance(key, str) and type(stand_in(key)) is not str
    return Key("None" if shown is None else encodable(text(shown)), "object" if is_previewed else type(shown).__name__)


def identity(value: Any, *, typed: bool = False) -> Hashable:
    """A key that equal plain values share, and that sorts numbers, booleans, text, the rest, NaN, None.

    NaN equals itself. With `typed`, 1 and 1.0 differ, as they do among parameters.
    """
    kind = type(value)
    if kind is float or kind is int:
        return (0, value, typed and kind is float) if value == value else (7,)
    if kind is bool:
        return (1, value)
    if kind in TEXTS:
        return (2, value)
    if value is None:
        return (8,)
    if kind is bytes:
        return (3, value)
    if kind is dict:
        return (5, tuple((key, identity(value[key], typed=typed)) for key in sorted(value)))
    return (4, tuple(identity(item, typed=typed) for item in (value.tolist() if kind is np.ndarray else value)))


def text(value: Any) -> str:
    """A plain value in full, as it stands in a CSV cell."""
    kind = type(value)
    if kind in TEXTS:
        return str(value)
    if kind is float or kind is bytes:
        return repr(value)
    return "" if value is None else to_json(value, strict=False)


def to_json(value: Any, *, strict: bool = True) -> str:
    """A plain value as JSON. Strict JSON has no NaN or Infinity, so there they are text; it is also all ASCII."""
    kind = type(value)
    if kind is float:
        if math.isfinite(value):
            return repr(value)
        word = json.dumps(value)
        return f'"{word}"' if strict else word
    if kind is int:
        return repr(value) if value.bit_length() < 2000 else str(Decimal(value))  # repr refuses very long integers
    if kind in TEXTS:
        return encode_basestring_ascii(value) if strict else json.dumps(value, ensure_ascii=False)
    if kind is bool:
        return "true" if value else "false"
    if value is None:
        return "null"
    if kind is bytes:
        return encode_basestring_ascii(repr(value))
    if kind is dict:
        pairs = (f"{to_json(key, strict=strict)}: {to_json(item, strict=strict)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if kind is np.ndarray and value.size > _NUMBERS_AT_ONCE and len(value) > 1:  # as objects they take tenfold
        halves = (to_json(half, strict=strict)[1:-1] for half in np.array_split(value, 2))
        return "[" + ", ".join(halves) + "]"
    items = value.tolist() if kind is np.ndarray else value
    return "[" + ", ".join([to_json(item, strict=strict) for item in items]) + "]"


from_json = json.JSONDecoder(parse_int=lambda digits: int(Decimal(digits))).decode


def encodable(string: str) -> str:
    """Text with any lone surrogate, as from a file name that is not UTF-8, spelt out."""
    return string if string.isascii() else string.encode(errors="backslashreplace").decode()


def printable(string: str) -> str:
    """Text with each control or invisible character spelt out, so that it cannot drive a terminal."""
    if string.isprintable():
        return string
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in string)


def brief(value: Any, width: int = 60) -> str:
    """Printable text for a reader, cut to `width` with an ellipsis. A number is never cut."""
    if isinstance(value, np.ndarray) and value.size > 8:
        return f"<array {'x'.join(map(str, value.shape))} {value.dtype}>"
    if type(value) in (int, float):
        return text(value)
    whole = printable(text(value[: width + 1] if isinstance(value, list | tuple | str | bytes) else value))
    if len(whole) <= width:
        return whole
    return whole[: width - 3] + "..."
