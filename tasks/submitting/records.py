"""What a sweep or a stream stores with its batch: header fields, and the record of its code."""

from collections.abc import Mapping
from functools import partial

from sweepery.tasks.base.version import PYTHON
from sweepery.tasks.code.fingerprint import callable_digest
from sweepery.tasks.ledger.header import BatchSettings
from sweepery.tasks.ledger.shapes import Shape
from sweepery.tasks.programs.command import Command
from sweepery.tasks.recipes import marked
from sweepery.tasks.recipes.code_record import CodeRecord
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.scripts.script import ScriptFunction


def settings(spec: Spec, owner: str) -> BatchSettings:
    """The header fields that follow from a spec. None removes one."""
    options = spec.options
    shape = Shape(
        queue=options.queue,
        python=PYTHON,
        owner=owner,
        cores=options.cores,
        memory=options.memory or 0,
        gpus=options.gpus,
    )
    if options.ranks:
        shape["ranks"] = options.ranks
    return {
        "spec": spec.digest,
        "code": spec.code,
        "shape": shape,
        "priority": int(options.priority),
        "stack": options.stack,
        "time_limit": options.time_limit,
        "max_running": options.max_running,
        "max_failures": options.max_failures,
        "hedge": options.stragglers or None,
        "replicas": options.verify if (options.verify or 1) > 1 else None,
        "despite_failure": options.after_failure == "run" or None,
    }


def code_record(recipe: Recipe, spec: Spec, parts: Mapping[str, str]) -> CodeRecord:
    options, agreement = recipe.options, None
    digest = partial(callable_digest, format=recipe.format)
    if (options.verify or 1) > 1:
        compare = digest(options.compare) if callable(options.compare) else options.compare or "bitwise"
        agreement = [compare, options.quorum, options.homogeneous, options.adaptive]
    return CodeRecord(
        parts=dict(parts),
        spec=spec.digest,
        provenance=recipe.provenance(),
        seed=spec.sweep_seed,
        seed_by=options.seed_by,
        program_files=marked.mark(recipe.work.files(), {}) if isinstance(recipe.work, Command | ScriptFunction) else {},
        validate=digest(options.validate) if options.validate else None,
        agreement=agreement,
    )
