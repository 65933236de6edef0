"""A published task as `submit` takes it: a recipe that answers from the stored record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from sweepery.pool import delivery
from sweepery.pool.orders import Order
from sweepery.pool.publishing import Publication
from sweepery.pool.refusals import ConflictError
from sweepery.pool.sandbox import Sandbox
from sweepery.tasks import codec
from sweepery.tasks.base.blobs import BlobSink
from sweepery.tasks.base.home import Home
from sweepery.tasks.base.places import Place
from sweepery.tasks.code.fingerprint import Fingerprint, fingerprint
from sweepery.tasks.code.provenance import Provenance
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.inputs.values import shown
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.recipes.spec import Spec


def _absent() -> NoReturn:
    raise AssertionError("a published task's code is loaded only by runners")


@dataclass(frozen=True, kw_only=True)
class PublishedRecipe(Recipe):
    work: Any = _absent
    publication: Publication
    order: Order
    sandbox: Sandbox

    @property
    def label(self) -> str:
        return self.publication.name

    @property
    def origin(self) -> str:
        return self.publication.spec.origin

    def place(self, home: Home | None) -> Place:
        return self.publication.spec.place

    def check(self, names: Sequence[str]) -> None:
        task = self.publication
        for name in () if task.any_name else names:
            if name not in task.names:
                hint, known = suggest(name[:100], task.names), ", ".join(task.names) or "none"
                raise InputError(f"{task.name} has no parameter {shown(name)}.{hint} It takes: {known}.")
        if missing := task.lacking(names):
            raise InputError(f"{task.name} needs a value for {', '.join(map(repr, missing))}, and none was given.")

    def defaults(self) -> dict[str, object]:
        task = self.publication
        return {
            name: codec.decode_safely(task.defaults[name]) if name in task.defaults else object()
            for name in task.names
            if name not in task.required
        }

    def admit(self, total: int) -> None:
        self.order.admit(total)

    def fingerprint(self) -> Fingerprint:
        parts = dict(self.publication.parts)
        if self.options.seed is not None or self.options.seed_by is not None:
            parts["seed"] = f"{self.options.seed or 0} by {self.options.seed_by}"
        return fingerprint({}, parts)

    def provenance(self) -> Provenance:
        return self.publication.provenance

    def spec(self, code: str, sink: BlobSink, also: Sequence[Any] = ()) -> Spec:
        """The published spec. The batch becomes a holder of the code and its uploads, so that it outlasts both."""
        assert isinstance(sink, Store)
        try:
            for name in self.publication.blobs:
                sink.upload(name)  # which reads nothing while Redis has the blob
        except FileNotFoundError:
            raise ConflictError(f"{self.label} was published again during the submission. Submit again.") from None
        for name, marked in self.order.uploads.items():
            self.sandbox.copy(name, delivery.key_of(marked) or "", sink)
        return replace(self.publication.spec, code=code, settings=self.options.stored())
