"""A size for each point, as the data of a `varied` batch holds them.

For each page, `sizes:PAGE` lists the distinct sizes and `labels:PAGE` has two bytes for each point, which number one
of them. Only a label's first byte has its high bit set, so a search for a label never finds one astride two points.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import TYPE_CHECKING, NamedTuple

from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.ledger import PAGE, states
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.shapes import Shape

if TYPE_CHECKING:  # a runner imports this module, and does without Redis's client
    from sweepery.tasks.ledger.connection import Connection

# Big-endian, so that sizes sort as text by GPUs, by the cores of all ranks, and so on.
_SIZE = struct.Struct(">dIIdd")
_PENDING, _RUNNING = states.letters(*states.UNSTARTED).encode(), states.letters("running").encode()
_WITHOUT_BLOCKED = bytes.maketrans(states.letters("blocked").encode(), states.letters("cancelled").encode())
_UNSETTLED = bytes(letter in _PENDING + _RUNNING for letter in range(256))


class PointSize(NamedTuple):
    """What one point takes. With `ranks`, the amounts are those of each rank."""

    cores: int = 1
    ranks: int | None = None
    memory: int | None = None
    gpus: float = 0
    time_limit: float | None = None

    @staticmethod
    def of(header: Header) -> "PointSize":
        """That of all the batch's points or, if it is varied, the least of each amount."""
        shape = header.shape
        return PointSize(shape["cores"], shape.get("ranks"), shape["memory"] or None, shape["gpus"], header.time_limit)

    @property
    def all_cores(self) -> int:
        return self.cores * (self.ranks or 1)

    def shape(self, like: Shape) -> Shape:
        shape = like.copy()
        shape["cores"], shape["memory"], shape["gpus"] = self.cores, self.memory or 0, self.gpus
        shape.pop("ranks", None)
        if self.ranks:
            shape["ranks"] = self.ranks
        return shape

    def pack(self) -> bytes:
        return _SIZE.pack(self.gpus, self.all_cores, self.ranks or 0, self.memory or 0, self.time_limit or 0)

    def __str__(self) -> str:
        amounts = [plural(self.cores, "core"), *([format_bytes(self.memory)] if self.memory else [])]
        text = ", ".join([*amounts, f"{self.gpus:g} GPU{'' if self.gpus == 1 else 's'}"] if self.gpus else amounts)
        text = f"{plural(self.ranks, 'rank')} of {text}" if self.ranks else text
        return f"{text} for {format_seconds(self.time_limit)}" if self.time_limit else text


def least(sizes: Sequence[PointSize]) -> PointSize:
    """A size that fits wherever one of these does."""
    return PointSize(
        cores=min(each.cores for each in sizes),
        ranks=min(each.ranks or 0 for each in sizes) or None,
        memory=min(each.memory or 0 for each in sizes) or None,
        gpus=min(each.gpus for each in sizes),
    )


@dataclass(frozen=True)
class PageSizes:
    sizes: list[PointSize]  # distinct
    numbers: list[int]  # for each point, the position of its size

    @staticmethod
    def of(sizes: Iterable[PointSize]) -> "PageSizes":
        """From each point's size. Sizes are numbered as they first occur, so more points leave these labels alone."""
        known: dict[PointSize, int] = {}
        numbers = [known.setdefault(size, len(known)) for size in sizes]
        return PageSizes(list(known), numbers)

    def __iter__(self) -> Iterator[PointSize]:
        return map(self.sizes.__getitem__, self.numbers)

    def data(self, page: int) -> dict[str, bytes]:
        labels = [bytes((128 + number // 128, number % 128)) for number in range(len(self.sizes))]
        parts = b"".join(size.pack() for size in self.sizes), b"".join(map(labels.__getitem__, self.numbers))
        return dict(zip(data_names(page), parts, strict=True))

    @staticmethod
    def decode(sizes: bytes, labels: bytes) -> "PageSizes":
        """Raises ValueError if they are malformed."""
        if len(sizes) % _SIZE.size:
            raise ValueError("a size is cut short")
        found = []
        for gpus, cores, ranks, memory, seconds in _SIZE.iter_unpack(sizes):
            if not cores or cores % (ranks or 1) or not all(0 <= each < 2**63 for each in (gpus, memory, seconds)):
                raise ValueError("a size is impossible")
            found.append(PointSize(cores // (ranks or 1), ranks or None, int(memory) or None, gpus, seconds or None))
        high, low = labels[::2], labels[1::2]
        numbers = [(first - 128) * 128 + second for first, second in zip(high, low, strict=True)]
        if min(high) < 128 or max(low) >= 128 or max(numbers) >= len(found):
            raise ValueError("a label stands for no size")
        return PageSizes(found, numbers)


def data_names(page: int) -> tuple[str, str]:
    return f"sizes:{page}", f"labels:{page}"


def is_of_sizes(name: str) -> bool:
    """Whether this entry of a batch's data is one of `data_names`."""
    return name.startswith(("sizes:", "labels:"))


class Alike(NamedTuple):
    """Unsettled points of one size."""

    size: PointSize
    pending: int
    running: int
    first: int  # the index of one of them; a pending one, if there is any. 0 unless the batch is varied.


class Sizes:
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection

    def page(self, header: Header, number: int) -> PageSizes:
        """The sizes of the points that a page has by this header."""
        key, count = self._connection.key(header.id, "data"), max(0, min(PAGE, header.total - number * PAGE))
        if header.varied and count:
            sizes, labels = self._connection.read(lambda redis: redis.hmget(key, data_names(number)))
            if sizes and labels:  # unless it has been deleted or given one size since
                return PageSizes.decode(sizes, labels[: 2 * count])
        return PageSizes([PointSize.of(header)], [0] * count)

    def of_point(self, header: Header, index: int) -> PointSize:
        page = self.page(header, index // PAGE)
        return page.sizes[page.numbers[index % PAGE]]

    def unsettled(self, header: Header, most_pages: int | None = None, *, blocked: bool = True) -> list[Alike]:
        """Its pending and running points by size. `most_pages` bounds how many pages with such points are counted.

        Without `blocked`, points that wait for what they draw on are left out.
        """
        counts = header.counts()
        if not header.varied or header.settled:
            return [
                Alike(PointSize.of(header), counts["pending"] if blocked else header.runnable, counts["running"], 0)
            ]
        found: dict[PointSize, Alike] = {}
        for number, letters in islice(self._unsettled_pages(header), most_pages):
            page = self.page(header, number)
            letters = letters if blocked else letters.translate(_WITHOUT_BLOCKED)
            offsets: defaultdict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
            for offset in compress(range(len(page.numbers)), letters.translate(_UNSETTLED)):
                offsets[page.numbers[offset]][letters[offset] in _RUNNING].append(offset)
            for position, (pending, running) in offsets.items():
                size, first = page.sizes[position], number * PAGE + (pending or running)[0]
                known = found.get(size) or Alike(size, 0, 0, first)
                first = known.first if known.pending else first
                found[size] = Alike(size, known.pending + len(pending), known.running + len(running), first)
        if header.unproposed:  # their sizes are not known yet, so they are taken to be like the others
            like = next(iter(found.values()), Alike(PointSize.of(header), 0, 0, 0))
            found[like.size] = like._replace(pending=like.pending + header.unproposed)
        return list(found.values())

    def _unsettled_pages(self, header: Header) -> Iterator[tuple[int, bytes]]:
        """The pages that have such points, with their states."""
        keys = [self._connection.key(header.id, number, "states") for number in range(-(-header.total // PAGE))]
        for number, stored in enumerate(self._connection.read(lambda redis: redis.mget(keys)) if keys else ()):
            letters = (stored or b"").ljust(min(PAGE, header.total - number * PAGE), states.letters("pending").encode())
            if 1 in letters.translate(_UNSETTLED):
                yield number, letters
