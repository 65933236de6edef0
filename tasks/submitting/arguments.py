"""A sweep's values as its batch tells them apart, and warnings about those that could be taken for others."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from sweepery.tasks import codec
from sweepery.tasks.base import configs as config_fields
from sweepery.tasks.base.blobs import BlobSource, Bytes
from sweepery.tasks.code import ownership
from sweepery.tasks.code.identity import FORMAT
from sweepery.tasks.codec import Encoder
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout import Layout
from sweepery.tasks.layout.backfill import Backfill, with_cells
from sweepery.tasks.spaces import Space
from sweepery.tasks.spaces.builders import objects, rekeyed
from sweepery.tasks.spaces.columns import Key, keys_of
from sweepery.tasks.stand_ins import preview
from sweepery.tasks.submitting import configs
from sweepery.tasks.submitting.request import Request

Stored = Callable[[str], Mapping[Key, set[bytes]]]  # as `Layout.objects`


@dataclass(frozen=True)
class Arguments:
    space: Space  # with the keys that the batch gives its values
    backfill: bytes | None  # only if this submission changes it
    gained_fields: bool  # the backfill says for the first time what older points had for a field of a config
    warnings: list[str]


def prepare(request: Request, had: Layout, encoder: Encoder, blobs: BlobSource) -> Arguments:
    """`had` are the points that the batch has. Raises if the sweep's configs cannot share a table with theirs."""
    space, format, before = request.space, request.recipe.format, had.backfill
    stored = functools.cache(had.objects)
    given = request.options.backfill or {}
    paths = configs.field_paths(space, given, before)
    if paths and format < FORMAT:
        raise InputError(
            f"{request.name!r} was made by an earlier version, whose configs cannot gain a field such as {paths[0]}. "
            "Give this sweep another name."
        )
    parameters = {name: value for name, value in given.items() if name not in paths or name in space.names}
    after = replace(
        before,
        parameters=with_cells(before.parameters, parameters, encoder, format),
        fields=with_cells(before.fields, {path: given[path] for path in paths}, encoder),
    )
    if format < FORMAT:
        space = rekeyed(space, lambda name, values: keys_of(name, values, format))
        warnings = list(_of_earlier_rules(request.space, space, stored))
    else:
        after = configs.with_keys(space, configs.with_classes(space, request.classes, after, encoder), stored)
        after = replace(after, code=after.code | _named_code(space))
        space = configs.keyed(space, after, stored)
        warnings = list(_of_changed_code(before, after))
    if request.incomparable:
        warnings.append(
            f"an earlier version stored {', '.join(request.incomparable)} in a way that cannot be compared, so it "
            f"counts as unchanged. If it has changed, `sweepery retry {request.name} --where True` runs all again."
        )
    warnings += _of_order(space, stored, blobs)
    if (request.options.repeat or 1) > 1:
        warnings += _of_generators(space)
    data = after.encode()
    return Arguments(space, data if data != before.encode() else None, configs.gained_fields(before, after), warnings)


def _of_earlier_rules(space: Space, as_stored: Space, stored: Stored) -> Iterator[str]:
    """Warns of a new point that may be an old one by the present rules. One that visibly differs is simply new."""
    present = {id(value): key for _, value, key in objects(space)}
    asked = {(name, key) for name, _, key in objects(as_stored)}
    encoder = Encoder(_Nowhere()).of_format_1()

    @functools.cache
    def left_behind(name: str) -> tuple[set[str], set[frozenset[str]]]:
        packed = (data for key, forms in stored(name).items() if (name, key) not in asked for data in forms)
        shown = list(map(codec.decode_safely, packed))
        return set(map(_look, shown)), {frozenset(_paths(each)) for each in shown}

    for name, value, key in objects(as_stored):
        if key in stored(name) or key == present[id(value)]:
            continue
        looks, shapes = left_behind(name)
        if not looks:
            continue
        shown = codec.decode_safely(encoder.pack(value))
        shape = frozenset(_paths(shown))
        has_other_fields = shape not in shapes and any(shape & other in (shape, other) for other in shapes if other)
        if _look(shown) in looks or (shape and has_other_fields):
            yield (
                f"the batch was made by an earlier version and keeps its rules, by which {name}={preview(value)} is a "
                "new point. By those rules equal tensors and distributions differ, and so do configs whose class was "
                "edited, and the old rows stay. For a table without them, submit under another name."
            )
            return


class _Nowhere:
    """For packing a value only to see how it shows."""

    def put(self, parts: Iterable[Bytes]) -> str:
        return ""


def _look(shown: Any) -> str:
    """Text that the stand-ins of equal values share."""
    from sweepery.tasks.tables import cells

    return re.sub(r" at 0x\w+", "", repr(cells.identity(cells.plain(shown))))


def _paths(shown: Any) -> Iterator[str]:
    """The dotted names of a stand-in's fields."""
    for name, item in shown.items() if isinstance(shown, dict) else ():
        yield str(name)
        yield from (f"{name}.{path}" for path in _paths(item))


def _named_code(space: Space) -> dict[str, bytes]:
    """The digests of the user's functions and classes in the values, by name."""
    found = {id(thing): (thing, digest) for _, _, key in objects(space) for thing, digest in key.code}
    return {
        ownership.label(home) + thing.__qualname__: digest
        for thing, digest in found.values()
        if isinstance(thing, type | FunctionType)
        and ownership.is_named(thing)
        and ownership.is_own(home := ownership.home_of(thing))
    }


def _of_changed_code(before: Backfill, after: Backfill) -> Iterator[str]:
    changed = [name for name, digest in before.code.items() if after.code[name] != digest]
    if changed:
        yield (
            f"the code of {', '.join(changed)} has changed, so values that hold it are new points, and the old ones "
            "stay in the batch. For a table without them, submit under another name."
        )
    by_short_name = {name.rpartition(".")[2]: name for name in before.classes}
    for name in after.classes.keys() - before.classes.keys():
        other = by_short_name.get(name.rpartition(".")[2])
        if other and before.classes[other].fields == after.classes[name].fields:
            yield (
                f"points with a {name} are not those with a {other}, which stay in the batch. If the class has only "
                "moved, submit under another name."
            )


def _of_order(space: Space, stored: Stored, blobs: BlobSource) -> Iterator[str]:
    for name, value, key in objects(space):
        if "mapping" in key.holds:
            found = [_reordered(value, codec.decode_safely(data, blobs)) for data in stored(name).get(key, ())]
            if found and all(found):
                yield (
                    f"{name} has its keys in another order than the batch's point, which has {preview(found[0])}. "
                    "It is the same point. If the order matters, pass a collections.OrderedDict or a tuple of pairs."
                )
                return


def _reordered(value: Any, stored: Any) -> list[Any] | None:
    """The keys of the first dict in a stored stand-in that the value has in another order."""
    if isinstance(stored, dict) and (fields := config_fields.fields_of(value)) is not None:
        shared = [key for key in stored if key in fields]
        if isinstance(value, Mapping) and shared != [key for key in fields if key in stored]:
            return shared
        pairs = [(fields[key], stored[key]) for key in shared]
    elif isinstance(stored, list | tuple) and isinstance(value, list | tuple):
        pairs = list(zip(value, stored, strict=False))
    else:
        return None
    return next(filter(None, (_reordered(*pair) for pair in pairs)), None)


def _of_generators(space: Space) -> Iterator[str]:
    if name := next((name for name, _, key in objects(space) if "generator" in key.holds), None):
        yield (
            f"{name} holds a random generator. Each repeat gets a copy, so they all draw the same numbers from it. "
            "Make it in the function, as in numpy.random.default_rng(sweepery.current().seed)."
        )
