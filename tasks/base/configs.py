"""The named fields of the objects that people keep settings in. None of their libraries is imported."""

import sys
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a dataclass, attrs or pydantic object, or of a namespace. None for anything else."""
    kind = type(value)
    pydantic, argparse = sys.modules.get("pydantic.main"), sys.modules.get("argparse")
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [attribute.name for attribute in kind.__attrs_attrs__]
    elif pydantic and isinstance(value, pydantic.BaseModel):
        return dict(pydantic.BaseModel.__iter__(value))
    elif isinstance(value, SimpleNamespace) or (argparse and isinstance(value, argparse.Namespace)):
        return dict(vars(value))
    else:
        return None
    return {name: getattr(value, name, None) for name in names}
