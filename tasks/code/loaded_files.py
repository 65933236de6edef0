"""The data files that globals were loaded from, as in `CONFIG = json.load(open("config.json"))`.

That happened before the submission, unobserved, and a script is not run again. So it goes by the names in the text.
"""

import ast
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sweepery.tasks.code.definitions import made_from, named
from sweepery.tasks.code.stored_files import StoredFiles

_READS = re.compile(r"open(_\w+)?|\w*read\w*|\w*load\w*|genfromtxt|fromfile|File|Dataset")
_WRITES = re.compile(r"save\w*|write\w*|dump|to_\w+|\w*FileHandler|basicConfig")
_WRITING_MODE = re.compile(r"[wax][bt+]*")
_DEEPEST = 3  # folders that are named one by one, as in `HERE / "data" / "meshes" / "fine.msh"`
# For one global. Each submission pays for this, and an object may reach all of a large package.
_MOST_DEFINITIONS, _MOST_NAMES = 24, 200


def loaded_files(stored: Mapping[str, Any], parts: Iterable[str], folder: str) -> list[str]:
    """For these parts of a fingerprint. `stored` is as in `definitions`, and `folder` the working one."""
    files, found = StoredFiles(stored), set[str]()
    setting = [files.script] if files.script else []
    for root in set(named(stored["files"], parts)):
        pieces = []
        for path, name, setters in itertools.islice(made_from(files, [root], setting), _MOST_DEFINITIONS):
            pieces += [*setters, *((path, each) for each in files.top(path).statements(name))]
        nodes = [node for _, statement in pieces for node in _unless_written(statement)]
        # A global that only holds a file's name is no concern: a point that opens the file is seen to.
        if any(isinstance(node, ast.Call) and _READS.fullmatch(_called(node)) for node in nodes):
            texts = {text for node in nodes if (text := _text(node))}
            beside = {os.path.dirname(path) for path, _ in pieces}
            found |= _existing(texts, {folder, *beside}, set(map(os.path.dirname, beside)))
    return sorted(found - stored["files"].keys())


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _text(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _unless_written(node: ast.AST) -> Iterator[ast.AST]:
    """It and the nodes within it, without what a call that writes is given."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        given = [*node.args, *(each.value for each in node.keywords)]
        if _called(node) in ("open", "File", "Dataset") and any(_WRITING_MODE.fullmatch(_text(each)) for each in given):
            return
        if _WRITES.fullmatch(_called(node)):
            children = [node.func]
    yield node
    for child in children:
        yield from _unless_written(child)


def _existing(texts: set[str], folders: set[str], above: set[str]) -> set[str]:
    """The files that the texts name in these folders, or else in those above, alone or after texts that are folders."""
    names = sorted(texts, key=lambda text: ("." not in text, text))[:_MOST_NAMES]

    def within(places: set[str]) -> set[str]:
        found: set[str] = set()
        for _ in range(_DEEPEST + 1):
            paths = {os.path.normpath(os.path.join(place, name)) for place in places for name in names}
            found |= set(filter(os.path.isfile, paths))
            places = set(filter(os.path.isdir, paths)) - places - {"/"}
        return found

    return within(folders) or within(above)
