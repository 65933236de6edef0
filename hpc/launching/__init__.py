"""Submitting pilots: checking the options, choosing a size for the waiting batches, and recording the jobs."""
