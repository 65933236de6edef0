"""The `sweepery` and `hpc-spawn` commands."""
