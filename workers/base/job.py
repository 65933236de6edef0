"""What a foreman tells a runner to run."""

from dataclasses import dataclass

from sweepery.tasks.ledger.tries import Tries
from sweepery.tasks.programs.mpi.placement import Placement

# An earlier result under verification: its attempt's number, its packed value, its files' digest and their folder.
Candidate = tuple[int, bytes, str | None, str | None]


@dataclass(frozen=True, kw_only=True)
class Job:
    """One stack. It travels as `vars(job)`, so each field must suit MessagePack, which turns tuples into lists."""

    spec: bytes  # the encoded `Spec`: code and options
    batch: str  # its id
    batch_folder: str  # for blobs and attempts' folders: in the home, or in scratch if the worker does not share that
    checkpoints: str  # the folder of the batch's checkpoints
    token: str  # of the lease; it is part of each attempt's name
    host: str
    segments: list[tuple[int, bytes]]  # the encoded segments that hold the points, each after its first index
    backfill: bytes | None  # encoded values for parameters that older segments lack
    runs: list[int]  # the points: index, count, index, count...
    tries: dict[int, Tries]  # by index, of the points that have had an attempt
    candidates: dict[int, list[Candidate]] | None  # by index; None unless results are verified
    memory: int  # bytes that a point, or each of its ranks, may use; 0 for no limit
    scratch: str | None = None  # the folder on the node's own disk in which attempts' folders are, with that option
    deadline: float | None  # the time.time() at which the worker stops
    budget_seconds: float  # no point starts later than this after the first
    has_packs: bool = False  # the foreman takes the `parts` of results
    time_limit: float | None = None  # seconds a point
    placement: Placement | None = None  # of its points' ranks, if they are MPI jobs
    earlier_folders: dict[int, list[str]] | None = None  # with `parse`: by index, of earlier attempts, latest first
