"""The timeline of pilots' used and idle core-hours."""

import numpy as np
import pytest

from sweepery.hpc.tracking.pilots import describe
from sweepery.monitor.pilots import timeline

HOUR = 3600


def pilot(start, end, cores, samples):
    record = {"id": "1", "backend": "slurm", "state": "ended", "started": start * HOUR, "ended": end * HOUR}
    samples = [(time * HOUR, 0, used * HOUR) for time, used in samples]
    return describe("p", record | {"cores": cores, "used": samples[-1][2], "samples": samples}, None, 99 * HOUR)


def cores(found, name):
    return np.array(found[name]) / (np.diff(found["time"]) / HOUR)


def test_hours_are_placed_where_they_were_spent():
    found = timeline([pilot(1, 3, 4, [(2, 4), (3, 4)]), pilot(4, 5, 2, [(5, 1)])])
    assert cores(found, "used") == pytest.approx(np.repeat([4, 0, 0, 1], 30))
    assert cores(found, "idle") == pytest.approx(np.repeat([0, 4, 0, 1], 30))


def test_a_late_report_loses_no_hours_and_uses_no_more_cores_than_there_are():
    found = timeline([pilot(1, 5, 2, [(2, 0), (3, 4), (5, 4)])])
    assert cores(found, "used") == pytest.approx(np.repeat([2, 2, 0, 0], 30))
    assert sum(found["idle"]) == pytest.approx(4)


def test_pilots_that_never_started_have_no_timeline():
    queued = describe("p", {"id": "1", "backend": "slurm", "state": "pending", "submitted": 1}, None, 2)
    assert timeline([queued]) == {"time": [], "used": [], "idle": []}
