"""Recognising a single real number, whichever library it comes from. None of them is imported."""

import math
from typing import Any, NamedTuple

_EXACT = 2**53


class Scalar(NamedTuple):
    number: bool | int | float
    unit: str = ""


def scalar_of(value: Any) -> Scalar | None:
    """The number in a Decimal, a Fraction, an array or tensor of one element, a quantity with a unit, and the like."""
    try:
        magnitude, unit = _apart(value)
        number = _number(magnitude)
    except Exception:  # each library has its own way of saying that a value is not one number
        return None
    return None if number is None else Scalar(number, unit)


def _apart(value: Any) -> tuple[Any, str]:
    kind = type(value)
    # As pint, astropy and unyt name the two.
    for magnitude, unit in (("magnitude", "units"), ("value", "unit"), ("value", "units")):
        if hasattr(kind, magnitude) and hasattr(kind, "__float__") and hasattr(value, unit):
            name = str(getattr(value, unit))
            return getattr(value, magnitude), "" if name == "dimensionless" else name
    return value, ""


def _number(value: Any) -> bool | int | float | None:
    if type(value) in (bool, int, float):
        number: bool | int | float = value
        return number
    if isinstance(value, str | bytes) or not hasattr(type(value), "__float__"):
        return None
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return _element(value) if math.prod(value.shape) == 1 else None
    if hasattr(type(value), "__index__"):
        return int(value)
    rounded = float(value)
    if (math.isinf(rounded) or rounded == 0) and rounded != value:
        return None  # beyond the range of a float
    return int(value) if _EXACT < abs(rounded) < math.inf and value == int(value) else rounded


def _element(array: Any) -> bool | int | float | None:
    if getattr(array.dtype, "kind", "f") not in "biufV" or getattr(array, "mask", False):  # JAX's bfloat16 is a V
        return None
    item = array.item() if hasattr(array, "item") else array.numpy().item()  # TensorFlow has no item()
    if type(item) in (bool, int, float):
        number: bool | int | float = item
        return number
    return float(item) if type(item).__name__ == "longdouble" else None
