"""`vary`: copies of a config with nested fields set, each of which is a column too."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from sweepery.tasks.base.configs import field_at, with_fields
from sweepery.tasks.errors import InputError
from sweepery.tasks.spaces.limits import check_listed


@dataclass(frozen=True, eq=False)
class Varied:
    base: Any
    fields: Any  # a space, a dict of axes, or whatever `points` takes. Its parameters are dotted paths into `base`.

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "vary() is a whole axis, so it cannot be one of a parameter's values. Give it by keyword to sweep() or "
            "grid(), as in cfg=vary(...), and join several with grid(cfg=vary(...)) + grid(cfg=vary(...))."
        )

    def columns(self, name: str, paths: tuple[str, ...], points: Any) -> dict[str, list[Any]]:
        """The values of `name.PATH` for each path, and of `name`. A point that leaves a field alone shows its value."""
        check_listed(len(points), f"vary() for {name}")
        changes: list[Mapping[str, Any]] = list(points)
        made = [with_fields(self.base, each, name) for each in changes]
        columns = {
            f"{name}.{path}": [
                each[path] if path in each else field_at(config, path, name)
                for each, config in zip(changes, made, strict=True)
            ]
            for path in paths
        }
        return columns | {name: made}


def vary(base: Any, fields: Any) -> Varied:
    """An axis of copies of a config or a dict, with nested fields set: `cfg=vary(base, {"opt.lr": [0.1, 0.01]})`.

    `fields` is a dict of axes, as for `grid`, or any space whose parameters are such paths. Each varied field is also
    a column, here `cfg.opt.lr`. `base` is left as it is.
    """
    if isinstance(fields, Mapping) and (strays := [key for key in fields if not isinstance(key, str)]):
        raise InputError(f"vary() takes fields by their dotted paths, such as 'opt.lr', not {strays[0]!r}.")
    return Varied(base, fields)
