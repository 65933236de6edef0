"""What counts of a library's object in identities and fingerprints, from format 2 on. This is a stored format."""

import enum
import functools
import sys
from collections.abc import Callable
from typing import Any, Generic

from sweepery.tasks.code.libraries import generators, typings, units

# Attributes that an object fills as it is used, by the start of its class's module.
_CACHES = {
    "scipy.sparse": ("_has_canonical_format", "_has_sorted_indices"),
    "scipy.spatial": ("_transform", "_vertex_neighbor_vertices", "_vertex_to_simplex"),
}


def content(value: Any) -> tuple[Any, ...] | None:
    """A word for its kind, then the values that make it what it is. None if its pickle says that well enough."""
    if place := generators.global_place(value):
        return "global generator", place[0].partition(".")[0]
    for kind in type(value).__mro__:
        if kind is not Generic and (rule := _RULES.get(str(kind.__module__).partition(".")[0])):
            return rule(value)
    return None


def member(value: Any) -> tuple[Any, ...] | None:
    """An enum's member as `__reduce__` would give it by name. Some versions of Python pickle it by value."""
    if issubclass(type(value), enum.Enum) and value._name_ in type(value).__members__:
        return getattr, (type(value), value._name_)
    return None


def without_caches(kind: type, state: Any) -> Any:
    """The pickled state of a library's object, less what only shows how the object has been used."""
    module = str(kind.__module__)
    if type(state) is not dict or module.partition(".")[0] not in ("pandas", "scipy", "torch"):
        return state
    named = [name for start, names in _CACHES.items() if module.startswith(start) for name in names]
    return {
        name: item
        for name, item in state.items()
        if name not in named
        and not str(name).endswith("_cache")
        and not isinstance(getattr(kind, str(name), None), functools.cached_property)
    }


def _torch(value: Any) -> tuple[Any, ...] | None:
    """A tensor's pickle holds the address of its memory, and all of any larger tensor that it is a view of."""
    import torch

    if isinstance(value, torch.TypedStorage | torch.UntypedStorage):
        return "storage", _bytes_of(torch.empty(0, dtype=torch.uint8).set_(value.untyped().cpu()))
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return None
    if value.is_quantized or value.is_nested or value.is_meta or torch.nn.parameter.is_lazy(value):
        return None
    grad = value.grad if value.is_leaf else None
    traits = str(value.dtype), tuple(value.shape), value.device.type, value.requires_grad
    return "tensor", type(value), traits, _bytes_of(value), grad, vars(value)


def _bytes_of(tensor: Any) -> Any:
    import torch

    dense = tensor.detach().as_subclass(torch.Tensor).cpu().resolve_conj().resolve_neg().contiguous()
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()


def _scipy(value: Any) -> tuple[Any, ...] | None:
    stats, spatial = sys.modules.get("scipy.stats"), sys.modules.get("scipy.spatial")
    if stats and isinstance(value, stats.distributions.rv_frozen) and _is_stock(value.dist):
        return "frozen distribution", value.dist.name, value.args, value.kwds, value.random_state
    if stats and isinstance(value, stats.rv_continuous | stats.rv_discrete) and _is_stock(value):
        return "distribution", value.name, value.random_state
    if spatial and isinstance(value, spatial.cKDTree):  # its nodes hold addresses
        return "tree", type(value), value.data, value.indices, value.leafsize, value.boxsize
    return None


def _is_stock(distribution: Any) -> bool:
    """Whether it is one of SciPy's own, whose state is mostly text that each release rewords."""
    stock = getattr(sys.modules["scipy.stats"], str(distribution.name), None)
    return type(stock) is type(distribution) and (stock.a, stock.b) == (distribution.a, distribution.b)  # type: ignore[union-attr]


def _numba(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, type) and hasattr(value, "class_type"):  # what `jitclass` made
        made = value.class_type
        fields = [(name, str(kind)) for name, kind in made.struct.items()]
        return "jitclass", made.class_name, fields, made.jit_methods, made.jit_props, made.jit_static_methods
    return None


def _numpy(value: Any) -> tuple[Any, ...] | None:
    if attributes := lost_attributes(value):
        return "array with attributes", type(value), sys.modules["numpy"].asarray(value), attributes
    return None


def lost_attributes(value: Any) -> dict[str, object]:
    """The attributes of an array of a derived class, if its pickle leaves them out."""
    kind, numpy = type(value), sys.modules.get("numpy")
    if numpy is None or not issubclass(kind, numpy.ndarray) or kind.__module__.partition(".")[0] == "numpy":
        return {}
    inherits = kind.__reduce__ is numpy.ndarray.__reduce__ and kind.__reduce_ex__ is numpy.ndarray.__reduce_ex__
    return getattr(value, "__dict__", {}) if inherits else {}


_RULES: dict[str, Callable[[Any], tuple[Any, ...] | None]] = {
    "numba": _numba,
    "numpy": _numpy,
    "pint": units.content,
    "scipy": _scipy,
    "torch": _torch,
    "typing": typings.content,
    "typing_extensions": typings.content,
}
