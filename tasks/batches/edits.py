"""How the user's files differ from those that a batch stored, for functions and programs alike."""

import contextlib
import os

from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.code import provenance
from sweepery.tasks.errors import InputError
from sweepery.tasks.recipes import dependencies, marked


def edited_files(batch: StoredBatch) -> list[str]:
    return provenance.files_differ(batch.spec_here().manifest, batch.store) + _program_files(batch)


def edited_code(batch: StoredBatch) -> list[str]:
    """The files in which something that the batch runs has been edited. An edit of another function does not count."""
    spec, parts = batch.spec_here(), batch.code().parts
    edited = provenance.definitions_differ(spec.manifest, batch.store, parts)
    edited += filter(os.path.exists, _program_files(batch))  # an imported batch comes without them
    return list(dict.fromkeys(edited))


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
