"""A Hydra job as a point: the file in which it waits, running it, and the receipt that it leaves.

A point's parameters are only its overrides. Its composed config names a new output folder in every multirun, so that
can be neither a parameter nor code. It waits in a file instead, which the parameters lead to.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import env_override, run_job, setup_globals
from hydra.types import TaskFunction
from omegaconf import DictConfig

import sweepery
from sweepery.hydra.named import Named, dumps, expose, loads

_FOLDER = Path(".sweepery-hydra")
_RECEIPT = "hydra.json"  # in the point's folder
_STAMP = ".sweepery-job"  # in the output folder, where a later job would overwrite it


@dataclass(frozen=True)
class Job:
    """Its paths are relative to the working folder where they lie below it, so that a project may move."""

    params: dict[str, object]
    config: DictConfig
    digest: str  # of all in the config that shapes the result
    output: Path
    sources: list[Path]  # the files that the config was composed from
    variables: dict[str, str]  # those of the environment that the config reads

    @property
    def key(self) -> str:
        return key_of(self.params)

    def store(self, batch: str, hydra_state: bytes, named: Named) -> None:
        path = _file(batch, self.params)
        _FOLDER.mkdir(mode=0o700, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        (_FOLDER / ".gitignore").write_text("*\n")
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(dumps((self, hydra_state), named))
        draft.replace(path)


@dataclass(frozen=True)
class Receipt:
    """What a finished job ran with, and where its output went."""

    digest: str
    output: Path

    @staticmethod
    def of(point: "sweepery.Point") -> "Receipt | None":
        """None if its output folder is gone, or another job has used it since."""
        try:
            written = (point.dir / _RECEIPT).read_text()
            fields = json.loads(written)
            receipt = Receipt(fields["digest"], Path(fields["output"]))
            return receipt if (receipt.output / _STAMP).read_text() == written else None
        except (FileNotFoundError, NotADirectoryError):
            return None


def key_of(params: Mapping[str, Any]) -> str:
    """The same when the batch gains a column, which is empty for this point."""
    given = sorted((name, value) for name, value in params.items() if value is not None)
    return hashlib.sha256(repr(given).encode()).hexdigest()[:32]


def _file(batch: str, params: Mapping[str, Any]) -> Path:
    return _FOLDER / batch / f"{key_of(params)}.pickle"


def run(batch: str, function: TaskFunction, named: Named, /, **overrides: Any) -> Any:
    """The function of the batch. `named` is an argument so that it counts, and travels, as the batch's code."""
    point = sweepery.current()
    if not (path := _file(batch, point.params)).exists():
        raise sweepery.SweeperyError(
            f"The job's config {path.absolute()} is missing. Workers must share the folder that the app was started "
            "in. If the file was removed, repeat the multirun."
        )
    job, hydra_state = loads(path.read_bytes(), named)
    context, singletons = loads(hydra_state, named)
    expose(named)
    singletons["instances"][Plugins] = Plugins.instance()  # or every job would import all plugins again
    setup_globals()
    Singleton.set_state(singletons)
    for source in filter(Path.exists, job.sources):
        source.read_bytes()  # so that an edit is noticed, also for rows that no later multirun asks for
    if job.output.is_symlink():  # to an earlier run's output, which must stay as it is
        job.output.unlink()
    job.output.mkdir(parents=True, exist_ok=True)
    receipt = json.dumps({"digest": job.digest, "output": str(job.output), "job": job.key})
    for place in (job.output / _STAMP, point.dir / _RECEIPT):
        place.write_text(receipt)
    with env_override(job.variables):
        return run_job(function, job.config, "hydra.sweep.dir", "hydra.sweep.subdir", context).return_value
