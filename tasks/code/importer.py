"""Importing from a snapshot, in a runner and in the processes that a point starts."""

import contextlib
import importlib
import io
import linecache
import mmap
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from sweepery.tasks.base import names
from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.code import manifest as stored
from sweepery.tasks.code import moving, rebuild
from sweepery.tasks.code.ownership import add_to_path, home_of, is_own, namespace_of

_MAPPED_BYTES = 32 * 2**20


class Importer:
    """A finder and loader that serves the stored text of each module under its original path."""

    current: "Importer | None" = None  # the one that this process runs points with

    def __init__(self, manifest: bytes, source: BlobSource) -> None:
        self._manifest = manifest
        self._source = source
        self._stored = stored.sources(manifest, source)
        self._modules: dict[str, dict[str, Any]] = self._stored["modules"]
        self._served: list[str] = []
        self._objects: dict[str, Any] | None = None
        self._undo = contextlib.ExitStack()
        self._main = ModuleType("__main__")
        self._main.__package__ = self._stored["package"]
        if script := self._modules.get("__main__", {}).get("file"):
            self._main.__file__ = script

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        self._undo.callback(_remove, sys.meta_path, [self])
        self._undo.callback(_remove, sys.path, add_to_path(self._stored["path"]))

    def _show(self, texts: dict[str, str]) -> None:
        """In tracebacks and pdb."""
        for filename, text in texts.items():
            # With no time of change, linecache never looks at the file.
            linecache.cache[filename] = len(text), None, io.StringIO(text).readlines(), filename
            self._undo.callback(linecache.cache.pop, filename, None)

    def uninstall(self) -> None:
        self._undo.close()
        while self._served:
            sys.modules.pop(self._served.pop(), None)

    def take_over(self) -> dict[str, Any]:
        """Make this process the submitter's double, with its `__main__`, and return the stored objects."""
        if Importer.current:
            Importer.current.uninstall()
        Importer.current, rebuild.in_runner = self, True
        self._evict()
        self.install()
        self._show(self._stored["files"] | self._stored["lines"])
        _pass_on_to_children(self)
        self._displaced = sys.modules["__main__"]  # kept alive, as it is still running
        sys.modules["__main__"] = sys.modules["__mp_main__"] = self._main
        return self._load()

    def _evict(self) -> dict[str, ModuleType]:
        """Take out of `sys.modules` the versions of the snapshot's modules that came from elsewhere."""
        names = (self._modules.keys() & sys.modules.keys()) - {"__main__", *self._served}
        return {name: sys.modules.pop(name) for name in names if is_own(namespace_of(sys.modules[name]))}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if (module := self._modules.get(name)) is None:
            return None
        spec = ModuleSpec(name, self, origin=module["file"])  # type: ignore[arg-type]
        spec.has_location = module["file"] is not None
        spec.submodule_search_locations = None if module["folders"] is None else list(module["folders"])
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's default serves."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        entry = self._modules[name]
        self._served.append(name)
        if entry["main"]:
            sys.modules[name] = self._main
        if entry["main"] or entry["empty"]:
            self._load()
        elif text := self.get_source(name):
            if self is not Importer.current:
                self._show({entry["file"]: text})
            exec(compile(text, entry["file"], "exec", dont_inherit=True), vars(module))

    def get_source(self, name: str) -> str | None:
        return self.stored_text(self._modules[name]["file"])

    def stored_text(self, path: str) -> str | None:
        text: str | None = self._stored["files"].get(path)
        return text

    def get_data(self, path: str) -> bytes:
        """For `pkgutil.get_data`. Data files stay where they are."""
        return Path(path).read_bytes()

    def get_resource_reader(self, name: str) -> Any:
        """For `importlib.resources`."""
        from importlib.machinery import SourceFileLoader
        from importlib.resources.readers import FileReader

        entry = self._modules[name]
        return FileReader(SourceFileLoader(name, entry["file"] or f"{entry['folders'][0]}/__init__.py"))

    def _load(self) -> dict[str, Any]:
        if self._objects is None:
            self._objects = {}  # the pickle imports the modules that it fills
            token = rebuild.main.set(self._main)
            evicted = self._evict()  # loading sets variables, which must not be those of a reader's own modules
            try:
                for name in self._stored["imports"]:
                    importlib.import_module(name)
                self._objects = _unpickle(self._manifest, self._source)
            finally:
                rebuild.main.reset(token)
                sys.modules.update(evicted)
                self._served = [name for name in self._served if name not in evicted]
        assert self._objects is not None
        return self._objects

    def __reduce__(self) -> tuple[Any, ...]:
        paths = {digest: str(self._source.path(digest).absolute()) for digest in stored.digests(self._manifest)}
        return _take_over_child, (self._manifest, paths)


def _unpickle(manifest: bytes, source: BlobSource) -> dict[str, Any]:
    content, move = stored.read(manifest), stored.move_of_values(manifest)
    constants = [source.path(digest) for digest in content["constants"]]
    loaded: dict[int, Any] = {}

    def load_constant(key: tuple[int, bytes | int]) -> Any:
        number, data = key
        if number not in loaded:
            loaded[number] = moving.loads(data if isinstance(data, bytes) else constants[data].read_bytes(), move)
        return loaded[number]

    class Plain(names.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            return load_constant(key)

    class Moving(moving.MovingUnpickler):
        def persistent_load(self, key: Any) -> Any:
            return load_constant(key)

    buffers = (_buffer(source.path(digest)) for digest in content["buffers"])
    with source.path(content["pickle"]).open("rb") as file:
        unpickler = Moving(file, move, buffers=buffers) if move else Plain(file, buffers=buffers)
        objects: dict[str, Any] = unpickler.load()[0]
    return objects


def _buffer(path: Path) -> bytearray | mmap.mmap:
    """Copy-on-write when large, so that the runners of a machine share one copy."""
    if path.stat().st_size < _MAPPED_BYTES:
        return bytearray(path.read_bytes())
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _remove(items: list[Any], unwanted: list[Any]) -> None:
    items[:] = [item for item in items if item not in unwanted]


class _Paths:
    def __init__(self, paths: dict[str, str]) -> None:
        self._paths = paths

    def path(self, digest: str) -> Path:
        return Path(self._paths[digest])


def _take_over_child(manifest: bytes, paths: dict[str, str]) -> Importer | None:
    if Importer.current is None:
        Importer(manifest, _Paths(paths)).take_over()
    return Importer.current


def _pass_on_to_children(importer: Importer) -> None:
    """A child that is not forked unpickles the importer before its work, and so loads the snapshot."""
    from multiprocessing import process, reduction, spawn

    # Every process object copies this dict, also those of loky, which does not use `spawn`.
    process.current_process()._config["sweepery"] = importer  # type: ignore[attr-defined]
    original = getattr(spawn.get_preparation_data, "__wrapped__", spawn.get_preparation_data)

    def preparation(name: str) -> dict[str, object]:
        data = {key: value for key, value in original(name).items() if not key.startswith("init_main_from")}
        return data | {"sweepery": importer}  # in place of running the main script again

    vars(preparation)["__wrapped__"] = original
    spawn.get_preparation_data = preparation
    reduction.ForkingPickler.reducer_override = _reduce_wrapped  # type: ignore[method-assign]


def _reduce_wrapped(_pickler: object, obj: Any) -> Any:
    """A task pickles with its function, whose name leads to the task. Python would refuse that."""
    if type(obj) is FunctionType:
        place = obj.__module__, obj.__qualname__
        if getattr(home_of(obj).get(obj.__qualname__), "__wrapped__", None) is obj:
            return _find_wrapped, place
    return NotImplemented


def _find_wrapped(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name).__wrapped__
