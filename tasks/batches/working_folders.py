"""The working folder of each point of a batch: that of the last submission that asked for the point."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgpack

from sweepery.tasks.base.places import Move
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.recipes.spec import Spec

_MARK_SEPARATOR = "\0"


class Entry(NamedTuple):
    """A submission in whose folder some points run."""

    spec: str  # the digest of its spec
    own_code: bool  # its snapshot is still that of the batch's code, and its points use it: `__file__` may differ


@dataclass(frozen=True)
class Division:
    """Which points go with which submission. It is stored as `division`, and only if there are several."""

    entries: list[Entry]
    starts: list[int]  # the first index of each run of points, ascending from 0
    numbers: list[int]  # for each run, a position in `entries`

    def encode(self) -> bytes:
        several = len(self.entries) > 1
        return bytes(msgpack.packb([self.entries, self.starts, self.numbers] if several else None))

    @staticmethod
    def decode(stored: list[Any] | None, current: str) -> "Division":
        if not stored:
            return Division([Entry(current, True)], [0], [0])
        return Division([Entry(*each) for each in stored[0]], stored[1], stored[2])

    def leading(self, runs: Sequence[int]) -> tuple[Entry, int]:
        """The submission of the first point in `runs` (index, count...), and how many points in a row are its own."""
        number, count = self.numbers[bisect_right(self.starts, runs[0]) - 1], 0
        for start, size in zip(runs[::2], runs[1::2], strict=True):
            following = bisect_right(self.starts, start)
            if self.numbers[following - 1] != number:
                break
            if following < len(self.starts) and self.starts[following] < start + size:
                return self.entries[number], count + self.starts[following] - start
            count += size
        return self.entries[number], count


class WorkingFolders:
    """A batch's folders as they are now. `current` is the digest of its spec, if the header's may be out of date."""

    def __init__(self, batch: StoredBatch, current: str | None = None) -> None:
        self._batch = batch
        self._moves: dict[str, Move] = {}
        self.current = current or batch.header.spec
        self.division = Division.decode(batch.value("division", None), self.current)

    def move(self, spec: str) -> Move:
        if spec not in self._moves:
            self._moves[spec] = self._batch.move(self._batch.spec(spec).place)
        return self._moves[spec]

    def folder(self, spec: str) -> str:
        return self.move(spec)(self._batch.spec(spec).folder)

    def spec(self, entry: Entry) -> Spec:
        """The batch's spec as the points of one submission run it here: in their folder, with their snapshot."""
        spec = self._batch.spec(self.current).after(self.move(self.current))
        if entry.spec == self.current:
            return spec
        own = self._batch.spec(entry.spec).after(self.move(entry.spec))
        if entry.own_code and own.code == spec.code:
            spec = replace(spec, manifest=own.manifest, origin=own.origin)
        return replace(spec, folder=own.folder, files_move=own.files_move)

    def spec_of(self, index: int) -> Spec:
        return self.spec(self.division.leading([index, 1])[0])

    def locate(self, key: str) -> tuple[str, str]:
        """For a key of the batch's marks: the file's path as the points name it, and where it is now."""
        spec, path = split_key(key)
        if not os.path.isabs(path):
            return path, os.path.join(self.folder(spec or self.current), path)
        return path, follow(path, [self.move(each.spec) for each in self.division.entries])


def follow(path: str, moves: Sequence[Move]) -> str:
    """Where the first move that concerns an absolute path has taken it."""
    return next((moved for move in moves if (moved := move(path)) != path), path)


def mark_key(spec: str, path: str) -> str:
    """The key of a relative path in an earlier submission's folder. In the latest one's, the path is the key."""
    return f"{spec}{_MARK_SEPARATOR}{path}"


def split_key(key: str) -> tuple[str, str]:
    spec, _, path = key.rpartition(_MARK_SEPARATOR)
    return spec, path
