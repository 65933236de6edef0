"""Configs among the parameters: a new field is a new parameter, and what older points had for it is backfilled."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from sweepery.tasks.base import configs
from sweepery.tasks.code import config_identity, pickling
from sweepery.tasks.code.fingerprint import of_methods
from sweepery.tasks.code.identity import Digest
from sweepery.tasks.codec import Encoder
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout.backfill import Backfill, ConfigClass
from sweepery.tasks.layout.pieces import cell_key, from_cell
from sweepery.tasks.spaces import Space
from sweepery.tasks.spaces.builders import objects, rekeyed
from sweepery.tasks.spaces.columns import Key, keys_of
from sweepery.tasks.spaces.space import deriving

StoredKeys = Callable[[str], Collection[Key]]  # by parameter, those of the values that the batch has


def classes_in(space: Space) -> dict[str, type]:
    """The config classes of which the space holds instances, by name. A batch has one version of each."""
    found: dict[str, type] = {}
    for cls in {cls for _, _, key in objects(space) for cls, _ in key.configs}:
        other = found.setdefault(name := str(config_identity.class_name(cls)), cls)
        if other is not cls and _version(name, other) != _version(name, cls):
            raise InputError(
                f"The parameters hold objects of two different classes that are both called {name}. If the class was "
                "defined again, make all of them anew. Otherwise give each class a name of its own."
            )
    return dict(sorted(found.items()))


def _version(name: str, cls: type) -> tuple[object, ...]:
    return configs.declared(cls), of_methods(name, cls).digest


def with_varied_fields(space: Space, columns: Collection[str]) -> Space:
    """The space with the columns that `vary` gave its batch in earlier sweeps, which are read from its own configs."""
    for name in columns:
        root, _, path = name.partition(".")
        if path and name not in space.names and root in space.names:
            compute = functools.partial(_field_of_each, root, path)
            space = deriving(space, name, [root], compute, sources=())
    return space


def _field_of_each(root: str, path: str, points: Iterator[Mapping[str, object]]) -> list[Any]:
    return [configs.field_at(point[root], path, root) for point in points]


def field_paths(space: Space, given: Collection[str], known: Backfill) -> list[str]:
    """Those of the names in the option `backfill` that lead into a parameter, as `cfg.dropout` does."""
    found = []
    for path in given:
        roots = [name for name in space.names if isinstance(path, str) and path.startswith(f"{name}.")]
        values = ((name, value) for name, value, _ in objects(space) if name in roots)
        if path in known.fields or any(_without(name, value, [path]) is not value for name, value in values):
            found.append(path)
        elif roots and path not in space.names and path not in known.parameters:
            raise InputError(
                f"backfill names {path!r}, but no value of {roots[0]!r} is a config with that field. A config is a "
                "dataclass, an attrs or pydantic object, or an OmegaConf container."
            )
    return found


def _without(name: str, value: Any, paths: Collection[str], backfill: Backfill | None = None) -> Any:
    """The value as an identity sees it without these fields. With a backfill, without those that have its value."""

    def is_left_out(path: str, item: Any) -> bool:
        return backfill is None or keys_of(path, [item]) == [cell_key(from_cell(backfill.fields[path]))]

    for path in paths:
        if path.startswith(f"{name}."):
            steps = path.removeprefix(f"{name}.").split(".")
            value = config_identity.without(value, steps, functools.partial(is_left_out, path))
    return value


def keyed(space: Space, backfill: Backfill, stored: StoredKeys) -> Space:
    """A config whose new field has the backfilled value gets the key that it had without the field."""
    paths = list(backfill.fields)

    def keys(name: str, values: list[Any]) -> list[Key] | None:
        if not any(path.startswith(f"{name}.") for path in paths):
            return None
        found = keys_of(name, [_without(name, value, paths, backfill) for value in values])
        # A point that had the field before it was backfilled is stored with the field counted.
        for count in reversed(range(len(paths))) if stored(name) else ():
            unknown = [row for row, key in enumerate(found) if key not in stored(name)]
            earlier = keys_of(name, [_without(name, values[row], paths[:count], backfill) for row in unknown])
            for row, key in zip(unknown, earlier, strict=True):
                if key in stored(name):
                    found[row] = key
        return found

    return rekeyed(space, keys) if paths else space


def with_classes(space: Space, classes: Mapping[str, type], backfill: Backfill, encoder: Encoder) -> Backfill:
    """The backfill with the latest version of each class. Refuses one whose fields the batch's points do not have."""
    records, in_sweep = dict(backfill.classes), classes_in(space)
    for name, cls in classes.items():
        fields, known = list(configs.declared(cls) or ()), records.get(name)
        if name not in in_sweep and (not known or set(fields) != set(known.fields)):
            continue
        if known:
            _check_fields(space, cls, known, backfill)
        records[name] = ConfigClass(known.first_fields if known else fields, fields, encoder.pack(pickling.dumps(cls)))
    return replace(backfill, classes=records)


def _check_fields(space: Space, cls: type, known: ConfigClass, backfill: Backfill) -> None:
    fields = configs.declared(cls) or ()
    if gone := [name for name in known.fields if name not in fields]:
        raise InputError(
            f"The batch's points have a {cls.__name__} with the field {gone[0]!r}, which that class now lacks, so they "
            "cannot share a table. Give this sweep another name, or delete the batch."
        )
    if not (new := [name for name in fields if name not in known.first_fields]):
        return
    for name, value, key in objects(space):
        if any(each is cls for each, _ in key.configs):
            (rest,) = keys_of(name, [_without(name, value, backfill.fields)])
            assert isinstance(rest, Digest)
            if left := [field for field in new if any(each is cls and field in own for each, own in rest.configs)]:
                paths = [f"{place}.{field}" for place in dict.fromkeys(_places(name, value, cls)) for field in left]
                raise _new_fields([path for path in paths if path not in backfill.fields] or left)


def _places(path: str, value: Any, cls: type, depth: int = 0) -> Iterator[str]:
    """The paths of the instances of a class. The items of a list share its path."""
    if type(value) is cls:
        yield path
    if depth > 8:
        return
    if type(value) in (list, tuple):
        for item in value:
            yield from _places(path, item, cls, depth + 1)
    elif type(value) is dict or config_identity.class_name(type(value)):
        for key, item in (configs.fields_of(value) or {}).items():
            yield from _places(f"{path}.{key}", item, cls, depth + 1)


def _new_fields(paths: list[str]) -> InputError:
    example = ", ".join(f'"{path}": ...' for path in paths)
    return InputError(
        f"This sweep has the field{'s' if len(paths) > 1 else ''} {', '.join(paths)}, which the batch's points lack. "
        f"To keep their results, say what they had with backfill={{{example}}}. Otherwise give this sweep another name."
    )


def with_keys(space: Space, backfill: Backfill, stored: StoredKeys) -> Backfill:
    """The backfill with the keys of the space's OmegaConf containers.

    Their keys may differ from point to point. So one is refused only if it is a point of the batch with keys added.
    """
    seen = {name: dict.fromkeys(paths) for name, paths in backfill.keys.items()}
    earlier = {name: {*paths, *backfill.fields} for name, paths in backfill.keys.items()}
    for name, value, _ in objects(space):
        if configs.is_omegaconf(value):
            paths = list(_paths(name, configs.resolved(value)))
            seen.setdefault(name, {}).update(dict.fromkeys(paths))
            new = [path for path in paths if name in earlier and path not in earlier[name]]
            outermost = [path for path in new if path.rpartition(".")[0] not in new]
            if outermost:
                rest = _without(name, _without(name, value, outermost), backfill.fields, backfill)
                unknown = keys_of(name, [_without(name, value, backfill.fields, backfill)])[0] not in stored(name)
                if unknown and keys_of(name, [rest])[0] in stored(name):
                    raise _new_fields(outermost)
    return replace(backfill, keys={name: list(paths) for name, paths in seen.items()})


def _paths(path: str, content: Any) -> Iterator[str]:
    for key, item in content.items() if type(content) is dict else ():
        yield f"{path}.{key}"
        yield from _paths(f"{path}.{key}", item)


def gained_fields(before: Backfill, after: Backfill) -> bool:
    """Whether the backfill has just said what the batch's points had for a field that they lack."""
    if not (said := after.fields.keys() - before.fields.keys()):
        return False
    grown = any(set(after.classes[name].fields) != set(each.fields) for name, each in before.classes.items())
    return grown or any(
        path.startswith(f"{name}.") and path not in paths for name, paths in before.keys.items() for path in said
    )
