"""Submitting a sweep: making or extending its batch, and deciding which stored results may be reused."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgpack

from sweepery.tasks.base import folders
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import format_seconds, plural
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.client.client import Client, OpenBatch
from sweepery.tasks.code import pickling
from sweepery.tasks.code.fingerprint import callable_digest
from sweepery.tasks.code.fingerprint import changes as code_changes
from sweepery.tasks.code.reach import trial_imports
from sweepery.tasks.codec import Encoder
from sweepery.tasks.errors import CodeChangedError, InputError
from sweepery.tasks.layout import Layout, Segment, View, with_backfill
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.programs.command import Command
from sweepery.tasks.recipes import marked
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.spaces import Space, combine, complete

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_STEP = 2**20


def submit(
    client: Client, recipe: Recipe, spaces: Sequence[Any] = (), axes: Mapping[str, Any] | None = None
) -> OpenBatch:
    """Returns once the submission is on disk."""
    space = combine(spaces, axes or {}, [each.name for each in recipe.parameters() or ()])
    recipe.check(space.names)
    space = complete(space, recipe.defaults(), recipe.options.repeat)
    for name in recipe.options.seed_by or ():
        if name not in space.names:
            raise InputError(f"seed_by names {name!r}, which is not among the parameters: {', '.join(space.names)}.")
    while True:
        with trial_imports():
            batch = client.ledger.in_one_run(_Submission(client, recipe, space).attempt)
        if batch is not None:
            return batch


def settings(spec: Spec, owner: str) -> dict[str, Any]:
    """The header fields that follow from a spec. None removes one."""
    options = spec.options
    shape = {"queue": options.queue, "python": PYTHON, "owner": owner}
    return {
        "spec": spec.digest,
        "code": spec.code,
        "shape": shape | {"cores": options.cores, "memory": options.memory or 0, "gpus": options.gpus},
        "priority": int(options.priority),
        "stack": options.stack,
        "time_limit": options.time_limit,
        "max_failures": options.max_failures,
        "hedge": options.stragglers or None,
        "replicas": options.verify if (options.verify or 1) > 1 else None,
        "despite_failure": options.after_failure == "run" or None,
    }


def code_record(recipe: Recipe, spec: Spec, parts: Mapping[str, str]) -> bytes:
    record = {
        "parts": parts,
        "spec": spec.digest,
        "provenance": recipe.provenance(),
        "seed": recipe.options.seed or 0,
        "seed_by": recipe.options.seed_by,
    }
    if isinstance(recipe.work, Command):
        record["program_files"] = marked.mark(recipe.work.files(), {})
    if recipe.options.validate:
        record["validate"] = callable_digest(recipe.options.validate)
    if ((options := recipe.options).verify or 1) > 1:
        compare = callable_digest(options.compare) if callable(options.compare) else options.compare or "bitwise"
        record["agreement"] = [compare, options.quorum, options.homogeneous, options.adaptive]
    return bytes(msgpack.packb(record))


class _Submission:
    """One try, against the batch as it is now. All that can be refused is, before the batch changes."""

    def __init__(self, client: Client, recipe: Recipe, space: Space) -> None:
        self.client, self.ledger = client, client.ledger
        self.recipe, self.options, self.space = recipe, recipe.options, space
        self.fingerprint = recipe.fingerprint()
        self.code = self.fingerprint.digest
        self.name = recipe.batch_name(self.code)
        changes.expire(self.ledger)
        header = self.ledger.find(client.owner, self.name)
        self.old = StoredBatch(self.ledger, header) if header else None
        self.id = header.id if header else new_id()
        self.store = Store(self.ledger, self.id)
        self.pickled: list[Any] = []
        self.encoder = Encoder(self.store, self._dumps)

    def _dumps(self, value: Any, **how: Any) -> bytes:
        self.pickled.append(value)  # the snapshot must hold the modules of these too
        return pickling.dumps(value, **how)

    def attempt(self) -> OpenBatch | None:
        """None if another submission came between."""
        try:
            return self._attempt()
        finally:
            if not self.old and not self.ledger.header(self.id):
                changes.purge(self.ledger, self.id)

    def _attempt(self) -> OpenBatch | None:
        old, data = self.old, dict[str, bytes]()
        self._check_name()
        after = self._earlier_batches()
        backfill = self.ledger.data(self.id, "backfill") if old else None
        if self.options.backfill:
            backfill = data["backfill"] = with_backfill(backfill, self.options.backfill, self.encoder)
        stored = [(start, Segment.decode(each)) for start, each in self.ledger.segments(self.id)] if old else []
        before = Layout(stored, backfill, self.store)
        added, view = before.extend(self.space, self.encoder, self.store)
        self.recipe.admit(before.total + sum(segment.size for segment in added))
        for segment in added:
            stored.append((stored[-1][0] + stored[-1][1].size if stored else 0, segment))
        known = old.value("files", {}) if old else {}
        marks = marked.mark(Layout(stored, backfill, self.store).files() | self.fingerprint.files, known)
        changed_files = marked.changed(known, marks)
        kept = self._judge_code(view, before) if old else []
        earlier = old.code() if old else {}  # before this submission's record replaces it
        spec = self.recipe.spec(self.code, self.store, self.pickled)
        former = old.spec() if old else spec
        if former.options.repeat and not spec.options.repeat:  # its points are still repeats, and so stay seeded
            spec = replace(spec, settings=spec.settings | {"repeat": former.options.repeat})
        data |= {f"spec:{spec.digest}": spec.encode(), "kept": msgpack.packb(kept)}
        data[f"code:{self.code}"] = code_record(self.recipe, spec, self.fingerprint.parts)
        # A changed file's new mark is stored only once its points are reopened, so that a crash forgets neither.
        data["files"] = msgpack.packb(marks | {path: known[path] for path in changed_files})

        layout = new_id()
        if old and old.header.stopped:
            self.ledger.run_steps("resume", batch=self.id)
        if old and not (added or changed_files) and (old.header.code, old.layout().names) == (self.code, before.names):
            layout = old.header.layout
        if not self._store(spec, added, data, layout, after) or not (header := self.ledger.header(self.id)):
            return None
        batch, again, retried = StoredBatch(self.ledger, header), 0, 0
        if old:
            changes.withdraw_table(batch)
            folders.remove(folder for folder in self.store.checkpoints.glob("*") if folder.name != self.code)
            read_by_all = not self.fingerprint.files.isdisjoint(changed_files)
            readers = _parts(View.everything(before.total)) if read_by_all else before.using(changed_files)
            again += changes.reopen(batch, readers, afresh=True)
            # Read afresh, since a point may have finished with the old code while this was being decided.
            stale = batch.done_by_code().keys() - {self.code, *kept}
            again += changes.reopen(batch, self._done_by(batch, view, stale), afresh=True)
            if changed_files:
                self._store(spec, [], {"files": msgpack.packb(marks)}, layout, None, seen=layout)
            if header.failed + header.cancelled and not header.stopped:
                retried = changes.reopen(batch, _parts(view))
        if self.options.expire_after:
            self.ledger.run("adjust", batch=self.id, settings={}, unset=[], expires_in=self.options.expire_after)
        elif header.expires:
            left = format_seconds(max(0, header.expires - self.ledger.now()))
            say(f"{self.name} will still be deleted in {left}; `sweepery set` or expire_after() changes that.")
        self.ledger.sync()
        self._report(batch.refresh(), view, sum(segment.size for segment in added), retried, again, changed_files)
        if old:
            self._report_changes(old.header, earlier, former, batch)
            if added and (twin := Layout(stored, backfill, self.store).twin(since=before.total)):
                name, value = twin
                say(
                    f"{self.name}: warning: {name} now has both {value} and {value}.0, which are different points. "
                    f"To count each once, submit under another name, with {name} all integers or all floats."
                )
        return self.client.open(batch.header, view, codes={self.code, *kept})

    def _store(
        self,
        spec: Spec,
        added: list[Segment],
        data: dict[str, bytes],
        layout: str,
        after: list[str] | None,
        seen: str | None = None,
    ) -> bool:
        fields = settings(spec, self.client.owner)
        if self.old and not self.options.names_priority:
            del fields["priority"]
        reply = self.ledger.run(
            "submit",
            *(segment.data for segment in added),
            *data.values(),
            id=self.id,
            owner=self.client.owner,
            name=self.name,
            seen=seen or (self.old.header.layout if self.old else None),
            layout=layout,
            sizes=[segment.size for segment in added],
            data=list(data),
            settings=fields,
            unset=[name for name, value in fields.items() if value is None],
            after=after,
            uploaded=sorted(self.store.uploaded),
        )
        return not reply.get("conflict")

    def _check_name(self) -> None:
        if self.old and self.old.header.transient:
            raise InputError(f"The name {self.name!r} belongs to a stream or an executor. Give this sweep another.")
        if self.old and not self.options.name and (origin := self.old.spec().origin) != self.recipe.origin:
            raise InputError(
                f"The batch {self.name!r} was made from {origin}, and this sweep comes from {self.recipe.origin}. "
                "Give it a name of its own (--name, or options(name=...)). If the file has only moved, say "
                f"--name {self.name}."
            )

    def _earlier_batches(self) -> list[str]:
        headers = [self.client.earlier(each) for each in self.options.after or ()]
        waiting = list(headers)
        while waiting:
            header = waiting.pop()
            if header.id == self.id:
                raise InputError(f"{self.name!r} cannot start after a batch that is itself, or that waits for it.")
            waiting += filter(None, map(self.ledger.header, header.blockers or ()))
        return [header.id for header in headers]

    def _judge_code(self, view: View, layout: Layout) -> list[str]:
        """The other codes whose results stand. Those of any further code in the view are then computed again."""
        assert self.old
        others = {code: count for code, count in self.old.done_by_code().items() if code != self.code}
        changed, choice = self.old.header.code != self.code, self.options.if_changed
        # Naming what the old points had is a way of saying that their results stand.
        backfilled = layout.names != self.old.layout().names
        same_seeds = self.old.code()["parts"].get("seed") == self.fingerprint.parts.get("seed")
        if choice == "keep" or (choice == "error" and backfilled and same_seeds):
            return [*others, self.old.header.code]
        if choice == "rerun":
            return []
        kept: list[str] = [] if changed else self.old.value("kept", [])
        stale = {code: count for code, count in others.items() if code not in kept}
        if stale and (changed or any(len(part) for part in self._done_by(self.old, view, set(stale)))):
            latest = self.old.header.code if self.old.header.code in stale else max(stale, key=stale.__getitem__)
            differences = code_changes(self.old.code(latest)["parts"], self.fingerprint.parts)
            listing = "".join(f"\n  {line}" for line in differences[:12])
            finished = plural(sum(stale.values()), "point")
            raise CodeChangedError(
                f"The code of {self.name!r} has changed since {finished} finished:{listing}\n"
                "Nothing was submitted. Say what becomes of the finished points:\n"
                "  --if-changed keep    they stay, and only the others run the new code\n"
                "  --if-changed rerun   they are computed again\n"
                "In Python that is options(if_changed=...). Another --name keeps the two tables apart."
            )
        return kept

    def _done_by(self, batch: StoredBatch, view: View, codes: set[str]) -> "Iterator[Indices]":
        if codes:
            from sweepery.tasks.batches.reading import done_by

            for indices in _parts(view):
                yield done_by(batch, indices[indices < batch.header.total], codes)

    def _report(self, header: Header, view: View, new: int, retried: int, again: int, changed_files: list[str]) -> None:
        shape = self.space.shape_text()
        shape = "" if shape.replace(",", "").isdigit() else f"{shape} = "
        line = f"{self.name}: {shape}{plural(view.size, 'point')}, {new:,} new"
        line += f", {retried:,} to retry" * bool(retried) + f", {again:,} to compute again" * bool(again)
        say(line + (f" (changed: {', '.join(changed_files[:3])})" if changed_files else ""))
        if header.stopped:
            say(f"{self.name} is cancelled: {header.stopped}. To run it regardless, set after_failure='run'.")

    def _report_changes(self, was: Header, earlier: Mapping[str, Any], former: Spec, batch: StoredBatch) -> None:
        header, record = batch.header, batch.code()
        if was.code != self.code and not was.settled:
            differences = "; ".join(code_changes(earlier["parts"], self.fingerprint.parts)[:3])
            say(f"{self.name}: its unfinished points now run the new code ({differences}).")
        unmet = [f"verify={header.replicas}"] * ((header.replicas or 0) > (was.replicas or 0))
        unmet += ["this validate function"] * (record.get("validate") not in (None, earlier.get("validate")))
        agreements = [each["agreement"] for each in (record, earlier) if "agreement" in each]
        unmet += ["this way of comparing"] * (len(agreements) == 2 and agreements[0] != agreements[1])
        unseeded = former.kind != "command" and not former.options.seeds_generators
        unmet += ["seeded random numbers"] * bool(self.options.repeat and unseeded)
        if unmet and (unchecked := min(was.done, header.done)):
            say(
                f"{self.name}: {plural(unchecked, 'finished point')} did not have {' or '.join(unmet)}. "
                f"`sweepery retry {self.name} --where True` runs all of them again."
            )


def _parts(view: View) -> "Iterator[Indices]":
    return (view.indices(start, start + _STEP) for start in range(0, view.size, _STEP))
