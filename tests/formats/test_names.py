"""What is stored does not depend on where our modules are."""

import importlib
import importlib.util
import io
import json
import pickle
import sys
from pathlib import Path

import pytest

import sweepery
from sweepery.tasks.base import names
from sweepery.tasks.code import pickling, rebuild

HERE = Path(__file__).resolve().parent

# Job scripts that wait in a queue, and processes of an earlier version, start these with `python -m`.
STARTED_BY_NAME = [
    "sweepery.hpc.pilot",
    "sweepery.hpc.pilot.probe",
    "sweepery.hpc.pilot.stock",
    "sweepery.hpc.scaling",
    "sweepery.hpc.server_job",
    "sweepery.hpc.troy.mb_worker",
    "sweepery.tasks.server.keeper",
    "sweepery.workers.main",
]
# Stored pickles import these whole, and stored Celery results name the last for our exceptions.
IMPORTED_BY_NAME = {
    "sweepery.tasks.code.rebuild": "function",
    "sweepery.tasks.spaces.columns": "ABSENT",
    "sweepery.tasks.spaces.sampling": "uniform",
    "sweepery.tasks.errors": "InputError",
}


@pytest.fixture(scope="module")
def cases():
    spec = importlib.util.spec_from_file_location("digests", HERE / "digests.py")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "digests", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        yield module


@pytest.mark.parametrize("folder", sorted(each.name for each in HERE.glob("study-*")))
def test_identities_seeds_and_fingerprints_are_those_that_were_stored(cases, folder):
    stored, values = json.loads((HERE / folder / "digests.json").read_text()), cases.VALUES | cases.CHANGED_IN_2
    format = int(folder.removeprefix("study-"))
    if format == 1 and values["enum"].__reduce_ex__(4)[0] is not getattr:
        del stored["enum"]  # format 1 follows the pickle, which this Python makes otherwise
    assert {name: cases.digests(values[name], format=format) for name in stored} == stored


def test_other_values_have_in_new_batches_what_they_had_in_format_1(cases):
    stored = json.loads((HERE / "study-1/digests.json").read_text())
    same = stored.keys() - cases.CHANGED_IN_2.keys()
    assert {name: cases.digests(cases.VALUES[name]) for name in same} == {name: stored[name] for name in same}


def test_every_stored_name_is_where_the_list_says():
    for module, listed in names.PLACES.items():
        assert set(listed) <= vars(importlib.import_module(f"sweepery.{module}")).keys(), f"mend {module} in PLACES"


def test_all_that_the_pickles_of_our_objects_name_can_be_found_after_a_move(cases):
    found = {}

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            if names.is_ours(module) and module != rebuild.__name__:
                found[name] = super().find_class(module, name)
            return super().find_class(module, name)

    Noting(io.BytesIO(pickling.dumps(cases.VALUES))).load()
    assert {"Space", "Listed", "InputError", "current", "_rebuild"} <= found.keys()
    for name, thing in found.items():
        named = b"csweepery.gone\n%b\n." % name.encode()
        assert names.loads(b"\x80\x04" + named) is thing, f"add {name} to PLACES"


def test_a_move_changes_no_digest(cases, monkeypatch):
    before = cases.digests(cases.VALUES["grid"])
    monkeypatch.setitem(sys.modules, "sweepery.elsewhere", sys.modules[sweepery.Space.__module__])
    monkeypatch.setattr(sweepery.Space, "__module__", "sweepery.elsewhere")
    monkeypatch.setattr(sys.modules["sweepery.elsewhere"], "__name__", "sweepery.elsewhere")
    assert cases.digests(cases.VALUES["grid"]) == before


@pytest.mark.parametrize("module", STARTED_BY_NAME)
def test_a_module_that_is_started_by_name_is_still_a_program(module):
    spec = importlib.util.find_spec(module)
    if spec.submodule_search_locations:
        spec = importlib.util.find_spec(f"{module}.__main__")
    assert 'if __name__ == "__main__":' in Path(spec.origin).read_text()


@pytest.mark.parametrize("module", IMPORTED_BY_NAME)
def test_a_module_that_is_imported_by_name_is_still_there(module):
    assert hasattr(importlib.import_module(module), IMPORTED_BY_NAME[module])
