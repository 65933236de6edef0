"""How far the dates of files on a shared file system can be trusted.

NFS dates a file by the file server's clock. Lustre dates it by the clock of the host that writes it, in whole seconds.
Neither need agree with the clock of the host that reads the date.
"""

import os
import time
from collections.abc import Iterable
from pathlib import Path

MOST_SKEW_SECONDS = 3600.0
"""How far the clocks of one site's hosts are taken to differ at the most."""


def file_clock(folder: Path) -> float:
    """The date that a file in this folder would get if it were written now, from here."""
    try:
        os.utime(folder)
        return folder.stat().st_mtime
    except OSError:
        return time.time()


def is_coarse(status: os.stat_result) -> bool:
    """Whether the file is dated in whole seconds. Nobody can set `ctime`, so that shows the file system's own way."""
    return status.st_ctime_ns % 10**9 == 0


def await_next_date(statuses: Iterable[os.stat_result]) -> None:
    """Wait until another write to any of these files would change its date. Call it before reading them."""
    if any(is_coarse(each) and each.st_ctime > time.time() - MOST_SKEW_SECONDS for each in statuses):
        time.sleep(1.05)
