"""The stored form of a snapshot.

The manifest is a MessagePack map: `format`, and the digests of the blobs `sources`, `pickle`, `buffers` (the pickle's
large arrays) and `constants` (its other large values, each a pickle). The blob `sources` is a map too:

| Key | Content |
|---|---|
| `files` | text, by path |
| `lines` | text for tracebacks, by the file name in the code, where `files` does not give it |
| `modules` | by name: `file`, a package's `folders`, whether it starts `empty`, whether it is the `main` script |
| `imports` | the modules to import before the pickle is loaded |
| `path` | the user's folders on `sys.path` |
| `package` | the main script's `__package__` |
"""

from collections.abc import Mapping
from typing import Any

import msgpack

from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.base.places import Move
from sweepery.tasks.errors import SweeperyError

FORMAT = 1


def encode(content: Mapping[str, object]) -> bytes:
    return bytes(msgpack.packb(content, unicode_errors="surrogatepass"))


def _decode(data: bytes) -> dict[str, Any]:
    return dict(msgpack.unpackb(data, unicode_errors="surrogatepass"))


def read(manifest: bytes) -> dict[str, Any]:
    content = _decode(manifest)
    if content["format"] > FORMAT:
        raise SweeperyError("This batch's code was stored by a newer version of Sweepery. Upgrade Sweepery here.")
    return content


def digests(manifest: bytes) -> list[str]:
    """Every blob that a snapshot needs."""
    content = read(manifest)
    return [content["sources"], content["pickle"], *content["buffers"], *content["constants"]]


def after(manifest: bytes, move: Move, *, values_stay: bool = False) -> bytes:
    """The manifest of the same snapshot in a project that has been moved or copied. It is never stored.

    With `values_stay`, only its modules are at the new place, and the paths in its pickle are as they were given.
    """
    if not move:
        return manifest
    return encode(read(manifest) | {"move": [move.old, move.new], "values_stay": values_stay})


def move_of(manifest: bytes) -> Move:
    return Move(*read(manifest).get("move", ()))


def move_of_values(manifest: bytes) -> Move:
    return Move() if read(manifest).get("values_stay") else move_of(manifest)


def sources(manifest: bytes, source: BlobSource) -> dict[str, Any]:
    content = _decode(source.path(read(manifest)["sources"]).read_bytes())
    if move := move_of(manifest):
        for module in content["modules"].values():
            module["file"] = module["file"] and move(module["file"])
            module["folders"] = module["folders"] and [move(folder) for folder in module["folders"]]
        for key in ("files", "lines"):
            content[key] = {move(path): text for path, text in content[key].items()}
        content["path"] = [move(folder) for folder in content["path"]]
    return content
