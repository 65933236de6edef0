"""How the user's files differ from those that a batch stored, for functions and programs alike."""

import contextlib
import json
import os
from collections.abc import Iterable

from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.code import manifest, provenance
from sweepery.tasks.code.loaded_files import loaded_files
from sweepery.tasks.errors import InputError
from sweepery.tasks.recipes import dependencies, marked, observed
from sweepery.tasks.recipes.spec import Spec

LOADED = "loaded_files"  # a batch's value: see `versions_loaded`


def edited_files(batch: StoredBatch) -> list[str]:
    return provenance.files_differ(batch.spec_here().manifest, batch.store) + _program_files(batch)


def edited_code(batch: StoredBatch) -> list[str]:
    """The files in which something that the batch runs has been edited. An edit of another function does not count."""
    spec, parts = batch.spec_here(), batch.code().parts
    edited = provenance.definitions_differ(spec.manifest, batch.store, parts)
    edited += filter(os.path.exists, _program_files(batch))  # an imported batch comes without them
    return list(dict.fromkeys(edited))


def versions_loaded(spec: Spec, source: BlobSource, parts: Iterable[str]) -> dict[str, tuple[str | None, str | None]]:
    """By path, the stamp and the version of each data file that a global among these parts was loaded from."""
    if not (parts := [part for part in parts if part.startswith("global ")]):
        return {}
    try:
        paths = loaded_files(manifest.sources(spec.manifest, source), parts, spec.folder)
    except RecursionError:  # as of a generated formula
        return {}
    return {observed.encode_name(path): (observed.stamp(path), observed.version("file", path)) for path in paths}


def edited_data(batch: StoredBatch) -> list[str]:
    """Of the files that its globals were loaded from. One is read only if the file system shows a change."""
    move, found = batch.move(batch.spec().place), []
    for name, (stamp, version) in batch.value(LOADED, {}).items():
        path = move(json.loads(name))
        if observed.stamp(path) != stamp and observed.version("file", path) not in (None, version):
            found.append(provenance.shown(path))
    return found


def edited_dependencies(batch: StoredBatch) -> list[str]:
    """Of the files in `depends_on`. It reads them all, however large."""
    spec, parts = batch.spec_here(), batch.code().parts
    if spec.options.depends_on and spec.folder == os.getcwd():
        with contextlib.suppress(InputError):
            now = dependencies.parts(spec.options.depends_on)
            return [name.removeprefix("file ") for name, digest in now.items() if parts.get(name) != digest]
    return []


def difference(batch: StoredBatch) -> str:
    """A unified diff of Python sources, and a line for each file of a program. Empty if all are equal."""
    lines = "".join(f"{path} differs from the stored copy.\n" for path in _program_files(batch))
    return provenance.diff_since(batch.spec_here().manifest, batch.store) + lines


def _program_files(batch: StoredBatch) -> list[str]:
    move = batch.move(batch.spec().place)

    def differs(path: str, mark: list[str]) -> bool:
        try:
            now = marked.mark([path], {path: mark}, lambda path: (path, move(path)))
            return not os.path.exists(move(path)) or bool(marked.changed({path: mark}, now))
        except InputError:
            return True

    known = batch.code().program_files
    return [provenance.shown(move(path)) for path, mark in known.items() if differs(path, mark)]
