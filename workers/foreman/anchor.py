"""A worker's hold on its home, by which it notices that the project was moved or renamed under it."""

import os
import threading

from sweepery.tasks.base.home import Home

MOVED = "its project has been moved or renamed"


class Anchor:
    """With no home, as for a worker that does not share it, nothing ever moves."""

    def __init__(self, home: Home | None) -> None:
        self._home = home
        self._lock = threading.Lock()
        self.descriptor: int | None = None  # of the home, wherever that is now

    def has_moved(self) -> bool:
        """If so, what points read and wrote by path since then went wrong, and no outcome may be committed."""
        if self._home is None:
            return False
        with self._lock:
            try:
                if self.descriptor is None:
                    self.descriptor = os.open(self._home.path, os.O_RDONLY | os.O_DIRECTORY)
                if (held := os.fstat(self.descriptor)).st_nlink == 0:  # deleted, and it may be made anew
                    os.close(self.descriptor)
                    self.descriptor = None
                    return False
                return not os.path.samestat(held, os.stat(self._home.path))
            except (FileNotFoundError, NotADirectoryError):
                return self.descriptor is not None
            except OSError:  # a passing fault of the file system
                return False
