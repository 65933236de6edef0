"""Reading an export file into a ledger. Nothing in it is unpickled, run or offered to a worker."""

import contextlib
import os
import shutil
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from sweepery.tasks.base import folders
from sweepery.tasks.base.checksums import DIGEST
from sweepery.tasks.batches import changes
from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError, ServerError, SweeperyError
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.header import BatchGoneError, Header
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.ledger.store import INPUT_BYTES_IN_REDIS, Store
from sweepery.tasks.recipes.options import check_name
from sweepery.tasks.transfer import records
from sweepery.tasks.transfer.checking import Checker, check_archive, objection
from sweepery.tasks.transfer.studies import Contents

HELD = "it was imported unfinished, and `sweepery retry` resumes it"
_FIELDS_AT_ONCE, _BYTES_AT_ONCE = 500, 4 * 2**20


@dataclass(frozen=True)
class Imported:
    header: Header
    unfinished: int  # they read as cancelled until the batch is resumed
    collators: int


def import_batch(client: Client, source: Path, name: str | None = None, prefix: str = "") -> list[Imported]:
    """A batch, or a study with each stage after its upstream. It appears whole or not at all.

    The file is read twice: nothing is touched until its records have passed.
    """
    if name is not None:
        check_name(name, "--name")
    if not source.is_file():
        problem = "is not a plain file" if source.exists() else "does not exist"
        raise InputError(f"{source} {problem}. Name a file that `sweepery export` wrote.")
    with source.open("rb") as file:
        first, names = Contents(), list[str]()
        for _ in first.read(file, source):
            names = names or _free_names(client, first, name, prefix)
        stagings = [_Staging(client, each, source) for each in names]
        try:
            return _restore(client, stagings, file, source)
        except FileExistsError as error:
            twice = os.path.basename(os.fsdecode(error.filename2 or error.filename))
            raise records.DamagedError(source, f"it holds {twice!r} twice") from None
        except OSError as error:
            raise SweeperyError(f"Cannot import {source}: {error}. Nothing was imported.") from None
        finally:
            for staging in stagings:
                staging.clean_up()


def _free_names(client: Client, contents: Contents, name: str | None, prefix: str) -> list[str]:
    names = [name if name and at == contents.named else prefix + each for at, each in enumerate(contents.names)]
    for each in names:
        check_name(each, "--prefix with a batch's name")
    if len(set(names)) < len(names):
        raise InputError(f"Another batch of this study is called {name!r}. Choose another --name.")
    had = {each.name for each in client.headers() if each.owner == client.owner}
    if taken := [each for each in names[::-1] if each in had]:
        raise _name_taken(client, taken, len(names))
    return names


def _name_taken(client: Client, taken: list[str], batches: int) -> InputError:
    start = f"There is already a batch {', and one '.join(map(repr, taken))} in {client.ledger.endpoint.describe()}."
    if batches == 1:
        return InputError(f"{start} Import this one under another name with --name, or delete that one first.")
    return InputError(f"{start} Nothing was imported. --prefix TEXT gives this study's {batches} batches other names.")


def _restore(client: Client, stagings: "list[_Staging]", file: IO[bytes], source: Path) -> list[Imported]:
    ledger, contents = client.ledger, Contents()
    ledger.endpoint.home.ensure()
    server = ledger.run_id()
    for staging in stagings:
        ledger.copies.begin(staging.id)
    for kind, *values in contents.read(file, source):
        if len(contents.names) != len(stagings):
            raise records.DamagedError(source, "it changed while it was read")
        stagings[len(contents.batches) - 1].take(kind, values)
    headers = [staging.complete(batch) for staging, batch in zip(stagings, contents.batches, strict=True)]
    for position, references in contents.references.items():
        stage = headers[position]
        for each in references:
            if why := objection(contents.check_wiring, position, each, stagings[position].store.path(each["blob"])):
                raise records.DamagedError(source, why)
            upstream = headers[at := int(each["batch"])]
            headers[at] = replace(upstream, feeds=(upstream.feeds or {}) | {stage.id: stage.name})
            each["batch"] = upstream.id
        headers[position] = replace(stage, references=references)
    if ledger.run_id() != server:  # it may have lost some steps with the end of its log
        raise ServerError("Redis restarted during the import. Nothing was imported; try again.")
    if taken := ledger.copies.finish(list(zip(headers, (each.progress for each in contents.batches), strict=True))):
        raise _name_taken(client, [taken], len(headers))
    ledger.sync()
    return [staging.show(batch.collators) for staging, batch in zip(stagings, contents.batches, strict=True)][::-1]


class _Staging:
    """The batch under a new id, out of sight until its header is written."""

    def __init__(self, client: Client, name: str, source: Path) -> None:
        self._client, self._ledger, self._name, self._source = client, client.ledger, name, source
        self.id = new_id()
        self.store = Store(self._ledger, self.id)
        self._links = folders.results_folder(self._ledger.endpoint.home.path, client.owner, name)
        self._draft_links = self._links.with_name(f".draft-{self.id}")
        self._page_number: int | None = None
        self._fields: dict[tuple[int | None, str], dict[str, bytes]] = {}
        self._held = self._held_bytes = 0
        self._blob_name: str | None = None
        self._content: IO[bytes] | None = None
        self._file_time: int | None = None

    def take(self, kind: str, values: list[Any]) -> None:
        if kind != "piece":
            self._end_content()
        if kind != "batch":
            getattr(self, f"_{kind}")(*values)

    def complete(self, checked: Checker) -> Header:
        """Store all that is left. Returns the header that is to bring it into sight."""
        self._end_content()
        self._ledger.copies.put_done_by_code(self.id, checked.codes)
        self._flush()
        header = self._header(checked.header)
        self._place_folders(header)
        return header

    def show(self, collators: int) -> Imported:
        if self._draft_links.exists():
            shutil.rmtree(self._links, ignore_errors=True)  # left by a deleted batch of this name
            self._draft_links.rename(self._links)
        if not (stored := self._ledger.header(self.id)):
            raise BatchGoneError
        return Imported(stored, stored.total - stored.done - stored.failed - stored.cancelled, collators)

    def clean_up(self) -> None:
        if self._content:
            self._content.close()
        shutil.rmtree(self._draft_links, ignore_errors=True)
        with contextlib.suppress(ServerError):
            if not self._ledger.header(self.id):
                changes.purge(self._ledger, self.id)

    def _header(self, exported: Header) -> Header:
        owner, shape = self._client.owner, exported.shape.copy()
        shape["owner"] = owner
        header = replace(exported, id=self.id, name=self._name, owner=owner, shape=shape, collated=exported.revision)
        if header.done + header.failed + header.cancelled < header.total:
            header = replace(header, stopped=header.stopped or HELD)
        if not header.settled:  # it was running, so that run has no end and no table
            header = replace(header, started=None, table_revision=None)
        return header

    def _field(self, part: str, name: str, value: bytes, page: int | None = None) -> None:
        self._fields.setdefault((page, part), {})[name] = value
        self._held, self._held_bytes = self._held + 1, self._held_bytes + len(value)
        if self._held >= _FIELDS_AT_ONCE or self._held_bytes >= _BYTES_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        for (page, part), fields in self._fields.items():
            self._ledger.copies.put_entries(self.id, page, part, fields)
        self._fields, self._held, self._held_bytes = {}, 0, 0

    def _segment(self, start: int, data: bytes) -> None:
        self._ledger.copies.put_segment(self.id, start, data)

    def _page(self, number: int, states: bytes, owners: bytes) -> None:
        self._page_number = number
        self._ledger.copies.put_page(self.id, number, states, owners)

    def _entry(self, part: str, name: str, value: bytes) -> None:
        self._field(part, name, value, self._page_number)

    def _place(self, path: bytes) -> Path:
        return self.store.folder / os.fsdecode(path)

    def _folder(self, path: bytes, mode: int) -> None:
        self._place(path).mkdir(mode=mode & 0o777 | 0o700, parents=True)

    def _link(self, path: bytes, target: bytes) -> None:
        os.symlink(target, self._place(path))

    def _file(self, path: bytes, mode: int, time: int) -> None:
        self._content, self._file_time = self._place(path).open("xb"), time
        os.fchmod(self._content.fileno(), mode & 0o777 | 0o400)

    def _blob(self, name: str) -> None:
        self.store.local(name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._content, self._blob_name = self.store.local(name).open("wb"), name

    def _piece(self, piece: bytes) -> None:
        assert self._content
        self._content.write(piece)

    def _end_content(self) -> None:
        if not self._content:
            return
        name, size = self._blob_name, self._content.tell()
        # As in a sweep: inputs go where every worker can reach them, and results stay in a home that is shared.
        to_redis = name and (not self.store.shared or (DIGEST.fullmatch(name) and size <= INPUT_BYTES_IN_REDIS))
        with self._content as file:
            file.flush()
            if self._file_time is not None:
                os.utime(file.fileno(), ns=(self._file_time, self._file_time))
            if self.store.shared and not to_redis:
                os.fsync(file.fileno())
        self._content = self._blob_name = self._file_time = None
        if name and folders.is_archive(name):
            check_archive(self.store.local(name), self._source)
        if name and to_redis:
            self._upload(name)

    def _upload(self, name: str) -> None:
        self.store.upload(name)
        self.store.forget([name])

    def _place_folders(self, header: Header) -> None:
        """Put points' folders where workers of this ledger would have: in the home with links, or else in Redis."""
        store = self.store
        if not store.shared:
            for folder in (store.folder / "points").glob("*"):
                folders.pack_folder(folder, store.local(archive := folders.archive_name(folder.name)))
                self._upload(archive)
                folders.remove([folder])
            return
        if header.table and header.table_revision == header.revision:
            folders.link_table(self._draft_links, store.local(header.table))
        if not (store.folder / "points").exists() and not any((store.folder / "blobs").glob("*.tar")):
            return
        for index, name in self._shown_folders(header.total):
            if folders.attempt_folder(store.folder, name).exists() or store.local(folders.archive_name(name)).exists():
                try:
                    folder = folders.fetch_folder(store.folder, name, store)
                except tarfile.TarError as error:
                    raise records.DamagedError(self._source, f"the folder of point {index} is bad ({error})") from None
                store.forget([folders.archive_name(name)])
                folders.link(self._draft_links / str(index), folder)

    def _shown_folders(self, total: int) -> Iterator[tuple[int, str]]:
        """By index, the folder of each done point's accepted attempt, and of each failed point's last."""
        for number in range(-(-total // PAGE)):
            if not (copy := self._ledger.copies.page(self.id, number, min(PAGE, total - number * PAGE))):
                continue
            owner = dict(enumerate(copy.page.accepted_blocks().tolist()))
            numbers = sorted(set(owner.values()) - {0})
            for own, block in zip(numbers, copy.page.blocks(numbers), strict=True):
                for position, offset in enumerate(block.offsets() if block.notes else ()):
                    if (name := block.notes.get(position, {}).get("folder")) and owner.get(offset) == own:
                        yield number * PAGE + offset, name
            tries = copy.page.tries(copy.page.having("failed").nonzero()[0].tolist())
            latest = copy.page.attempts((offset, counts.get("n", 0)) for offset, counts in tries.items())
            for offset, attempt in zip(tries, latest, strict=True):
                if attempt and attempt.folder:
                    yield number * PAGE + offset, attempt.folder
