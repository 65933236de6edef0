"""The measures behind `benchmarks/run.py`."""
