"""The command of a group of units. Unlike a sweep's, it can give each point input files of its own."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from sweepery.tasks.base.blobs import BlobSink, pieces
from sweepery.tasks.base.home import FORMAT
from sweepery.tasks.errors import InputError
from sweepery.tasks.programs.command import Command
from sweepery.tasks.programs.sources import Source, placed_files
from sweepery.tasks.programs.staged import Context, Staged

Placed = Sequence[tuple[str, str]]  # paths here, with their names in a unit's folder


class UnitCommand(Command):
    """A command with input files for each unit: `inputs` has them by the unit's id."""

    def __init__(self, argv: Sequence[str], inputs: Mapping[str, Placed], outputs: Sequence[str]) -> None:
        first, *others = inputs.values()
        common = set(first).intersection(*others)
        super().__init__(argv, inputs=[pair for pair in first if pair in common], outputs=outputs)
        self._own = {
            unit: {name: Source.read(path) for name, path in placed_files(rest, "input", self.folder)}
            for unit, pairs in inputs.items()
            if (rest := [pair for pair in pairs if pair not in common])
        }

    def check(self, names: Sequence[str], offered: Collection[str] = ()) -> list[str]:
        """The warnings about the program. Those about placeholders are left out: descriptions have none."""
        return list(self._needs.warnings)

    def parts(self, format: int = FORMAT) -> dict[str, str]:
        own = {
            f"input {name} of {unit}": each.digest for unit, files in self._own.items() for name, each in files.items()
        }
        return super().parts(format) | own

    def stage(self, sink: BlobSink) -> Staged:
        staged = super().stage(sink)
        for source in {each.digest: each for files in self._own.values() for each in files.values()}.values():
            if sink.put(pieces(Path(source.path))) != source.digest:
                raise InputError(f"{source.path} changed while it was being submitted. Run the command again.")
        if not self._own:
            return staged
        return StagedUnits(**{each.name: getattr(staged, each.name) for each in fields(staged)}, own=self._own)


@dataclass
class StagedUnits(Staged):
    """A `UnitCommand` as workers run it. Batches store it by this module's and class's name, so keep both."""

    own: dict[str, dict[str, Source]] = field(default_factory=dict)

    def run(self, params: dict[str, object], context: Context) -> dict[str, object]:
        common = self.contents
        self.contents = replace(common, inputs=common.inputs | self.own.get(str(params["unit"]), {}))
        try:
            return super().run(params, context)
        finally:
            self.contents = common
