"""Showing progress: a live bar on a terminal or in a notebook, plain lines in a log."""

import html
import sys
import time
from collections.abc import Mapping
from typing import Any, Protocol

from sweepery.tasks.base.messages import printable, say
from sweepery.tasks.base.outcomes import State
from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.batches.status import Status

Counts = Mapping[State, int]

COLOURS: dict[State, str] = {"done": "#2e9e5b", "failed": "#d64545", "cancelled": "#8a8f98", "running": "#3b82d6"}
_ORDER: tuple[State, ...] = ("failed", "cancelled", "running", "pending")


def summary(counts: Counts) -> str:
    """`12/40 done, 1 failed, 2 running, 25 pending`"""
    rest = "".join(f", {counts[state]:,} {state}" for state in _ORDER if counts[state])
    return f"{counts['done']:,}/{sum(counts.values()):,} done{rest}"


def format_rate(rate: float) -> str:
    for unit, seconds in (("s", 1), ("min", 60), ("h", 3600)):
        if (count := rate * seconds) >= 1 or unit == "h":
            return f"{count:,.0f}/{unit}" if count >= 10 else f"{count:.2g}/{unit}"
    raise AssertionError


def pace(status: Status) -> str:
    """`3.1/s, 12s left, 2 workers`"""
    parts = [format_rate(status.rate)] if status.rate else []
    parts += [f"{format_seconds(status.eta)} left"] if status.eta and status.eta >= 1 else []
    parts += [plural(len(status.workers), "worker")] if status.workers else []
    return ", ".join(parts)


def usage(status: Status) -> str | None:
    """What the latest run cost."""
    header = status.header
    compute = header.seconds - header.old_seconds
    if not status.elapsed or not compute:
        return None
    gain = compute / status.elapsed
    return (
        f"compute time {format_seconds(compute)}, elapsed {format_seconds(status.elapsed)}, "
        f"speed-up {f'{gain:.1f}' if gain >= 0.1 else '<0.1'}x, peak memory {format_bytes(header.peak)}"
    )


def as_html(name: str, counts: Counts, detail: str = "") -> str:
    total = sum(counts.values()) or 1
    bar = "".join(
        f'<div style="width:{100 * counts[state] / total:.2f}%;background:{colour}"></div>'
        for state, colour in COLOURS.items()
    )
    return (
        f"<div><b>{html.escape(name)}</b> {summary(counts)} {html.escape(detail)}"
        '<div style="display:flex;height:8px;max-width:40em;margin:4px 0;background:#8883;border-radius:4px;'
        f'overflow:hidden">{bar}</div></div>'
    )


class Display(Protocol):
    def show(self, counts: Counts, status: Status) -> None: ...
    def close(self) -> None: ...


def display() -> Display:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return _Notebook()
    return _Bar() if sys.stderr.isatty() else _Lines()


class _Lines:
    """Prints progress as lines, at growing intervals, so that a week's wait leaves a short log."""

    def __init__(self) -> None:
        self._started = self._shown = time.monotonic()
        self._last = ""

    def show(self, counts: Counts, status: Status) -> None:
        now = time.monotonic()
        due = now - self._shown >= min(max(5, (now - self._started) / 5), 1800)
        if due and (counts["pending"] or counts["running"]) and summary(counts) != self._last:
            self._shown, self._last = now, summary(counts)
            say(f"{status.header.name}: {', '.join(filter(None, [self._last, pace(status)]))}")

    def close(self) -> None:
        pass


class _Bar:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
        self._live.start()

    def show(self, counts: Counts, status: Status) -> None:
        from rich.text import Text

        line = Text(printable(status.header.name) + " ", no_wrap=True, overflow="ellipsis")
        width = max(10, min(40, self._live.console.width // 4))
        total, reached, drawn = sum(counts.values()) or 1, 0, 0
        for state, colour in COLOURS.items():
            reached += counts[state]
            cells = round(width * reached / total) - drawn
            line.append("━" * cells, colour)
            drawn += cells
        line.append("─" * (width - drawn), "bright_black")
        line.append(" " + ", ".join(filter(None, [summary(counts), pace(status)])))
        self._live.update(line, refresh=True)

    def close(self) -> None:
        self._live.stop()


class _Notebook:
    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, counts: Counts, status: Status) -> None:
        bundle = {"text/html": as_html(status.header.name, counts, pace(status)), "text/plain": summary(counts)}
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)

    def close(self) -> None:
        pass
