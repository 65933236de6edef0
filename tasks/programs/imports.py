"""The user's own modules that a Python script imports, found without running it."""

import ast
import warnings
from collections.abc import Iterator
from pathlib import Path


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
