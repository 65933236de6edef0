"""Finding the function that a command line names."""

import contextlib
import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from sweepery.tasks.code.ownership import add_to_path, file_of, is_own_path, namespace_of
from sweepery.tasks.errors import InputError, suggest


def load_function(spec: str) -> Any:
    """The callable that FILE.py:FUNCTION or MODULE:FUNCTION names. FUNCTION may have dots, as in `Model.fit`."""
    place, colon, name = spec.rpartition(":")
    if not (colon and place and name):
        example = f"{place or name or 'sim.py'}:FUNCTION" if place or not colon else f"FILE.py:{name}"
        raise InputError(f"{spec!r} does not name a function. Write FILE.py:FUNCTION or MODULE:FUNCTION: {example}")
    importlib.invalidate_caches()
    is_file = place.endswith((".py", ".ipynb")) or os.sep in place
    found: Any = _load_file(place) if is_file else _load_module(place)
    for word in name.split("."):
        if not hasattr(found, word):
            raise InputError(f"{place} has no function {name!r}.{_alternatives(found, word)}")
        found = getattr(found, word)
    if not callable(found) and not hasattr(found, "recipe"):
        raise InputError(f"{spec} is not a function: its type is {type(found).__name__}. Name a function.")
    return found


def _alternatives(holder: Any, word: str) -> str:
    module = holder.__name__ if isinstance(holder, ModuleType) else getattr(holder, "__module__", None)
    items = {name: item for name, item in getattr(holder, "__dict__", {}).items() if callable(item) and name[0] != "_"}
    own = [name for name, item in items.items() if getattr(item, "__module__", None) == module]
    listed = f" It has: {', '.join(own[:12])}." if own else " Define it outside the block `if __name__ == '__main__'`."
    return suggest(word, items) or listed


def _load_module(name: str) -> ModuleType:
    if not all(name.split(".")):
        raise InputError(f"{name!r} is not the name of a module. Write FILE.py:FUNCTION or MODULE:FUNCTION.")
    if name.isidentifier() and Path(f"{name}.py").is_file():
        return _load_file(f"{name}.py")
    add_to_path([os.getcwd()])
    with _explained(name):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    advice = suggest(name, [path.stem for path in Path().glob("*.py")]) or " Check the name, or install its package."
    raise InputError(f"There is no module {name!r} in {os.getcwd()} or installed for {sys.executable}.{advice}")


def _load_file(text: str) -> ModuleType:
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if not path.is_file():
        near = [os.path.join(os.path.dirname(text), each.name) for each in path.parent.glob("*.py")]
        raise InputError(f"There is no file {path}.{suggest(text, near) or ' Check the path and the working folder.'}")
    if path.suffix == ".ipynb":
        raise InputError(f"{text} is a notebook. Sweep from inside it with `app.task`, or move the function to a file.")
    root, words = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, words = root.parent, [root.name, *words]
    add_to_path([str(path.parent), str(root), os.getcwd()])
    name = ".".join(words)
    with _explained(text):
        if root != path.parent and "." not in path.stem and _leads_to(words[0], root / words[0] / "__init__.py"):
            return importlib.import_module(name)  # inside its package, so that relative imports work
        name = path.stem
        if not _leads_to(name, path):
            name = re.sub(r"\W", "_", name) + "_file"
            while name in sys.modules and file_of(namespace_of(sys.modules[name])) != str(path):
                name += "_"
        return sys.modules.get(name) or _run(name, path)


def _leads_to(name: str, path: Path) -> bool:
    """Whether importing this name gives this file. For `random.py` it does not."""
    if name in sys.modules:
        found = file_of(namespace_of(sys.modules[name]))
    else:
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
        found = spec.origin if spec else None
    return found is not None and os.path.realpath(found) == os.path.realpath(path)


def _run(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec
    spec.cached = ""  # cached bytecode misses an edit that keeps the file's size and second
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for the table
            yield
    except (Exception, SystemExit) as error:
        frames = [
            (frame, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if is_own_path(frame.f_code.co_filename)
            and not str(frame.f_globals.get("__name__")).startswith("sweepery.")
            and not frame.f_code.co_filename.startswith("<frozen")
        ]
        evidence = traceback.StackSummary.extract(iter(frames)).format() + traceback.format_exception_only(error)
        advice = "Fix that and run again."
        if isinstance(error, SystemExit):
            advice = "Put what it does as a script under `if __name__ == '__main__':`."
        raise InputError(f"Importing {what} failed:\n{''.join(evidence)}{advice}") from None
