"""What runners observed of a batch's done points, held against the present: changed inputs, and findings."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sweepery.tasks.base.places import project_of
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.working_folders import WorkingFolders
from sweepery.tasks.code import installed
from sweepery.tasks.code.provenance import shown
from sweepery.tasks.recipes import observed
from sweepery.tasks.recipes.observed import SAME_DRAWS, USE_ISOLATE, Input, Kind

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices


@dataclass(frozen=True)
class ChangedInput:
    """A file, module, folder or package that differs from what some done points used."""

    kind: Kind
    name: str  # an absolute path, or a package's name
    now: str  # its version
    points: int
    sets: frozenset[str]  # the ids of the stored sets of inputs that hold another version of it
    is_marked: bool  # with `sweepery.file`, so that a submission runs its points again unasked

    @property
    def label(self) -> str:
        if self.kind == "package":
            return f"the package {self.name} (now {self.now})"
        return shown(self.name) + (os.sep if self.kind in ("listing", "folder") else "")


@dataclass(frozen=True)
class Finding:
    id: str
    text: str
    points: int  # done points that it concerns


def changed_inputs(batch: StoredBatch) -> list[ChangedInput]:
    """Those with the most points first. A file that is gone is not changed, nor is one that the batch's points write.

    It looks at each distinct input once, and at the batch's pages only if one has changed.
    """
    if not batch.header.done:
        return []
    observations, present = batch.ledger.observations, _Present(project_of(batch.ledger.endpoint.home))
    sets: dict[Input, set[str]] = {}  # by an input as it is now
    for id, text in observations.inputs(batch.id):
        for used in observed.decode(text):
            if (now := present.version(used)) not in (None, used.version):
                sets.setdefault(Input(used.kind, used.name, now), set()).add(id)
    written = observations.written(batch.id, [name for each in sets for name in _names_as_written(each)])
    sets = {each: ids for each, ids in sets.items() if written.isdisjoint(_names_as_written(each))}
    counts = _count(batch, list(sets.values()))
    marked, found = _marked_paths(batch) if any(counts) else set(), []
    for (each, ids), count in zip(sets.items(), counts, strict=True):
        path = Path(os.path.realpath(name := present.place(each)))
        is_marked = each.kind != "package" and not marked.isdisjoint([path, *path.parents])
        if count and (each.goes_by_content or not is_marked):  # a large file's mark knows better than its date
            found.append(ChangedInput(each.kind, name, each.version, count, frozenset(ids), is_marked))
    return sorted(found, key=lambda each: (-each.points, each.name))


def findings(batch: StoredBatch) -> list[Finding]:
    """Those that concern done points. Those about harm to other points are left out of a batch that has only one."""
    texts = batch.ledger.observations.findings(batch.id) if batch.header.done else {}
    if batch.header.total == 1:
        texts = {id: text for id, text in texts.items() if USE_ISOLATE not in text and SAME_DRAWS not in text}
    counts = _count(batch, [{id} for id in texts])
    found = [Finding(id, text, count) for (id, text), count in zip(texts.items(), counts, strict=True) if count]
    return sorted(found, key=lambda each: each.text)


def points_with(batch: StoredBatch, ids: Collection[str]) -> "Indices":
    """The done points that any of these sets of inputs, or findings, concerns. Ascending."""
    import numpy as np

    found = [indices for block in batch.ledger.observations.concerned(batch.header, ids) for indices in block.values()]
    return np.unique(np.concatenate(found)) if found else np.zeros(0, np.int64)


def about_point(batch: StoredBatch, index: int) -> tuple[list[ChangedInput], list[Finding]]:
    """The changed inputs that one done point used, and the findings that concern it."""
    changed, found = changed_inputs(batch), findings(batch)
    ids = {each.id for each in found}.union(*(each.sets for each in changed))
    blocks = batch.ledger.observations.concerned(batch.header, ids)
    own = {id for block in blocks for id, indices in block.items() if index in indices}
    return [each for each in changed if each.sets & own], [each for each in found if each.id in own]


def _marked_paths(batch: StoredBatch) -> set[Path]:
    locate = WorkingFolders(batch).locate
    return {Path(os.path.realpath(locate(key)[1])) for key in batch.value("files", {})}


def _count(batch: StoredBatch, groups: list[set[str]]) -> list[int]:
    """For each group of ids, how many done points any of them concerns."""
    if not groups:
        return []
    import numpy as np

    members: dict[str, list[int]] = {}
    for number, ids in enumerate(groups):
        for id in ids:
            members.setdefault(id, []).append(number)
    counts = Counter[int]()
    for block in batch.ledger.observations.concerned(batch.header, members):
        parts: dict[int, list[Indices]] = {}
        for id, indices in block.items():
            for number in members[id]:
                parts.setdefault(number, []).append(indices)
        for number, found in parts.items():
            counts[number] += len(found[0]) if len(found) == 1 else len(np.unique(np.concatenate(found)))
    return [counts[number] for number in range(len(groups))]


def _names_as_written(each: Input) -> Iterator[str]:
    if each.kind in ("listing", "folder"):
        yield observed.encode_name(os.path.join(each.name, ""))
    elif each.kind == "pattern":
        yield observed.encode_name(each.name)
    elif each.kind != "package":
        yield observed.encode_name(each.name)
        yield observed.encode_name(os.path.join(os.path.dirname(each.name), "*"))


class _Present:
    """The versions that inputs have now, each looked up once."""

    def __init__(self, project: str) -> None:
        self._project = project
        self._stamp = functools.cache(observed.stamp)
        self._version: Callable[[Kind, str], str | None] = functools.cache(observed.version)
        self._packages = functools.cache(_packages)

    def place(self, used: Input) -> str:
        return used.name if used.kind == "package" else os.path.join(self._project, used.name)

    def version(self, used: Input) -> str | None:
        """None if it is gone, or cannot be seen from here."""
        if used.kind == "package":
            return self._packages(used.hint).get(used.name)
        path = self.place(used)
        return used.version if used.hint and self._stamp(path) == used.hint else self._version(used.kind, path)


def _packages(folder: str) -> dict[str, str]:
    """In that folder of a worker's, or else as this process would import them."""
    return installed.versions([folder] if folder else installed.library_folders())
