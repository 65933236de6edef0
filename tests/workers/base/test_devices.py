"""What each maker's runtime would see under the variables that a point gets."""

import pytest

from sweepery.workers.base import devices
from sweepery.workers.base.devices import CUDA, HIP, INTEL, OPENCL, ROCR
from sweepery.workers.base.resources import Resources
from sweepery.workers.base.settings import Settings

NODE = ["0", "1", "2", "3"]
SLURM = dict.fromkeys((CUDA, ROCR, INTEL, OPENCL), "2,3")


def pick(found, listed):
    return [found[int(place)] for place in listed.split(",") if place and int(place) < len(found)]


def nvidia(environ):
    return pick(NODE, environ[CUDA]) if CUDA in environ else NODE


def amd(environ):
    left = pick(NODE, environ[ROCR]) if ROCR in environ else NODE
    return pick(left, listed) if (listed := environ.get(HIP) or environ.get(CUDA)) else left


def intel(environ):
    return pick(NODE, environ[INTEL]) if environ.get(INTEL) else NODE


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_DEV", tmp_path)
    for name in (CUDA, HIP, INTEL, OPENCL, ROCR):
        monkeypatch.delenv(name, raising=False)

    def fit(runtime, environ):
        (tmp_path / {nvidia: "nvidiactl", amd: "kfd", intel: "dri"}[runtime]).touch()
        for name, value in environ.items():
            monkeypatch.setenv(name, value)

    return fit


SITES = [
    *((runtime, SLURM) for runtime in (nvidia, amd, intel)),
    (nvidia, {CUDA: "2,3"}),
    (amd, {ROCR: "2,3"}),
    (amd, {HIP: "2,3"}),
    (amd, {CUDA: "2,3"}),
    (amd, {ROCR: "1,2,3", HIP: "1,2"}),
    (amd, {ROCR: "2,3", CUDA: "0,1"}),
    (intel, {INTEL: "2,3"}),
]


@pytest.mark.parametrize(("runtime", "environ"), SITES)
def test_points_side_by_side_see_one_granted_device_each(node, runtime, environ):
    node(runtime, environ)
    resources = Resources(Settings(), 2)
    bookings = [resources.take(token, gpus=1) for token in "ab"]
    assert [runtime(environ | resources.environment(each)) for each in bookings] == [["2"], ["3"]]


@pytest.mark.parametrize(("runtime", "environ"), [*SITES, (nvidia, {}), (amd, {}), (intel, {})])
@pytest.mark.parametrize(("gpus", "seen"), [(0, []), (2, ["2", "3"])])
def test_a_pilots_point_sees_as_many_devices_as_it_asked_for(node, runtime, environ, gpus, seen):
    node(runtime, environ)
    resources = Resources(Settings(gpus=["2", "3"]), 2)
    assert runtime(environ | resources.environment(resources.take("a", gpus=gpus))) == seen


def test_an_nvidia_node_gets_no_other_makers_variable(node):
    node(nvidia, {})
    assert devices.confine(["1"], {}) == {CUDA: "1"}


def test_tiles_of_an_intel_device_are_devices(node):
    assert devices.named({INTEL: "0.0,0.1"}) == ["0.0", "0.1"]
