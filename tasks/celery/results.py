"""Celery's `AsyncResult` for points and collators, answered from the ledger."""

from typing import Any

from celery import states
from celery.result import AsyncResult

from sweepery.tasks.celery import celery_internals
from sweepery.tasks.celery.answers import is_ours


class Result(AsyncResult):  # type: ignore[misc]
    @property
    def supports_native_join(self) -> bool:
        return not is_ours(self.id) and bool(super().supports_native_join)

    def get(self, *args: Any, **kwargs: Any) -> Any:
        """A point or a collate function may have run again since the last answer."""
        if is_ours(self.id):
            celery_internals.forget_answer(self)
        return super().get(*args, **kwargs)

    wait = get

    def ready(self) -> bool:
        if is_ours(self.id):
            celery_internals.forget_answer(self)
        return bool(super().ready())

    def maybe_throw(self, propagate: bool = True, callback: Any = None) -> Any:
        if propagate and is_ours(self.id) and self.state in states.PROPAGATE_STATES:
            raise self.result  # it has its remote traceback already
        return super().maybe_throw(propagate=propagate, callback=callback)
