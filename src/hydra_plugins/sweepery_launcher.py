"""Registers `hydra/launcher=sweepery`. Every Hydra app imports this, so Sweepery is imported only for a launch."""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

# Declared, so that `hydra.launcher.cores=4` needs no plus sign.
_OPTIONS = (
    *("workers", "name", "if_changed", "depends_on", "keep_checkpoints", "isolate", "seed", "seed_by"),
    *("cores", "memory", "max_memory", "gpus", "time_limit", "soft_time_limit", "max_running", "queue", "priority"),
    *("after", "after_failure", "stack", "expire_after", "minimize", "maximize", "prune"),
    *("retries", "max_failures", "diary"),
)


class SweeperyLauncher(Launcher):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        plain = {
            name: OmegaConf.to_object(each) if OmegaConf.is_config(each) else each for name, each in options.items()
        }
        self._options = {name: value for name, value in plain.items() if value is not None}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from sweepery.hydra.multirun import Multirun

        self._multirun = Multirun(hydra_context, task_function, config, self._options, _OPTIONS)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return self._multirun.launch(job_overrides, initial_job_idx)


ConfigStore.instance().store(
    group="hydra/launcher",
    name="sweepery",
    node={"_target_": f"{__name__}.SweeperyLauncher", **dict.fromkeys(_OPTIONS)},
    provider="sweepery",
)
