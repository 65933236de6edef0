"""The names under which Sweepery's own functions and classes are stored, which do not depend on where they are.

The user's code and values may hold them, so they end up in fingerprints, identities and pickles. There each goes by its
own name. The module that a pickle gives is only the first place to look.
"""

import importlib
import io
import pickle
import re
from collections.abc import Iterable
from typing import Any

PACKAGE = "sweepery"

# Where to find what pickles may name and `sweepery.__all__` does not. Keep a line right when its class moves.
PLACES = {
    "tasks.app": ("LedgerApp", "_this_process_app"),
    "tasks.task": ("Sweepable", "Task", "_rebuild"),
    "tasks.celery.celery_internals": ("Backend",),
    "tasks.streams.calls": ("call", "load"),
    "tasks.ledger.blocks": ("Attempt",),
    "tasks.ledger.connection": ("ServerAwayError",),
    "tasks.ledger.header": ("BatchGoneError",),
    "tasks.programs.code": ("Code",),
    "tasks.programs.folder": ("Contents", "Template"),
    "tasks.programs.placeholders": ("Field", "Text"),
    "tasks.programs.shell": ("Script",),
    "tasks.programs.sources": ("Source",),
    "tasks.programs.staged": ("Staged",),
    "tasks.scripts.m_function": ("MFunction",),
    "tasks.scripts.script": ("ScriptFunction",),
    "tasks.scripts.stored": ("StoredScript",),
    "tasks.scripts.wire": ("Cells",),
    "tasks.spaces.boxes": ("Box", "Factor"),
    "tasks.spaces.columns": ("ABSENT", "Listed", "Numbers", "Steps"),
    "tasks.spaces.markers": ("Fixed",),
    "tasks.spaces.sampling": ("Distribution",),
    "tasks.code.canonical": ("Digest",),
    "tasks.code.libraries.pickles": (
        *("restore_attributes", "restore_global", "restore_instance", "restore_interpolated", "restore_suppressed"),
    ),
    "tasks.code.libraries.settings": ("restore_settings",),
    "tasks.code.libraries.typings": ("restore_alias", "restore_alias_value", "restore_typing"),
    "tasks.code.libraries.units": ("RegistryDescription", "restore_registry", "restore_unit"),
    "tasks.codec": ("File",),
    "tasks.stand_ins": ("Opaque",),
    "hpc.planning": ("Plan", "plan"),
    "hpc.spawning": ("spawn",),
    "hpc.schedulers.base.jobs": ("SubmitError", "SubmitLimitError"),
    "pool.submitter": ("_NoRedirects",),
}

# Format 1 hashed these with the module that they were in, so those words are part of their names. Never change them.
_HASHED_IN = {
    "app": ("App",),
    "hpc.planning": ("Plan", "plan"),
    "hpc.spawning": ("spawn",),
    "pool.submitter": ("Submitter", "_NoRedirects"),
    "tasks.app": ("LedgerApp", "_this_process_app"),
    "tasks.batch": ("Batch",),
    "tasks.codec": ("File", "Opaque"),
    "tasks.context": ("current",),
    "tasks.errors": ("CodeChangedError", "InputError", "PointError", "SchedulerError", "ServerError", "SweeperyError"),
    "tasks.identity": ("Digest",),
    "tasks.point": ("Point",),
    "tasks.spaces.boxes": ("Box", "Factor"),
    "tasks.spaces.builders": ("grid", "points", "zipped"),
    "tasks.spaces.columns": ("ABSENT", "Listed", "Numbers", "Steps", "_Absent"),
    "tasks.spaces.markers": ("Fixed", "chunk", "file", "files", "fixed"),
    "tasks.spaces.sampling": ("Distribution", "_among", "choice", "integer", "loguniform", "sample", "uniform"),
    "tasks.spaces.space": ("Space",),
    "tasks.task": ("Program", "Sweepable", "Task", "_rebuild"),
}

_PLACE_OF = {name: f"{PACKAGE}.{module}" for module, names in PLACES.items() for name in names}
_HASHED_MODULE_OF = {name: f"{PACKAGE}.{module}" for module, names in _HASHED_IN.items() for name in names}
_MENTION = re.compile(PACKAGE.encode())


def is_ours(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == PACKAGE


def hashed_module(module: Any, qualname: str) -> Any:
    """What fingerprints and identities take for the module of a function or class."""
    return _HASHED_MODULE_OF.get(qualname.partition(".")[0], PACKAGE) if is_ours(module) else module


def place_of(qualname: str) -> str:
    """The module to import one of our stored names from."""
    return _PLACE_OF.get(qualname.partition(".")[0], PACKAGE)


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(present_module(module, name), name)


def present_module(module: str, name: str) -> str:
    """Where to find what a pickle names."""
    return place_of(name) if is_ours(module) and not _has(module, name.partition(".")[0]) else module


def _has(module: str, name: str) -> bool:
    try:
        return hasattr(importlib.import_module(module), name)
    except ModuleNotFoundError:
        return False


def loads(data: bytes | memoryview, buffers: Iterable[Any] = ()) -> Any:
    """`pickle.loads` for what was stored, perhaps by a version whose modules were laid out otherwise."""
    if _MENTION.search(data):
        return Unpickler(io.BytesIO(data), buffers=buffers).load()
    return pickle.loads(data, buffers=buffers)
