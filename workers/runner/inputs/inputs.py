"""Turning sightings into observed inputs, and telling those of one point from those that serve later points too."""

import fnmatch
import os
import sys
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sweepery.tasks.code import installed, sources
from sweepery.tasks.code.importer import Importer
from sweepery.tasks.code.ownership import Namespace, file_of
from sweepery.tasks.programs.imports import with_imports
from sweepery.tasks.recipes import observed
from sweepery.tasks.recipes.observed import ABSENT, UNKNOWN, Input, Kind
from sweepery.workers.runner import own_code
from sweepery.workers.runner.inputs.sightings import MOST_FILES, Sighting

_CLOCK_LAG_SECONDS = 0.005  # of the coarse clock that dates files
# What Sweepery itself brings into a runner. Their versions do not shape a result.
_PLUMBING = frozenset(
    {"amqp", "billiard", "celery", "click", "cloudpickle", "dateutil", "kombu", "msgpack", "redis", "six", "sweepery"}
    | {"tzlocal", "vine"}
)


@dataclass
class Used:
    """What one point, or the loading of the code, adds."""

    alone: set[Input] = field(default_factory=set)
    lasting: set[Input] = field(default_factory=set)  # it and all later points of the runner
    written: set[str] = field(default_factory=set)  # files; "FOLDER/" for each; "FOLDER/*" for too many; globs


def package_sightings(modules: Mapping[str, Namespace]) -> list[Sighting]:
    """For newly imported modules. The path of a package's sighting is its folder and its top-level name."""
    found = []
    for name in modules.keys() - sys.stdlib_module_names - _PLUMBING:
        if "." not in name and (file := file_of(modules[name]) or next(iter(modules[name].get("__path__") or ()), "")):
            folder = os.path.dirname(file.removesuffix(f"{os.sep}__init__.py"))
            found.append(Sighting("package", os.path.join(folder, name), "", is_once=True))
    return found


class Inputs:
    """Names are relative to `project`. `libraries` are the folders of packages that the submitter used."""

    def __init__(self, project: str | None, libraries: Collection[str]) -> None:
        self._project = os.path.join(project, "") if project else None
        self._libraries = libraries
        self.lasting: dict[str, Input] = {}  # by path
        self._modules: dict[str, Input] = {}  # by path: the version that this process has loaded
        self._imports: dict[str, list[str]] = {}  # by the path of a module: the files that importing it runs
        self._files: dict[str, Input] = {}  # by path: the latest version, so that an unchanged file is read once
        self._written: set[str] = set()
        self._patterns: set[str] = set()
        self._top_modules: set[str] = set()  # whose packages have been looked up
        self._is_forked_for_each_point = False

    def forget_modules_after_each_point(self) -> None:
        """For points that run in forks, which import afresh what the runner has not."""
        self._is_forked_for_each_point = True

    def is_stale(self) -> bool:
        """Whether this process holds something that has since changed on disk."""
        for path, held in (self._modules | self.lasting).items():
            if held.kind == "package":
                if not os.path.exists(path):
                    return True
            elif path not in self._written and self._differs(path, held):
                return True
        return False

    def _differs(self, path: str, held: Input) -> bool:
        if held.kind == "listing":
            return os.path.join(path, "") not in self._written and observed.version("listing", path) != held.version
        if held.kind == "pattern":
            return path not in self._written and observed.version("pattern", path) != held.version
        if not held.hint or (stamp := observed.stamp(path)) in (held.hint, None):  # stored code has no stamp
            return False
        now = self._file(path, stamp or "", held.kind)
        return now is None or now.version != held.version

    def sort(self, sightings: list[Sighting], seconds: float, *, all_last: bool) -> Used:
        """`seconds` is how long ago the point began. `all_last` says that it may have kept anything that it read."""
        used, began = Used(), time.time() - seconds - _CLOCK_LAG_SECONDS
        written = {each.path for each in sightings if each.how == "wrote" or _was_written_unseen(each)}
        self._patterns.update(each.path for each in sightings if each.how == "pattern")
        matched = [each for each in self._patterns if fnmatch.filter(written, each)]
        written.update(matched, [os.path.join(os.path.dirname(path), "") for path in written])
        used.written = set(map(self._name, written))
        if len(self._written) < 100 * MOST_FILES:
            self._written |= written
        known_modules = set(self._modules)
        by_name = {path for each in sightings if each.how == "by name" for path in self._imported_with(each.path)}
        for each in sorted(sightings, key=lambda each: each.how != "import"):
            lasts = all_last or each.is_once or (each.how == "import" and each.path not in by_name)
            if each.path not in written or each.how == "marked":
                for path, found in self._inputs(each, began):
                    self._add(used, path, found, lasts=lasts)
        self._add_packages(used, {each.path for each in sightings if each.how == "package"} - self._top_modules)
        if self._is_forked_for_each_point and not all_last:
            self._modules = {path: self._modules[path] for path in known_modules}
        return used

    def _add(self, used: Used, path: str, found: Input, *, lasts: bool) -> None:
        if self.lasting.get(path) == found:
            return
        if not lasts or (self._is_forked_for_each_point and found.kind != "package"):
            used.alone.add(found)
        elif len(self.lasting) < MOST_FILES or found.kind != "file":
            self.lasting[path] = found
            used.lasting.add(found)
        elif (folder := os.path.dirname(path)) not in self.lasting:
            self._add(used, folder, self._folder("folder", folder), lasts=True)

    def _add_packages(self, used: Used, top_modules: set[str]) -> None:
        self._top_modules |= top_modules
        for folder in set(map(os.path.dirname, top_modules)):
            names = [os.path.basename(each) for each in top_modules if os.path.dirname(each) == folder]
            for package in installed.providing(names, folder):
                hint = "" if folder in self._libraries else folder
                self._add(used, package.record, Input("package", package.name, package.version, hint), lasts=True)

    def _inputs(self, sighting: Sighting, began: float) -> Iterable[tuple[str, Input]]:
        how, path, stamp, _ = sighting
        if how == "listing" or how == "pattern" or how == "folder":
            yield path, self._folder(how, path)
        elif how == "by name":
            yield from ((each, module) for each in self._imported_with(path) if (module := self._module(each)))
        elif how == "import":
            if stamp != ABSENT and (module := self._file(path, stamp, "module" if path.endswith(".py") else "file")):
                self._modules[path] = module
                yield path, module
        elif how == "package" or (how != "marked" and observed.changed_at(stamp) > began):
            return  # the point has made the file itself, through compiled code or a program
        elif found := self._file(path, stamp, "file"):
            yield path, found
            if how == "named" and path.endswith(".py"):  # a script that a subprocess runs
                for each in set(self._imported_with(path)) - {path}:
                    yield from self._inputs(Sighting("read", each, observed.stamp(each) or ABSENT, False), began)

    def _file(self, path: str, stamp: str, kind: Kind) -> Input | None:
        """The version that had this stamp."""
        if (known := self._files.get(path)) and (known.hint, known.kind) == (stamp, kind):
            return known
        version = ABSENT if stamp == ABSENT else observed.version(kind, path)
        if (now := observed.stamp(path)) != stamp:
            return None if now == ABSENT else Input(kind, self._name(path), UNKNOWN, UNKNOWN)
        if len(self._files) > 100 * MOST_FILES:
            self._files.clear()
        if version:
            self._files[path] = Input(kind, self._name(path), version, stamp)
        return self._files.get(path) if version else None

    def _folder(self, kind: Kind, path: str) -> Input:
        return Input(kind, self._name(path), observed.version(kind, path) or UNKNOWN)

    def _module(self, path: str) -> Input | None:
        """The version that this process runs, which for a module of the snapshot is the stored text."""
        if path not in self._modules:
            if Importer.current and (text := Importer.current.stored_text(path)) is not None:
                self._modules[path] = Input("module", self._name(path), sources.parse(text).meaning)
            elif found := self._file(path, observed.stamp(path) or "", "module" if path.endswith(".py") else "file"):
                return found  # it may yet be imported, in the body of a function
        return self._modules.get(path)

    def _imported_with(self, path: str) -> list[str]:
        """A module's file, those of its packages, and those of the user's modules that they import."""
        if path not in self._imports:
            file = Path(path)
            packages = [each for folder in file.parents[:8] if (each := folder / "__init__.py").is_file()]
            roots = [folder for folder in map(Path, sys.path) if file.is_relative_to(folder)]
            root = max(roots, key=lambda folder: len(folder.parts), default=file.parent)
            found = with_imports([file, *(each for each in packages if each.parent != root)], root)
            self._imports[path] = [str(each) for each in found if own_code.is_own_file(str(each))]
        return self._imports[path]

    def _name(self, path: str) -> str:
        return path.removeprefix(self._project) if self._project else path


def _was_written_unseen(sighting: Sighting) -> bool:
    """A file that was handed to compiled code or a program and then changed, or that was missing and now is there."""
    return (sighting.how == "named" or sighting.stamp == ABSENT) and observed.stamp(sighting.path) != sighting.stamp
