"""What a runner tells its foreman about a point, beyond its value. Most points have no note."""

from typing import Required, TypedDict

from sweepery.tasks.base.outcomes import Ending
from sweepery.tasks.base.units import format_bytes


class Failure(TypedDict, total=False):
    """How an attempt failed."""

    ending: Required[Ending]
    error: str  # "ValueError: boom"; absent if it was lost
    traceback: str
    exception: bytes | None  # pickled, if it can be
    retry_in: float  # a Celery task asked to run again after these seconds
    unfit: bool  # it says more about the worker than about the point, as when the code does not load
    killed: bool  # its process was killed from outside


class Note(TypedDict, total=False):
    failure: Failure
    folder: str  # the name of the attempt's folder, if it left files
    checkpoint: bool  # its checkpoint folder holds files
    blobs: list[str]  # the large parts of its result
    blob_bytes: int
    parts: dict[str, bytes]  # those that are to go into a pack, by the placeholder that its value has for each
    pruned: float  # the step at which its pruner ended it
    agrees: list[int]  # under verification: the numbers of the earlier attempts that it agrees with
    unseen: list[int]  # and of those that it cannot read, as in a home that its worker does not share
    outputs: str | None  # under verification: a digest of its files


class Observation(TypedDict, total=False):
    """What a runner saw of a point. Sets of inputs and names of files are as `recipes.observed` encodes them."""

    alone: str  # the inputs of this point alone
    lasting: str  # those of this point and of all later ones in the stack
    findings: list[str]  # sentences for the user, which also hold to the end of the stack
    written: list[str]


def over_memory(used: int, limit: int) -> Failure:
    error = (
        f"Out of memory: it used {format_bytes(used)}, more than its memory={format_bytes(limit)}. "
        "Submit it again with more, or give max_memory= to have it retried with more."
    )
    return {"ending": "memory", "error": error}
