"""Being told what user code does: Python's audit events, and the import of a library."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_listeners: dict[str, Callable[..., None]] = {}


def listen(event: str, listener: Callable[..., None]) -> None:
    """Call `listener` with the arguments of each such audit event. Its caller's frame is `sys._getframe(2)`."""
    if not _listeners:
        sys.addaudithook(_on_event)
    _listeners[event] = listener


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _listeners:  # this runs for every audit event, so it must stay this short
        _listeners[event](*arguments)


class _ImportWatcher:
    """A finder that lets the others find a module, and has its loader call back once the module has run."""

    def __init__(self) -> None:
        self.waiting: dict[str, dict[str, Callable[[Any], None]]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        found = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if found and found.loader:
            load = found.loader.exec_module

            def load_and_tell(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:  # a loader may serve many modules
                    for callback in self.waiting.pop(name, {}).values():
                        callback(module)

            found.loader.exec_module = load_and_tell  # type: ignore[method-assign]
        return found


_imports = _ImportWatcher()


def when_imported(name: str, purpose: str, callback: Callable[[Any], None]) -> None:
    """Call back with the module, now or when it has been imported. It replaces a waiting callback of that purpose."""
    if name in sys.modules:
        callback(sys.modules[name])
        return
    _imports.waiting.setdefault(name, {})[purpose] = callback
    if _imports not in sys.meta_path:
        sys.meta_path.insert(0, _imports)
