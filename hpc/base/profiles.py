"""Site profiles: defaults for `hpc-spawn`, and what a site's scheduler needs, in `[profile.NAME]` tables of TOML."""

import codecs
import os
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweepery.hpc.base.backends import BACKENDS
from sweepery.tasks.base.units import parse_bytes, parse_seconds
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.programs.mpi import lines

LSF_UNITS = ("KB", "MB", "GB", "TB")


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A field is named after its key, with the unit added. `None` means that the profile does not say."""

    name: str | None = None

    # Defaults for hpc-spawn's options.
    backend: str | None = None
    pilots: int | None = None
    nodes: int | None = None
    cores: int | None = None
    memory_bytes: int | None = None
    gpus: int | None = None
    seconds: float | None = None
    queue: str | None = None
    account: str | None = None
    setup: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    after_job: str | None = None
    idle_seconds: float | None = None
    auto: bool | None = None
    via: str | None = None
    hosts: Path | None = None
    app: str | None = None
    celery_queues: tuple[str, ...] = ()

    # Where things are on the nodes, if not where they are here.
    folder: str | None = None
    python: str | None = None
    home: str | None = None

    # The site.
    template: Path | None = None
    launcher: str | None = None
    array_limit: int | None = None
    max_queued: int | None = None
    id_pattern: str | None = None
    timeout_seconds: float = 60
    grace_seconds: float = 30
    ssh_options: tuple[str, ...] = ()
    via_setup: tuple[str, ...] = ()
    gpu_resource: str | None = None
    ask_memory: bool = True
    memory_per_core: bool | None = None
    sge_pe: str | None = None
    sge_mpi_pe: str | None = None
    sge_memory: str = "h_vmem"
    lsf_unit: str | None = None
    lsf_reserve_unit: str | None = None
    lsf_stdin: bool = True


def _text(value: object, key: str) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise InputError(f"{key} must be text in quotes, not {value!r}.")
    return str(value).strip()


def _word(value: object, key: str) -> str:
    if not re.fullmatch(r"[\w.*:-]+", word := _text(value, key)):
        raise InputError(f"{key} must be one name, not {value!r}.")
    return word


def _lines(value: object, key: str) -> tuple[str, ...]:
    return tuple(_text(line, key) for line in (value if isinstance(value, list) else [value]))


def _names(value: object, key: str) -> tuple[str, ...]:
    return tuple(name.strip() for line in _lines(value, key) for name in line.split(",") if name.strip())


def _count(value: object, key: str, least: int = 1) -> int:
    if type(value) is not int or value < least:
        raise InputError(f"{key} must be a whole number without quotes, at least {least}, not {value!r}.")
    return value


def _flag(value: object, key: str) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{key} must be true or false, without quotes, not {value!r}.")
    return value


def _time(value: object, key: str) -> float:
    # As text, a bare number is refused, and TOML's unquoted 01:30:00 is read as users mean it.
    return parse_seconds(str(value), key)


def _path(value: object, key: str) -> Path:
    return Path(os.path.expanduser(_text(value, key)))


def _remote_path(value: object, key: str) -> str:
    if not (path := _text(value, key)).startswith("/"):
        raise InputError(f"{key} must be an absolute path as the nodes see it, without ~ or variables, not {value!r}.")
    return path


def _pattern(value: object, key: str) -> str:
    try:
        groups = re.compile(pattern := _text(value, key)).groups
    except re.error as error:
        raise InputError(f"{key} is not a regular expression: {error}.") from None
    if groups != 1:
        raise InputError(f"{key} needs exactly one group, around the id, as in 'Queued as (\\d+)'.")
    return pattern


def _launcher(value: object, key: str) -> str:
    lines.parse(line := _text(value, key))
    return line


def _one_of(*choices: str) -> Callable[[object, str], str]:
    def read(value: object, key: str) -> str:
        for choice in choices:
            if choice.lower() == _text(value, key).lower():
                return choice
        raise InputError(f"{key} must be one of {', '.join(choices)}, not {value!r}.{suggest(str(value), choices)}")

    return read


_READERS: dict[str, Callable[[object, str], object]] = {
    **dict.fromkeys(("queue", "partition", "account", "after_job", "via", "app", "python"), _text),
    **dict.fromkeys(("gpu_resource", "sge_pe", "sge_mpi_pe", "sge_memory"), _word),
    **dict.fromkeys(("setup", "options", "ssh_options", "via_setup"), _lines),
    **dict.fromkeys(("pilots", "nodes", "cores", "array_limit", "max_queued"), _count),
    **dict.fromkeys(("auto", "ask_memory", "memory_per_core", "lsf_stdin"), _flag),
    **dict.fromkeys(("time", "idle", "timeout", "grace"), _time),
    **dict.fromkeys(("hosts", "template"), _path),
    **dict.fromkeys(("folder", "home"), _remote_path),
    **dict.fromkeys(("lsf_unit", "lsf_reserve_unit"), _one_of(*LSF_UNITS)),
    "backend": _one_of(*BACKENDS),
    "celery_queues": _names,
    "gpus": lambda value, key: _count(value, key, least=0),
    "id_pattern": _pattern,
    "launcher": _launcher,
    "memory": lambda value, key: parse_bytes(str(value), key),
}
_FIELDS = {
    "partition": "queue",
    "memory": "memory_bytes",
    "time": "seconds",
    "idle": "idle_seconds",
    "timeout": "timeout_seconds",
    "grace": "grace_seconds",
}


def files(project: Path) -> list[Path]:
    """The user's file, then the project's, whose keys win."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    return [config / "sweepery" / "profiles.toml", project / "sweepery.toml"]


def load(name: str | None, project: Path) -> Profile:
    """The profile called `name`; without a name, the one called `default`, if any. `project` holds the home."""
    profiles: dict[str, dict[str, Any]] = {}
    for path in files(project):
        for title, fields in _read(path).items():
            profiles.setdefault(title, {}).update(fields)
    if name is None:
        return Profile(name="default", **profiles["default"]) if "default" in profiles else Profile()
    if name not in profiles:
        known = f" There are: {', '.join(profiles)}." if profiles else ""
        places = " or ".join(map(str, files(project)))
        raise InputError(f"There is no [profile.{name}] in {places}.{suggest(name, profiles)}{known}")
    return Profile(name=name, **profiles[name])


def _read(path: Path) -> dict[str, dict[str, object]]:
    try:
        data = path.read_bytes()
        utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = re.sub(r"\r\n?", "\n", data.decode("utf-16" if utf16 else "utf-8-sig"))
        document = tomllib.loads(text)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        advice = "Retype the no-break spaces in it." if "\xa0" in text else 'Write keys like time = "2h".'
        raise InputError(f"{path} is not valid TOML: {error}. {advice}") from None
    tables = document.pop("profile", {})
    stray = list(document)
    stray += [key for key in tables if not isinstance(tables[key], dict)] if isinstance(tables, dict) else ["profile"]
    if stray:
        raise InputError(
            f"{path}: {stray[0]!r} is outside any profile. Put keys under [profile.default] or [profile.NAME]."
        )
    profiles = {}
    for title, table in tables.items():
        try:
            profiles[title] = _fields(table, path.absolute().parent)
        except InputError as error:
            raise InputError(f"{path}, [profile.{title}]: {error}") from None
    return profiles


def _fields(table: dict[str, object], folder: Path) -> dict[str, object]:
    fields: dict[str, object] = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        if key not in _READERS:
            near = suggest(key, _READERS) or f" The keys are: {', '.join(sorted(_READERS))}."
            raise InputError(f"there is no key {written!r}.{near}")
        field = _FIELDS.get(key, key)
        if field in fields:
            raise InputError(f"{written} repeats another key that means the same. Keep one.")
        read = _READERS[key](value, written)
        fields[field] = folder / read if isinstance(read, Path) else read
    return fields
