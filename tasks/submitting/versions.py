"""Which version of the code a submission brings, given the one that its batch has."""

import sys
from collections.abc import Mapping

from sweepery.tasks.code import config_identity
from sweepery.tasks.code.fingerprint import Fingerprint, of_methods
from sweepery.tasks.code.ownership import is_own, is_own_class, namespace_of
from sweepery.tasks.code.walk import HOLDS_HANDLE, METHODS


def loaded_classes(parts: Mapping[str, str]) -> dict[str, type]:
    """Those of the config classes in a stored fingerprint that the user's modules have now, by name."""
    wanted = {name.removeprefix(METHODS) for name in parts if name.startswith(METHODS)}
    modules = [namespace_of(module) for module in list(sys.modules.values())] if wanted else []
    held = (each for namespace in modules if namespace and is_own(namespace) for each in list(namespace.values()))
    classes = [each for each in held if issubclass(type(each), type)]
    return {name: cls for cls in classes if (name := config_identity.class_name(cls)) in wanted and name}


def with_methods(code: Fingerprint, classes: Mapping[str, type], had: Mapping[str, str]) -> Fingerprint:
    """The fingerprint with the methods of these config classes, and of the others that the batch `had`."""
    found = [of_methods(name, cls) for name, cls in classes.items() if is_own_class(cls)]
    parts = {name: digest for name, digest in had.items() if name.startswith(METHODS)}
    parts |= {name: digest for each in found for name, digest in each.parts.items()}
    return Fingerprint.of(code.parts | parts, code.files.union(*(each.files for each in found))) if parts else code


def incomparable(code: Fingerprint, had: Mapping[str, str]) -> list[str]:
    """The parts that version 0.1.0 hashed in a way that cannot be repeated."""
    return [
        name
        for name, digest in code.parts.items()
        if digest.startswith(HOLDS_HANDLE) and name in had and not had[name].startswith(HOLDS_HANDLE)
    ]


def continues(code: Fingerprint, had: Mapping[str, str]) -> bool:
    """Whether no part differs from those that the batch `had`. A sweep may bring another class of configs."""
    unknown = incomparable(code, had)
    return had == {
        name: had[name] if name in unknown else digest
        for name, digest in code.parts.items()
        if name in had or not name.startswith(METHODS)
    }
