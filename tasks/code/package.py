"""Packing code where it is submitted, and unpacking it where it runs. Unpacking imports little."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sweepery.tasks.base.blobs import BlobSink, BlobSource
from sweepery.tasks.code import manifest as stored
from sweepery.tasks.code.importer import Importer


def pack(objects: Mapping[str, Any], sink: BlobSink, *, also: Iterable[Any] = ()) -> bytes:
    """Store `objects` with a snapshot of the user's modules, and return the small manifest of those blobs.

    `also` are values that travel apart, such as parameters: their functions and classes get what they reach too.
    Parameters and results are best pickled with `pickling.dumps`.
    """
    from sweepery.tasks.code.packer import Packer
    from sweepery.tasks.code.reach import trial_imports
    from sweepery.tasks.code.snapshot import Snapshot

    with trial_imports():
        snapshot = Snapshot()
        packer = Packer(sink, snapshot)
        packer.pack(dict(objects), list(also))
        sources = snapshot.take(packer.used, packer.wanted, packer.codes)
    return stored.encode(
        {
            "format": stored.FORMAT,
            "sources": sink.put([stored.encode(sources)]),
            "pickle": sink.put([packer.file.getvalue()]),
            "buffers": packer.buffers,
            "constants": packer.constants,
        }
    )


def unpack(manifest: bytes, source: BlobSource) -> dict[str, Any]:
    """The stored objects. For a runner: the snapshot replaces this process's `__main__` and the user's modules."""
    return Importer(manifest, source).take_over()


def install(manifest: bytes, source: BlobSource) -> Callable[[], None]:
    """Make the snapshot's modules importable, ahead of any file, and return the undo. Loaded modules stay."""
    importer = Importer(manifest, source)
    importer.install()
    return importer.uninstall
