"""The lint rule that no code outside `tasks/ledger/` knows a Redis key or a state's letter.

A key is of use only with a Redis client, and a letter only with a page's stored states, so it looks for every way
to those two, and for keys and letters written out. `make lint` runs this file.
"""

import ast
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
SOURCES = ("tasks", "workers", "hpc", "src/sweepery")
# These run the server, report on it, or hand its connections to kombu.
MAY_HAVE_A_CLIENT = ("tasks/server/", "tasks/celery/celery_internals.py", "src/sweepery/cli/server.py")

_PRIVATE_IMPORT = re.compile(r"sweepery\.tasks\.ledger\.(connection|scripts|states(?!\.StoredState$))\b")
_CLIENT_IMPORT = re.compile(r"redis\b(?!\.exceptions|\.\w+Error$)")
_PRIVATE_ATTRIBUTES = {"letters", "owners"}
_KEY = re.compile(r"sweepery:(\{|[\w-]+:)")
_LETTERS = re.compile("[pwrdfcx]")


def _imported(node):
    if isinstance(node, ast.Import):
        return [each.name for each in node.names]
    return [f"{node.module}.{each.name}" for each in node.names] if isinstance(node, ast.ImportFrom) else []


def _last_name(node):
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _is_letter(node, kind):
    if not isinstance(node, ast.Constant) or not isinstance(node.value, kind):
        return False
    return _LETTERS.fullmatch(node.value if kind is str else node.value.decode("latin-1"))


def _breach(node, may_have_a_client):
    for name in _imported(node):
        if _PRIVATE_IMPORT.match(name) or (_CLIENT_IMPORT.match(name) and not may_have_a_client):
            return f"imports {name}"
    if isinstance(node, ast.Attribute):
        owner = _last_name(node.value)
        if owner.endswith("ledger") and node.attr.startswith("_"):
            return f"reaches into the ledger's {node.attr}"
        if owner.endswith("endpoint") and node.attr == "client" and not may_have_a_client:
            return "takes a Redis client"
        if owner.endswith("page") and node.attr in _PRIVATE_ATTRIBUTES:
            return f"reads a page's stored {node.attr}"
    text = ast.unparse(node).lstrip("bf")[1:] if isinstance(node, ast.JoinedStr | ast.Constant) else ""
    if _KEY.match(text) and not may_have_a_client:
        return "builds a key"
    if isinstance(node, ast.Call) and _last_name(node.func) == "ord" and _is_letter(node.args[0], str):
        return "names a state's letter"
    if isinstance(node, ast.Compare) and any(_is_letter(each, bytes) for each in node.comparators):
        return "names a state's letter"
    return None


def breaches(source, path):
    """`path` is the file's place in the repository."""
    if path.startswith("tasks/ledger/"):
        return []
    found = ((node, _breach(node, path.startswith(MAY_HAVE_A_CLIENT))) for node in ast.walk(ast.parse(source)))
    return [f"{path}:{node.lineno}: {what}; use a typed method of Ledger, or add one" for node, what in found if what]


def check(root):
    files = sorted(file for folder in SOURCES for file in (root / folder).rglob("*.py"))
    own = [file for file in files if file.resolve() == file]  # not through the links in src/sweepery
    return [line for file in own for line in breaches(file.read_text(), file.relative_to(root).as_posix())]


if __name__ == "__main__":
    sys.exit("\n".join(check(ROOT.resolve())) or None)
