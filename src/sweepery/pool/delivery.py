"""Turning uploads into paths, in the runner. Published code refers to `Delivery` by name, so it must not move.

In a point, an upload is the marked file `NAME@KEY`. KEY follows from its owner and content, so another content is
another point. The content is a blob, which reaches workers with or without the home.
"""

import contextlib
import re
from collections.abc import Callable
from typing import Any

from sweepery.tasks.codec import File
from sweepery.tasks.context import current

_UPLOAD = re.compile(r"([^/]+)@([0-9a-f]{16})")


def mark(name: str, key: str) -> File:
    return File(f"{name}@{key}")


def key_of(path: str) -> str | None:
    return upload[2] if (upload := _UPLOAD.fullmatch(path)) else None


def blob_name(key: str) -> str:
    return f"upload-{key}"


class Delivery:
    """Every published task's `before_point`. `then` is the task's own."""

    def __init__(self, then: Callable[..., Any] | None) -> None:
        self.then = then

    def __call__(self, params: dict[str, object]) -> None:
        for name, value in params.items():
            params[name] = _delivered(value)
        if self.then:
            self.then(params)


def _delivered(value: Any) -> Any:
    if type(value) is File and (upload := _UPLOAD.fullmatch(value)):
        attempt: Any = current()
        blob = attempt.blobs.path(blob_name(upload[2]))
        path = blob.parent.parent / "uploads" / upload[2] / upload[1]  # programs go by a file's name and ending
        if not path.is_symlink():
            blob.chmod(0o400)  # the batch's points share it
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                path.symlink_to(f"../../{blob.parent.name}/{blob.name}")
        return str(path)
    if type(value) is list:
        return [_delivered(item) for item in value]
    if type(value) is dict:
        return {key: _delivered(item) for key, item in value.items()}
    return value
