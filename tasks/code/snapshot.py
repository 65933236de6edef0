"""Taking the snapshot: the text of the user's modules, and which of them an import would no longer reproduce."""

import importlib.util
import marshal
import os
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.code import classes, sources
from sweepery.tasks.code.bytecode import behaviour
from sweepery.tasks.code.ownership import Namespace, file_of, is_own_path, is_own_python, namespace_of
from sweepery.tasks.code.reach import is_main_script, is_on_trial, own_spec
from sweepery.tasks.code.sources import Source, lineage
from sweepery.tasks.errors import InputError

MAX_SOURCE_BYTES = 32 * 2**20

# The text that each module was first found to agree with. Reloading gives a module a new spec.
_agreed: dict[str, tuple[ModuleSpec, Source]] = {}


def imported_by(spec: ModuleSpec, source: Source, *, on_import: bool = False) -> list[str]:
    """The user's modules that a module imports, and the packages above it."""
    names = source.imports(spec.parent or "", on_import=on_import) | set(lineage(spec.name)[:-1])
    return [name for name in sorted(names) if own_spec(name)]


def registered_name(namespace: Namespace) -> str | None:
    """The name under which importing gives these very variables."""
    name = namespace.get("__name__")
    return name if isinstance(name, str) and namespace_of(sys.modules.get(name)) is namespace else None


class Snapshot:
    """A runner gets each module in one of two ways.

    It imports the stored text, which repeats the module's side effects and makes what cannot be pickled. Or, where
    there is no text that agrees with memory, or it is the main script, the module starts *empty*.
    Either way, the variables that the function reaches are then set to what the submitter has.
    """

    def __init__(self) -> None:
        self._texts: dict[str, Source | None] = {}
        self._imports: dict[str, list[str]] = {}
        self._empty: dict[str, bool] = {}

    def text(self, name: str) -> Source | None:
        """The text whose import gives a loaded module as it is in memory."""
        if name not in self._texts:
            self._texts[name] = _agreeing_text(namespace_of(sys.modules[name]))
        return self._texts[name]

    def starts_empty(self, name: str) -> bool:
        """Also true of a module that imports such a one, as it would find nothing there."""
        if name not in self._empty:
            self._empty[name] = self.cause(name) is not None
        return self._empty[name]

    def cause(self, name: str) -> str | None:
        """The module for whose sake this one starts empty."""
        seen, waiting = {name}, [name]
        while waiting:
            each = waiting.pop()
            if each not in sys.modules or not is_own_python(namespace_of(sys.modules[each])):
                continue
            if not (text := self.text(each)):
                return each
            if each not in self._imports:
                spec = own_spec(each)
                self._imports[each] = imported_by(spec, text, on_import=True) if spec else []
            waiting += [other for other in self._imports[each] if other not in seen]
            seen.update(waiting)
        return None

    def take(self, used: set[str], wanted: set[str], codes: Iterable[CodeType]) -> dict[str, Any]:
        """As plain data. `used` are the loaded modules that the pickle refers to, `codes` the functions in it."""
        loaded = [name for name, module in list(sys.modules.items()) if _has_own_file(namespace_of(module))]
        used = {each for name in used for each in lineage(name) if own_spec(each)}
        modules: dict[str, dict[str, Any]] = {}
        files: dict[str, str] = {}
        waiting, size = sorted({*loaded, *used, *wanted} - {"__mp_main__"}), 0
        while waiting:
            name = waiting.pop()
            if name in modules or not (spec := own_spec(name)) or (spec.origin or "").endswith((".so", ".pyd")):
                continue
            path, folders = spec.origin, spec.submodule_search_locations
            text = (self.text(name) if name in used and name in sys.modules else None) or sources.on_disk(path or "")
            empty = name == "__main__" or (name in used and self.starts_empty(name))
            if not (text or empty or folders):
                continue
            modules[name] = {"file": path, "folders": None if folders is None else list(folders), "empty": empty}
            modules[name]["main"] = name != "__main__" and name not in used and is_main_script(path)
            if path and text and (path.endswith(".py") or name in used):
                files[path] = text.text
                if (size := size + len(text.text)) > MAX_SOURCE_BYTES:
                    raise InputError(_too_large(files))
                waiting += imported_by(spec, text)
        return {
            "modules": dict(sorted(modules.items())),
            "files": dict(sorted(files.items())),
            "lines": _lines(codes, files),
            "path": [path for path in map(os.path.abspath, sys.path) if is_own_path(path) and os.path.exists(path)],
            # Outermost first, as Python lists a module when its import ends. Circular imports need that order.
            "imports": [name for name in reversed(loaded) if name in used and not modules[name]["empty"]],
            "package": namespace_of(sys.modules.get("__main__")).get("__package__"),
        }


def _has_own_file(namespace: Namespace) -> bool:
    path = file_of(namespace)
    return path is not None and path.endswith(".py") and is_own_path(path) and is_own_python(namespace)


def _lines(codes: Iterable[CodeType], files: dict[str, str]) -> dict[str, str]:
    """What tracebacks show where that is not a stored file: a cell, an older text, or nothing, never a wrong line."""
    by_file: dict[str, list[CodeType]] = {}
    for code in codes:
        by_file.setdefault(code.co_filename, []).append(code)
    lines = {}
    for filename, group in sorted(by_file.items()):
        stored = [sources.parse(files[filename])] if filename in files else []
        if stored and all(map(stored[0].has_in_place, group)):
            continue
        older = [located[0] for code in group if (located := sources.locate(code))]
        text = next((each.text for each in older if all(map(each.has_in_place, group))), "")
        if text or not filename.startswith("<"):
            lines[filename] = text
    return lines


def _agreeing_text(namespace: Namespace) -> Source | None:
    path, spec = file_of(namespace), namespace.get("__spec__")
    if path is None:
        return sources.parse("") if "__path__" in namespace else None
    if spec is None or namespace["__name__"] == "__main__" or is_main_script(path):
        return None
    if not isinstance(spec.loader, SourceFileLoader):  # an import hook may have rewritten it
        return None
    if path in _agreed and _agreed[path][0] is spec:
        return _agreed[path][1]
    source = sources.on_disk(path)
    if not (source and source.code) or (not is_on_trial(spec.name) and _cache_disagrees(spec, source.code)):
        return None
    for name, value in list(namespace.items()):
        members = [value]
        if issubclass(type(value), type) and value.__module__ == spec.name and value.__qualname__ == name:
            if name.isidentifier() and not source.setting(name):  # pydantic adds names such as `Box[int]`
                return None
            members = list(vars(value).values())
        functions: list[FunctionType] = [each for member in members for each in classes.functions_in(member)]
        if not all(source.defines(each.__code__) for each in functions if each.__code__.co_filename == spec.origin):
            return None
    _agreed[path] = spec, source
    return source


def _cache_disagrees(spec: ModuleSpec, code: CodeType) -> bool:
    """The cached bytecode shows edits outside functions, of which memory keeps no record."""
    try:
        data = Path(spec.cached or "").read_bytes()
        if sys.dont_write_bytecode or not data.startswith(importlib.util.MAGIC_NUMBER):
            return False
        cached = marshal.loads(data[16:])
    except (OSError, ValueError, EOFError):
        return False
    return bool(cached != code and behaviour(cached) != behaviour(code))


def _too_large(files: dict[str, str]) -> str:
    largest = sorted(files, key=lambda path: -len(files[path]))[:3]
    listed = ", ".join(f"{path} ({format_bytes(len(files[path]))})" for path in largest)
    return (
        f"Your own modules hold more than {format_bytes(MAX_SOURCE_BYTES)} of source, the limit for a snapshot. "
        f"The largest: {listed}. Move data out of source files, and install libraries with pip (without -e)."
    )
