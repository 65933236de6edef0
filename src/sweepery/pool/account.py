"""All that a token lets its holder do. Every batch is reached through `batch`, which looks under one owner only."""

import copy
from collections.abc import Iterator
from dataclasses import asdict, replace

from sweepery.pool import delivery, publishing, wording
from sweepery.pool.orders import Order
from sweepery.pool.publishing import Publication
from sweepery.pool.recipes import PublishedRecipe
from sweepery.pool.refusals import ConflictError, LimitError, NotFoundError
from sweepery.pool.sandbox import Sandbox
from sweepery.pool.tokens import Grant
from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.base.version import PYTHON
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.status import Status
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.client.client import Client, OpenBatch
from sweepery.tasks.codec import File
from sweepery.tasks.errors import CodeChangedError, InputError, suggest
from sweepery.tasks.inputs.values import shown
from sweepery.tasks.ledger.fleet import Worker
from sweepery.tasks.ledger.header import BatchGoneError, Header
from sweepery.tasks.ledger.pool import Share
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.spaces import Space
from sweepery.tasks.spaces.columns import ABSENT
from sweepery.tasks.submitting.preview import Preview, preview
from sweepery.tasks.submitting.submission import submit


class Account:
    """One token's view of the pool.

    Its methods block. Those that change anything must not overlap for one owner, or limits could be passed.
    """

    def __init__(self, client: Client, grant: Grant) -> None:
        self.grant = grant
        self.ledger = client.ledger
        self.sandbox = Sandbox(client.ledger.endpoint.home, grant.owner, grant.limits)
        self._client = copy.copy(client)
        self._client.owner = grant.owner

    def describe(self) -> dict[str, object]:
        share = self.ledger.pool.shares().get(self.grant.owner) or Share(self.grant.owner)
        return asdict(share) | {"limits": asdict(self.grant.limits), "expires": self.grant.expires}

    def tasks(self) -> list[Publication]:
        return [each for each in publishing.publications(self.ledger) if self.grant.allows(each.name)]

    def task(self, name: str) -> Publication:
        if self.grant.allows(name) and (found := publishing.find(self.ledger, name)):
            return found
        known = [each.name for each in self.tasks()]
        listing = f"You may submit: {', '.join(known)}." if known else "None is; ask the pool's owner."
        raise NotFoundError(f"No task {shown(name)} is published for you.{suggest(name[:100], known)} {listing}")

    def batch(self, name: str) -> OpenBatch:
        if header := self.ledger.find(self.grant.owner, name):
            return self._client.open(header)
        known = [header.name for header in self._headers()]
        raise NotFoundError(f"You have no batch {shown(name)}.{suggest(name[:100], known)}")

    def status(self, name: str) -> dict[str, object]:
        return self._status(self.batch(name).stored.header, self.ledger.workers())

    def statuses(self) -> Iterator[dict[str, object]]:
        workers = self.ledger.workers()
        for header in self._headers():
            try:
                yield self._status(header, workers)
            except BatchGoneError:
                continue

    def submit(self, body: bytes) -> dict[str, object]:
        recipe, space = self._checked(Order(body, self.sandbox))
        name = recipe.options.name or recipe.label
        try:
            asked = submit(self._client, recipe, [space])
        except CodeChangedError:  # its own words name the parts of the code, which are not the submitter's to see
            raise ConflictError(
                f"Points of {name!r} were finished with another version of {recipe.label}, or another seed. Nothing "
                "was submitted. Set the option if_changed to 'keep' or 'rerun' them, or give the batch another name."
            ) from None
        return self.status(name) | {"submitted": len(asked)}

    def preview(self, order: Order) -> Preview:
        """What submitting would do. Its `refusal` names parts of the code, so a submitter must not be shown it."""
        recipe, space = self._checked(order)
        return preview(self._client, recipe, [space])

    def _checked(self, order: Order) -> tuple[PublishedRecipe, Space]:
        task = self.task(order.task)
        if task.python != PYTHON:
            raise ConflictError(
                f"{task.name} was published with Python {task.python}, and the pool now has {PYTHON}. "
                "Ask the pool's owner to publish it again."
            )
        options = order.options(task.spec.options)
        for each in options.after or ():
            if type(each) is not str:
                raise InputError(f"after takes the names of your batches, not {shown(each)}.")
        options = replace(options, after=[self.batch(each) for each in options.after or ()])
        name, space = options.name or task.name, order.space(options)
        check_files(task, space, options)
        self._check_room(name, task, order)
        return PublishedRecipe(options=options, publication=task, order=order, sandbox=self.sandbox), space

    def retry(self, name: str) -> None:
        batch = self.batch(name)
        self._check_made_by(batch.stored, self.task(batch.stored.spec().task))
        self.ledger.durably(lambda: changes.reopen(batch.stored, batch.parts()))

    def _headers(self) -> list[Header]:
        return [header for header in self.ledger.headers() if header.owner == self.grant.owner]

    def _status(self, header: Header, workers: list[Worker]) -> dict[str, object]:
        stored, status = StoredBatch(self.ledger, header), Status.read(self.ledger, header, workers)
        if (versions := len(stored.done_by_code())) > 1:
            status.notes.append(f"Its results come from {versions} versions of the task; _code tells them apart.")
        return status.as_json() | {
            "notes": [wording.reworded(note) for note in status.notes],
            "task": stored.spec().task,
            "created": header.created,
            "expires": header.expires,
        }

    def _check_made_by(self, batch: StoredBatch, task: Publication) -> None:
        if batch.spec().origin != task.spec.origin:
            raise ConflictError(
                f"Your batch {batch.header.name!r} was not made by the published task {task.name}. Use another name."
            )

    def _check_room(self, name: str, task: Publication, order: Order) -> None:
        limits = self.grant.limits
        batches = {header.name: StoredBatch(self.ledger, header) for header in self._headers()}
        if name in batches:
            self._check_made_by(batches[name], task)
        elif len(batches) >= limits.batches:
            raise LimitError(f"You have {len(batches):,} batches, and your limit is {limits.batches:,}. Retire one.")
        if not order.uploads:
            return
        keys = {key for batch in batches.values() for path in batch.layout().files() if (key := delivery.key_of(path))}
        held = {key: self._stored_size(key) for key in keys}
        sizes = self.sandbox.sizes()
        held |= {delivery.key_of(marked) or "": sizes.get(each, 0) for each, marked in order.uploads.items()}
        if sum(held.values()) > limits.sandbox_bytes:
            raise LimitError(
                f"Your batches would hold {format_bytes(sum(held.values()))} of uploads, and your limit is "
                f"{format_bytes(limits.sandbox_bytes)}. Retire batches that you have finished with."
            )

    def _stored_size(self, key: str) -> int:
        return self.ledger.blobs.size(delivery.blob_name(key))


def check_files(task: Publication, space: Space, options: Options) -> None:
    """Refuse text for a parameter that the owner declared a file, since the task would open it as a path."""
    for name in task.files:
        columns = [box.column(name)[0] for box in space.boxes] if name in space.names else []
        values = [value for column in columns for value in column.values(0, column.size) if value is not ABSENT]
        if name in (options.backfill or {}):
            raise InputError(f"{name} takes a file, so it cannot be backfilled. Give the batch another name.")
        for value in values:
            if not all(type(each) is File for each in (value if type(value) is list else [value])):
                raise InputError(
                    f"{name} takes a file from your sandbox, not {shown(value)}. Upload it, and write file(NAME)."
                )
