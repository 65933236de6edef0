"""Optuna as a library: a batch as a study, and pruning."""
