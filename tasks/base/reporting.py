"""`sweepery.report`, and where its numbers go."""

import contextlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, SupportsFloat

from sweepery.tasks.base.scalars import scalar_of
from sweepery.tasks.errors import InputError

REPORT_VARIABLE = "SWEEPERY_REPORT"
MOST_NUMBERS = 1000  # in one report
_LONGEST_NAME = 200

Number = int | float


class Pruned(BaseException):
    """Ends a point that a pruner has given up on. Not an `Exception`, so that the point's own handlers let it pass."""


class Listener(Protocol):
    """Takes the reports of the point that is running in this process."""

    def add(self, step: Number, numbers: dict[str, Number], *, may_prune: bool = True) -> None:
        """Raises Pruned."""

    def warn(self, text: str) -> None:
        """Have the user told once."""


_listeners: list[Listener] = []


def listener() -> Listener | None:
    return _listeners[-1] if _listeners else None


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def report(step: SupportsFloat, **numbers: SupportsFloat | None) -> None:
    """Add numbers to the running point's curve, as in `report(epoch, loss=loss)`. Outside a point it does nothing.

    With the option `prune`, the point may end here.
    """
    if _listeners:
        _listeners[-1].add(*checked(step, numbers))
    elif path := os.environ.get(REPORT_VARIABLE):  # this process is a point's program
        append_to(path, *checked(step, numbers))


def append_to(path: str, step: Number, numbers: dict[str, Number]) -> None:
    """Report as a program does."""
    with open(path, "a") as file:
        file.write(json.dumps({"step": step, **numbers}) + "\n")


def checked(step: Any, numbers: Mapping[str, object]) -> tuple[Number, dict[str, Number]]:
    """A report in plain numbers, without those that are None. Raises InputError."""
    at = _number(step)
    if at is None or not math.isfinite(at):
        raise InputError(f"A report's step must be a finite number, such as the epoch, not {step!r:.80}.")
    if not 0 < len(numbers) <= MOST_NUMBERS:
        raise InputError(f"A report has 1 to {MOST_NUMBERS:,} numbers beside its step, as in report(3, loss=0.5).")
    plain = {}
    for name, value in numbers.items():
        if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
            raise InputError(f"A reported name must be 1 to {_LONGEST_NAME} printable characters, not {name!r:.80}.")
        if (number := _number(value)) is not None:
            plain[name] = number
        elif value is not None:
            raise InputError(f"A report holds single numbers, and its {name} is {value!r:.80}.")
    return at, plain


def _number(value: Any) -> Number | None:
    if type(value) is float:
        return value
    if type(value) is not int:
        if (scalar := scalar_of(value)) is None:
            return None
        value = scalar.number
    return int(value) if type(value) is not float and abs(value) < 2**63 else float(value)
