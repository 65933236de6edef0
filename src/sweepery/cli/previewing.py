"""What `sweepery run --dry-run` prints."""

from collections.abc import Iterator

from sweepery.cli.shared import aligned
from sweepery.tasks.base.units import plural
from sweepery.tasks.submitting.preview import Example, Parameter, Preview

_TEMPLATE_LINES = 200


def lines(preview: Preview) -> Iterator[str]:
    yield f"{preview.name}: {_summary(preview)}"
    yield from (f"warning: {warning}" for warning in preview.warnings)
    if preview.parameters:
        yield ""
        yield from aligned([[f"  {each.name}", " or ".join(each.types), _values(each)] for each in preview.parameters])
    yield ""
    yield "The first points:" if preview.points > len(preview.examples) else "The points:"
    for example in preview.examples:
        yield from _example(example)
    yield ""
    if preview.refusal:
        yield f"Without --dry-run it would be refused:\n{preview.refusal}"
    else:
        yield "Nothing was submitted."


def _summary(preview: Preview) -> str:
    counts, size = preview.counts, plural(preview.points, "point")
    parts = [size if preview.shape.replace(",", "").isdigit() else f"{preview.shape} = {size}"]
    parts += [f"{counts.new:,} new", f"{counts.reused:,} reused", f"{counts.stale:,} stale"]
    rare = {"to parse again": counts.to_parse, "to retry": counts.to_retry, "unfinished": counts.unfinished}
    return ", ".join([*parts, *(f"{count:,} {what}" for what, count in rare.items() if count)])


def _values(parameter: Parameter) -> str:
    text = ", ".join([*parameter.values, *(["...", parameter.last] if parameter.last else [])])
    return text if parameter.is_passed else f"{text}  (a column; not passed)"


def _example(example: Example) -> Iterator[str]:
    params = ", ".join(f"{name}={value}" for name, value in example.params.items())
    yield f"  {example.command or params or '(no parameters)'}"
    for name, text in example.templates.items():
        yield f"    {name}:"
        own = text.splitlines()
        yield from (f"      {line}" for line in own[:_TEMPLATE_LINES])
        if len(own) > _TEMPLATE_LINES:
            yield f"      [{plural(len(own) - _TEMPLATE_LINES, 'more line')}]"
