"""The arguments that the points of a stage get from what they draw on."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sweepery.tasks.base import folders
from sweepery.tasks.base.outcomes import DONE, Chunk
from sweepery.tasks.batches import stages
from sweepery.tasks.batches.reading import Detail, Indices, by_page, outcomes, states
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.errors import PointError
from sweepery.tasks.ledger import PAGE


class _Accepted(NamedTuple):
    value: bytes  # packed
    folder: str | None


class Drawing:
    """For the points at `indices`, whose sources it reads together. Those stay done for as long as a lease stands.

    `names` are `Spec.references`. A program gets paths as text, and a table as a file, which is kept only if
    `tables` names a folder for it. `warn` is told if that file lacks values.
    """

    def __init__(
        self,
        stage: StoredBatch,
        names: Sequence[str],
        indices: Indices,
        *,
        for_program: bool,
        warn: Callable[[str], None],
        tables: Path | None = None,
    ) -> None:
        self._stage, self._for_program, self._warn, self._tables = stage, for_program, warn, tables
        self._links = stages.links(stage)
        self._fields = [name for name in names if name not in (link.reference["name"] for link in self._links)]
        self._accepted = [
            {} if link.wiring.groups else _accepted(link.upstream, np.unique(link.wiring.sources[indices]))
            for link in self._links
        ]

    def around(self, index: Callable[[], int], function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of a point's parameters, which adds what the point at `index()` draws on."""
        return lambda **params: self._call(function, index(), params)

    def _call(self, function: Callable[..., Any], index: int, params: dict[str, Any]) -> Any:
        files = None
        try:
            for link, accepted in zip(self._links, self._accepted, strict=True):
                name, kind = link.reference["name"], link.reference["kind"]
                if kind == "result":
                    params[name] = link.upstream.decode(accepted[link.wiring.sources.item(index)].value)
                elif kind == "folder":
                    folder = _folder(link.upstream, source := link.wiring.sources.item(index), accepted[source].folder)
                    params[name] = str(folder) if self._for_program else folder
                elif self._for_program:
                    files = files or contextlib.ExitStack()
                    params[name] = files.enter_context(self._as_file(link, index))
                else:
                    from sweepery.tasks.tables.frames import to_pandas

                    params[name] = to_pandas(self._rows(link, index, "objects"))
            for field in self._fields:
                params |= _field(params, field)
            return function(**params)
        finally:
            if files:
                files.close()

    def _rows(self, link: stages.Link, index: int, detail: Detail) -> Callable[[], Iterator[Chunk]]:
        members, upstream = link.wiring.drawn_on(index), link.upstream
        is_done = states(upstream, members) == DONE
        if not (is_done.all() or self._stage.header.despite_failure):
            raise _not_done(upstream, int(members[~is_done][0]))
        members = members[is_done]
        return lambda: (
            part.chunk()
            for part in outcomes(upstream, lambda start, stop: members[start:stop], 0, len(members), detail)
        )

    @contextlib.contextmanager
    def _as_file(self, link: stages.Link, index: int) -> Iterator[str]:
        """In the batch's folder, where all of a point's nodes see it, and only for as long as the point runs."""
        if self._tables:
            self._write(link, index, path := self._tables / f"{link.reference['name']}.csv")
            yield str(path)
            return
        folders.make_in_batch(parent := self._stage.store.folder / "tables")
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
            self._write(link, index, path := Path(folder, f"{link.upstream.header.name}.csv"))
            yield str(path)

    def _write(self, link: stages.Link, index: int, path: Path) -> None:
        from sweepery.tasks.tables.writers import write

        if columns := write(self._rows(link, index, "safe"), None, path):
            listed = ", ".join(map(repr, columns[:5])) + (", ..." if columns[5:] else "")
            self._warn(
                f"The CSV file of {link.upstream.header.name} has only previews of the objects in {listed}, not their "
                "values. For a program, return numbers or NumPy arrays."
            )


def _accepted(upstream: StoredBatch, sources: "np.ndarray[Any, Any]") -> dict[int, _Accepted]:
    found = {}
    for number, _, offsets in by_page(sources.astype(np.int64)):
        page = upstream.ledger.points.page(upstream.id, number, int(offsets[0]), int(offsets[-1]))
        by_block: dict[int, list[int]] = {}
        for offset, owner in zip(offsets.tolist(), page.accepted_blocks()[offsets - page.first].tolist(), strict=True):
            by_block.setdefault(owner, []).append(offset)
        if 0 in by_block:
            raise _not_done(upstream, number * PAGE + by_block[0][0])
        for block, own in zip(page.blocks(list(by_block)), by_block.values(), strict=True):
            for offset, at in zip(own, np.searchsorted(block.offsets(), own).tolist(), strict=True):
                found[number * PAGE + offset] = _Accepted(
                    upstream.packed_value(block, at), block.notes.get(at, {}).get("folder")
                )
    return found


def _not_done(upstream: StoredBatch, index: int) -> PointError:
    return PointError(f"It draws on point {index} of {upstream.header.name}, which is not done.")


def _folder(upstream: StoredBatch, index: int, attempt: str | None) -> Path:
    if attempt:
        return folders.fetch_folder(upstream.store.folder, attempt, upstream.store)
    folders.make_attempt(empty := folders.attempt_folder(upstream.store.folder, folders.attempt_name(index, "empty")))
    return empty


def _field(params: Mapping[str, Any], path: str) -> dict[str, object]:
    """The value of a placeholder such as `{fit.slope}`, or nothing if the result lacks that field."""
    for name, value in params.items():
        if name == path:
            return {path: value}
        rest = path.removeprefix(f"{name}.")
        if isinstance(value, Mapping) and rest != path and (found := _field(value, rest)):
            return {path: found[rest]}
    return {}
