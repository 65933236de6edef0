"""`sweepery logs`."""

import re
import sys
import time
from typing import TYPE_CHECKING

import click

from sweepery.cli import shared
from sweepery.tasks.errors import InputError

if TYPE_CHECKING:
    from sweepery.tasks.batches.following import Piece
    from sweepery.tasks.client.client import OpenBatch

_POLL_SECONDS = 0.3
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# A progress bar ends its lines with a lone CR. One at the very end may yet be followed by its LF.
_LINE_END = re.compile(rb"\r\n|\n|\r(?=.)", re.DOTALL)


@click.command()
@shared.batch_argument
@click.argument("index", type=shared.Count(0), required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the points are settled.")
@click.option("--tail", type=shared.Count(0), metavar="N", help="Only each point's last N lines so far.")
@click.option("--grep", metavar="PATTERN", help="Only lines that match this regular expression.")
@shared.where_flag("Only the points that match, such as \"_state == 'failed'\".")
def logs(name: str, index: int | None, follow: bool, tail: int | None, grep: str | None, where: str | None) -> None:
    """Print what points wrote to standard output and error in their latest attempts, running or ended.

    Without INDEX, each line starts with its point's index.

    \b
    Examples:
      sweepery logs train 17
      sweepery logs train --tail 1 --where "_state == 'running'"
      sweepery logs train --follow --grep '(?i)warning|nan'
    """
    if index is not None and where:
        raise InputError("INDEX and --where both choose points. Give one of them.")
    try:
        pattern = None if grep is None else re.compile(grep)
    except re.error as error:
        raise InputError(f"--grep {grep!r} is not a regular expression: {error}. Put \\ before (, [, * or ?.") from None

    import numpy as np

    from sweepery.tasks.batches.following import Follower

    batch = shared.open_batch(name)
    if index is None:
        follower = Follower(batch.stored, batch.matching(where) if where else batch.parts())
    else:
        shared.check_index(batch, index)
        follower = Follower(batch.stored, [np.array([index])])
    verbatim = index is not None and grep is None and tail is None and not sys.stdout.isatty()
    printer = _Printer(pattern, labelled=index is None, verbatim=verbatim)
    while True:
        for piece in follower.poll():
            printer.add(piece, tail, whole=piece.last or not follow)
        sys.stdout.flush()
        if not follow or follower.settled:
            break
        tail = None
        time.sleep(_POLL_SECONDS)
    printer.close()
    _explain(batch, index, printer, grep)


class _Printer:
    def __init__(self, pattern: re.Pattern[str] | None, *, labelled: bool, verbatim: bool) -> None:
        self._pattern, self._labelled, self._verbatim = pattern, labelled, verbatim
        self._unfinished: dict[int, bytes] = {}
        self.saw_output = self.matched = False

    def add(self, piece: "Piece", tail: int | None, *, whole: bool) -> None:
        self.saw_output = self.saw_output or bool(piece.data)
        if self._verbatim:
            sys.stdout.buffer.write(piece.data)
            return
        *lines, rest = _LINE_END.split(self._unfinished.pop(piece.index, b"") + piece.data)
        if rest and whole:
            lines.append(rest)
        elif rest:
            self._unfinished[piece.index] = rest
        self._print(piece.index, lines, tail)

    def close(self) -> None:
        for index, rest in self._unfinished.items():
            self._print(index, [rest], None)
        sys.stdout.flush()

    def _print(self, index: int, lines: list[bytes], tail: int | None) -> None:
        texts = [_COLOUR.sub("", line.removesuffix(b"\r").decode(errors="backslashreplace")) for line in lines]
        texts = list(filter(self._pattern.search, texts)) if self._pattern else texts
        self.matched = self.matched or bool(texts)
        if texts := texts if tail is None else texts[max(0, len(texts) - tail) :]:
            label = f"[{index}] " if self._labelled else ""
            shared.show("\n".join(label + text for text in texts))


def _explain(batch: "OpenBatch", index: int | None, printer: _Printer, grep: str | None) -> None:
    """Say why the log is empty, or how the point ended if the log does not show it."""
    from sweepery.tasks.base.messages import say

    name = shared.name_of(batch)
    if printer.saw_output and grep is not None and not printer.matched:
        say(f"{name}: no line matches {grep!r}.")
    if index is None:
        if not printer.saw_output:
            say(f"{name}: these points have printed nothing.")
    elif error := batch.point(index).error:
        say(f"{name}: point {index} {'' if printer.saw_output else 'printed nothing and '}failed: {error}")
    elif not printer.saw_output:
        say(f"{name}: point {index} is {batch.point(index).state} and has printed nothing.")
