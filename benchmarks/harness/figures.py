"""Reading the kept figures, of which any may be absent, and showing numbers."""

import math
from collections.abc import Callable, Iterable, Sequence

from harness.plan import Figures

ENGINES = {
    "sweepery": "Sweepery",
    "joblib": "joblib",
    "pool": "multiprocessing.Pool",
    "ray": "Ray",
    "parsl": "Parsl",
    "dask": "Dask",
    "celery": "Celery",
    "hyperqueue": "HyperQueue",
    "xargs": "xargs -P2",
}


class AbsentError(Exception):
    """A figure is not there. The text stands in its place in a table."""


class Kept:
    def __init__(self, figures: dict[str, Figures]) -> None:
        self.all = figures
        self.measured = {name: each for name, each in figures.items() if not {"missing", "failed"} & each.keys()}

    def __getitem__(self, measure: str) -> Figures:
        if measure not in self.measured:
            raise AbsentError("failed" if "failed" in self.all.get(measure, ()) else "not measured")
        return self.measured[measure]


def cell(text: Callable[..., str], *arguments: object) -> str:
    try:
        return text(*arguments)
    except AbsentError as absent:
        return str(absent)


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def number(value: float, digits: int = 3) -> str:
    """To so many significant digits, and never with an exponent."""
    if not value:
        return "0"
    value = float(f"{value:.{digits}g}")
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def count(value: float) -> str:
    """With no zeros after the point."""
    text = number(value)
    return text.rstrip("0").rstrip(".") if "." in text else text


def _scaled(value: float, units: dict[str, float]) -> str:
    fitting = [name for name, unit in units.items() if abs(float(f"{value:.3g}")) >= unit]
    name = fitting[0] if fitting else list(units)[-1]
    return f"{count(value / units[name])} {name}"


def seconds(value: float) -> str:
    return _scaled(value, {"s": 1, "ms": 1e-3, "µs": 1e-6})


def size(value: float) -> str:
    return _scaled(value, {"GB": 1e9, "MB": 1e6, "kB": 1e3, "bytes": 1})


def times(value: float) -> str:
    return f"{number(value)}x"


def percent(value: float) -> str:
    return f"{count(100 * value)}%"
