"""How a program's point fails. The runner imports this, so it imports nothing."""

# Copies of a program's code are in temporary folders named by this prefix and variable. The warden removes them.
SCRATCH_PREFIX, SCRATCH_VARIABLE = "sweepery-code-", "SWEEPERY_SCRATCH"
# They are made in the folder that this variable names if a point has ranks on other nodes, which must see them.
SHARED_VARIABLE = "SWEEPERY_SHARED"
MEMORY_FOLDER = "/dev/shm"  # where an MPI job's shared memory gets such a folder


class ProgramError(Exception):
    """A program could not start, failed, or left no usable result. `signal` is the signal that ended it, if any."""

    def __init__(self, message: str, signal: int | None = None) -> None:
        super().__init__(message)
        self.signal = signal
