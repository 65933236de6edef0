"""What runners observed: findings, sets of inputs and written files, and which done points each concerns."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.blocks import BlockUse
from sweepery.tasks.ledger.connection import Connection
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.points import Points

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_AT_ONCE = 1000


@dataclass
class Observed:
    """The observations of one commit. Findings and sets of inputs are text, and each is stored once, by its id."""

    findings: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    runs: dict[str, list[int]] = field(default_factory=dict)  # by id, the offsets that it concerns: offset, count...

    def add(self, table: dict[str, str], text: str, runs: list[int]) -> None:
        """`table` is `findings` or `inputs`."""
        table[id := hashlib.sha256(text.encode()).hexdigest()[:12]] = text
        known = self.runs.setdefault(id, [])
        for start, count in zip(runs[::2], runs[1::2], strict=True):
            if known and known[-2] + known[-1] == start:
                known[-1] += count
            else:
                known += [start, count]


class Observations:
    def __init__(self, connection: Connection, points: Points) -> None:
        self._redis, self._points = connection, points

    def findings(self, batch: str) -> dict[str, str]:
        """By id; also those whose points have since run again."""
        return {id: text.decode() for id, text in self._redis.hash(self._redis.key(batch, "findings")).items()}

    def inputs(self, batch: str) -> Iterator[tuple[str, bytes]]:
        """Each set of inputs that a point has ever used, after its id. One may come twice."""
        key, cursor = self._redis.key(batch, "inputs"), None
        while cursor != 0:
            cursor, found = self._redis.read(lambda redis, at=cursor: redis.hscan(key, at or 0, count=_AT_ONCE))  # type: ignore[misc]
            yield from ((id.decode(), text) for id, text in found.items())

    def written(self, batch: str, names: list[str]) -> set[str]:
        """Those of these encoded names that some point has written."""
        key, found = self._redis.key(batch, "written"), set[str]()
        for at in range(0, len(names), _AT_ONCE):
            part = names[at : at + _AT_ONCE]
            marks = self._redis.read(lambda redis, part=part: redis.hmget(key, part))  # type: ignore[misc]
            found.update(name for name, mark in zip(part, marks, strict=True) if mark is not None)
        return found

    def concerned(self, header: Header, ids: Collection[str]) -> "Iterator[dict[str, NDArray[np.int64]]]":
        """For each block that has some: by id, the indices of its done points that the observation concerns."""
        import numpy as np

        for number in range(-(-header.total // PAGE) if ids and header.done else 0):
            owners = self._points.page(header.id, number, last=PAGE - 1).accepted_blocks()
            for block, data in self._redis.hash(self._redis.key(header.id, number, "refs")).items():
                found = {}
                for id, runs in (BlockUse.decode(data).observed or {}).items():
                    if id in ids:
                        spans = zip(runs[::2], runs[1::2], strict=True)
                        offsets = np.concatenate([np.arange(start, start + count) for start, count in spans])
                        if len(offsets := offsets[owners[offsets] == int(block)]):
                            found[id] = offsets + number * PAGE
                if found:
                    yield found
