"""What a waiting point asks of the worker that takes it."""

from typing import TypedDict


class Conditions(TypedDict, total=False):
    avoid: list[str]  # workers that may not take it
    hosts: list[str]  # hosts that do not get it for a while, if there are others
    machine: str  # the class of machine that it needs
    memory: int  # bytes, if more than its shape's
    need: float  # seconds of walltime that must be left
    probe: str  # the suspect worker on which it failed; its outcome elsewhere decides about that worker
    witness: str  # a worker that had succeeded when the probe was sent
