"""A search: a space whose points are proposed later, from the results so far."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from sweepery.tasks.base.extras import require_search
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.spaces.boxes import Box, Factor
from sweepery.tasks.spaces.builders import check_name
from sweepery.tasks.spaces.columns import listed
from sweepery.tasks.spaces.deriving import Compute
from sweepery.tasks.spaces.markers import whole
from sweepery.tasks.spaces.predicates import Predicate
from sweepery.tasks.spaces.sampling import Distribution, as_distribution
from sweepery.tasks.spaces.space import Space
from sweepery.tasks.stand_ins import preview

# Each method with the packages that it needs beside Optuna.
METHODS = {"tpe": (), "cmaes": ("cmaes",), "gp": ("scipy", "torch"), "nsga2": ()}
MOST_TRIALS, _MOST_CHOICES = 100_000, 1000
_SOMEWHERE = 0.6875  # where in its range an example lies; a formula is apt to divide by zero in the middle


@dataclass(frozen=True)
class Dimension:
    """The values that a searched parameter may take."""

    kind: Literal["uniform", "loguniform", "integer", "choice"]
    low: float = 0
    high: float = 0
    choices: tuple[Any, ...] = ()

    @property
    def count(self) -> float:
        return len(self.choices) or (self.high - self.low + 1 if self.kind == "integer" else math.inf)

    def __str__(self) -> str:
        inside = ", ".join(map(preview, self.choices or (self.low, self.high)))
        return f"{self.kind}({inside})"


class Derivation(NamedTuple):
    """A parameter that is computed from a searched one, as each trial is proposed."""

    name: str
    reads: Sequence[str]
    compute: Compute


@dataclass(frozen=True)
class Search:
    dimensions: dict[str, Dimension]
    n: int
    method: Any
    seed: int
    derivations: tuple[Derivation, ...] = ()

    @property
    def names(self) -> list[str]:
        """The parameters that differ between its trials."""
        return [*self.dimensions, *(each.name for each in self.derivations)]

    def deriving(self, name: str, reads: Sequence[str], compute: Compute) -> "Search":
        if set(reads).isdisjoint(self.names):
            return self
        return replace(self, derivations=(*self.derivations, Derivation(name, reads, compute)))

    def refuse_filter(self, reads: Sequence[str]) -> None:
        if searched := [name for name in reads if name in self.names]:
            raise InputError(
                f"A condition cannot choose among the values of {searched[0]}, which a search proposes later. Narrow "
                "its distribution, or search for a ratio and derive the parameter from that."
            )


class SearchSpace(Space):
    """A search with the axes that it is crossed with. Its boxes hold examples, on which a sweep is checked."""

    def __init__(self, examples: Space, search: Search) -> None:
        super().__init__(
            examples.names, examples.boxes, examples.headers, examples.typed, examples.offered, examples.derived
        )
        self.examples, self.search = examples, search

    def __len__(self) -> int:
        return self.size // _example_count(self.search.dimensions) * self.search.n

    def __iter__(self) -> Iterator[dict[str, Any]]:
        raise InputError("A search has no points until it runs, so only sweep() takes it. sample() draws them at once.")

    def __repr__(self) -> str:
        return f"<Space of {len(self):,} points that are searched for in {', '.join(self.search.dimensions)}>"

    def __mul__(self, other: Space) -> Space:
        return SearchSpace(self.examples * _unsearched(other), self.search)

    def __rmul__(self, other: Space) -> Space:
        return SearchSpace(
            Space.__mul__(other, self.examples) if isinstance(other, Space) else self * other, self.search
        )

    def __add__(self, other: object) -> Space:
        raise InputError("A search cannot be joined with +. Sweep the other points first: they then inform it.")

    def __radd__(self, other: object) -> Space:
        return self + other

    def where(self, predicate: Callable[..., object]) -> Space:
        self.search.refuse_filter(Predicate(predicate, self.names).names)
        return SearchSpace(self.examples.where(predicate), self.search)

    def _with_derived(self, name: str, reads: Sequence[str], compute: Compute, sources: Sequence[str]) -> Space:
        examples = self.examples._with_derived(name, reads, compute, sources)
        return SearchSpace(examples, self.search.deriving(name, reads, compute))


def search(distributions: Mapping[str, Any], n: int, method: Any = "tpe", seed: int = 0) -> Space:
    """`n` different points, each proposed from the results so far. The task says what to `minimize` or `maximize`.

    A distribution is `uniform`, `loguniform`, `integer`, `choice` or a list. `method` is `tpe`, `cmaes`, `gp`, `nsga2`,
    an Optuna sampler, or an object with `suggest` and `ingest`. A larger `n` goes on with the same search.
    """
    if not isinstance(distributions, Mapping) or not distributions:
        raise InputError('search() takes a dict of distributions first, as in search({"x": uniform(0, 1)}, 100).')
    n, seed = whole(n, "search()'s n"), whole(seed, "search()'s seed")
    if not 1 <= n <= MOST_TRIALS:
        raise InputError(f"search()'s n must be from 1 to {MOST_TRIALS:,}, not {n}.")
    _check_method(method)
    given = {check_name(name): as_distribution(name, each) for name, each in distributions.items()}
    dimensions = {name: _dimension(name, each) for name, each in given.items()}
    rows = range(_example_count(dimensions))  # each choice is in one, so that all are checked and their files marked
    columns = {}
    for name, dimension in dimensions.items():
        values = dimension.choices or _values(given[name], [_SOMEWHERE])
        columns[name] = listed(name, [values[row % len(values)] for row in rows])
    return SearchSpace(Space(columns, [Box([Factor(columns)])]), Search(dimensions, n, method, seed))


def is_generator(method: Any) -> bool:
    """Whether it follows the gest-api standard."""
    return all(callable(getattr(method, name, None)) for name in ("suggest", "ingest"))


def split(spaces: Sequence[Any]) -> tuple[list[Any], Search | None]:
    """A sweep's spaces with examples in place of their search, and that search."""
    searches = [each.search for each in spaces if isinstance(each, SearchSpace)]
    if len(searches) > 1:
        raise _two_searches()
    return [each.examples if isinstance(each, SearchSpace) else each for each in spaces], next(iter(searches), None)


def _check_method(method: Any) -> None:
    require_search("search()")
    if isinstance(method, str) and method in METHODS:
        for package in METHODS[method]:
            require_search(f"The method {method!r}", package)
    elif isinstance(method, type):
        raise InputError(f"search()'s method is the class {method.__name__}. Give an object: {method.__name__}(...).")
    elif not is_generator(method) and not hasattr(method, "sample_independent"):
        raise InputError(
            f"search()'s method is one of {', '.join(METHODS)}, an Optuna sampler, or an object with suggest and "
            f"ingest, not {preview(method)}.{suggest(str(method), METHODS)}"
        )


def _dimension(name: str, given: Distribution) -> Dimension:
    kind, _, bounds = given.text.removesuffix(")").partition("(")
    if kind == "choice" and given.count <= _MOST_CHOICES:
        values = _values(given, [(at + 0.5) / given.count for at in range(int(given.count))])
        distinct = dict(zip(listed(name, values).keys, range(len(values)), strict=True))
        return Dimension("choice", choices=tuple(values[at] for at in distinct.values()))
    if kind == "choice":
        raise InputError(f"A search takes at most {_MOST_CHOICES:,} choices for {name!r}. For numbers, use integer().")
    if not bounds:
        raise InputError(f"A search needs bounds for {name!r}: use uniform, loguniform, integer or a list of choices.")
    low, high = map(Fraction, bounds.split(","))
    if kind == "integer":
        return Dimension("integer", int(low), int(high))
    return Dimension("uniform" if kind == "uniform" else "loguniform", float(low), float(high))


def _values(distribution: Distribution, units: list[float]) -> list[Any]:
    import numpy as np

    return distribution.values(np.array(units))


def _example_count(dimensions: Mapping[str, Dimension]) -> int:
    return max(len(each.choices) for each in dimensions.values()) or 1


def _unsearched(space: Space) -> Space:
    if isinstance(space, SearchSpace):
        raise _two_searches()
    return space


def _two_searches() -> InputError:
    return InputError("A sweep has one search. Give all the distributions to it together.")
