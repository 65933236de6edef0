"""Packages that only some features need."""

import importlib.util

from sweepery.tasks.errors import InputError


def require_search(feature: str, package: str = "optuna") -> None:
    """Raise InputError if this package of the extra `search` is missing. It is not imported."""
    if importlib.util.find_spec(package) is None:
        raise InputError(f"{feature} needs {package}, which is not installed: pip install 'sweepery[search]'")
