"""Making a record from the fields that the ledger holds."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Record = TypeVar("Record", bound="DataclassInstance")


def from_fields(kind: type[Record], stored: Mapping[str, Any]) -> Record:
    """Fields that `kind` lacks are left out: the Lua's own, and those that a later version has added."""
    known = kind.__dataclass_fields__
    return kind(**{name: value for name, value in stored.items() if name in known})
