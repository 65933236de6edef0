"""A stream: the points of an iterable, of which only a window is ever stored."""

import atexit
import contextlib
import copy
import inspect
import queue
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any

from sweepery.tasks.base.outcomes import State
from sweepery.tasks.client.client import Client
from sweepery.tasks.code.identity import Digest
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.layout.reader import INDEX
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.programs.command import Command
from sweepery.tasks.recipes.options import NAMES
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.spaces.builders import check_name
from sweepery.tasks.spaces.columns import listed, plain_key
from sweepery.tasks.streams import feed
from sweepery.tasks.streams.outcome import Outcome
from sweepery.tasks.streams.rows import Packing, Row
from sweepery.tasks.streams.samples import Samples

# An automatic window holds about this much work for each slot, within these limits.
WINDOW_SECONDS, LEAST_WINDOW, MOST_WINDOW, WINDOW_BYTES = 1.5, 8, 2 * PAGE, 128 * 2**20


class Stream:
    """Iterate over it for each point's `Outcome`, as they settle. See `docs/streams.md`."""

    def __init__(
        self,
        client: Client,
        recipe: Recipe,
        points: Iterable[Any],
        /,
        *,
        workers: int | None = None,
        window: int | None = None,
        assimilate: Callable[[Outcome], Any] | None = None,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            hint = f" For the option, write .options({name}=...).stream(...)." if name in NAMES else ""
            hint = hint or suggest(name, ["workers", "window", "assimilate"])
            raise InputError(f"stream() takes workers, window and assimilate, and no {name!r}.{hint}")
        feed.check(recipe.options, workers, "A stream")
        if window is not None and (isinstance(window, bool) or not hasattr(window, "__index__") or window < 1):
            raise InputError(f"window must be a whole number of 1 or more, not {window!r}.")
        if assimilate is not None and not callable(assimilate):
            raise InputError(f"assimilate must be a function of one outcome, not {assimilate!r}.")
        self._flow = _Flow(client, recipe, _items(points), workers, window)
        self._stepping: Iterator[Outcome] | None = None
        if assimilate:
            with self:
                for outcome in self:
                    assimilate(outcome)

    def __iter__(self) -> Iterator[Outcome]:
        # The loop alone holds the generator, so that leaving the loop in any way ends the stream.
        stepping, self._stepping = self._stepping, None
        return stepping or self._flow.outcomes()

    def __next__(self) -> Outcome:
        self._stepping = self._stepping or self._flow.outcomes()
        return next(self._stepping)

    def __enter__(self) -> "Stream":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Stream of {self._flow.label}: {', '.join(f'{n:,} {state}' for state, n in self.counts().items())}>"

    def counts(self) -> dict[State, int]:
        """How many of the outcomes handed over so far were done, failed and cancelled."""
        return dict(self._flow.counts)

    def close(self) -> None:
        """Stop the points that are running, and delete all that the stream has stored."""
        self._flow.close()


def _items(points: Any) -> Iterator[Any]:
    if (pandas := sys.modules.get("pandas")) and isinstance(points, pandas.DataFrame):
        return (dict(zip(points.columns, row, strict=True)) for row in points.itertuples(index=False, name=None))
    if not isinstance(points, str | bytes | Mapping):
        with contextlib.suppress(TypeError):
            found: Iterator[Any] = iter(points)
            return found
    hint = " Call it: stream(f())." if inspect.isgeneratorfunction(points) else ""
    raise InputError(f"stream() takes an iterable with a dict for each point, not a {type(points).__name__}.{hint}")


class _Reader:
    """Turns items into rows, whose tags are their positions and parameters."""

    def __init__(self, recipe: Recipe, packing: Packing) -> None:
        self._recipe, self._packing = recipe, packing
        self._defaults: dict[tuple[Any, ...], dict[str, object]] = {}
        named = [each for each in recipe.parameters() or () if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        required = [each.name for each in named if each.default is each.empty] or [each.name for each in named]
        self._sole = required[0] if len(required) == 1 else None

    def row(self, position: int, item: Any) -> Row:
        if type(item) is dict or isinstance(item, Mapping):
            params = dict(item)
        elif self._sole:
            params = {self._sole: item}
        else:
            what = "a command" if isinstance(self._recipe.work, Command) else "a function"
            raise InputError(
                f"It is a {type(item).__name__}, and must be a dict of parameters. A bare value suits only a function "
                f"with one required parameter, and {self._recipe.label} is {what} without that."
            )
        if (defaults := self._defaults.get(names := tuple(params))) is None:
            defaults = self._check(names)
        params.update(defaults)
        for value in params.values():
            if type(value) is not float and plain_key(value) is None:
                return self._packing.row({name: self._cell(params, name) for name in params}, (position, params))
        return Row(params, (position, params))

    def _check(self, names: tuple[Any, ...]) -> dict[str, object]:
        self._recipe.check([check_name(name) for name in names])
        # A bare object() is a sentinel, which a copy would not be.
        found = self._recipe.defaults().items()
        defaults = {name: value for name, value in found if name not in names and type(value) is not object}
        for name in self._recipe.options.seed_by or ():
            if name not in (*names, *defaults, INDEX):
                raise InputError(f"seed_by names {name!r}, which is not among its parameters.")
        if len(self._defaults) > 1000:
            self._defaults.clear()
        self._defaults[names] = defaults
        return defaults

    def _cell(self, params: dict[str, Any], name: str) -> Any:
        column = listed(name, [params[name]])
        value = params[name] = column.values(0, 1)[0]
        if plain_key(value) is not None:
            return value
        key = column.keys[0]
        assert isinstance(key, Digest)
        frozen = self._packing.freeze(name, value, key)
        with contextlib.suppress(Exception):  # a generator may fill the same list or array again
            params[name] = copy.deepcopy(value)
        return frozen


class _Flow:
    """The stream's working. It draws items in a thread of its own, so that a generator that waits holds nothing up."""

    def __init__(
        self, client: Client, recipe: Recipe, items: Iterator[Any], workers: int | None, window: int | None
    ) -> None:
        self._client, self._recipe, self._items, self._workers, self._window = client, recipe, items, workers, window
        self.label = recipe.label
        self.counts: dict[State, int] = {"done": 0, "failed": 0, "cancelled": 0}
        self._feed: feed.Feed | None = None
        self._events: queue.SimpleQueue[list[tuple[Row, Outcome]] | BaseException | None] = queue.SimpleQueue()
        self._room = threading.Event()
        self._begun = self._closed = self._exhausted = False
        self._drawn = self._handed = self._drawn_bytes = self._handed_bytes = 0
        self._wake_at = 0  # the drawing thread waits until so many have been handed over
        self._bad_item: BaseException | None = None

    def outcomes(self) -> Generator[Outcome, None, None]:
        if self._begun or self._closed:
            raise InputError(
                "A stream can be looped over once, and leaving the loop ends it. To take a few outcomes at a time, "
                "keep `outcomes = iter(stream)` and use that."
            )
        self._begun = True
        atexit.register(self.close)
        try:
            self._feed = source = feed.Feed(
                self._client, self._recipe, self._workers, self._events.put, self._events.put
            )
            threading.Thread(target=self._draw, args=(source,), name=f"sweepery {source.name}", daemon=True).start()
            while not self._closed and not (self._exhausted and self._handed == self._drawn):
                if isinstance(event := self._events.get(), BaseException):
                    raise event
                if event:
                    yield from self._hand_over(event, source)
                self._room.set()
            if self._bad_item and not self._closed:
                raise self._bad_item
        finally:
            self.close()

    def _hand_over(self, found: list[tuple[Row, Outcome]], source: feed.Feed) -> Iterator[Outcome]:
        found.reverse()
        while found and not self._closed:
            row, outcome = found.pop()
            outcome.index, outcome.params = row.tag
            self.counts[outcome.state] += 1
            folder = outcome.dir
            yield outcome
            if folder:
                source.folders_in_use.discard(folder)
            self._handed += 1
            self._handed_bytes += row.weight
            if self._handed == self._wake_at:
                self._room.set()

    def _draw(self, source: feed.Feed) -> None:
        reader, samples = _Reader(self._recipe, source.packing), Samples(self._recipe.options, self.label)
        try:
            while not self._closed:
                for _ in range(self._await_room(source)):
                    if self._closed or (item := next(self._items, self)) is self:
                        return
                    with source.packing.lock:
                        if self._closed:
                            return
                        try:
                            row = reader.row(self._drawn, item)
                        except InputError as error:
                            raise InputError(f"Item {self._drawn} of the stream cannot be run. {error}") from None
                    if samples.is_needed:
                        samples.take(row, self._drawn)
                    self._drawn += 1
                    source.add(row)
                    if row.weight:
                        self._drawn_bytes += row.weight
                        if self._drawn_bytes - self._handed_bytes > WINDOW_BYTES:
                            break
        except BaseException as error:  # raised once the earlier items' outcomes have been handed over
            self._bad_item = error
        finally:
            self._exhausted = True
            self._events.put(None)

    def _await_room(self, source: feed.Feed) -> int:
        while not self._closed:
            self._room.clear()
            window = self._window or self._automatic_window(source)
            self._wake_at = self._drawn - window + max(1, window // 8)
            if self._handed >= self._wake_at:
                return window - (self._drawn - self._handed)
            self._room.wait(0.5)  # workers may have come
        return 0

    def _automatic_window(self, source: feed.Feed) -> int:
        slots, mean, tally = max(source.slots, self._workers or 1), source.batch.header.mean, source.tally
        least = 2 * slots * (self._recipe.options.stack or 1)
        # It grows with what has been seen, since the first few points say little about the size of results.
        wanted = min(slots * WINDOW_SECONDS / mean if mean else 0, LEAST_WINDOW + 4 * self._handed, MOST_WINDOW)
        each = tally.bytes_read / max(1, tally.points_read)
        each += (self._drawn_bytes - self._handed_bytes) / max(1, self._drawn - self._handed)
        return int(max(least, min(max(wanted, LEAST_WINDOW), WINDOW_BYTES / max(1, each))))

    def close(self) -> None:
        self._closed = True
        self._room.set()
        self._events.put(None)
        if self._feed:
            self._feed.close()
            self._feed = None
        atexit.unregister(self.close)
