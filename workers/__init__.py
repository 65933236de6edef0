"""Doing the work: the worker, its leases, runners and resources."""
