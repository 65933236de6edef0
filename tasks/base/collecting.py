"""Keeping the garbage collector out of work that makes many objects and no garbage."""

import atexit
import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def lasting() -> Iterator[None]:
    """For a program's own imports. No later collection looks at what exists by the end."""
    with paused():
        yield
        gc.freeze()


def skip_at_exit() -> None:
    """Save a short program a quarter of its time. Not for one that runs user code, whose files may be unflushed."""
    atexit.register(gc.freeze)
