"""A file that holds a little disk space, so that a deletion can be recorded when the disk or the quota is full."""

import contextlib
import os
import time

from sweepery.tasks.base.home import Home, write_private
from sweepery.tasks.server.files import server_path

_BYTES = 2**20
_LENT_SECONDS = 600


def keep(home: Home) -> None:
    """Set the space aside if that can be done, unless it was given up a moment ago."""
    path = server_path(home, "reserve")
    with contextlib.suppress(OSError):
        if not path.exists() or (not (now := path.stat()).st_size and time.time() - now.st_mtime > _LENT_SECONDS):
            write_private(path, os.urandom(_BYTES))  # Zeros would take no space on a file system that compresses.


def give_up(home: Home) -> None:
    """Free the space. The file stays, empty, so that the server that now starts does not take the space back."""
    path = server_path(home, "reserve")
    with contextlib.suppress(OSError):
        path.unlink(missing_ok=True)
        path.touch(0o600)
