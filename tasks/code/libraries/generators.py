"""Random generators. A library's global one belongs to its process: a copy would not follow a point's seed."""

import sys
from typing import Any

# The module and the variable of each global generator, by the name of its class.
_GLOBAL = {
    "Random": ("random", "_inst"),
    "RandomState": ("numpy.random.mtrand", "_rand"),
    "Generator": ("torch", "default_generator"),
}


def global_place(value: Any) -> tuple[str, str] | None:
    """Where the value is kept, if it is the generator behind `random`, `numpy.random` or PyTorch."""
    place = _GLOBAL.get(type(value).__name__)
    return place if place and getattr(sys.modules.get(place[0]), place[1], None) is value else None


def has_own_state(value: Any) -> bool:
    """Whether it is another generator, each copy of which gives the same draws."""
    kind = type(value)
    is_generator = kind.__name__ in _GLOBAL and kind.__module__.partition(".")[0] in ("numpy", "random", "torch")
    return is_generator and not global_place(value)
