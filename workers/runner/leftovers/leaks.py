"""Judging the changes that points make to the user's variables, and saying which of them reach later points.

They are named and not undone, since released programs rely on a warm runner's variables to last.
"""

import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from sweepery.tasks.code.ownership import Namespace, file_of
from sweepery.tasks.recipes.observed import SAME_DRAWS, USE_ISOLATE
from sweepery.workers.runner import own_code
from sweepery.workers.runner.chains import Chain, Step, named_end
from sweepery.workers.runner.leftovers.intent import Intent
from sweepery.workers.runner.leftovers.variables import Change, Variables

PREPARED = "current()"  # the name of the root that holds what `prepare` returned
_ASSIGNED = re.compile(r"\.(\w+)\s*(?:\[[^\]\n]*\]\s*)*[-+*/|]?=(?!=)")
_SEEDED_ON_IMPORT = re.compile(r"^(?!def |#|from |import )\S*seed\w*\(", re.MULTILINE)
_DRAWS = re.compile(r"^\s.*\brandom\.(?!seed|default_rng|Random|Generator|SeedSequence)\w+\(", re.MULTILINE)
_SEEDS = re.compile(r"^\s.*seed\w*\((?!\w*\):)", re.MULTILINE)


class Leaks:
    def __init__(self, find: Callable[[str], None], objects: Mapping[str, Any], *, isolated: bool) -> None:
        self._find, self._isolated = find, isolated
        self._entries = [objects[name] for name in ("before_point", "function") if name in objects]
        self._roots: dict[str, Namespace] = {}
        self._given = {PREPARED: {"prepared": objects.get("prepared")}, "": dict(objects)}
        self._named: set[Chain] = set()
        self._unkeyed: dict[Chain, dict[str, str]] = {}  # for a cache: the parameters that it was filled from
        self._verdicts: dict[tuple[Chain, bool], str] = {}
        self.files: set[str] = set()
        self.variables = Variables({}, (), None)
        self._intent = Intent((), ())
        self._assigned: set[str] = set()
        self._misses = 0
        self._path = sys.path[:]
        self._loaded_first = set(sys.modules)  # and not by a point

    def watch(self, modules: Mapping[str, Namespace]) -> None:
        """Take these modules, as they are now, for what points start from."""
        self._roots = {_module_name(name, namespace): namespace for name, namespace in modules.items()}
        self._record()
        files = self.variables.files | {path for each in modules.values() if (path := file_of(each))}
        if new := {file for file in files - self.files if not file.endswith(".so")}:
            self.files |= new
            self._intent = Intent(self.files, self._entries)
            self._verdicts.clear()
            if assigned := {name for file in new for name in _ASSIGNED.findall(own_code.text(file))} - self._assigned:
                self._assigned |= assigned
                self._record()

    def _record(self) -> None:
        self.variables = Variables(self._roots | self._given, self._assigned, self.variables)

    @functools.cached_property
    def is_seeded_on_import(self) -> bool:
        return any(_SEEDED_ON_IMPORT.search(own_code.text(file)) for file in self.files)

    def check_global_seed(self) -> None:
        """For a sweep without seeds: `random.seed(1)` at the top of a module is one stream for each runner."""
        if self.is_seeded_on_import:
            texts = [own_code.text(file) for file in self.files]
            plain = not {"torch", "sklearn"} & sys.modules.keys()  # there it is a habit, and only adds to the noise
            if plain and any(map(_DRAWS.search, texts)) and not any(map(_SEEDS.search, texts)):
                self._find(
                    "the seed that your module sets when it is imported gives every runner the same random numbers, "
                    f"so different points {SAME_DRAWS}. Give the sweep seed=N (--seed N) instead."
                )

    def check(self, params: Mapping[str, Any]) -> set[str]:
        """Look at all but the data. Returns what kinds of change there were: "cache", "overwritten" or "leak"."""
        changes = self.variables.quick_changes()
        verdicts = {self._judge(change, params) for change in changes}
        if self.variables.caches:
            before, self._misses = self._misses, sum(each.cache_info().misses for each in self.variables.caches)
            if self._misses != before:
                verdicts.add("cache")
        if "cache" in verdicts and not self._isolated:
            self._record()  # so that what the cache now holds is watched too
        if sys.path != self._path:
            self._check_path()
        for chain, filled_from in list(self._unkeyed.items()):
            if others := [name for name, value in filled_from.items() if _brief(params.get(name)) != value]:
                del self._unkeyed[chain]
                self._find(
                    f"{_label(chain)} is computed from {others[0]} by a runner's first point, and then serves points "
                    f"with another {others[0]}. Make {others[0]} part of its key, or use {USE_ISOLATE}."
                )
        return verdicts

    def _check_path(self) -> None:
        """A point that puts a folder on `sys.path` still gets the module that an earlier one took from another."""
        added, self._path = set(sys.path) - set(self._path), sys.path[:]
        for name, folder in itertools.product(self._roots.keys() - self._loaded_first, added):
            loaded = getattr(sys.modules.get(name), "__file__", None)
            files = filter(os.path.isfile, (f"{folder}/{name}.py", f"{folder}/{name}/__init__.py"))
            if loaded and any(os.path.realpath(file) != os.path.realpath(loaded) for file in files):
                self._find(
                    f"a point put a folder with a module {name} on sys.path, but its runner had already imported "
                    f"{name} from another. {USE_ISOLATE} lets each point import its own."
                )

    def check_data(self) -> None:
        for change in self.variables.data_changes():
            self._judge(change, {})

    def _judge(self, change: Change, params: Mapping[str, Any]) -> str:
        chain = change.chain
        if self._isolated and not change.is_generator:
            return "overwritten"
        if self._intent.is_overwritten(chain):
            return "overwritten"
        # A cache's keys are many, and its verdict is the same for all.
        kind = tuple(Step("", is_key=True) if step.is_key else step for step in chain), change.is_binding
        if kind not in self._verdicts:
            self._verdicts[kind] = "cache" if change.is_binding and self._intent.fills_cache(chain) else "leak"
            if self._verdicts[kind] == "leak":
                self._name(change)
            elif names := self._intent.unkeyed_parameters(chain) & params.keys():
                self._unkeyed[chain] = {name: _brief(params[name]) for name in sorted(names)}
        return self._verdicts[kind]

    def _name(self, change: Change) -> None:
        if (variable := change.chain[:2]) in self._named:
            return
        self._named.add(variable)
        if change.is_generator:
            self._find(
                f"the generator {_label(change.chain)} starts alike in every runner, so points {SAME_DRAWS}. "
                "Make it inside the function, from sweepery.current().seed, and give the sweep seed=N "
                "or repeat=N."
            )
        else:
            self._find(
                f"a point changed {_label(change.chain)}, and later points in the same runner saw that, so results "
                f"may depend on their order. {USE_ISOLATE} gives each point a fresh copy."
            )


def _module_name(name: str, namespace: Namespace) -> str:
    path = file_of(namespace)
    return os.path.basename(path).removesuffix(".py") + " " if name == "__main__" and path else name


def _label(chain: Chain) -> str:
    """Such as `sim.Model.gain`: without the keys, which differ from one point to the next."""
    keys = named_end(chain)[1]
    words = [step.word.strip() for step in chain[: len(chain) - keys] if not step.is_key]
    return ".".join(word for word in words if word not in ("", "__main__"))


def _brief(value: object) -> str:
    return repr(value) if isinstance(value, str | int | float | tuple | list | dict) else type(value).__name__
