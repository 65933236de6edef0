"""The user's own modules that a Python script imports, and the files that a shell script sources, found unrun."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

_SOURCE = r"(?:^|[;&|]|\bthen)[ \t]*(?:source|\.)[ \t]+"
# What follows the last expansion in `source "$(dirname "$0")/lib/a.sh"` or `. $HERE/a.sh`.
_BESIDE = re.compile(_SOURCE + r"""[^;&|#\n]*(?:[)}`]|\$\w+)["']?/([\w.+/-]+)""", re.M)
_RELATIVE = re.compile(_SOURCE + r"""["']?([\w.+-][\w.+/-]*)""", re.M)


def module_files(name: str, root: Path) -> Iterator[Path]:
    """The files below `root` that importing the dotted `name` runs."""
    for part in filter(None, name.split(".")):
        root = root / part
        yield from (file for file in (root / "__init__.py", root.with_name(part + ".py")) if file.is_file())


def with_imports(scripts: list[Path], root: Path) -> list[Path]:
    """`scripts`, then every module below `root` that they reach through import statements."""
    found = list(scripts)
    for file in found:
        for module in _imported(file, root):
            if module not in found:
                found.append(module)
    return found


def _imported(file: Path, root: Path) -> Iterator[Path]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, OSError):  # perhaps meant for another Python, which will report it if not
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from module_files(alias.name, root)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
            base = file.parents[node.level - 1] if node.level else root
            for alias in node.names:
                yield from module_files(f"{node.module or ''}.{alias.name}", base)


def sourced_relatively(script: Path) -> list[str]:
    """The files that a script sources as in `. ./a.sh`, from the working folder, which it may first change."""
    return _RELATIVE.findall(script.read_text(errors="replace"))


def with_sourced(script: Path) -> list[Path]:
    """`script`, then every file that it sources from its own folder, directly or not."""
    found = [script]
    for file in found:
        for name in _BESIDE.findall(file.read_text(errors="replace")) + sourced_relatively(file):
            for near in (Path(os.path.normpath(each.parent / name)) for each in (file, script)):
                if near.is_file() and near not in found:
                    found.append(near)
    return found
