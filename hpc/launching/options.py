"""`hpc-spawn`'s options, checked and laid over a profile's."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from sweepery.hpc.base import profiles
from sweepery.hpc.base.profiles import Profile
from sweepery.tasks.base.home import Home
from sweepery.tasks.base.units import parse_bytes, parse_seconds
from sweepery.tasks.errors import InputError, suggest

MOST_PILOTS = 20_000
Time = str | float | timedelta
Lines = str | Sequence[str]

_TEXTS = ("backend", "queue", "account", "after_job", "via", "app")
_NAMES = (
    *_TEXTS,
    "n",
    "nodes",
    "cores",
    "memory",
    "gpus",
    "time",
    "setup",
    "option",
    "idle",
    "auto",
    "hosts",
    "celery_queues",
)
_ALIASES = {"pilots": "n", "partition": "queue", "options": "option"}


def combine(home: Home, profile: str | None = None, **written: Any) -> Profile:
    """Options left out, or None, are the profile's. Set-up lines and raw options come after the profile's own."""
    given = _by_name(written)
    base = profiles.load(profile, home.path.parent)
    changes: dict[str, Any] = {name: _text(given[name], name) for name in _TEXTS if name in given}
    for name, field, least in (("n", "pilots", 1), ("nodes", "nodes", 1), ("cores", "cores", 1), ("gpus", "gpus", 0)):
        if name in given:
            changes[field] = _count(given[name], name, least)
    for name, field in (("time", "seconds"), ("idle", "idle_seconds")):
        if name in given:
            changes[field] = parse_seconds(given[name], f"--{name}")
    if "memory" in given:
        changes["memory_bytes"] = parse_bytes(given["memory"], "--memory")
    if "hosts" in given:
        changes["hosts"] = Path(os.path.expanduser(given["hosts"])).absolute()
    elif changes.get("backend", "ssh") != "ssh":  # the profile's hosts go with the profile's back end
        changes["hosts"] = None
    if "auto" in given:
        changes["auto"] = bool(given["auto"])
    queues = [name.strip() for line in _lines(given.get("celery_queues", ()), "-Q") for name in line.split(",")]
    options = replace(
        base,
        **changes,
        setup=base.setup + _lines(given.get("setup", ()), "--setup"),
        options=base.options + _lines(given.get("option", ()), "--option"),
        celery_queues=tuple(filter(None, queues)) or base.celery_queues,
    )
    if (options.pilots or 0) > MOST_PILOTS:
        raise InputError(
            f"-n {options.pilots} is more than {MOST_PILOTS:,} pilots. A pilot runs many points, so ask for as many as "
            "should run at once, with more --cores each."
        )
    return options


def _by_name(written: dict[str, object]) -> dict[str, Any]:
    """The options that were given, under their main names. Their values are not checked yet."""
    given: dict[str, object] = {}
    for spelling, value in written.items():
        name = _ALIASES.get(spelling, spelling)
        if name not in _NAMES:
            raise InputError(f"There is no option {name!r}.{suggest(name, _NAMES)} There are: {', '.join(_NAMES)}.")
        if value is None or (isinstance(value, tuple) and not value):
            continue
        if name in given:
            other = next(alias for alias, meaning in _ALIASES.items() if meaning == name)
            raise InputError(f"{name} and {other} mean the same. Give one of them.")
        given[name] = value
    return given


def _text(value: object, name: str) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise InputError(f"--{name.replace('_', '-')} must be a name, not {value!r}.")
    return str(value).strip()


def _count(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        flag = "-n" if name == "n" else f"--{name}"
        raise InputError(f"{flag} must be a whole number, at least {least}, not {value!r}.")
    return int(value)


def _lines(value: Any, flag: str) -> tuple[str, ...]:
    lines = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(line, str) for line in lines):
        raise InputError(f"{flag} must be text, or a list of texts, not {value!r}.")
    return lines
