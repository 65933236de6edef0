"""Turning a space and a recipe into segments in the ledger."""
