"""Giving the points of a stage what they draw on. For that the runner reads the ledger itself."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from sweepery.tasks.batches.drawing import Drawing
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger.header import BatchGoneError
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.base.job import Job
from sweepery.workers.runner.ledger import patient_ledger


def drawing_for(job: Job, spec: Spec, warn: Callable[[str], None]) -> Drawing:
    if not (header := patient_ledger().header(job.batch)):
        raise BatchGoneError
    stage = StoredBatch(patient_ledger(), header, Path(job.batch_folder).parent)
    runs = zip(job.runs[::2], job.runs[1::2], strict=True)
    indices = np.concatenate([np.arange(start, start + count) for start, count in runs])
    return Drawing(stage, spec.references, indices, for_program=spec.kind == "command", warn=warn)
