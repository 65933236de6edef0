"""Seeding the global generators of `random`, NumPy and PyTorch."""

import contextlib
import os
import random
import sys
from collections.abc import Callable, Iterator

from sweepery.workers.runner import hooks


def seed_generators(seed: int) -> None:
    import numpy

    random.seed(seed)
    numpy.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def seed_torch_on_import(seed: Callable[[], int] | None) -> None:
    """Or a runner's first point, which imports PyTorch, would differ from its later ones. None takes that back."""
    if "torch" not in sys.modules:
        hooks.when_imported("torch", "seed", lambda torch: seed and torch.manual_seed(seed()))


def seed_at_random() -> None:
    random.seed()
    seed_libraries_at_random()


def seed_libraries_at_random() -> None:
    """Those that are imported. After a fork, `random` seeds itself."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(int.from_bytes(os.urandom(4)))  # its own search for entropy is slow in a fork
    if torch := sys.modules.get("torch"):
        torch.manual_seed(int.from_bytes(os.urandom(4)))


@contextlib.contextmanager
def seeded_alike(seed: int) -> Iterator[None]:
    """For work that must come out the same in every runner. Afterwards, runners no longer draw the same numbers."""
    seed %= 2**32  # NumPy takes no more
    seed_generators(seed)
    seed_torch_on_import(lambda: seed)
    try:
        yield
    finally:
        seed_torch_on_import(None)
        seed_at_random()
