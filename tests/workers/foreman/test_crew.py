"""Workers of one pilot book room on each other's nodes. No point runs here."""

import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from sweepery.tasks.base import linux
from sweepery.tasks.ledger.shapes import Needs
from sweepery.tasks.programs.mpi import marks
from sweepery.tasks.programs.mpi.launch import private_folder
from sweepery.workers.base.resources import Resources
from sweepery.workers.base.settings import Settings
from sweepery.workers.foreman.crew import Crew
from sweepery.workers.foreman.heartbeat import describe_worker


def needs(ranks=None, cores=1, gpus=0):
    return Needs(python="", cores=cores, memory=0, gpus=gpus) | ({"ranks": ranks} if ranks else {})


def seats(booking):
    return [(rank["node"], *rank["cpus"]) for rank in booking.placement["ranks"]]


@pytest.fixture
def members(project, monkeypatch):
    """Of three nodes with four cores and two devices each."""
    monkeypatch.setattr(linux, "allowed_cpus", lambda: [0, 1, 2, 3])
    made = []
    for host in "abc":
        settings = Settings(host=host, gpus=["0", "1"], pilot="pilot", nodes=3, shared="/shared")
        resources, stops = Resources(settings, 4), []
        shift = SimpleNamespace(
            settings=settings, resources=resources, ledger=project.ledger, host=host, inbox=host, stop_reason=None
        )
        shift.scratch = None
        worker = describe_worker(shift, host, [])
        project.ledger.fleet.heartbeat(worker, held=[], resumable=[], patience=60, lease_seconds=60)
        made.append(SimpleNamespace(**vars(shift), shift=shift, crew=Crew(shift, stops.append), stops=stops))
    for member in 2 * made:
        member.crew.exchange()
    return made


def test_a_wide_point_starts_on_its_own_node_and_takes_the_emptiest_other(members):
    a, b, _ = members
    b.crew.book("serial", needs())
    a.crew.exchange()
    assert seats(a.crew.book("wide", needs(3, cores=2))) == [("a", 0, 1), ("a", 2, 3), ("c", 0, 1)]


def test_a_point_that_one_node_could_hold_is_not_spread(members):
    a, *_ = members
    a.crew.book("first", needs(3))
    assert a.crew.book("second", needs(2)) is None


def test_of_two_that_book_the_same_cores_unknowingly_the_second_takes_others(members):
    a, b, c = members
    c.crew.book("full", needs(4))
    a.crew.exchange()
    wide = a.crew.book("wide", needs(6))
    assert seats(wide)[4:] == [("b", 0), ("b", 1)]
    assert seats(b.crew.book("narrow", needs(2))) == [("b", 2), ("b", 3)]


def test_room_that_was_taken_since_the_offer_is_not_booked(members):
    a, b, _ = members
    a.crew.book("all", needs(12))
    assert b.resources.free().cores == 4
    assert b.crew.book("late", needs()) is None
    a.resources.give_back("all")
    for member in (a, b):
        member.crew.exchange()
    assert [node.cores for node in b.resources.free().nodes] == [4, 4, 4]


def test_ranks_share_devices_by_their_fractions(members):
    ranks = members[0].crew.book("halves", needs(4, gpus=0.5)).placement["ranks"]
    assert [rank["variables"]["CUDA_VISIBLE_DEVICES"] for rank in ranks] == ["0", "1", "0", "1"]


def test_a_crew_is_idle_only_from_when_its_last_work_is_seen_to_have_ended(members):
    a, b, _ = members
    b.crew.book("serial", needs())
    a.crew.exchange()
    b.resources.give_back("serial")
    b.crew.exchange()
    ended = time.monotonic()
    a.crew.exchange()
    seen = time.monotonic()
    a.crew.exchange()
    assert ended <= a.crew.worked <= seen


def test_a_node_removes_the_session_folder_of_a_guest_that_has_left(members, monkeypatch, tmp_path):
    a, b, _ = members
    monkeypatch.setattr(marks, "MEMORY_FOLDER", str(tmp_path))
    left, other = (Path(private_folder(str(tmp_path), suffix)) for suffix in ("-wide", "-other"))
    a.crew.book("wide", needs(12))
    b.crew.exchange()
    assert left.exists()
    a.resources.give_back("wide")
    for member in (a, b):
        member.crew.exchange()
    assert (left.exists(), other.exists()) == (False, True)


def test_a_worker_that_is_gone_holds_nothing(project, members):
    a, b, _ = members
    a.crew.book("all", needs(12))
    project.ledger.fleet.leave(a.settings.id)
    b.crew.exchange()
    assert [node.cores for node in b.resources.free().nodes] == [4, 4]


def test_a_node_counts_once_while_its_dead_worker_is_still_listed(members):
    a, b, _ = members
    b.crew.exchange()
    a.resources.mates += b.resources.mates
    assert [node.cores for node in a.resources.total().nodes] == [4, 4, 4]


def test_one_workers_stop_reaches_the_others_even_after_it_has_left(project, members):
    a, b, _ = members
    a.shift.stop_reason = "walltime"
    a.crew.exchange()
    project.ledger.fleet.leave(a.settings.id)
    b.crew.exchange()
    assert b.stops == ["walltime"]


def test_nothing_of_a_crew_outlasts_its_workers(project, members):
    def keys():
        return project.ledger.endpoint.client().keys("*:crew:*")

    members[0].shift.stop_reason = "idle"
    members[0].crew.exchange()
    assert len(keys()) == 2
    for member in members:
        project.ledger.fleet.leave(member.settings.id)
    assert not keys()
