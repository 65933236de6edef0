"""A search inside `vary`: its parameters are fields, and each trial's config is derived from them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sweepery.tasks.base.configs import with_fields
from sweepery.tasks.spaces.builders import grid
from sweepery.tasks.spaces.deriving import Compute
from sweepery.tasks.spaces.searching import Derivation, SearchSpace
from sweepery.tasks.spaces.varying import Varied


def lifted(spaces: Sequence[Any], axes: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """A sweep's arguments, with each axis that is a search moved among the spaces."""
    found = {
        name: _searched(name, each.base, each.fields)
        for name, each in axes.items()
        if isinstance(each, Varied) and isinstance(each.fields, SearchSpace)
    }
    return [*spaces, *found.values()], {name: each for name, each in axes.items() if name not in found}


def _searched(name: str, base: Any, fields: SearchSpace) -> SearchSpace:
    prefix, search = f"{name}.", fields.search
    formulas = [*search.derivations, Derivation(name, fields.names, partial(_configs, base, name))]
    derivations = [
        Derivation(
            name if formula is formulas[-1] else prefix + formula.name,
            [prefix + each for each in formula.reads],
            partial(_by_paths, prefix, formula.compute),
        )
        for formula in formulas
    ]
    dimensions = {prefix + path: each for path, each in search.dimensions.items()}
    examples = grid(**{name: Varied(base, fields.examples)})
    return SearchSpace(examples, replace(search, dimensions=dimensions, derivations=tuple(derivations)))


def _configs(base: Any, name: str, points: Iterator[dict[str, Any]]) -> list[Any]:
    return [with_fields(base, point, name) for point in points]


def _by_paths(prefix: str, compute: Compute, points: Iterator[dict[str, Any]]) -> list[Any]:
    return compute({key.removeprefix(prefix): value for key, value in point.items()} for point in points)
