"""What `sweepery status` says of stages: their tree, and what their points wait for."""

from collections.abc import Iterator, Mapping, Sequence

from sweepery.cli.shared import aligned, hint
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches import stages, waits
from sweepery.tasks.client import progress
from sweepery.tasks.client.client import Client, OpenBatch
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.stand_ins import describe_params

_LISTED_POINTS = 3


def tree(client: Client, headers: Sequence[Header]) -> Iterator[tuple[Header, str]]:
    """Each batch with its branch and name. A stage is below the latest batch that it draws on."""
    known = {each.id: each for each in headers}
    below: dict[str | None, list[Header]] = {}
    for header in headers:
        upstream = [known[each] for each in stages.upstream_ids(header) if each in known]
        below.setdefault(max(upstream, key=lambda each: each.created).id if upstream else None, []).append(header)

    def branches(parent: str | None, indent: str) -> Iterator[tuple[Header, str]]:
        for header in (children := below.get(parent, [])):
            joint, rest = ("", "") if not parent else ("`- ", "   ") if header is children[-1] else ("|- ", "|  ")
            others = [known[each].name for each in stages.upstream_ids(header) if each != parent and each in known]
            yield header, indent + joint + client.full_name(header) + (f" (+ {', '.join(others)})" if others else "")
            yield from branches(header.id, indent + rest)

    return branches(None, "")


def links_as_json(client: Client, header: Header, study: Mapping[str, Header]) -> dict[str, object]:
    """Nothing for a batch that is in no study."""
    if not (header.references or header.feeds):
        return {}
    return {
        "draws_on": [
            {"argument": each["name"], "kind": each["kind"], "batch": client.full_name(upstream), "by": each["by"]}
            for each in header.references or ()
            if (upstream := study.get(each["batch"]))
        ],
        "feeds": sorted(client.full_name(study[each]) for each in header.feeds or () if each in study),
        "waiting": 0 if header.stopped else header.blocked,
    }


def as_json(batch: OpenBatch) -> dict[str, object]:
    client, stored = batch.client, batch.stored
    study = {each.id: each for each in stages.study_of(stored.ledger, stored.header)}
    if len(study) == 1:
        return {}
    return links_as_json(client, stored.header, study) | {
        "study": [
            {"name": client.full_name(each), "total": each.total}
            | {str(state): count for state, count in each.counts().items()}
            | links_as_json(client, each, study)
            for each in study.values()
        ],
        "waits": [
            {
                "index": index,
                "params": describe_params(stored.layout().previews(index)),
                "for": [
                    {"argument": step.argument, "batch": client.full_name(step.batch.header), "count": step.count}
                    | {"index": step.index, "params": step.params, "state": step.state}
                    for step in steps
                ],
            }
            for index, steps in _waits(batch)
        ],
    }


def facts(batch: OpenBatch) -> dict[str, list[str]]:
    """Lines by their label."""
    stored = batch.stored
    if len(study := stages.study_of(stored.ledger, stored.header)) == 1:
        return {}
    names = {each.id: batch.client.full_name(each) for each in study}
    rows = [[name, progress.summary(each.counts()), _draws(each, names)] for each, name in tree(batch.client, study)]
    lines = [waits.describe(stored, index, steps) for index, steps in _waits(batch)]
    if lines and (rest := stored.header.blocked - len(lines)) > 0:
        lines.append(f"and {plural(rest, 'more point')}")
    stranded = waits.stranded_note(stored, batch.parts())
    why = [stranded, f"{hint('errors', batch)} shows why."] if stranded else []
    return {"study": aligned(rows), "waits": lines, "cause": why}


def _draws(header: Header, names: Mapping[str, str]) -> str:
    texts = []
    for each in header.references or ():
        by = f", by={','.join(each['by'])}" if each["by"] else ""
        texts.append(f"{each['name']}={each['kind']}_of({names[each['batch']]}{by})")
    return ", ".join(texts)


def _waits(batch: OpenBatch) -> list[tuple[int, list[waits.Step]]]:
    indices = waits.first_blocked(batch.stored, _LISTED_POINTS)
    return [(index, steps) for index in indices if (steps := waits.chain(batch.stored, index))]
