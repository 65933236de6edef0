"""How a stage's points are connected to those of a batch that it draws on, and the stored form of that.

A point's *source* is the index of an upstream point or, for a table, the number of a group of them. The blob is
little-endian 32-bit numbers, which the Lua reads in place:

| Part | Holds |
|---|---|
| (the first) | For each point of the stage, its source |
| `starts`, `users` | For each source, and once more at the end, where its points begin in `users` |
| `bounds`, `members` | Only for a table: the same for each group and its upstream indices, which ascend |
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

from sweepery.tasks.base.blobs import BlobSink

if TYPE_CHECKING:
    from numpy.typing import NDArray

Kind = Literal["result", "folder", "table"]


class StoredReference(TypedDict):
    """A reference as the header has it. The numbers after `sources` are where the blob's parts begin."""

    name: str  # of the argument
    kind: Kind
    batch: str  # the upstream's id
    by: list[str]
    blob: str
    sources: int  # how many there are
    starts: int
    users: int
    bounds: NotRequired[int]
    members: NotRequired[int]


@dataclass(frozen=True)
class Groups:
    """Group `n` is `members[bounds[n]:bounds[n + 1]]`, and is never empty."""

    bounds: "NDArray[Any]"
    members: "NDArray[Any]"

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def take(self, numbers: "NDArray[Any]") -> "Groups":
        import numpy as np

        firsts = self.bounds[numbers].astype(np.int64)
        sizes = self.bounds[numbers + 1] - firsts
        bounds = np.append(0, np.cumsum(sizes))
        return Groups(bounds, self.members[np.repeat(firsts - bounds[:-1], sizes) + np.arange(bounds[-1])])

    def any(self, marks: "NDArray[Any]") -> "NDArray[Any]":
        """For each group, whether one of its members is marked. `marks` has one for each of `members`."""
        import numpy as np

        return np.logical_or.reduceat(marks, self.bounds[:-1].astype(np.int64)) if len(self) else marks

    def hashes(self) -> "NDArray[Any]":
        """A number for each group, which depends only on its members."""
        import numpy as np

        mixed = self.members.astype(np.uint64) + np.uint64(1)
        for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # so that other members have another sum
            mixed *= np.uint64(factor)
            mixed ^= mixed >> np.uint64(31)
        return np.add.reduceat(mixed, self.bounds[:-1].astype(np.int64))


@dataclass(frozen=True)
class Wiring:
    sources: "NDArray[Any]"  # by the index of the stage's point
    groups: Groups | None = None

    @staticmethod
    def read(reference: StoredReference, blob: Path) -> "Wiring":
        """The file is mapped, so that a few points cost little whatever its size."""
        import numpy as np

        numbers = np.asarray(np.memmap(blob, "<u4", "r"))
        if "members" not in reference:
            return Wiring(numbers[: reference["starts"]])
        groups = Groups(numbers[reference["bounds"] : reference["members"]], numbers[reference["members"] :])
        return Wiring(numbers[: reference["starts"]], groups)

    @property
    def stored_bytes(self) -> int:
        members = len(self.groups.bounds) + len(self.groups.members) if self.groups else 0
        return 4 * (2 * len(self.sources) + int(self.sources.max(initial=0)) + 2 + members)

    def store(self, sink: BlobSink, name: str, kind: Kind, batch: str, by: list[str]) -> StoredReference:
        import numpy as np

        starts = np.append(0, np.cumsum(np.bincount(self.sources))).astype("<u4")
        parts = [self.sources, starts, np.argsort(self.sources, kind="stable").astype("<u4")]
        parts += [self.groups.bounds, self.groups.members] if self.groups else []
        ends = np.cumsum([len(part) for part in parts]).tolist()
        blob = sink.put(np.ascontiguousarray(part, "<u4").view("u1").data for part in parts)
        stored = StoredReference(
            name=name, kind=kind, batch=batch, by=by, blob=blob, sources=len(starts) - 1, starts=ends[0], users=ends[1]
        )
        if self.groups:
            stored["bounds"], stored["members"] = ends[2:4]
        return stored

    def drawn_on(self, index: int) -> "NDArray[Any]":
        """The upstream indices that one point draws on."""
        if not self.groups:
            return self.sources[index : index + 1].astype("q")
        group = int(self.sources[index])
        return self.groups.members[self.groups.bounds[group] : self.groups.bounds[group + 1]].astype("q")

    def drawing_on(self, upstream: "NDArray[Any]") -> "NDArray[Any]":
        """The indices of the points that draw on any of these upstream indices."""
        import numpy as np

        if not self.groups:
            return np.flatnonzero(np.isin(self.sources, upstream))
        return np.flatnonzero(self.groups.any(np.isin(self.groups.members, upstream))[self.sources])


def rows_digest(wirings: Iterable[Wiring], indices: "NDArray[Any]") -> str:
    """Of the rows that these points get in their tables. Empty if they get none."""
    hashes = [each.groups.hashes()[each.sources[indices]].astype("<u8") for each in wirings if each.groups]
    return hashlib.sha256(b"".join(each.tobytes() for each in hashes)).hexdigest()[:16] if hashes else ""
