"""Hosts files: machines of unequal size and speed, in `[[node]]` tables of TOML."""

import math
import numbers
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from sweepery.tasks.base.messages import say
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.inputs.decoding import decode, invisible

MAX_CPUS = 65_536  # a plan lists every slot
_EXAMPLE = 'Give each machine a [[node]] table, with lines such as name = "alpha" and cpus = 8.'


@dataclass(frozen=True)
class Node:
    """One machine. A slot of weight 2 runs a job in half the time that a slot of weight 1 takes."""

    name: str
    cpus: int
    threads_per_job: int = 1
    weight: float = 1

    def __post_init__(self) -> None:
        name = self.name
        # The name reaches ssh's command line, where a leading dash would make it an option.
        if not isinstance(name, str) or not name.strip() or not name.isprintable() or name.strip().startswith("-"):
            raise InputError(f"a node's name must be a host name in quotes, not {name!r}.")
        object.__setattr__(self, "name", name.strip())
        for key in ("cpus", "threads_per_job"):
            value = getattr(self, key)
            if not _is_number(value) or not 1 <= value <= MAX_CPUS or value % 1:
                raise self._bad(key, f"a whole number from 1 to {MAX_CPUS:,}")
            object.__setattr__(self, key, int(value))
        if not _is_number(self.weight) or not 0 < self.weight < math.inf:
            raise self._bad("weight", "a finite number above zero")
        if self.cpus % self.threads_per_job:
            divisors = ", ".join(str(n) for n in range(1, self.cpus + 1) if self.cpus % n == 0)
            raise InputError(
                f"node {self.name!r}: threads_per_job ({self.threads_per_job}) does not divide cpus ({self.cpus}). "
                f"Change cpus, or use one of {divisors}."
            )

    def _bad(self, key: str, wanted: str) -> InputError:
        value = getattr(self, key)
        quotes = ", without quotes" if isinstance(value, str) else ""
        return InputError(f"node {self.name!r}: {key} must be {wanted}{quotes}, not {value!r}.")

    @property
    def slots(self) -> int:
        return self.cpus // self.threads_per_job


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def read_hosts(path: str | os.PathLike[str]) -> list[Node]:
    """The nodes of a hosts file, in its order."""
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"The hosts file {path} cannot be read: {error.strerror}. Check the path.") from None
    try:
        return as_nodes(_tables(decode(data, lambda warning: say(f"{path}: {warning}"))), named=True)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _tables(text: str) -> list[Any]:
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"it is nested too deeply. {_EXAMPLE}") from None
    except ValueError as error:
        line = re.search(r"line (\d+)", str(error))
        advice = invisible(text, int(line[1]) if line else 0) or f" {_EXAMPLE}"
        raise InputError(f"it is not TOML: {error}.{advice}") from None
    if unknown := [key for key in document if key != "node"]:
        raise InputError(f"{unknown[0]!r} does not belong at the top of a hosts file. {_EXAMPLE}")
    tables = document.get("node", [])
    return tables if isinstance(tables, list) else [tables]


def as_nodes(entries: Iterable[Node | Mapping[str, Any]], *, named: bool = False) -> list[Node]:
    """Unless `named`, a dict without a name is called `node1`, `node2` and so on."""
    nodes: dict[str, Node] = {}
    for number, entry in enumerate(entries, 1):
        node = entry if isinstance(entry, Node) else _node(entry, number, named)
        if nodes.get(node.name):
            raise InputError(f"node {node.name!r} is listed twice. List each machine once, with all its cpus.")
        nodes[node.name] = node
    if not nodes:
        raise InputError(f"there are no nodes. {_EXAMPLE}")
    return list(nodes.values())


def _node(table: object, number: int, named: bool) -> Node:
    keys = [field.name for field in fields(Node)]
    if not isinstance(table, Mapping):
        raise InputError(f"node {number} is {table!r}, not a table with the keys {', '.join(keys)}.")
    label = f"node {table.get('name', number)!r}"
    for key in table:
        if key not in keys:
            advice = suggest(str(key), keys) or f" The keys are {', '.join(keys)}."
            raise InputError(f"{label} has the unknown key {key!r}.{advice}")
    for key in ("name", "cpus") if named else ("cpus",):
        if key not in table:
            raise InputError(f"{label} has no {key}. {_EXAMPLE}")
    return Node(**{"name": f"node{number}", **table})
