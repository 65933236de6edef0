"""Users' values, as JSON for scripts and as text for pages."""

from typing import Any

from sweepery.tasks.tables import cells


def as_json(value: Any) -> Any:
    """A cell as `--format json` has it: NaN and the infinities are text, and an object is its preview."""
    return cells.from_json(cells.to_json(cells.plain(value)))


def as_text(value: Any, width: int = 200) -> str:
    """A cell as text for a page, since JavaScript would round a large integer and show 1.0 as 1."""
    return "None" if value is None else cells.brief(cells.plain(value), width)
