"""Run copies of a command on a scheduler: submit, query many, cancel. Nothing here knows of Redis or workers.

There is a module for each back end. `base.jobs` has the types, `base.scheduler` the operations, and `allocation` what a
running job can learn about itself.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from sweepery.hpc.base.backends import BACKENDS
from sweepery.tasks.errors import InputError, suggest

if TYPE_CHECKING:
    from sweepery.hpc.base.profiles import Profile
    from sweepery.hpc.schedulers.base.scheduler import Scheduler


def get(
    name: str | None,
    profile: "Profile | None" = None,
    via: str | None = None,
    hosts: Mapping[str, int | None] | None = None,
) -> "Scheduler":
    """The back end called `name`; without a name, the profile's, else the detected one.

    `via` is a login node to run its commands on. `hosts` maps each host of the ssh back end to its cores, if known.
    """
    from sweepery.hpc.base.profiles import Profile

    profile = profile or Profile()
    name = name or profile.backend or ("ssh" if hosts else detect(profile, via))
    if name not in BACKENDS:
        raise InputError(f"There is no back end {name!r}.{suggest(name, BACKENDS)} Choose from {', '.join(BACKENDS)}.")
    if hosts and name != "ssh":
        raise InputError(f"--hosts is for the ssh back end; {name} chooses its own hosts. Leave one of them out.")
    backend: type[Scheduler] = getattr(import_module(f"sweepery.hpc.schedulers.{name}"), name.capitalize())
    return backend(profile, via, hosts)


def detect(profile: "Profile | None" = None, via: str | None = None) -> str:
    """The name of the batch scheduler in use here, or on `via`. It raises InputError rather than guess."""
    from sweepery.hpc.base.profiles import Profile
    from sweepery.hpc.schedulers.base.shell import Shell
    from sweepery.hpc.schedulers.detection import choose

    return choose(Shell.for_site(profile or Profile(), via))
