import numpy as np
import pytest

from sweepery.tasks.base.outcomes import DONE, FAILED, PENDING, Chunk, Labels


def _source_of(values, params=None, *, size=1000, failed=(), pending=()):
    """A source with these results. `params` holds each parameter's value for every point; by default `x` counts."""
    count = len(values)
    params = {"x": list(range(count))} if params is None else params
    state = np.full(count, DONE, np.uint8)
    state[list(failed)], state[list(pending)] = FAILED, PENDING

    def source():
        for start in range(0, max(count, 1), size):
            index = np.arange(start, min(start + size, count))
            ran = state[index] != PENDING
            yield Chunk(
                params={name: Labels(each, index) for name, each in params.items()},
                values=[values[i] if state[i] == DONE else None for i in index],
                index=index,
                state=state[index],
                errors={row: "ValueError: boom" for row, i in enumerate(index) if state[i] == FAILED},
                attempts=ran.astype(np.int32),
                seconds=np.where(ran, 0.25, np.nan),
                memory=np.where(ran, 2**20, -1),
                host=Labels([None, "node1"], ran.astype(np.int8)),
                code=Labels([None, "c0de"], ran.astype(np.int8)),
                seed=index + 1000,
            )

    return source


@pytest.fixture(scope="session")
def source_of():
    return _source_of
