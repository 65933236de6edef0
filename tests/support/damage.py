"""What a copy that was interrupted does to a file."""

import os


def cut(path):
    os.truncate(path, path.stat().st_size - 1000)


def zero(path):
    """The file keeps its size, as where the copy reserves room first."""
    with path.open("r+b") as file:
        file.seek(1000)
        file.write(bytes(1000))
