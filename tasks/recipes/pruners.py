"""Checking the options `minimize`, `maximize` and `prune`."""

import sys
from typing import Any

from sweepery.tasks.base.objectives import Objective
from sweepery.tasks.errors import InputError, suggest

NAMED_PRUNERS = ("asha", "median")


def check_columns(value: Any, name: str) -> list[str]:
    """Text may name several, with commas between."""
    columns = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    if not isinstance(columns, list | tuple) or not columns or not all(isinstance(c, str) and c for c in columns):
        raise InputError(f"{name} must be a result column or a list of them, such as 'loss', not {value!r}.")
    return list(dict.fromkeys(columns))


def check_pruner(value: Any, name: str) -> Any:
    optuna = sys.modules.get("optuna")
    is_named = isinstance(value, str) and value in NAMED_PRUNERS
    if not (is_named or (optuna and isinstance(value, optuna.pruners.BasePruner))):
        hint = suggest(value, NAMED_PRUNERS) if isinstance(value, str) else ""
        raise InputError(
            f"{name} must be 'asha', 'median' or an Optuna pruner such as optuna.pruners.HyperbandPruner(), "
            f"not {value!r}.{hint}"
        )
    return value


def check_together(objectives: list[Objective], *, prunes: bool, replicas: int) -> None:
    columns = [each.column for each in objectives]
    if twice := next((column for column in columns if columns.count(column) > 1), None):
        raise InputError(f"Both minimize and maximize name {twice!r}. Leave one of them out.")
    if prunes and not objectives:
        raise InputError("prune needs to know which reported number counts. Add minimize= or maximize=, as in 'loss'.")
    if prunes and len(objectives) > 1:
        raise InputError(f"prune compares points by one number, and there are several: {', '.join(columns)}.")
    if prunes and replicas > 1:
        raise InputError("prune cannot be combined with verify: copies of a point may be pruned at different steps.")
