"""Reading annotations, which from Python 3.14 on are evaluated when read, and may name what does not exist."""

import contextlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

# What names a type that is imported only under TYPE_CHECKING becomes a ForwardRef.
_HOW: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    import annotationlib

    _HOW = {"annotation_format": annotationlib.Format.FORWARDREF}


def signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_HOW)


def annotations(owner: Any) -> dict[str, Any]:
    """Those of a function, or a class's own. If one cannot be evaluated they are all text."""
    if sys.version_info >= (3, 14):
        with contextlib.suppress(Exception):
            return annotationlib.get_annotations(owner)
        return annotationlib.get_annotations(owner, format=annotationlib.Format.STRING)
    return inspect.get_annotations(owner)
