"""From a job's overrides to its columns, its config, and a digest that tells whether that config has changed."""

import contextlib
import copy
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import filter_overrides, setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, ListConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from sweepery.hydra.jobs import Job


def compose(loader: ConfigLoader, master: DictConfig, overrides: Sequence[str], number: int) -> Job:
    config = loader.load_sweep_config(master, list(overrides))
    with open_dict(config):
        config.hydra.job.id = config.hydra.job.num = number
    with _as_current(config):
        output = _nearby(Path(str(config.hydra.sweep.dir), str(config.hydra.sweep.subdir)))
    named = re.findall(r"oc\.env:\s*\W?(\w+)", str(OmegaConf.to_container(config)))
    variables = {name: os.environ[name] for name in named if name in os.environ}
    return Job(_columns(overrides), config, _digest(config), output, _sources(loader, config, overrides), variables)


def _columns(overrides: Sequence[str]) -> dict[str, object]:
    """An empty cell means that a key is not overridden, so `null` and a deletion are text."""
    columns: dict[str, object] = {}
    for each in OverridesParser.create().parse_overrides(list(filter_overrides(overrides))):
        name = each.key_or_group + (f"@{each.package}" if each.package else "")
        value = "~" if each.is_delete() else each.value()
        columns[name] = "null" if value is None else _plain(value)
    return columns


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value, key=str)}
    return [_plain(each) for each in value] if isinstance(value, list) else getattr(value, "text", value)


def _nearby(path: Path) -> Path:
    path = Path(os.path.abspath(path))
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _sources(loader: ConfigLoader, config: DictConfig, overrides: Sequence[str]) -> list[Path]:
    used = loader.compute_defaults_list(config.hydra.job.config_name, list(overrides), RunMode.RUN).defaults
    names = [f"{each.config_path}".removesuffix(".yaml") for each in used if not f"{each.package}".startswith("hydra")]
    folders = [each.path for each in config.hydra.runtime.config_sources if each.schema == "file"]
    return [_nearby(path) for folder in folders for name in names if (path := Path(folder, f"{name}.yaml")).exists()]


@contextlib.contextmanager
def _as_current(config: DictConfig) -> Iterator[None]:
    """So that `${hydra:...}` resolves as it will in the job."""
    holder = HydraConfig.instance()
    earlier = holder.cfg
    holder.set_config(config)
    try:
        yield
    finally:
        holder.cfg = earlier


def _digest(config: DictConfig) -> str:
    """Of the resolved values, apart from the time, the job's number and its folder, which differ in every multirun."""
    config = copy.deepcopy(config)
    OmegaConf.clear_cache(config)
    OmegaConf.set_readonly(config.hydra, False)
    hydra = config.hydra
    hydra.job.id = hydra.job.num = 0
    hydra.sweep.dir = hydra.sweep.subdir = hydra.run.dir = hydra.runtime.output_dir = hydra.runtime.cwd = "."
    OmegaConf.register_new_resolver("now", str, replace=True)
    try:
        with _as_current(config):
            values = [(key, _resolved(config, key)) for key in config if key != "hydra"]
            content = values, _resolved(hydra.job, "env_set"), hydra.job.chdir
    finally:
        setup_globals()
    return hashlib.sha256(repr(content).encode()).hexdigest()


def _resolved(holder: Any, key: Any) -> Any:
    try:
        value = holder[key]
    except OmegaConfBaseException:  # the app may never read it, or may register its resolver first
        written: Any = OmegaConf.to_container(holder)
        return written[key]
    if isinstance(value, DictConfig):
        return [(each, _resolved(value, each)) for each in value]
    if isinstance(value, ListConfig):
        return [_resolved(value, at) for at in range(len(value))]
    return value.tolist() if hasattr(value, "tolist") else value  # an array's text leaves items out
