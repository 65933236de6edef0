"""The Lua operations, each put together from the table of states, the shared library and a file of its own."""

import hashlib
import re
from functools import cache
from pathlib import Path

from sweepery.tasks.ledger import states

FOLDER = Path(__file__).with_name("lua")

_LIBRARY = ("keys", "stages", "sizes", "pages", "batches", "limits", "leases")
_EXTRA = {
    "claim": ("reviewing", "suspects", "placing", "fitting", "granting"),
    "exchange": ("reviewing", "suspects", "placing", "fitting", "granting"),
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
_FUNCTION = re.compile(r"^(local function (\w+)\(.*?^end$)", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"^ *--.*", re.MULTILINE)


def _only_used(library: str, operation: str) -> str:
    """The library without the functions that `operation` cannot reach: Lua would make them anew in every call."""
    parts, kept = _FUNCTION.split(library), []
    words = set(re.findall(r"\w+", operation))
    while parts:
        kept.append(text := parts.pop())
        words.update(re.findall(r"\w+", text))
        if parts:
            name, function = parts.pop(), parts.pop()
            if name in words:
                kept.append(function)
                words.update(re.findall(r"\w+", function))
    return "".join(reversed(kept))


@cache
def _read(name: str) -> str:
    return _COMMENT.sub("", (FOLDER / f"{name}.lua").read_text())


@cache
def script(operation: str) -> tuple[str, str]:
    """An operation's SHA-1 and source."""
    library = "\n".join(_read(f"lib/{name}") for name in (*_LIBRARY, *_EXTRA.get(operation, ())))
    own = _read(operation)
    if operation == "exchange":
        own = f"local function commit(args, ARGV, reply)\n{_read('commit')}\nend\n{own}"
    shebang = "#!lua flags=allow-oom\n" if operation in _EVEN_WHEN_FULL else "#!lua\n"
    source = shebang + "\n".join([states.as_lua(), _only_used(library, own), own])
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source
