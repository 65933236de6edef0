"""TROY's files as they are written: JSON with trailing commas and `_comment`, and numbers in quotes."""

import contextlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweepery.tasks.base.json_objects import without_repeats
from sweepery.tasks.base.messages import say
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.inputs.decoding import decode, invisible
from sweepery.tasks.inputs.values import shown

APPLICATION, WORKLOAD, OVERLAY, UNITS, COSTED = FORMS = (
    "app_description",
    "twl_description",
    "ol_description",
    "wl_description",
    "swl_description",
)

# A string is matched whole, so that what looks like a comment or a trailing comma inside one is left alone.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(_STRING + r"|((?://|#).*)")
_TRAILING_COMMA = re.compile(_STRING + r"|[\[{]\s*+,|(,)(?=\s*+[\]}])")


@dataclass(frozen=True)
class Description:
    source: str  # the file or the planner that it came from
    body: Any


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Puts the place before the message of any refusal."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_descriptions(paths: Sequence[str]) -> dict[str, Description]:
    """By form. A file may hold several forms, but no form may come twice."""
    found: dict[str, Description] = {}
    for path in paths:
        with within(path):
            document = table(_parse(path), FORMS, "the file")
            if not document:
                raise InputError(f"it describes nothing. It should hold one of {', '.join(FORMS)}.")
            for form, body in document.items():
                if form in found:
                    raise InputError(f"{found[form].source} has a {form} too. Give one of each form.")
                found[form] = Description(path, body)
    return found


def _parse(path: str) -> Any:
    try:
        text = decode(Path(path).read_bytes(), lambda warning: say(f"{path}: {warning}"))
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}. Check the path.") from None
    if not text.strip():
        return {}
    for pattern in (_COMMENT, _TRAILING_COMMA):
        # Spaces in their place keep the lines and columns of errors right.
        text = pattern.sub(lambda match: " " * len(match[1]) if match[1] else match[0], text)
    try:
        return json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        advice = invisible(text, error.lineno) or " Check the commas, and use plain double quotes."
        raise InputError(f"line {error.lineno}, column {error.colno} is not JSON: {error.msg}.{advice}") from None
    except RecursionError:
        raise InputError("it is nested too deeply to be a description.") from None
    except ValueError as error:
        raise InputError(str(error)) from None


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    return without_repeats([(key, value) for key, value in pairs if not key.startswith("_comment")])


def table(value: Any, known: Sequence[str], what: str, required: Sequence[str] = ()) -> dict[str, object]:
    """Check that a value is an object with only `known` keys. A null counts as left out."""
    if not isinstance(value, dict):
        raise InputError(f"{what} must be an object in braces, not {shown(value)}.")
    for key in value:
        if key not in known:
            hint = suggest(str(key), known)
            raise InputError(
                f"{what} has the key {key!r}, which cannot be honoured.{hint} The keys are {', '.join(known)}."
            )
    for key in required:
        if value.get(key) is None:
            raise InputError(f"{what} has no {key!r}. Add it.")
    return {key: each for key, each in value.items() if each is not None}


def items(value: Any) -> list[Any]:
    """A list, where one item may stand without brackets."""
    return list(value) if isinstance(value, list | tuple) else [] if value in (None, "") else [value]


def text(value: Any, key: str) -> str:
    if type(value) not in (str, int) or not str(value).strip() or not str(value).strip().isprintable():
        raise InputError(f"{key} must be one line of text in quotes, not {shown(value)}.")
    return str(value).strip()


def number(value: Any, key: str) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        if type(value) in (str, int, float) and math.isfinite(found := float(value)):
            return found
    raise InputError(f"{key} must be a finite number, not {shown(value)}.")


def count(value: Any, key: str, most: int) -> int:
    # In quotes, "1.000" could be a thousand.
    whole = re.fullmatch(r"\s*[0-9]{1,18}\s*", value) if isinstance(value, str) else type(value) in (int, float)
    if not whole or not 1 <= (int(value) if isinstance(value, str) else value) <= most or float(value) % 1:
        raise InputError(f"{key} must be a whole number from 1 to {most:,}, not {shown(value)}.")
    return int(value)
