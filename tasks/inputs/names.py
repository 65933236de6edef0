"""Matching the names in a file to a function's parameters."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from sweepery.tasks.base.outcomes import META, PRUNED
from sweepery.tasks.errors import InputError

_BOOKKEEPING = frozenset({*META, PRUNED, "_repeat"})


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\u200b", "").split())


def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", tidy(name)).casefold())


def match_names(found: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """For each name `found`, the parameter that it means, or itself if there is none.

    Letter case, spaces, hyphens and underscores count only where they tell two parameters apart, such as `n` and `N`.
    """
    by_fold: dict[str, list[str]] = {}
    for name in names:
        by_fold.setdefault(fold(name), []).append(name)
    meant: dict[str, str] = {}
    taken: dict[str, str] = {}
    for name in dict.fromkeys(found):
        exact = tidy(name) in names or name in _BOOKKEEPING
        candidates = [tidy(name)] if exact else by_fold.get(fold(name), [name])
        if len(candidates) > 1:
            raise InputError(f"{name!r} could mean {' or '.join(map(repr, candidates))}. Spell it as the one you mean.")
        meant[name] = candidates[0]
        if taken.setdefault(candidates[0], name) != name:
            raise InputError(f"{taken[candidates[0]]!r} and {name!r} both mean {candidates[0]!r}. Remove one of them.")
    return meant


def without_dakotas_own(found: Sequence[str], names: Sequence[str] | None) -> list[str]:
    """The columns, less the two that Dakota's tabular files start with, and their responses where those can be told."""
    if list(found[:2]) != ["eval_id", "interface"]:
        return list(found)
    return list(found[2:]) if names is None else [c for c, name in match_names(found, names).items() if name in names]


def is_exported(found: Iterable[str]) -> bool:
    """Whether these are the columns of a batch's own table."""
    return not _BOOKKEEPING.isdisjoint(found)


def parameters_among(found: Sequence[str], names: Sequence[str] | None) -> dict[str, str]:
    """The columns to read, each with its parameter's name: all of them, except an exported table's results."""
    meant = match_names(found, names or ())
    if not is_exported(found):
        return meant
    if names is not None:
        return {column: name for column, name in meant.items() if name in names}
    # Results follow the parameters, so nothing after the first sure result is a parameter.
    results = (at for at, column in enumerate(found) if re.fullmatch(r"result(\..*)?|stdout", column))
    return {column: meant[column] for column in found[: next(results, None)] if column not in _BOOKKEEPING}
