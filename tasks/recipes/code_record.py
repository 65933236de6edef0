"""The record that a batch keeps of each version of its code."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import msgpack

from sweepery.tasks.recipes.marked import Marks


@dataclass(frozen=True, kw_only=True)
class CodeRecord:
    parts: dict[str, str]  # the digest of each part of the fingerprint, by which a change is named
    spec: str  # the digest of the last spec that had this code
    provenance: Mapping[str, Any]  # see `code.provenance.record`
    seed: int
    seed_by: list[str] | None
    program_files: Marks = field(default_factory=dict)  # of a program, as they were when it was submitted
    validate: bytes | None = None  # the digest of the `validate` function
    agreement: list[Any] | None = None  # with `verify`: the comparison, quorum, homogeneous and adaptive

    def encode(self) -> bytes:
        return bytes(msgpack.packb({each.name: getattr(self, each.name) for each in fields(self)}))

    @staticmethod
    def decode(data: bytes) -> "CodeRecord":
        return CodeRecord(**msgpack.unpackb(data))
