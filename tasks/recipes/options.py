"""The options of a sweep: checking what the user gave, and keeping it in plain units."""

import inspect
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from sweepery.tasks.base.objectives import Objective
from sweepery.tasks.base.units import format_bytes, parse_bytes, parse_seconds
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.sizes import PointSize
from sweepery.tasks.programs.sources import is_inside
from sweepery.tasks.recipes import pruners
from sweepery.tasks.recipes.size_rules import RESOURCES, SizeRule, is_rule

DEFAULT_QUEUE = "celery"

Check = Callable[[Any, str], Any]


class _Unsaid(int):
    """A default that can be told from the same number, given."""


def _whole(least: int, most: float = math.inf) -> Check:
    def check(value: Any, name: str) -> int:
        if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
            span = f"of {least} or more" if most == math.inf else f"from {least} to {most:,}"
            raise InputError(f"{name} must be a whole number {span}, not {value!r}.")
        return int(value)

    return check


def _one_of(*choices: Any) -> Check:
    def check(value: Any, name: str) -> Any:
        if not any(type(value) is type(choice) and value == choice for choice in choices):
            raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
        return value

    return check


def check_name(value: Any, name: str) -> str:
    """Names become file names and parts of URLs."""
    if not isinstance(value, str) or not re.fullmatch(r"[^\s./\\-][^/\\]{0,99}", value) or not value.isprintable():
        raise InputError(
            f"{name} must be 1 to 100 printable characters, with no slash and no leading dot, dash or space, "
            f"not {value!r}."
        )
    if len(value.encode()) > 120:
        raise InputError(f"{name} {value!r} is too long to be a file's name.")
    return value


def function_of(*arguments: str) -> Check:
    """For a function that will be called with these, so that a wrong one does not fail every point after its work."""

    def check(value: Any, name: str) -> Any:
        wanted = f"{name} must be a function of {' and '.join(arguments) or 'no arguments'}"
        if not callable(value):
            raise InputError(f"{wanted}, not {value!r}.")
        try:
            inspect.signature(value, follow_wrapped=False).bind(*arguments)
        except TypeError as error:
            raise InputError(f"{wanted}, and this one cannot be called so: {error}.") from None
        except ValueError:  # some built-in functions do not tell
            pass
        return value

    return check


def _gpus(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not (0 <= value < 1 or value % 1 == 0 < value):
        raise InputError(f"{name} must be a whole number, or a fraction below 1 to share a device, not {value!r}.")
    return value


def _names(value: Any, name: str) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(each, str) for each in names):
        raise InputError(f"{name} must be a list of parameter names, not {value!r}.")
    return sorted(names)


def _paths(value: Any, name: str) -> list[str]:
    paths = [value] if isinstance(value, str | os.PathLike) else value
    if not isinstance(paths, list | tuple) or not all(isinstance(each, str | os.PathLike) and each for each in paths):
        raise InputError(f"{name} must be a list of files, folders or globs, not {value!r}.")
    return sorted(str(os.fspath(each)) for each in paths)


def _scratch(value: Any, name: str) -> bool | list[str]:
    if isinstance(value, bool):
        return value
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) and is_inside(each) for each in value):
        raise InputError(f"{name} must be True, or a list of globs to keep of the point's folder, not {value!r}.")
    return sorted(value) or True


def _mapping(value: Any, name: str) -> dict[str, object]:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dict from parameter name to value, not {value!r}.")
    return dict(value)


def _batches(value: Any, name: str) -> list[Any]:
    batches = list(value) if isinstance(value, list | tuple) else [value]
    if any(callable(each) for each in batches):
        raise InputError(f"{name} takes batches to wait for. For a function to call after each point, use after_point.")
    return batches


def _comparison(value: Any, name: str) -> Any:
    tolerance = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf
    if not (tolerance or callable(value) or value == "bitwise"):
        raise InputError(f"{name} must be 'bitwise', a tolerance such as 1e-9, or a function of two results.")
    return function_of("one result", "another")(value, name) if callable(value) else value


def _option(check: Check, default: Any = None, *, stored: bool = True) -> Any:
    return field(default=default, metadata={"check": check, "stored": stored})


@dataclass(frozen=True, kw_only=True)
class Options:
    """`docs/options.md` says what each means. Those not `stored` matter only while submitting, or travel as code."""

    name: str | None = _option(check_name, stored=False)
    if_changed: str = _option(_one_of("error", "keep", "rerun"), "error", stored=False)
    backfill: dict[str, Any] | None = _option(_mapping, stored=False)
    depends_on: list[str] | None = _option(_paths)
    keep_checkpoints: bool = _option(_one_of(True, False), False)
    after: list[Any] | None = _option(_batches, stored=False)
    after_failure: str = _option(_one_of("cancel", "run"), "cancel")
    expire_after: float | None = _option(parse_seconds)

    first: int | None = _option(_whole(1), stored=False)
    repeat: int | None = _option(_whole(1))
    seed: int | None = _option(_whole(0, 2**63 - 1))
    seed_by: list[str] | None = _option(_names)
    isolate: bool = _option(_one_of(True, False), False)
    prepare: Callable[..., Any] | None = _option(function_of(), stored=False)

    cores: int = _option(_whole(1), 1)
    ranks: int | None = _option(_whole(1))
    memory: int | None = _option(parse_bytes)
    max_memory: int | None = _option(parse_bytes)
    gpus: float = _option(_gpus, 0)
    time_limit: float | None = _option(parse_seconds)
    soft_time_limit: float | None = _option(parse_seconds)
    scratch: bool | list[str] = _option(_scratch, False)
    queue: str = _option(check_name, DEFAULT_QUEUE)
    priority: int = _option(_whole(0, 9), _Unsaid(5))
    max_running: int | None = _option(_whole(1, 2**31 - 1))
    stack: int | None = _option(_whole(1, PAGE))
    stragglers: bool = _option(_one_of(True, False), False)

    minimize: list[str] | None = _option(pruners.check_columns)
    maximize: list[str] | None = _option(pruners.check_columns)
    prune: Any = _option(pruners.check_pruner)  # an object travels as code, and only its class's name is stored

    retries: int = _option(_whole(0), 0)
    max_failures: int | None = _option(_whole(1))
    diary: str | None = _option(_one_of("always", "error", "warning", "never"))
    parser: Callable[..., Any] | None = _option(function_of("the point's folder"), stored=False)  # `parse`
    before_point: Callable[..., Any] | None = _option(function_of("the dict of parameters"), stored=False)
    after_point: Callable[..., Any] | None = _option(function_of("the parameters", "the result"), stored=False)

    validate: Callable[..., Any] | None = _option(function_of("the result"), stored=False)
    verify: int | None = _option(_whole(1, 9))
    quorum: int | None = _option(_whole(1, 9))
    max_replicas: int | None = _option(_whole(1, 15))
    compare: Any = _option(_comparison, stored=False)
    homogeneous: bool = _option(_one_of(True, False), False)
    adaptive: bool = _option(_one_of(True, False), False)

    # No option: the resources that are given for each point. Their own fields then have their defaults.
    rules: Mapping[str, SizeRule] = field(default_factory=dict, metadata={"stored": False})

    @staticmethod
    def parse(given: Mapping[str, Any]) -> "Options":
        """None stands for the default."""
        for name in given:
            if name not in _CHECKS:
                raise InputError(f"There is no option {name!r}.{suggest(name, NAMES)} Options: {', '.join(NAMES)}.")
        rules = {name: SizeRule(name, value) for name, value in given.items() if is_rule(name, value)}
        options = Options(**_checked({name: value for name, value in given.items() if name not in rules}), rules=rules)
        options._check_together()
        return options

    def size(self, amounts: Mapping[str, Any]) -> PointSize:
        """That of a point for which the rules give these amounts."""
        size = PointSize(**{name: getattr(self, name) for name in RESOURCES} | _checked(amounts))
        self._check_size(size)
        return size

    def _check_size(self, size: PointSize) -> None:
        if size.all_cores >= 2**31 or (size.memory or 0) >= 2**63:
            raise InputError(f"{size} is more than any machine has.")
        if self.max_memory and not (size.memory and size.memory <= self.max_memory):
            raise InputError(f"max_memory={format_bytes(self.max_memory)} needs a smaller memory= to start from.")
        if size.time_limit and self.soft_time_limit and self.soft_time_limit > size.time_limit:
            raise InputError("soft_time_limit must not be longer than time_limit.")

    def _check_together(self) -> None:
        if "memory" not in self.rules:
            self.size({})
        replicas = self.verify or 1
        for name in ("quorum", "max_replicas", "compare", "homogeneous", "adaptive"):
            if getattr(self, name) not in (None, False) and replicas < 2:
                raise InputError(f"{name} has a meaning only with verify=2 or more.")
        if not (self.quorum or 1) <= replicas <= (self.max_replicas or replicas):
            raise InputError("These must hold: quorum <= verify <= max_replicas.")
        pruners.check_together(self.objectives, prunes=self.prune is not None, replicas=replicas)
        if self.stragglers and replicas > 1:
            raise InputError("stragglers cannot be combined with verify, which decides by itself where copies run.")

    def stored(self) -> dict[str, Any]:
        """What workers need, which `Options(**stored)` restores."""
        return {
            each.name: getattr(self, each.name)
            for each in fields(self)
            if each.metadata["stored"] and getattr(self, each.name) != each.default
        } | ({"prune": self.pruner_name} if self.prune else {})

    @property
    def objectives(self) -> list[Objective]:
        lower = [Objective(column, is_maximized=False) for column in self.minimize or ()]
        return lower + [Objective(column, is_maximized=True) for column in self.maximize or ()]

    @property
    def pruner_name(self) -> str | None:
        return self.prune if self.prune is None or isinstance(self.prune, str) else type(self.prune).__name__

    @property
    def is_parallel(self) -> bool:
        """Whether its points may be MPI jobs."""
        return bool(self.ranks) or "ranks" in self.rules

    @property
    def names_priority(self) -> bool:
        return not isinstance(self.priority, _Unsaid)

    @property
    def seeds_generators(self) -> bool:
        return self.seed is not None or self.seed_by is not None or bool(self.repeat) or (self.verify or 1) > 1


_FIELDS = {"parse" if each.name == "parser" else each.name: each for each in fields(Options) if each.name != "rules"}
_CHECKS: dict[str, Check] = {name: each.metadata["check"] for name, each in _FIELDS.items()}
NAMES = tuple(_CHECKS)


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    return {_FIELDS[name].name: _CHECKS[name](value, name) for name, value in given.items() if value is not None}
