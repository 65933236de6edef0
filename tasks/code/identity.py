"""The identity of a value: what tells one point from another, and what its seed follows from."""

from typing import Any

from sweepery.tasks.code import canonical
from sweepery.tasks.code.canonical import FORMAT, Digest, float_bytes, python_scalar

__all__ = ["FORMAT", "Digest", "digest", "float_bytes", "python_scalar"]


def digest(value: object, code: canonical.KnownCode | None = None, format: int = FORMAT) -> Digest:
    """The identity of `value` in a batch of this format. For an object that cannot be pickled, raises as pickling does.

    Calls that share a `code` dict, at first empty, look at each function and class only once.
    """
    return canonical.digest(value, _RULES[format], code)


def _rules(format: int) -> canonical.Rules:
    def of_code(obj: Any) -> bytes:
        from sweepery.tasks.code.fingerprint import (
            callable_digest,
        )  # most values hold no code, and runners start sooner

        return callable_digest(obj, format)

    return canonical.Rules(of_code, format, configs_by_name=format >= 2)


_RULES = {format: _rules(format) for format in range(1, FORMAT + 1)}
