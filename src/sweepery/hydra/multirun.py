"""A multirun as a sweep: submitting its jobs, deciding which finished ones stand, and answering Hydra."""

import functools
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, configure_log, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

import sweepery
from sweepery.hydra import composing, jobs, named
from sweepery.hydra.jobs import Job, Receipt

log = logging.getLogger(__name__)


class Multirun:
    def __init__(
        self,
        context: HydraContext,
        function: TaskFunction,
        config: DictConfig,
        options: Mapping[str, Any],
        known: Collection[str],
    ) -> None:
        if strays := sorted(options.keys() - known):
            raise sweepery.InputError(f"The launcher has no option {strays[0]!r}. It has: {', '.join(known)}.")
        self._context, self._function, self._config = context, function, config
        self._options = {"name": config.hydra.job.name, "if_changed": "rerun", **options}
        self._workers = self._options.pop("workers", None)
        self._name = self._options["name"] = str(self._options["name"])
        self._app = sweepery.App(set_as_current=False)

    def launch(self, job_overrides: Sequence[Sequence[str]], first_number: int) -> list[JobReturn]:
        setup_globals()
        configure_log(self._config.hydra.hydra_logging, self._config.hydra.verbose)
        Path(str(self._config.hydra.sweep.dir)).mkdir(parents=True, exist_ok=True)
        asked = [
            composing.compose(self._context.config_loader, self._config, overrides, number)
            for number, overrides in enumerate(job_overrides, first_number)
        ]
        if not asked:
            return []
        distinct = _distinct(asked)
        log.info("Launching %d jobs as the batch %s", len(asked), self._name)
        batch = self._submit(distinct)
        points = dict(zip((job.key for job in distinct), batch, strict=True))
        # A job that an earlier multirun left running ends with the config that it began with.
        running = [job for job in distinct if points[job.key].state == "running"]
        self._renew(batch, distinct, points)
        batch.wait(self._workers)
        if self._renew(batch, running, points, only_changed=True):
            batch.wait(self._workers)
        return [_answer(job, points[job.key]) for job in asked]

    def _submit(self, distinct: list[Job]) -> "sweepery.Batch":
        """The batch has a column for each key that any of its jobs overrides."""
        code = named.find(job.config for job in distinct)
        task = self._app.task(functools.partial(jobs.run, self._name, self._function, code)).options(**self._options)
        old = self._earlier()
        had = list(old[0].params) if old else []
        names = list(dict.fromkeys([*had, *(name for job in distinct for name in job.params)]))
        backfill = {name: None for name in names if name not in had} if old else {}
        if old and backfill and self._options["if_changed"] == "error":
            # A backfill would let the results of other code stand, so ask about the code without one.
            for point in [each for each in old if each.state == "done"][:1]:
                task.sweep([point.params])
        state = named.dumps((self._context, Singleton.get_state()), code)
        for job in distinct:
            job.store(self._name, state, code)
        rows = [{name: job.params.get(name) for name in names} for job in distinct]
        return task.options(backfill=backfill or None).sweep(rows)

    def _earlier(self) -> "sweepery.Batch | None":
        try:
            return self._app.batch(self._name)
        except sweepery.InputError:
            return None

    def _renew(
        self,
        batch: "sweepery.Batch",
        asked: list[Job],
        points: "Mapping[str, sweepery.Point]",
        *,
        only_changed: bool = False,
    ) -> bool:
        """Run finished jobs again if their config has changed, or their output cannot be kept. True if any do."""
        taken = {job.output for job in asked}
        changed, homeless = [], []
        for job in asked:
            if (point := points[job.key]).state != "done":
                continue
            receipt = Receipt.of(point)
            if receipt and receipt.digest != job.digest and self._options["if_changed"] != "keep":
                changed.append(point.index)
            elif not only_changed and not (receipt and _can_lead_to(job.output, receipt.output, taken)):
                homeless.append(point.index)
        if changed and self._options["if_changed"] == "error":
            raise sweepery.CodeChangedError(
                f"The config of {len(changed)} finished jobs of {self._name!r} has changed. "
                "Say what becomes of them with hydra.launcher.if_changed=rerun or keep."
            )
        for indices, why in ((changed, "config has changed"), (homeless, "output folder is gone or reused")):
            if indices:
                log.info("Finished jobs that run again, since their %s: %d", why, len(indices))
                batch.retry(f"_index in {indices}")
        return bool(changed or homeless)


def _distinct(asked: list[Job]) -> list[Job]:
    found: dict[str, Job] = {}
    for job in asked:
        if found.setdefault(job.key, job).digest != job.digest:
            raise sweepery.InputError(
                f"Two jobs have different configs and the same overrides, {job.params}, so they would be one row. "
                "Override each key once, or tell them apart with another, such as +run=1,2."
            )
    return list(found.values())


def _can_lead_to(wanted: Path, earlier: Path, taken: Collection[Path]) -> bool:
    """Whether a job's folder in this multirun is its earlier one, or can be a link to that."""
    return wanted == earlier or (earlier not in taken and (wanted.is_symlink() or not wanted.exists()))


def _answer(job: Job, point: "sweepery.Point") -> JobReturn:
    hydra = job.config.hydra
    answer = JobReturn(
        overrides=list(hydra.overrides.task),
        cfg=OmegaConf.masked_copy(job.config, [str(key) for key in job.config if key != "hydra"]),
        hydra_cfg=OmegaConf.masked_copy(job.config, "hydra"),
        working_dir=str(job.output.absolute() if hydra.job.chdir else Path.cwd()),
        task_name=hydra.job.name,
    )
    if (state := point.state) != "done":
        trace = "".join(attempt.traceback or "" for attempt in point.history[-1:])
        answer.status = JobStatus.FAILED
        answer.return_value = sweepery.PointError(f"{point.error or f'The job is {state}.'}\n{trace}".strip())
        return answer
    answer.status, answer.return_value = JobStatus.COMPLETED, point.value
    if (receipt := Receipt.of(point)) and receipt.output != job.output and _can_lead_to(job.output, receipt.output, ()):
        job.output.parent.mkdir(parents=True, exist_ok=True)
        job.output.unlink(missing_ok=True)
        job.output.symlink_to(os.path.relpath(receipt.output.resolve(), job.output.parent.resolve()))
    return answer
