"""Checking an export's records: their order, their types, and that no name in them can lead out of the batch.

Nothing is unpickled. Checksums catch accidents; these checks are for a file that was put together wrongly.
"""

import hashlib
import os
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, get_type_hints

import msgpack

from sweepery.tasks.base.checksums import DIGEST
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.layout import Segment
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.blocks import Attempt, Block, BlockUse
from sweepery.tasks.ledger.copies import BATCH_PARTS, PAGE_PARTS
from sweepery.tasks.ledger.curves import RECORD, CurveHead, piece_names
from sweepery.tasks.ledger.header import LOCAL_FIELDS, Header
from sweepery.tasks.ledger.ledger import unpack
from sweepery.tasks.ledger.pages import PageStates, attempt_name
from sweepery.tasks.ledger.shapes import Shape
from sweepery.tasks.ledger.sizes import PageSizes, data_names, is_of_sizes
from sweepery.tasks.recipes.observed import decode as decode_inputs
from sweepery.tasks.recipes.options import check_name
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.spaces.limits import MAX_POINTS
from sweepery.tasks.transfer import records

_NAME = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
_TYPES = {
    "batch": (dict, list),
    "field": (str, str, bytes),
    "segment": (int, bytes),
    "page": (int, bytes, bytes),
    "entry": (str, str, bytes),
    "folder": (bytes, int),
    "link": (bytes, bytes),
    "file": (bytes, int, int),
    "blob": (str,),
    "piece": (bytes,),
}
_OF_A_POINT = {b"points": 2, b"checkpoints": 3}  # how many parts the path of a point's own folder has


class _WrongError(Exception):
    """A record that no export holds."""


def need(condition: object, why: str) -> None:
    if not condition:
        raise _WrongError(why)


def _need_name(name: str | None) -> None:
    need(name is None or _NAME.fullmatch(name), f"the name {name!r} would lead out of its folder")


def _fits(value: object, kind: Any) -> bool:
    """Lua keeps no difference between 2 and 2.0."""
    return isinstance(value, kind) or (type(value) is int and isinstance(0.0, kind))


def objection(check: Callable[..., None], *record: Any) -> str | None:
    try:
        check(*record)
    except (_WrongError, SweeperyError) as error:
        return str(error).rstrip(".")
    except (ValueError, TypeError, LookupError, AttributeError, zlib.error):
        return "a record is malformed"
    return None


def check_archive(archive: Path, source: Path) -> None:
    """A point's folder may travel as a tar file, which early releases of Python 3.11 unpack wherever it says."""
    try:
        why = objection(_archive, archive)
    except (tarfile.TarError, EOFError):
        why = f"the folder in {archive.name} is corrupt"
    if why:
        raise records.DamagedError(source, why)


def _archive(path: Path) -> None:
    seen: dict[PurePosixPath, tarfile.TarInfo] = {}
    with tarfile.open(path, "r:") as archive:
        for member in archive:
            place, why = PurePosixPath(member.name), f"the path {member.name!r} would lead out of its folder"
            parent = seen.get(place.parent) if place.parts else member
            need(parent and parent.isdir() and not place.is_absolute() and ".." not in place.parts, why)
            need(place not in seen, f"it holds {member.name!r} twice")
            need(not (member.ischr() or member.isblk()), f"{member.name!r} is a device")
            if member.islnk():
                need((original := seen.get(PurePosixPath(member.linkname))) and original.isfile(), why)
            seen[place] = member


class Checker:
    """Of one batch. `header` is set by the first record; after `finish`, it counts the points that the file has."""

    header: Header

    def __init__(self) -> None:
        self.progress: list[bytes] = []
        self.codes: Counter[str] = Counter()
        self.collators = 0
        self.digests: set[str] = set()  # of the blobs that are named by their content
        self.arguments: set[str] = set()  # those that its code expects from other batches
        self._data: set[str] = set()
        self._sizes: dict[str, bytes] = {}
        self._points, self._page_number = 0, -1
        self._missing: set[tuple[str, str]] = set()  # entries that the latest page needs
        self._folders: list[bytes] = []  # from the top to the latest one
        self._takes_pieces = False
        self._content: tuple[str, Any] | None = None

    def check(self, record: list[Any]) -> None:
        kind, *values = record
        need(tuple(map(type, values)) == _TYPES.get(kind), "it holds a record of an unknown form")
        if kind != "piece":
            self._end_content()
            self._takes_pieces = kind in ("file", "blob")
        getattr(self, f"_{kind}")(*values)

    def _batch(self, stored: dict[str, object], progress: list[bytes]) -> None:
        stored = {name: value for name, value in stored.items() if name not in LOCAL_FIELDS}
        header = Header.decode(msgpack.packb(stored | {"id": "", "owner": ""}))
        assert header  # `deleted` is a local field
        for name, kind in get_type_hints(Header).items():
            if name in stored and name != "shape":
                need(_fits(stored[name], kind), f"its header's {name} is {stored[name]!r}")
        shape = {"ranks": 1} | dict(header.shape) | {"owner": ""}
        need(all(_fits(shape[name], kind) for name, kind in get_type_hints(Shape).items()), "its shape is malformed")
        need(0 <= header.total <= MAX_POINTS and len(progress) <= 4000, "its size is impossible")
        need(all(len(unpack(sample)) == 3 for sample in progress), "its progress is malformed")
        check_name(header.name, "its name")
        _need_name(header.table)
        _need_name(header.code)
        self.header = replace(header, running=0, done=0, failed=0, cancelled=0)
        self.progress = progress

    def _field(self, part: str, name: str, value: bytes) -> None:
        need(part in BATCH_PARTS, f"a batch has no part {part!r}")
        self.collators += part == "collators"
        if part == "data":
            self._data.add(name)
            if is_of_sizes(name):
                self._sizes[name] = value
            if name.startswith("spec:"):
                _need_name((spec := Spec.decode(value)).code)
                _need_name(spec.checkpoints)
                self.arguments |= {each for each in spec.references if "." not in each}
        elif part == "reported":
            need(value.isdigit(), "a reported number has no place")
        elif part == "inputs":
            need(all(type(text) is str for each in decode_inputs(value) for text in each), "an input is not text")

    def _segment(self, start: int, data: bytes) -> None:
        need(start == self._points, "its points are not consecutive")
        self._points += Segment.decode(data).size

    def _page(self, number: int, states: bytes, owners: bytes) -> None:
        import numpy as np

        self._end_page()
        need(number > self._page_number, "its pages are out of order")
        need(0 < len(states) == min(PAGE, self.header.total - number * PAGE), f"page {number} has the wrong size")
        page = PageStates(first=0, letters=states, owners=owners)
        need(page.is_as_exported(), f"page {number} holds an unknown state")
        self._page_number = number
        done, failed, cancelled = page.having("done"), page.having("failed"), page.having("cancelled", "stranded")
        self.header = replace(
            self.header,
            done=self.header.done + int(done.sum()),
            failed=self.header.failed + int(failed.sum()),
            cancelled=self.header.cancelled + int(cancelled.sum()),
        )
        used = np.unique(page.accepted_blocks()[done]).tolist()
        self._missing = {(part, str(block)) for block in used for part in ("blocks", "refs")}
        self._missing |= {("tries", str(offset)) for offset in np.flatnonzero(failed).tolist()}

    def _end_page(self) -> None:
        need(not self._missing, f"page {self._page_number} lacks some of its outcomes")

    def _entry(self, part: str, name: str, value: bytes) -> None:
        need(part in PAGE_PARTS and self._page_number >= 0, f"a page has no part {part!r}")
        awaited = (part, name) in self._missing
        self._missing.discard((part, name))
        if part == "blocks" and name != "last":
            for note in Block.decode(value, self._await_keys).notes.values():
                _need_name(note.get("folder"))
        elif part == "refs":
            count, code, blobs, observed, in_redis, in_home, pack = BlockUse.decode(value)
            name_of_pack, start, size, _ = pack or (None, 0, 0, 0)
            need(
                all(type(each) is int and each >= 0 for each in (in_redis, in_home, start, size)), "a size is malformed"
            )
            _need_name(name_of_pack)
            for runs in (observed or {}).values():
                spans = list(zip(runs[::2], runs[1::2], strict=True))
                need(bool(spans) and all(0 <= at < at + size <= PAGE for at, size in spans), "a block is out of range")
            self.codes[code] += count
            for blob in blobs:
                _need_name(blob)
        elif part == "columns":
            need(all(type(key) is str for key in unpack(value)), "a column's name is not text")
        elif part == "curves":
            head = CurveHead.decode(value)
            need(0 <= int(name) < PAGE and 0 < head.pieces < 2**24, "a curve is out of range")
            self._missing |= {("pieces", piece) for piece in piece_names({int(name): head})}
        elif part == "pieces":
            need(len(value) % RECORD.size == 0, "a curve is malformed")
        elif part == "history":
            _need_name(Attempt.decode(value).folder)
        elif part == "tries" and awaited:
            self._missing.add(("history", attempt_name(int(name), unpack(value)["n"])))

    def _await_keys(self, id: str) -> tuple[()]:
        self._missing.add(("columns", id))
        return ()

    def _folder(self, path: bytes, mode: int) -> None:
        self._member(path, is_folder=True)
        self._folders.append(path)

    def _link(self, path: bytes, target: bytes) -> None:
        need(target and b"\0" not in target, "a link has no target")
        self._member(path)

    def _file(self, path: bytes, mode: int, time: int) -> None:
        self._member(path)

    def _member(self, path: bytes, *, is_folder: bool = False) -> None:
        """Its parent must be a folder that the file has just made, so nothing is ever written through a link."""
        parts, why = path.split(b"/"), f"the path {os.fsdecode(path)!r} would lead out of its folder"
        need(parts[0] in _OF_A_POINT and b"\0" not in path and not {b"", b".", b".."} & {*parts}, why)
        need(is_folder or len(parts) > _OF_A_POINT[parts[0]], why)
        parent = path.rpartition(b"/")[0]
        while self._folders and self._folders[-1] != parent:
            self._folders.pop()
        need(self._folders or path == b"checkpoints" or parent == b"points", why)

    def _blob(self, name: str) -> None:
        _need_name(name)
        # Batches share the blobs that are named by their content, so a false one would reach other batches.
        self._content = (name, hashlib.sha256()) if DIGEST.fullmatch(name) else None

    def _piece(self, piece: bytes) -> None:
        need(self._takes_pieces, "it holds content that belongs to nothing")
        if self._content:
            self._content[1].update(piece)

    def _end_content(self) -> None:
        if content := self._content:
            need(content[0] == content[1].hexdigest(), f"the blob {content[0][:12]} is not what its name says")
            self.digests.add(content[0])
        self._content = None

    def finish(self) -> None:
        self._end_content()
        self._end_page()
        need(self._points == self.header.total, "some of its points are missing")
        for page in range(-(-self.header.total // PAGE) if self.header.varied else 0):
            sizes = PageSizes.decode(*(self._sizes[name] for name in data_names(page)))
            need(len(sizes.numbers) >= min(PAGE, self.header.total - page * PAGE), "some points have no size")
        codes = {f"code:{code}" for code in (self.header.code, *self.codes)}
        need({f"spec:{self.header.spec}", *codes} <= self._data, "its code is missing")
