"""What is put into a point's folder before its program runs, and what must be there afterwards."""

import contextlib
import fcntl
import glob
import hashlib
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sweepery.tasks.base.blobs import BlobSink, BlobSource
from sweepery.tasks.base.home import make_folder
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.programs.placeholders import Text, parse
from sweepery.tasks.programs.sources import Source

# Placed files are dated in the past, so that a write shows even within one tick of the file system's clock.
_PLACED_AT = 1_000_000_000
_FICLONE = 0x40049409


@dataclass(frozen=True)
class Template:
    text: Text
    digest: str
    executable: bool
    content: bytes

    @classmethod
    def of(cls, content: bytes, name: str, executable: bool) -> "Template":
        text = parse(content.decode(errors="surrogateescape"), f"the template {name}")
        return cls(text, hashlib.sha256(content).hexdigest(), executable, content)

    def stored(self, sink: BlobSink) -> tuple[str, bool]:
        return sink.put([self.content]), self.executable


def copy(source: Source, target: str, blobs: BlobSource) -> None:
    """Copy a stored file to the point's folder. A link would let one point, or root, change it for all."""
    stored = blobs.path(source.digest)
    with open(stored, "rb") as original, open(target, "wb") as file:
        try:
            fcntl.ioctl(file, _FICLONE, original.fileno())
        except OSError:  # this file system cannot share blocks
            shutil.copyfileobj(original, file, 2**20)
    _finish(target, source.executable)


def _finish(target: str, executable: bool) -> None:
    if executable:
        os.chmod(target, 0o755)
    os.utime(target, (_PLACED_AT, _PLACED_AT))


def is_untouched(path: str) -> bool:
    try:
        return os.lstat(path).st_mtime == _PLACED_AT
    except OSError:
        return False


@dataclass(frozen=True)
class Contents:
    inputs: dict[str, Source]
    named: dict[str, Source]  # files that the command only mentions; one that the program rewrites is its output
    templates: dict[str, tuple[str, bool]]  # digest, and whether it is executable
    outputs: tuple[Text, ...]

    @cached_property
    def _parsed(self) -> dict[str, Text]:
        return {}

    def place(self, folder: str, values: Mapping[str, Any], blobs: BlobSource) -> None:
        for name, source in (self.named | self.inputs).items():
            copy(source, _prepare(folder, name), blobs)
        for name, (digest, executable) in self.templates.items():
            if name not in self._parsed:
                self._parsed[name] = Template.of(blobs.path(digest).read_bytes(), name, executable).text
            target = _prepare(folder, name)
            Path(target).write_bytes(self._parsed[name].fill(values).encode(errors="surrogateescape"))
            _finish(target, executable)

    def declared(self, folder: str, values: Mapping[str, Any]) -> set[str]:
        """The declared outputs that the folder holds."""
        return {match for output in self.outputs for match in _matches(output, folder, values)}

    def clear(self, folder: str, values: Mapping[str, Any], *, failed: bool) -> None:
        """Remove what was placed. A failed point keeps its filled-in templates as evidence."""
        placed = [*self.named, *self.inputs, *(() if failed else self.templates)]
        if not placed:
            return
        declared = self.declared(folder, values)
        exact = {os.path.normpath(output.fill(values)) for output in self.outputs}
        for name in placed:
            path = os.path.join(folder, name)
            is_output = name in self.named or declared & {name, *map(str, Path(name).parents)}
            if name in exact or (is_output and not is_untouched(path)):
                continue
            parent = os.path.dirname(name)
            if parent and os.path.realpath(os.path.dirname(path)) != os.path.join(os.path.realpath(folder), parent):
                continue  # the program put a link there, and what lies behind it is not ours
            with contextlib.suppress(OSError):
                os.unlink(path)
                while parent:
                    os.rmdir(os.path.join(folder, parent))
                    parent = os.path.dirname(parent)

    def require_outputs(self, folder: str, values: Mapping[str, Any], program: str) -> None:
        for output in self.outputs:
            if not _matches(output, folder, values):
                present = sorted(os.listdir(folder))
                listed = ", ".join(present[:10]) + (", ..." if len(present) > 10 else "")
                raise ProgramError(
                    f"{program} did not write the declared output {output.fill(values)}. "
                    f"Its folder holds {listed or 'nothing'}."
                )


def _prepare(folder: str, name: str) -> str:
    target = os.path.join(folder, name)
    if "/" in name:
        make_folder(os.path.dirname(target), name.count("/"), mode=0o777)
    return target


def _matches(output: Text, folder: str, values: Mapping[str, Any]) -> list[str]:
    found = glob.glob(output.fill(values, glob.escape), root_dir=folder, recursive=True) or [output.fill(values)]
    return [os.path.normpath(name) for name in found if os.path.exists(os.path.join(folder, name))]
