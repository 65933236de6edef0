"""Getting machines: pilots and the schedulers that run them. Each public name is imported when first used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sweepery.hpc.planning import plan
    from sweepery.hpc.spawning import spawn

__all__ = ["plan", "spawn"]

_MODULES = {"plan": "planning", "spawn": "spawning"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sweepery.hpc' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sweepery.hpc.{_MODULES[name]}"), name)
