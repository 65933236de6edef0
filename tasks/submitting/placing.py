"""Planning where points run. Those that a submission asks for get its folder, and all others keep theirs."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sweepery.tasks.base.places import Move
from sweepery.tasks.batches.view import in_parts
from sweepery.tasks.batches.working_folders import Division, Entry, WorkingFolders, follow, mark_key, split_key
from sweepery.tasks.layout import View
from sweepery.tasks.recipes import marked
from sweepery.tasks.submitting.request import Request

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices

_HERE = -1  # stands for this submission, whose spec has no digest yet


@dataclass(frozen=True)
class Placing:
    folder: str  # this submission's
    entries: list[Entry]  # the batch's earlier submissions
    folders: dict[str, str]  # theirs, as they are now, by the digest of the spec
    moves: list[Move]  # of those that keep some points
    starts: list[int]  # as in `Division`
    numbers: list[int]  # positions in `entries`, or _HERE
    taken: dict[str, int]  # by other folder: how many of its points now come here
    marks: marked.Marks  # the batch's, under the keys that they have from now on
    is_changed: bool  # whether workers must read the division again

    def division(self, spec: str, *, same_code: bool) -> Division:
        used = sorted(set(self.numbers) - {_HERE})
        entries = [Entry(self.entries[each].spec, self.entries[each].own_code and same_code) for each in used]
        position = {number: at for at, number in enumerate([*used, _HERE])}
        return Division([*entries, Entry(spec, True)], self.starts, [position[number] for number in self.numbers])

    def folder_of(self, key: str) -> str | None:
        """The folder whose points read the marked file with this key. None for an absolute path."""
        spec, path = split_key(key)
        return None if os.path.isabs(path) else self.folders.get(spec, self.folder)

    def locate(self, key: str) -> tuple[str, str]:
        path, folder = split_key(key)[1], self.folder_of(key)
        return path, os.path.join(folder, path) if folder else follow(path, self.moves)

    def shown(self, key: str) -> str:
        """A marked file's path for a message."""
        path, place = self.locate(key)
        return path if self.folder_of(key) in (None, self.folder) else os.path.relpath(place, self.folder)

    def within(self, folder: str | None, parts: "Iterable[Indices]") -> "Iterator[Indices]":
        """Those of the points that run in this folder; with None, all."""
        import numpy as np

        folders = [*(self.folders[each.spec] for each in self.entries), self.folder]  # _HERE is the last
        inside = np.array([folder in (None, each) for each in folders])[self.numbers]
        starts = np.array(self.starts)
        return (part[inside[np.searchsorted(starts, part, "right") - 1]] for part in parts)


def place_points(request: Request, view: View, total: int) -> Placing:
    """`view` has the points that are asked for, and `total` is how many the batch will have."""
    here = request.folder
    if not (old := request.old):
        return Placing(here, [], {}, [], [0], [_HERE], {}, {}, False)
    found, known = WorkingFolders(old), old.value("files", {})
    entries, starts = found.division.entries, found.division.starts
    specs = {found.current, *(each.spec for each in entries), *(split_key(key)[0] for key in known)} - {""}
    folders = {spec: found.folder(spec) for spec in specs}
    # After a move, an entry stays apart even in this folder: its points' absolute paths need that move.
    merged = [folders[each.spec] == here and found.move(each.spec) == request.move for each in entries]
    numbers = [_HERE if merged[number] else number for number in found.division.numbers]
    taken: Counter[str] = Counter()
    is_changed = len(entries) > 1 or not all(merged)
    if not all(merged):
        starts, numbers, counts = _reassigned(starts, numbers, view, old.header.total, total)
        for number, count in counts.items():
            if number != _HERE and folders[entries[number].spec] != here:
                taken[folders[entries[number].spec]] += count
    else:
        starts, numbers = [0], [_HERE]
    staying = [entries[number].spec for number in set(numbers) - {_HERE}]
    marks = _rekeyed(known, found.current, folders, here, set(taken), {folders[spec] for spec in staying})
    moves = [request.move, *map(found.move, staying)]
    return Placing(here, entries, folders, moves, starts, numbers, dict(taken), marks, is_changed)


def _reassigned(
    starts: list[int], numbers: list[int], view: View, old_total: int, total: int
) -> tuple[list[int], list[int], Counter[int]]:
    """The runs once the view's points are this submission's, and how many points each earlier one lost."""
    import numpy as np

    old_starts, old_numbers = np.array(starts), np.array(numbers)
    firsts, ends, lost = [np.array([old_total])], [np.array([total])], Counter[int]()
    for part in in_parts(view) if view.size > total - old_total else ():
        if len(asked := np.sort(part[part < old_total])):
            breaks = np.flatnonzero(np.diff(asked) != 1)
            firsts.append(asked[np.append(0, breaks + 1)])
            ends.append(asked[np.append(breaks, -1)] + 1)
            owners, counts = np.unique(old_numbers[np.searchsorted(old_starts, asked, "right") - 1], return_counts=True)
            lost.update(dict(zip(owners.tolist(), counts.tolist(), strict=True)))
    first, end = np.sort(np.concatenate(firsts)), np.sort(np.concatenate(ends))
    cuts = np.unique(np.concatenate([old_starts, first, end]))
    cuts = cuts[cuts < total]
    is_asked = np.searchsorted(first, cuts, "right") > np.searchsorted(end, cuts, "right")
    new = np.where(is_asked, _HERE, old_numbers[np.searchsorted(old_starts, cuts, "right") - 1])
    differs = np.append(True, new[1:] != new[:-1])
    return cuts[differs].tolist(), new[differs].tolist(), lost


def _rekeyed(
    known: marked.Marks, latest: str, folders: dict[str, str], here: str, taken: set[str], staying: set[str]
) -> marked.Marks:
    """Points that come here bring their files' marks along, so that other content here runs them again."""
    marks: marked.Marks = {}
    for key, mark in known.items():
        spec, path = split_key(key)
        folder = here if os.path.isabs(path) else folders[spec or latest]
        if folder == here or folder in taken:
            marks[path] = marked.combined(marks.get(path, mark), mark)
        if folder != here and folder in staying:
            marks[mark_key(spec or latest, path)] = mark
    return marks
