"""pint's quantities and registries.

pint does not pickle a registry, and loads every quantity into its default one, which lacks the user's units and system
and does not mix with the user's other quantities. Here a quantity travels with its registry, and a registry as the
module that holds it and a description of how it differs from a fresh one.
"""

import functools
import importlib
import pickle
import sys
import weakref
from typing import Any, NamedTuple

from sweepery.tasks.code import rebuild
from sweepery.tasks.code.ownership import namespace_of

_OPTIONS = (
    *("force_ndarray", "force_ndarray_like", "default_as_delta", "autoconvert_offset_to_baseunit"),
    *("auto_reduce_dimensions", "autoconvert_to_preferred", "case_sensitive"),
)


class RegistryDescription(NamedTuple):
    file: Any  # of its definitions; "" for pint's own
    number_type: type
    options: dict[str, Any]
    system: str | None
    format: str
    definitions: list[Any]  # the prefixes and units that were defined since it was made
    contexts: list[tuple[str, dict[str, Any]]]  # those that are enabled, with their defaults
    is_applications: bool  # whether `pint.Quantity` uses it


_built: list[tuple[RegistryDescription, Any]] = []
_places: "weakref.WeakKeyDictionary[Any, tuple[str, str] | None]" = weakref.WeakKeyDictionary()


def _is_registry(value: Any) -> bool:
    import pint

    return issubclass(type(value), pint.facets.GenericPlainRegistry)


def content(value: Any) -> tuple[Any, ...] | None:
    """For `content.content`. A unit counts by its name and its size, so other definitions make no new points."""
    import pint

    if isinstance(value, pint.Quantity):
        return "quantity", value.magnitude, value.units
    if isinstance(value, pint.Unit):
        registry: Any = value._REGISTRY
        size, root = registry.get_root_units(value, check_nonmult=False)
        return "unit", dict(value._units), size, dict(root._units), registry.default_system
    if _is_registry(value):
        described = _describe(value)
        return "registry", *described._replace(definitions=[repr(each) for each in described.definitions])
    return None


def reduced(value: Any) -> tuple[Any, ...] | None:
    """How to pickle a quantity, a unit, a registry, or a registry's own classes. None for anything else."""
    import pint

    if isinstance(value, type):
        own: Any = getattr(value, "_REGISTRY", None)
        name = next((name for name in ("Quantity", "Unit") if own and getattr(own, name, None) is value), None)
        return (getattr, (own, name)) if name else None
    if isinstance(value, pint.Unit):
        return restore_unit, (value._REGISTRY, value._units)
    if isinstance(value, pint.Quantity) and type(value) is value._REGISTRY.Quantity:
        return type(value), (value.magnitude, value.units)
    if _is_registry(value):
        place, described = _place(value), _describe(value)
        fresh = _fresh(described.file, described.number_type)
        if not place and not value._contexts.keys() <= fresh._contexts.keys():
            raise pickle.PicklingError("a pint registry with contexts of its own must be made in a module")
        return restore_registry, (place, described)
    return None


def _place(registry: Any) -> tuple[str, str] | None:
    """The first module that was imported and holds it, and its variable."""
    if registry not in _places:
        modules = [(name, namespace_of(module)) for name, module in list(sys.modules.items())]
        held = (
            (module, name)
            for module, namespace in modules
            if namespace.get("__name__") == module != "__main__"
            for name, item in list(namespace.items())
            if item is registry
        )
        _places[registry] = next(held, None)
    return _places[registry]


@functools.cache
def _fresh(file: Any, number_type: type) -> Any:
    """A registry to compare with. It is never handed out."""
    import pint

    return pint.UnitRegistry(file, non_int_type=number_type)


def _describe(registry: Any) -> RegistryDescription:
    import pint

    fresh = _fresh(registry._filename, registry.non_int_type)
    prefixes = [each for name, each in registry._prefixes.items() if name == each.name and name not in fresh._prefixes]
    prefixes_known = [name for name in registry._prefixes if name]
    units = [
        each
        for name, each in registry._units.items()
        if name == each.name and each != fresh._units.get(name) and not _is_derived(registry, name, prefixes_known)
    ]
    return RegistryDescription(
        file=registry._filename,
        number_type=registry.non_int_type,
        options={name: getattr(registry, name) for name in _OPTIONS if hasattr(registry, name)},
        system=registry.default_system,
        format=registry.formatter.default_format,
        definitions=[*prefixes, *units],
        contexts=[(each.name, dict(each.defaults)) for each in reversed(registry._active_ctx.contexts)],
        is_applications=pint.get_application_registry().get() is registry,
    )


def _is_derived(registry: Any, name: str, prefixes: list[str]) -> bool:
    """Whether the registry itself defined this unit, as it does `kilometer` when that is first used."""
    reference = registry._units[name].reference or {}
    if name.startswith("delta_") and name.removeprefix("delta_") in registry._units:
        return True
    return any(name == prefix + base for base in reference for prefix in prefixes)


def restore_unit(registry: Any, names: Any) -> Any:
    for name in names:
        registry.parse_units(name)  # which defines it, if it has a prefix
    return registry.Unit(names)


def restore_registry(place: tuple[str, str] | None, described: RegistryDescription) -> Any:
    """The registry that this process has at that place or with that description, or else a new one."""
    import pint

    found = next((registry for known, registry in _built if known == described and not place), None)
    if place:
        found = getattr(importlib.import_module(place[0]), place[1], None)
    elif found is None and not rebuild.in_runner:  # the reader's own, so that the values mix with the reader's
        own = filter(_is_registry, namespace_of(sys.modules.get("__main__")).values())
        found = next((registry for registry in own if _describe(registry) == described), None)
    if found is not None and not rebuild.in_runner:
        return found
    if found is None:
        found = pint.UnitRegistry(described.file, non_int_type=described.number_type)
    if not any(registry is found for _, registry in _built):
        _configure(found, described)
        _built.append((described, found))
    return found


def _configure(registry: Any, described: RegistryDescription) -> None:
    import pint

    known = _describe(registry)
    for definition in described.definitions:
        if definition not in known.definitions:
            registry.define(definition)
    for name, option in described.options.items():
        setattr(registry, name, option)
    registry.default_system, registry.formatter.default_format = described.system, described.format
    if described.contexts != known.contexts:
        registry.disable_contexts()
        for name, defaults in described.contexts:
            registry.enable_contexts(name, **defaults)
    if described.is_applications and rebuild.in_runner:
        pint.set_application_registry(registry)
