"""Submitting a sweep. `submission` takes a `request` through `planning`, `applying` and `reporting`, in that order."""
