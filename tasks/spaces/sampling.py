"""Spaces drawn from distributions. Each distribution maps a number in (0, 1) to a value, so every method suits it."""

import math
import numbers
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sweepery.tasks.code.identity import digest
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.spaces import indexes
from sweepery.tasks.spaces.boxes import Box, Factor
from sweepery.tasks.spaces.builders import check_name
from sweepery.tasks.spaces.columns import listed
from sweepery.tasks.spaces.limits import MAX_LISTED, check_listed
from sweepery.tasks.spaces.markers import Fixed, whole
from sweepery.tasks.spaces.space import Space
from sweepery.tasks.stand_ins import preview

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

METHODS = ("random", "sobol", "lhs")

_MOST_INTEGERS = 2**52  # what one draw can tell apart


@dataclass(frozen=True)
class Distribution:
    text: str
    values: "Callable[[NDArray[np.float64]], list[Any]]" = field(compare=False)
    count: float = math.inf  # an upper bound on its distinct values

    def __repr__(self) -> str:
        return self.text


def uniform(a: float, b: float) -> Distribution:
    """Floats between `a` and `b`."""
    low, high = _bounds("uniform", a, b)
    return Distribution(f"uniform({a}, {b})", lambda u: (low * (1 - u) + high * u).clip(low, high).tolist())


def loguniform(a: float, b: float) -> Distribution:
    """Floats between `a` and `b`, each factor of ten as likely as another."""
    low, high = _bounds("loguniform", a, b)
    if low <= 0:
        raise InputError(f"loguniform({a}, {b}) needs positive bounds. They are values, such as 1e-4, not exponents.")
    start, width = math.log(low), math.log(high) - math.log(low)
    # NumPy's exp differs in the last bit between processors, which would make other points of the same sample.
    return Distribution(
        f"loguniform({a}, {b})", lambda u: [min(max(math.exp(x), low), high) for x in (start + width * u).tolist()]
    )


def integer(a: int, b: int) -> Distribution:
    """Integers from `a` to `b`, both included."""
    low, high = whole(a, "integer()'s lower bound"), whole(b, "integer()'s upper bound")
    if not 0 <= high - low < _MOST_INTEGERS:
        raise InputError(f"integer({low}, {high}) needs the lower bound first, and bounds less than 2**52 apart.")
    return _among(f"integer({low}, {high})", range(low, high + 1))


def choice(values: Any) -> Distribution:
    """One of `values`, each as likely as another."""
    if not isinstance(values, list | tuple | range) and not getattr(values, "ndim", 0):
        raise InputError(f"choice() takes a list of values, not {preview(values)}.")
    items = values if isinstance(values, range) else list(values)
    if not items or items[_MOST_INTEGERS:]:
        raise InputError(f"choice() needs at least one value and at most 2**52, and was given {preview(values)}.")
    return _among(f"choice({preview(values)})", items)


def _among(text: str, items: range | list[Any]) -> Distribution:
    count = len(items)
    return Distribution(
        text, lambda u: [items[at] for at in (u * count).astype("q").clip(0, count - 1).tolist()], count
    )


def _bounds(name: str, a: float, b: float) -> tuple[float, float]:
    if not all(isinstance(bound, numbers.Real) and math.isfinite(bound) for bound in (a, b)) or not a < b:
        raise InputError(f"{name}({a!r}, {b!r}) needs two finite numbers, the lower first.")
    return float(a), float(b)


def sample(distributions: Mapping[str, Any], n: int, method: str = "random", seed: int = 0) -> Space:
    """`n` different points, drawn by the method `random`, `sobol` or `lhs` (Latin hypercube).

    A distribution is `uniform`, `loguniform`, `integer`, `choice`, a list or a frozen SciPy distribution. With `random`
    and `sobol`, a larger `n` keeps the earlier points. A draw that repeats a point is replaced by a later one.
    """
    if not isinstance(distributions, Mapping) or not distributions:
        raise InputError('sample() takes a dict of distributions first, as in sample({"x": uniform(0, 1)}, 100).')
    if method not in METHODS:
        raise InputError(
            f"sample()'s method is one of {', '.join(METHODS)}, not {method!r}.{suggest(str(method), METHODS)}"
        )
    n, seed = whole(n, "sample()'s n"), whole(seed, "sample()'s seed")
    if n < 1:
        raise InputError(f"sample()'s n must be at least 1, not {n}.")
    check_listed(n, "sample()")
    drawn = {check_name(name): as_distribution(name, each) for name, each in distributions.items()}
    if (possible := math.prod(each.count for each in drawn.values())) < n:
        raise _too_few(n, f"have only {possible:,}")
    draws = n
    while True:
        units = _units(method, sorted(drawn), n, draws, seed)
        factor = Factor({name: listed(name, each.values(units[name])) for name, each in drawn.items()})
        if len(factor.row_of) >= n:
            break
        if draws >= min(MAX_LISTED, max(64 * n, 10_000)):
            raise _too_few(n, f"gave only {len(factor.row_of):,} in {draws:,} draws")
        draws = min(4 * draws, MAX_LISTED)
    if draws > n:
        rows = indexes.tidy(sorted(factor.row_of.values())[:n])
        factor = Factor({name: column.take(rows) for name, column in factor.columns.items()})
    return Space(drawn, [Box([factor])])


def _too_few(n: int, evidence: str) -> InputError:
    return InputError(
        f"sample() was asked for {n:,} different points, but its distributions {evidence}. "
        "Lower n, run every combination with grid(), or use repeat= to run points several times."
    )


def as_distribution(name: str, given: Any) -> Distribution:
    if isinstance(given, Distribution):
        return given
    if isinstance(given, list | range) or getattr(given, "ndim", 0) == 1:
        return choice(given)
    if isinstance(given, Fixed | str | numbers.Number) or given is None:
        return choice([given])
    if quantile := getattr(given, "ppf", None) or getattr(given, "icdf", None):
        return Distribution(name, lambda u: _quantiles(name, given, quantile, u))
    raise InputError(
        f"The parameter {name!r} is given {preview(given)}, which is not a distribution. Use uniform(a, b), "
        "loguniform(a, b), integer(a, b), a list of choices, a frozen SciPy distribution, or fixed(...) for one value."
    )


def _quantiles(name: str, given: Any, quantile: Callable[..., Any], units: "NDArray[np.float64]") -> list[Any]:
    import numpy as np

    try:
        values = np.asarray(quantile(units))
    except (TypeError, ValueError) as error:
        raise InputError(f"The distribution of {name!r} cannot be drawn from ({error}). Give its arguments.") from error
    if values.shape != units.shape or not np.isfinite(values).all():
        raise InputError(f"The distribution of {name!r} does not give one finite number a draw. Check its arguments.")
    discrete = hasattr(getattr(given, "dist", given), "pmf") and (values == np.round(values)).all()
    return [int(value) for value in values.tolist()] if discrete else list(values.tolist())


def _units(method: str, names: list[str], n: int, draws: int, seed: int) -> "dict[str, NDArray[np.float64]]":
    """For each name, the first `draws` numbers in (0, 1) of a sequence that does not depend on `draws`."""
    import numpy as np

    def entropy(*labels: str) -> int:
        return int.from_bytes(digest((seed, *labels)), "little")

    def stream(count: int, *labels: str) -> "NDArray[np.float64]":
        # NumPy promises the same raw bits in every version, but not the same Generator.random.
        return ((np.random.PCG64(entropy(*labels)).random_raw(count) >> np.uint64(12)) + 0.5) / 2**52

    if method == "random":
        return {name: stream(draws, "value", name) for name in names}
    if method == "lhs":
        cubes = -(-draws // n)
        strata = {name: stream(cubes * n, "order", name).reshape(cubes, n).argsort().ravel() for name in names}
        return {name: (strata[name][:draws] + stream(draws, "value", name)) / n for name in names}
    from scipy.stats import qmc

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The balance properties")
        sobol = qmc.Sobol(len(names), seed=np.random.default_rng(entropy("sobol"))).random(draws)
    return {name: sobol[:, at] + 2.0**-31 for at, name in enumerate(names)}  # to the middle of a cell, so never 0
