"""A record of all that the user's modules hold, against which a later moment is compared.

Each container is kept beside a shallow copy. Python's `==` takes identical members for equal, so one comparison of two
lists checks them all, at a few nanoseconds a member.
"""

import contextlib
import functools
import gc
import io
import itertools
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any, NamedTuple

from sweepery.tasks.code.ownership import is_module, is_own, is_own_class, namespace_of
from sweepery.tasks.code.rebuild import LRU_CACHE, SCALARS
from sweepery.workers.runner.chains import Chain, Step
from sweepery.workers.runner.leftovers.probes import Probe, is_global_generator, probe_for
from sweepery.workers.runner.own_code import is_own_file

_MOST_OBJECTS = 5000  # in all; those nearest to a variable come first
_MOST_MEMBERS = 10_000  # of a larger container, only the length is watched
_FOLLOWED_MEMBERS = 200  # of a container's members, so many are looked into
_PLAIN_HOLDERS = ("Namespace", "SimpleNamespace", "UserDict", "UserList", "_local")
_WAYS_TO_GENERATORS = ("random_state", "_random_state", "dist", "_dist", "rng", "_rng")  # in a library's object
_ABSENT = object()
_ANY_KEY = Step("", is_key=True)


class Change(NamedTuple):
    chain: Chain  # from a module's name to what changed
    is_binding: bool  # a variable, attribute or member was set or removed, as opposed to data changed in place
    is_generator: bool = False


@dataclass
class _Copied:
    chain: Chain
    live: Any
    has_attributes: bool  # its keys are names of variables or attributes


@dataclass
class _Probed:
    chain: Chain
    value: Any
    probe: Probe
    last: object
    is_binding: bool = False


class Variables:
    """`roots` are namespaces by name. Of a library's objects, only the attributes in `assigned` are watched."""

    def __init__(self, roots: Mapping[str, dict[str, Any]], assigned: Container[str], before: "Variables | None"):
        self.files: set[str] = set()  # in which the user's functions are defined
        self.open_files: list[io.IOBase] = []
        self.caches: list[Any] = []  # functions with an `lru_cache`
        self._assigned = assigned
        self._copied: list[_Copied] = []
        self._copies: list[Any] = []
        self._quick: list[_Probed] = []
        self._slow: list[_Probed] = []
        self._inherited = {id(each.value): each.last for each in before._slow} if before else {}
        self._seen: dict[int, object] = {id(each): each for each in roots.values()}
        self._queue: deque[tuple[Chain, Any]] = deque()
        for name, namespace in roots.items():
            self._copy((Step(name),), namespace, has_attributes=True)
        while self._queue and len(self._seen) < _MOST_OBJECTS:
            with contextlib.suppress(Exception):  # an object that resists is not watched
                self._visit(*self._queue.popleft())
        self._live = [each.live for each in self._copied]
        self.has_data = bool(self._slow)
        self._queue.clear()
        self._seen.clear()

    @functools.cached_property
    def has_generators(self) -> bool:
        return any(each.probe.is_generator for each in self._quick)

    def quick_changes(self) -> list[Change]:
        """Since the last call. After a change of a binding, new objects are watched only by a new record."""
        changes = _probe(self._quick) if self._quick else []
        try:
            if self._live == self._copies:
                return changes
        except Exception:  # two arrays were compared
            pass
        for place, each in enumerate(self._copied):
            if not _equal(each.live, self._copies[place]):
                old, self._copies[place] = self._copies[place], each.live.copy()
                changes += _differences(each, old, self._copies[place])
        return changes

    def data_changes(self) -> list[Change]:
        """In arrays, tables and models, since the last call."""
        return _probe(self._slow)

    def _follow(self, chain: Chain, value: Any) -> None:
        if type(value) not in SCALARS and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._queue.append((chain, value))

    def _visit(self, chain: Chain, value: Any) -> None:
        kind = type(value)
        if probe := _probe_for(kind):
            if not is_global_generator(value):
                self._watch(chain, value, probe)
        elif issubclass(kind, dict | list | set | deque):
            self._copy(chain, value, has_attributes=False)
        elif issubclass(kind, tuple):
            self._follow_members(chain, value)
        elif kind is FunctionType:
            self._visit_function(chain, value)
        elif kind is LRU_CACHE:
            self.caches.append(value)
            self._follow(chain, value.__wrapped__)
            self._follow_members(chain, _cached_data(value))
        elif kind in (MethodType, BuiltinMethodType):
            self._follow(chain, value.__self__)
        elif kind in (staticmethod, classmethod):
            self._follow(chain, value.__func__)
        elif kind is functools.partial:
            self._follow_members(chain, (value.func, *value.args, *value.keywords.values()))
        elif issubclass(kind, io.IOBase):
            self.open_files.append(value)
        else:
            self._visit_object(chain, value)

    def _visit_function(self, chain: Chain, function: FunctionType) -> None:
        if is_own_file(function.__code__.co_filename):
            self.files.add(function.__code__.co_filename)
            self._copy(chain, vars(function), has_attributes=True)
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                self._watch((*chain, Step(name)), cell, _CELL, is_binding=True)
                self._follow((*chain, Step(name)), _content(cell))
            names = reversed(function.__code__.co_varnames[: function.__code__.co_argcount])
            defaults = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
            for name, default in (defaults | (function.__kwdefaults__ or {})).items():
                self._follow((*chain, Step(name)), default)
        self._follow(chain, vars(function).get("__wrapped__"))

    def _visit_object(self, chain: Chain, value: Any) -> None:
        kind = type(value)
        if is_module(value) and is_own(namespace_of(value)):
            return  # it is a root
        attributes = namespace_of(value) or object.__getattribute__(value, "__dict__") if _has_dict(kind) else {}
        if issubclass(kind, type) and _is_own_class(value):
            self._copy(chain, vars(value), has_attributes=True)
            for base in value.__bases__:
                self._follow((*chain[:1], Step(base.__name__)), base)
        elif _is_own_class(kind) or kind.__name__ in _PLAIN_HOLDERS:
            self._copy(chain, attributes, has_attributes=True)
            self._follow((*chain[:1], Step(kind.__name__)), kind)
            for name in (name for base in kind.__mro__ for name in vars(base).get("__slots__", ())):
                self._watch_attribute(chain, value, name)
        elif not str(kind.__module__).startswith(("logging", "celery", "sweepery")):
            has_settings = hasattr(kind, "set_params")  # as scikit-learn's estimators have
            for name in list(attributes):
                if name in self._assigned or (has_settings and "_" not in (name[0], name[-1])):
                    self._watch_attribute(chain, value, name)
                elif name in _WAYS_TO_GENERATORS:
                    self._follow(chain, attributes[name])

    def _watch_attribute(self, chain: Chain, holder: Any, name: str) -> None:
        self._watch((*chain, Step(name)), holder, Probe(lambda each: _mark(getattr(each, name))), is_binding=True)
        self._follow((*chain, Step(name)), getattr(holder, name, None))

    def _watch(self, chain: Chain, value: Any, probe: Probe, *, is_binding: bool = False) -> None:
        last = self._inherited[id(value)] if probe.is_slow and id(value) in self._inherited else probe.of(value)
        (self._slow if probe.is_slow else self._quick).append(_Probed(chain, value, probe, last, is_binding))

    def _copy(self, chain: Chain, live: Any, *, has_attributes: bool) -> None:
        if len(live) > _MOST_MEMBERS:
            self._watch((*chain, _ANY_KEY), live, Probe(len), is_binding=True)
        else:
            self._copies.append(live.copy())
            self._copied.append(_Copied(chain, live, has_attributes))
        if has_attributes:
            for name, value in list(live.items()):
                if not _is_pythons(name):
                    self._follow((*chain, Step(name)), value)
        elif isinstance(live, dict):
            for key, value in list(itertools.islice(live.items(), _FOLLOWED_MEMBERS)):
                self._follow((*chain, _key_step(key)), value)
        else:
            self._follow_members(chain, live)

    def _follow_members(self, chain: Chain, members: Iterable[Any]) -> None:
        for value in list(itertools.islice(members, _FOLLOWED_MEMBERS)):
            self._follow((*chain, _ANY_KEY), value)


_probe_for: Callable[[Any], Probe | None] = functools.lru_cache(maxsize=1024)(probe_for)
_is_own_class: Callable[[Any], bool] = functools.lru_cache(maxsize=1024)(is_own_class)


def _cached_data(function: Any) -> list[Any]:
    """The arrays, tables, models and generators that an `lru_cache` holds. Only the collector can list them."""
    if not is_own_file(getattr(getattr(function.__wrapped__, "__code__", None), "co_filename", "<")):
        return []
    held = gc.get_referents(function) if function.cache_info().currsize <= _FOLLOWED_MEMBERS else []
    held += [value for each in held if type(each) is dict for value in each.values()]
    held += [value for each in held if type(each) is tuple for value in each[:_FOLLOWED_MEMBERS]]
    return [each for each in held if _probe_for(type(each))]


def _has_dict(kind: type) -> bool:
    return bool(kind.__dictoffset__)


def _mark(value: object) -> object:
    """Equal for equal scalars, and for one and the same object."""
    return repr(value) if type(value) in SCALARS else id(value)


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has no value yet
        return None


_CELL = Probe(lambda cell: _mark(_content(cell)))


def _is_pythons(name: object) -> bool:
    """Such as `__warningregistry__` and an enum's `_value2member_map_`, which Python adds as it goes."""
    return not isinstance(name, str) or name.startswith(("_abc_", "@")) or name[:1] == name[-1:] == "_"


def _key_step(key: object) -> Step:
    return Step(str(key), is_key=True) if type(key) in SCALARS else _ANY_KEY


def _equal(one: object, other: object) -> bool:
    try:
        return bool([one] == [other])
    except Exception:
        return False


def _probe(probed: list[_Probed]) -> list[Change]:
    changes = []
    for each in probed:
        if (now := each.probe.of(each.value)) != each.last:
            each.last = now
            changes.append(Change(each.chain, each.is_binding, each.probe.is_generator))
    return changes


def _differences(copied: _Copied, old: Any, new: Any) -> Iterator[Change]:
    if not isinstance(new, dict):
        yield Change((*copied.chain, _ANY_KEY), is_binding=True)
        return
    for key in old | new:
        was, value = old.get(key, _ABSENT), new.get(key, _ABSENT)
        if was is value or _equal(was, value):
            continue
        if not copied.has_attributes:
            yield Change((*copied.chain, _key_step(key)), is_binding=True)
        elif not (_is_pythons(key) or (was is _ABSENT and is_module(value))):  # an import adds a module to its package
            yield Change((*copied.chain, Step(key)), is_binding=True)
