"""A user's process: connecting to a ledger, watching batches, waiting for them and showing progress."""
