"""A spec: all that a worker needs to run a batch's points, apart from their parameters."""

import hashlib
import sys
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import msgpack

from sweepery.tasks.base.places import Move, Place
from sweepery.tasks.code import manifest
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.layout import seeds
from sweepery.tasks.recipes.options import Options

_OPTIONS = frozenset(Options.__dataclass_fields__)


@dataclass(frozen=True, kw_only=True)
class Spec:
    kind: Literal["function", "celery", "command"]  # "celery": the function needs its Task around it
    task: str  # the name that Flower shows
    origin: str  # the file or program that it came from
    code: str
    manifest: bytes  # see `code.package`: "function" and any hooks
    positional: list[str]  # parameters that cannot be passed by keyword
    folder: str  # the submitter's working folder
    home: str | None = None  # the submitter's, which tells where `folder` is in its project; see `base.places`
    files_move: list[str] | None = None  # never stored: where marked files with absolute paths have gone, as a `Move`
    settings: dict[str, Any]  # `Options.stored`
    libraries: list[str] = field(default_factory=list)  # the folders in which the submitter found installed packages
    withheld: list[str] = field(default_factory=list)  # parameters that are columns, and no arguments
    references: list[str] = field(default_factory=list)  # `Recipe.references`
    depth: int = 0  # of a stage: one more than that of its deepest upstream batch, when it was made
    searched: list[str] = field(default_factory=list)  # the parameters that differ within one search
    prepares: bool = False  # it has the option `prepare`
    program: str | None = None  # with `parse`: the digest of all code but the parser, if runs can be parsed again
    kept_checkpoints: str | None = None  # the earlier code whose checkpoints this code goes on with

    @cached_property
    def sweep_seed(self) -> int:
        """What its points' seeds are made from, beside their values."""
        return seeds.of_sweep(self.options.seed, self.depth)

    @property
    def checkpoints(self) -> str:
        """The name of the folder that holds its points' checkpoints."""
        return self.kept_checkpoints or self.code

    @property
    def lineage(self) -> str:
        """An attempt goes on with a curve only if this is the same. Parsing a run again leaves its curve."""
        return self.program or self.checkpoints

    @property
    def loading(self) -> tuple[Any, ...]:
        """Specs that are equal in this may share a warm runner."""
        options = self.options
        seeding = options.seeds_generators, self.prepares and options.seed
        return self.manifest, options.isolate, tuple(options.depends_on or ()), seeding

    @property
    def place(self) -> Place:
        return Place(self.folder, self.home, self.origin)

    def after(self, move: Move) -> "Spec":
        """With the paths of a project that has been moved or copied."""
        if not move:
            return self
        moved = manifest.after(self.manifest, move)
        return replace(
            self, folder=move(self.folder), origin=move(self.origin), manifest=moved, files_move=[move.old, move.new]
        )

    @cached_property
    def options(self) -> Options:
        return Options(**{name: value for name, value in self.settings.items() if name in _OPTIONS})

    def require_known(self) -> None:
        """Refuse to run points whose spec, from a later version, asks for something that would be ignored."""
        if unknown := sorted(self.settings.keys() - _OPTIONS):
            raise SweeperyError(
                f"The batch has the option {', '.join(map(repr, unknown))}, which the Sweepery of {sys.executable} "
                "does not know. Upgrade it, and retry the batch."
            )

    def encode(self) -> bytes:
        data: bytes = msgpack.packb({name: getattr(self, name) for name in self.__dataclass_fields__})
        return data

    @staticmethod
    def decode(data: bytes) -> "Spec":
        """A field of a later version is kept among the settings, where `require_known` finds it."""
        stored = msgpack.unpackb(data)
        later = {name: stored.pop(name) for name in stored.keys() - Spec.__dataclass_fields__.keys()}
        stored["settings"] |= {name: value for name, value in later.items() if value}
        return Spec(**stored)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.encode()).hexdigest()[:16]
