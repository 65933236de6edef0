"""`hpc-spawn --auto`: a detached process that keeps as many pilots as the backlog needs, and ends with the work."""
