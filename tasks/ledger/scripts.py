"""The Lua operations, each put together from the table of states, the shared library and a file of its own."""

import hashlib
from functools import cache
from pathlib import Path

from sweepery.tasks.ledger import states

FOLDER = Path(__file__).with_name("lua")

_LIBRARY = ("keys", "stages", "sizes", "pages", "batches", "limits", "leases")
_EXTRA = {
    "claim": ("reviewing", "suspects", "placing", "fitting"),
    "heartbeat": ("reviewing",),
    "review": ("reviewing",),
    "submit": ("wiring",),
    "delete": ("wiring",),
    "commit": (
        "reviewing",
        "suspects",
    ),
}
# A Redis at maxmemory refuses an operation whole, before it starts. These keep leases alive or make room.
_EVEN_WHEN_FULL = {"open", "heartbeat", "crew", "reap", "leave", "release", "stop", "delete", "purge", "review"}


@cache
def script(operation: str) -> tuple[str, str]:
    """An operation's SHA-1 and source."""
    files = [FOLDER / "lib" / f"{name}.lua" for name in (*_LIBRARY, *_EXTRA.get(operation, ()))]
    shebang = "#!lua flags=allow-oom\n" if operation in _EVEN_WHEN_FULL else "#!lua\n"
    texts = [file.read_text() for file in [*files, FOLDER / f"{operation}.lua"]]
    source = shebang + "\n".join([states.as_lua(), *texts])
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source
