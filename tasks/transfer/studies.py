"""Reading an export that may hold a study: several batches, each before those that it draws on."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from sweepery.tasks.base.blobs import Bytes
from sweepery.tasks.base.checksums import DIGEST
from sweepery.tasks.ledger.wiring import StoredReference, Wiring
from sweepery.tasks.recipes.options import check_name
from sweepery.tasks.transfer import records
from sweepery.tasks.transfer.checking import Checker, need, objection


class Contents:
    """The checked batches of a file. A reference names its upstream by its position in the file, as text."""

    def __init__(self) -> None:
        self.names: list[str] = []  # known from the first record on
        self.named = 0  # the position of the batch that `export` was given
        self.batches: list[Checker] = []
        self.references: dict[int, list[StoredReference]] = {}  # by position

    def read(self, file: IO[bytes], path: Path) -> Iterator[list[Any]]:
        """The batches' own records. Each batch's begin with `batch`."""
        source = records.read(file, path)
        for record in source:
            if why := objection(self._check, record):
                for _ in source:  # if the checksum fails, that is the better explanation
                    pass
                raise records.DamagedError(path, why)
            if record[0] not in ("study", "references"):
                yield record
        if why := objection(self._finish):
            raise records.DamagedError(path, why)

    def _check(self, record: list[Any]) -> None:
        kind, *values = record
        if kind == "study" and not self.names:
            self._study(*values)
            return
        if kind == "batch":
            if self.batches:
                self.batches[-1].finish()
            self.batches.append(Checker())
        need(self.batches and len(self.batches) <= max(1, len(self.names)), "it does not begin with one batch")
        if kind == "references":
            self._references(*values)
        else:
            self.batches[-1].check(record)
            self.names = self.names or [self.batches[0].header.name]

    def _study(self, names: list[str], named: int) -> None:
        need(type(names) is list and len(set(names)) == len(names), "its names are malformed")
        need(type(named) is int and 0 <= named < len(names), "its names are malformed")
        for name in names:
            check_name(name, "a batch's name")
        self.names, self.named = names, named

    def _references(self, references: list[StoredReference]) -> None:
        later = [str(position) for position in range(len(self.batches), len(self.names))]
        need(references, "a reference is malformed")
        for each in references:
            need(each["batch"] in later, "a stage draws on a batch that it does not hold")
            need(DIGEST.fullmatch(each["blob"]) and type(each["by"]) is list, "a reference is malformed")
            need(all(type(text) is str for text in (each["name"], *each["by"])), "a reference is malformed")
            kinds = ["table"] if "members" in each else ["result", "folder", *([] if each["starts"] else ["table"])]
            need(each["kind"] in kinds, "a reference is malformed")  # a stage without points has no groups yet
        self.references[len(self.batches) - 1] = references

    def _finish(self) -> None:
        need(self.batches, "it holds no batch")
        self.batches[-1].finish()
        need(len(self.batches) == len(self.names), "some of its batches are missing")
        for position, batch in enumerate(self.batches):
            references = self.references.get(position, [])
            need(batch.arguments <= {each["name"] for each in references}, "a stage lacks its references")
            need({each["blob"] for each in references} <= batch.digests, "a stage lacks its references")

    def check_wiring(self, position: int, reference: StoredReference, blob: Path) -> None:
        """The Lua reads the blob in place, so it must be just what a submission would have stored."""
        wiring, upstream = Wiring.read(reference, blob), self.batches[int(reference["batch"])].header
        why = f"the reference {reference['name']} does not fit its batches"
        need(len(wiring.sources) == self.batches[position].header.total, why)
        if groups := wiring.groups:
            need(groups.bounds[0] == 0 and groups.bounds[-1] == len(groups.members), why)
            need((groups.bounds[:-1] < groups.bounds[1:]).all() and groups.members.max() < upstream.total, why)
        need((wiring.sources < (len(groups) if groups else upstream.total)).all(), why)
        again = wiring.store(_Digests(), reference["name"], reference["kind"], reference["batch"], reference["by"])
        need(again == reference, why)


class _Digests:
    def put(self, parts: Iterable[Bytes]) -> str:
        content = hashlib.sha256()
        for part in parts:
            content.update(part)
        return content.hexdigest()
