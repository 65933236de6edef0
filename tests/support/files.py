"""Looking at folders that other processes change meanwhile. `Path.rglob` raises if a folder goes as it looks."""

import contextlib
import os
from pathlib import Path


def paths_under(*folders):
    walks = (step for folder in folders for step in os.walk(folder))
    return [Path(parent, name) for parent, inner, files in walks for name in inner + files]


def of_each_file(read, *folders):
    """`read(path)` for each regular file that is still there."""
    found = []
    for path in paths_under(*folders):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file():
                found.append(read(path))
    return found
