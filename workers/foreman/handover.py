"""Handing what a stack has produced over to the ledger: outcomes, files and the live log."""

import contextlib
import os
import shutil
from array import array
from dataclasses import replace
from functools import partial
from pathlib import Path

from sweepery.tasks.base import folders
from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.commits import Commit
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.base import scratch
from sweepery.workers.base.journal import ENDED, RESUMABLE
from sweepery.workers.base.notes import Note
from sweepery.workers.foreman.curves import CurveSender
from sweepery.workers.foreman.held import HeldLease
from sweepery.workers.foreman.observing import gather
from sweepery.workers.foreman.runners import Runner
from sweepery.workers.foreman.stowing import Stower
from sweepery.workers.foreman.supervision import Blame
from sweepery.workers.foreman.verdicts import Ended, Stamp, Verdicts, judge
from sweepery.workers.foreman.verification import Verifier


def cut_runs(runs: list[int], first: int, end: int) -> list[int]:
    """The runs that hold the positions from `first` to before `end`."""
    part, position = [], 0
    for start, count in zip(runs[::2], runs[1::2], strict=True):
        low, high = max(first, position), min(end, position + count)
        if low < high:
            part += [start + low - position, high - low]
        position += count
    return part


class Handover:
    """Positions before `committed` are the ledger's, and those from `leased` on have been handed back."""

    def __init__(self, lease: HeldLease, spec: Spec, store: Store) -> None:
        self._lease, self._shift, self._spec, self._store = lease, lease.shift, spec, store
        self._terms = lease.claim.lease
        self._log_sent = 0, 0
        self.verifier = Verifier(lease, spec, lease.claim.tries) if (spec.options.verify or 1) > 1 else None
        self.curves = CurveSender(lease, spec.lineage, self.index)
        self.stower = lease.shift.cached(
            ("stower", lease.batch), lambda: Stower(store, lease.shift.ledger.header(lease.batch))
        )
        self.committed, self.leased = 0, self._terms.size
        self.scratch: str | None = None  # as in `Job`
        self.done = 0
        self.error: str | None = None

    def index(self, position: int) -> int:
        return self._terms.page * PAGE + cut_runs(self._terms.runs, position, position + 1)[0]

    def show_log(self, runner: Runner) -> None:
        """Send the end of the running point's log. Skipped while Redis is away."""
        position, (size, tail) = runner.journal.head[ENDED], runner.output.live()
        if size and (position, size) != self._log_sent and position < self.leased:
            with contextlib.suppress(ServerError):
                self._shift.ledger.work.show_log(self._lease.token, self.index(position), size, tail)
                self._log_sent = position, size

    def commit(self, runner: Runner, peak: int, keep: int = 0, blame: Blame | None = None) -> None:
        """Commit the points that have ended, keep the next `keep`, and hand back the rest."""
        if self.committed >= self.leased:
            return
        lease, shift = self._lease, self._shift
        ended = self._ended(runner, peak, blame)
        lease.require_home()
        self._rescue_folders(ended)
        self._pack_folders(ended)
        positions = range(self.committed, self.committed + len(ended.seconds))
        self.curves.before_commit(runner.journal.reports, self.leased, ended.notes, positions)
        parsed_by = self._check_parser(ended)
        stamp = Stamp(
            *(shift.settings.id, shift.host, self._spec.code, self._terms.generation, lease.booking.memory_of_each),
            conditions=self._terms.conditions or {},
            cut_by_walltime=shift.stop_reason == "walltime",
            placement=lease.booking.placement,
        )
        verdicts = judge(
            ended, lease.claim.tries, self._spec.options, stamp, self.verifier.weigh if self.verifier else None
        )
        if self.verifier:
            lease.insist(self.verifier.update_reputations)
            self._drop_checkpoints(verdicts)  # or the next replica could resume from this one's
        failures = [note["failure"] for note in ended.notes.values() if "failure" in note]
        unfit, size = any(each.get("unfit") for each in failures), len(ended.seconds)
        uploaded = self._upload(ended, verdicts)
        commit = Commit(
            token=lease.token,
            taken=self.committed,
            outcomes=verdicts.outcomes,
            keep=keep,
            uploaded=uploaded,
            seconds=sum(ended.seconds),
            longest=max(ended.seconds, default=0),
            # An attempt that was cut short, or never began, says nothing of how long a point takes.
            measured=0 if unfit or any(each["ending"] == "lost" for each in failures) else size,
            peak=peak,
            resumable=any("checkpoint" in note for note in ended.notes.values()) or runner.journal.head[RESUMABLE] > 0,
            unfit=unfit,
            blob_bytes=sum(note.get("blob_bytes", 0) for note in ended.notes.values()),
            parsed_by=parsed_by,
            observed=gather(runner.journal, self.committed, self.committed + size, partial(cut_runs, self._terms.runs)),
        )
        lease.committing = True
        verdicts = self._send(commit, ended, verdicts, stamp)
        self.committed += size
        self.leased = min(self.leased, self.committed + keep)
        lease.committing = lease.settled = self.leased == self.committed
        self.done += verdicts.outcomes.done_count
        self.error = failures[-1].get("error") if failures else self.error
        shift.points += size - sum(each["ending"] == "lost" for each in failures)
        self._tidy(ended, verdicts, uploaded)

    def _send(self, commit: Commit, ended: Ended, verdicts: Verdicts, stamp: Stamp) -> Verdicts:
        """Returns the verdicts that were committed: points whose results cannot be written have failed after all."""

        def send(commit: Commit) -> int:
            return self._lease.insist(lambda: self._shift.commit(self._lease, commit))

        large = [note for note in ended.notes.values() if "parts" in note and "failure" not in note]
        try:
            self.stower.commit(commit, {name: part for note in large for name, part in note["parts"].items()}, send)
        except OSError as error:
            self._lease.require_home()
            for note in large:
                note["failure"] = {"ending": "error", "error": f"Its result could not be stored: {error}"}
                self._store.forget(note.pop("blobs", ()))
            verdicts = judge(ended, self._lease.claim.tries, self._spec.options, stamp, None)
            self.stower.commit(replace(commit, outcomes=verdicts.outcomes), {}, send)
        return verdicts

    def _ended(self, runner: Runner, peak: int, blame: Blame | None) -> Ended:
        journal, first = runner.journal, self.committed
        end = min(journal.head[ENDED], self.leased)
        seconds = array("f", journal.seconds[first:end].tobytes())
        values = bytes(journal.values[journal.offsets[first] : journal.offsets[end]])
        notes = {position - first: note for position, note in journal.notes(first, end)}
        logs = {position - first: text for position, text in runner.output.take(end).items() if position >= first}
        if blame and blame.position == end < self.leased:  # else it ended just before it was killed
            index = self.index(end)
            note: Note = {"failure": blame.failure}
            if folders.attempt_folder(
                self._store.folder, name := folders.attempt_name(index, self._lease.token)
            ).exists():
                note["folder"] = name
            if any(folders.checkpoint_folder(self._store.checkpoints, self._spec.checkpoints, index).glob("*")):
                note["checkpoint"] = True
            notes[end - first], logs[end - first] = note, runner.output.take_rest()
            seconds.append(blame.seconds)
            values, end = values + b"\xc0", end + 1
        if self._shift.stop_reason:  # a scheduler's signal may reach a point's children before it reaches the runner
            for note in notes.values():
                if "failure" in note and note["failure"]["ending"] in ("error", "crash"):
                    note["failure"] = {"ending": "lost"}
        return Ended(cut_runs(self._terms.runs, first, end), memoryview(seconds), values, notes, logs, peak)

    def _check_parser(self, ended: Ended) -> str | None:
        """The code whose parser gave these outcomes. If the batch now has another, they wait for that instead."""
        if not self._spec.program:
            return None
        header = self._lease.insist(lambda: self._shift.ledger.header(self._lease.batch))
        if not header or header.code == self._spec.code:
            return self._spec.code
        for position in range(len(ended.seconds)):
            ended.notes.setdefault(position, Note())["failure"] = {"ending": "lost", "error": "Its parser was replaced"}
        return None

    def _rescue_folders(self, ended: Ended) -> None:
        """Bring back what failed points left in scratch. A point whose worker is ending has no time for that."""
        for position, note in ended.notes.items() if self.scratch else ():
            if "failure" in note and note["failure"]["ending"] != "lost" and not self._lease.is_void:
                name = folders.attempt_name(self.index(self.committed + position), self._lease.token)
                if scratch.rescue(f"{self.scratch}/{name}", folders.attempt_path(str(self._store.folder), name)):
                    note["folder"] = name

    def _pack_folders(self, ended: Ended) -> None:
        """Archive the points' folders, unless the home is shared. A point for which that fails has failed."""
        store = self._store
        for note in () if store.shared else ended.notes.values():
            if not (name := note.get("folder")):
                continue
            folder, archive = folders.attempt_folder(store.folder, name), folders.archive_name(name)
            try:
                folders.pack_folder(folder, store.local(archive))
            except OSError as error:
                folders.remove([folder])
                store.forget([archive, *note.pop("blobs", ())])
                del note["folder"]
                note.setdefault("failure", {"ending": "error", "error": f"Its files could not be stored: {error}"})

    def _upload(self, ended: Ended, verdicts: Verdicts) -> list[str]:
        """Send to Redis what this worker cannot leave in the home."""
        if self._store.shared:
            return []
        names: list[str] = []
        for note in ended.notes.values():
            names += note.get("blobs", ())
            if folder := note.get("folder"):
                names.append(archive := folders.archive_name(folder))
                if folder in verdicts.accepted.values():
                    verdicts.outcomes.blobs.append(archive)
        for name in names:
            self._lease.insist(partial(self._store.upload, name))
        return names

    def _drop_checkpoints(self, verdicts: Verdicts) -> None:
        folder, base = self._store.checkpoints, self._terms.page * PAGE
        for offset in verdicts.spent_checkpoints:
            shutil.rmtree(folders.checkpoint_folder(folder, self._spec.checkpoints, base + offset), ignore_errors=True)

    def _tidy(self, ended: Ended, verdicts: Verdicts, uploaded: list[str]) -> None:
        store, base, claim = self._store, self._terms.page * PAGE, self._lease.claim
        store.forget(uploaded)
        if not self.verifier:
            self._drop_checkpoints(verdicts)
        if not store.shared:
            folders.remove(
                folders.attempt_folder(store.folder, note["folder"])
                for note in ended.notes.values()
                if "folder" in note
            )
        elif verdicts.links and (home := self._shift.anchor.descriptor) is not None:
            # By the descriptor, since the project may have been renamed while the commit was under way.
            links = folders.results_folder(Path(), claim.shape["owner"], claim.name)
            own = store.folder.relative_to(self._shift.ledger.endpoint.home.path)
            with contextlib.suppress(OSError):  # only a convenience: the ledger knows the folder
                for offset, folder in verdicts.links.items():
                    if folder:
                        folders.link(links / str(base + offset), folders.attempt_folder(own, folder), home)
                    else:
                        with contextlib.suppress(FileNotFoundError):
                            os.unlink(links / str(base + offset), dir_fd=home)
