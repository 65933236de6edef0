"""Claims from a batch whose points each have a size."""

import heapq
import random

import pytest

from support.ledger.desk import ROOM, offsets_of
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.shapes import Room
from sweepery.tasks.ledger.sizes import PointSize


def room(cores, **more):
    return ROOM | {"cores": cores} | more


def ranks(*counts):
    return [PointSize(ranks=count) for count in counts]


def claimed(desk, free, total=None, worker="w", **more):
    """The indices that a worker gets."""
    lease = desk.claim(worker, free=free, total=total or free, **more).get("lease")
    return lease and [lease["page"] * PAGE + offset for offset in offsets_of(lease["runs"])]


@pytest.fixture(autouse=True)
def workers(desk):
    desk.heartbeat("w")
    desk.heartbeat("other")


def test_a_lease_has_points_of_one_size_and_tells_it(desk):
    wide = PointSize(cores=2, ranks=3, memory=2**40 // 3, time_limit=1.5)
    desk.submit("b", 4, sizes=[wide, PointSize(), wide, PointSize()], stack=10)
    first, second = desk.claim("w"), desk.claim("w")
    assert (offsets_of(first["lease"]["runs"]), first["time_limit"], first["lease"]["cores"]) == ([0, 2], 1.5, 6)
    assert first["shape"] == wide.shape(second["shape"])
    assert "time_limit" not in second and "ranks" not in second["shape"] and second["shape"]["memory"] == 0


def test_the_largest_point_that_fits_is_taken_whatever_the_sizes(desk):
    draw = random.Random(1)
    sizes = [
        PointSize(draw.randint(1, 2), draw.choice([None, 2, 3]), draw.randint(1, 3), draw.choice([0, 0.5, 1]), limit)
        for limit in draw.choices([10, 20], k=40)
    ]
    desk.submit("b", 40, sizes=sizes, stack=1)
    left, shape = dict(enumerate(sizes)), desk.header("b")["shape"]
    for _ in range(150):
        has, seconds = Room(draw.randint(1, 6), draw.randint(1, 9), draw.randint(0, 3)), draw.choice([5, 15, 25])
        fitting = [i for i, size in left.items() if has.fits(size.shape(shape)) and size.time_limit <= seconds]
        best = max(fitting, key=lambda index: left[index].pack(), default=None)
        assert claimed(desk, has.stored(), seconds_left=seconds) == (None if best is None else [best])
        left.pop(best, None)
    assert len(left) < 10


def test_a_point_on_a_later_page_is_found_behind_a_page_of_points_that_do_not_fit(desk):
    desk.submit("b", PAGE + 1, sizes=ranks(8) * PAGE + ranks(2))
    assert claimed(desk, room(4)) == [PAGE]


@pytest.mark.parametrize(
    ("size", "free", "more"),
    [
        (lambda n: PointSize(memory=n), room(1, memory=1), {}),
        (lambda n: PointSize(ranks=n), room(1), {}),
        (lambda n: PointSize(memory=n, time_limit=n), room(1), {"seconds_left": 1}),
    ],
    ids=["memory", "ranks", "time"],
)
def test_thousands_of_sizes_cost_a_claim_few_commands(desk, size, free, more):
    desk.submit("b", 5000, sizes=[size(n) for n in range(1, 5001)])
    desk.claim("other", free=room(0), total=room(1, memory=0), seconds_left=0)  # it indexes them, and takes none
    before = desk.redis.info("stats")["total_commands_processed"]
    assert claimed(desk, free, **more) == [0]
    assert desk.redis.info("stats")["total_commands_processed"] - before < 120


def test_a_wide_point_gets_the_room_that_narrow_ones_free_on_one_worker_only(desk):
    desk.submit("b", 6, sizes=ranks(1) * 6, stack=1)
    assert claimed(desk, room(4)) == [0]
    desk.submit("b", 1, seen="first", layout="second", sizes=ranks(1) * 6 + ranks(4), stack=1)
    assert claimed(desk, room(3), room(4)) is None
    assert claimed(desk, room(3), room(4), "other") == [1]
    assert claimed(desk, room(4)) == [6]


def test_a_wide_point_that_waits_for_a_retry_gets_room_too(desk):
    desk.submit("b", 4, sizes=ranks(4, 1, 1, 1), stack=1)
    desk.commit(desk.claim("w")["lease"], "w", delay=5)
    assert claimed(desk, room(4)) == [1]
    desk.now += 5
    assert claimed(desk, room(3), room(4)) is None
    assert desk.claim("w", free=room(4), total=room(4))["shape"]["ranks"] == 4


def test_other_batches_leave_that_room_alone(desk):
    desk.submit("wide", 2, sizes=ranks(4, 1))
    desk.now += 1
    desk.submit("narrow", 5)
    assert claimed(desk, room(3), room(4)) is None


@pytest.mark.parametrize("wide", [PointSize(ranks=9), PointSize(cores=4, gpus=1)], ids=["never fits", "lacks a GPU"])
def test_no_core_idles_for_a_point_that_cores_would_not_help(desk, wide):
    desk.submit("b", 2, sizes=[wide, PointSize()])
    assert claimed(desk, room(3), room(4, gpus=1)) == [1]


def test_no_room_is_kept_for_a_point_that_was_cancelled(desk):
    desk.submit("b", 3, sizes=ranks(4, 1, 1), stack=1)
    assert claimed(desk, room(1)) == [1]
    desk.move("b", 0, [0, 1], "p", "c")
    assert claimed(desk, room(3), room(4)) == [2]


def test_a_point_spans_nodes_if_none_could_hold_it(desk):
    desk.submit("b", 3, sizes=[*ranks(9, 6), PointSize(cores=6)])
    pilot = room(4, nodes=[room(4), room(4)])
    assert claimed(desk, pilot) == [1] and claimed(desk, pilot) is None


def test_points_that_wait_together_get_their_new_sizes_each(desk):
    desk.submit("b", 2, stack=2)
    desk.commit(desk.claim("w")["lease"], "ww")
    desk.submit("b", 0, seen="first", layout="second", sizes=ranks(8, 2), stack=2)
    assert claimed(desk, room(4)) == [1] and claimed(desk, room(4)) is None


def test_a_hedge_needs_room_for_its_own_point(desk):
    desk.submit("b", 2, sizes=ranks(4, 1), hedge=True)
    desk.claim("w")
    desk.commit(desk.claim("w")["lease"], "d")
    desk.now += 5
    assert claimed(desk, room(3), worker="other") is None
    assert desk.claim("other")["shape"]["ranks"] == 4


@pytest.mark.parametrize("cores", [8, 12, 16])
def test_a_mix_of_one_to_eight_ranks_keeps_nine_tenths_of_the_cores_booked_while_work_waits(desk, cores):
    draw = random.Random(cores)
    desk.submit("b", 160, sizes=ranks(*range(1, 9)) * 20, stack=1)
    running, started, booked, began = [], 0, 0, desk.now
    while True:
        free = cores - sum(lease["cores"] for _, _, lease in running)
        if lease := desk.claim("w", free=room(free), total=room(cores)).get("lease"):
            heapq.heappush(running, (desk.now + draw.randint(30, 90), started := started + 1, lease))
        elif started == 160:
            break
        else:
            ends, _, lease = heapq.heappop(running)
            booked, desk.now = booked + (cores - free) * (ends - desk.now), ends
            desk.commit(lease, "d")
    assert booked / (cores * (desk.now - began)) >= 0.9
