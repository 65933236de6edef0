"""A model of the ledger, and the means to drive the real one beside it."""
