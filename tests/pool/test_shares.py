"""Owners on one real worker. Slot time is measured from outside, by watching how many points of each are running."""

import itertools
import json
import math
import os
import time

import pytest

import sweepery
from support.projects import Project
from support.waiting import until
from sweepery.pool.shares import set_share

SLOTS = 8


def nap(i, seconds, meet=None):
    began = time.monotonic()
    if meet:
        os.mkdir(f"{meet}/{i}")
        while len(os.listdir(meet)) < SLOTS:
            time.sleep(0.02)
    time.sleep(seconds)
    return [began, time.monotonic()]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("shares")) as made:
        made.worker(slots=SLOTS)
        yield made


@pytest.fixture
def sweep(site, tmp_path):
    made = []

    def sweep(owner, count, seconds, meet=None, **options):
        app = sweepery.App(home=site.home, owner=owner)
        made.append((app, app.task(nap).options(**options).sweep(i=range(count), seconds=seconds, meet=meet)))
        return made[-1][1]

    # Deleting a batch ends its runners, and whoever started the next ones would be in debt for that.
    sweep("warm", SLOTS, 0.1, meet=str(tmp_path), stack=1).wait(workers=0).delete()
    made.pop()[0].close()
    yield sweep
    for app, batch in made:
        batch.delete()  # a cancelled one would be collated
        app.close()
    until(lambda: not any(each.running for each in site.ledger.pool.shares().values()))


def done(batch, count):
    until(lambda: batch.counts()["done"] >= count, f"{count} points of {batch.owner}/{batch.name}")


def spans(batch):
    """Of the points that are done."""
    begun = batch[: batch.counts()["done"] + 2 * SLOTS]
    return sorted(point.value for point in begun if point.state == "done")


def most_at_once(spans):
    return max(sum(began <= moment < ended for began, ended in spans) for moment, _ in spans)


def ratio_while_both_wait(first, second, count):
    """Of their slot times, from now until `first` has done `count` more points."""
    goal, samples = first.counts()["done"] + count, []
    while not samples or samples[-1][1]["done"] < goal:
        samples.append((time.monotonic(), first.counts(), second.counts()))
        assert all(counts["pending"] for counts in samples[-1][1:])
        time.sleep(0.02)  # the sampling interval
    ours, theirs = (
        sum((later[0] - sample[0]) * sample[side]["running"] for sample, later in itertools.pairwise(samples))
        for side in (1, 2)
    )
    return ours / theirs if theirs else math.inf


@pytest.mark.parametrize(("seconds", "other_seconds"), [(0.3, 0.75), (0.75, 0.3)])
def test_shares_of_three_to_one_get_slot_time_within_a_tenth_of_that(site, sweep, seconds, other_seconds):
    large, small = f"large-{seconds}-{other_seconds}", f"small-{seconds}-{other_seconds}"
    set_share(site.ledger, large, 3)
    second, first = sweep(small, 1000, other_seconds), sweep(large, 1000, seconds)
    done(first, 2 * SLOTS)  # nothing is pre-empted, so the earlier one keeps its first slots for a while
    ratio = ratio_while_both_wait(first, second, int(48 / seconds))
    assert ratio == pytest.approx(3, rel=0.1)


def test_an_idle_owners_share_goes_to_the_rest_and_is_not_saved_up(site, sweep):
    set_share(site.ledger, "idle", 1)
    sweep("idle", 1, 0.01, name="earlier").wait(workers=0)
    busy = sweep("busy", 1000, 0.4)
    until(lambda: busy.counts()["running"] == SLOTS, "the busy owner to have every slot")
    done(busy, 48)  # had the idle owner saved this up, it would take every slot for all that follows
    late = sweep("idle", 1000, 0.4)
    done(late, 1)
    ratio = ratio_while_both_wait(late, busy, 30)
    assert ratio == pytest.approx(1, rel=0.3)


def test_a_cap_holds_with_slots_free_and_with_points_that_would_be_stacked(site, sweep):
    set_share(site.ledger, "capped", 100, cap=2)
    batches = [sweep("capped", 8, 0.2, name="long"), sweep("capped", 60, 0.005, name="short")]
    assert most_at_once([span for batch in batches for span in batch.wait(workers=0).values()]) == 2


def test_an_owner_saves_up_nothing_while_capped(site, sweep):
    set_share(site.ledger, "held", 1, cap=1)
    held, free = sweep("held", 1000, 0.4), sweep("free", 1000, 0.4)
    done(free, 48)
    set_share(site.ledger, "held", 1)
    ratio = ratio_while_both_wait(held, free, 30)
    assert ratio == pytest.approx(1, rel=0.4)


@pytest.mark.parametrize("for_one_batch", [True, False])
def test_work_on_other_machines_holds_up_nobody_here(site, sweep, for_one_batch):
    owner = f"apart-{for_one_batch}"
    set_share(site.ledger, owner, 0.01)  # so that its seconds there weigh like minutes
    steady = sweep(f"steady-{for_one_batch}", 1000, 0.5)
    done(steady, 1)
    apart = sweep(owner, 10**4, 0.02, name="own", queue="own", stack=1)
    worker = site.worker(slots=1, **{"only": [apart._stored.id]} if for_one_batch else {"queues": ["own"]})
    done(apart, 50)
    # Only slots that are not the pool's cost their owner nothing.
    for each in [f"newcomer-{for_one_batch}", *[owner] * for_one_batch]:
        small = sweep(each, 1, 0, name="small")
        before = steady.counts()["done"]
        until(lambda: not small.counts()["pending"] or steady.counts()["done"] > before + 3 * SLOTS)  # noqa: B023
        assert not small.counts()["pending"]
    worker.end()


@pytest.mark.parametrize("owner", ["huge", "another"])
def test_a_small_batch_is_not_stuck_behind_a_huge_one(sweep, owner):
    huge = sweep("huge", 10**7, 0.2, name=f"beside-{owner}")
    done(huge, SLOTS)
    small = sweep(owner, 10, 0.2, name="small")
    submitted = time.monotonic()
    last = spans(small.wait(workers=0))[-1][0]
    overtaking = sum(submitted < began < last for began, _ in spans(huge))
    assert overtaking <= 5 * SLOTS
    done(huge, huge.counts()["done"] + 1)  # it was in the running all along


def test_priority_changed_while_running_holds_from_the_next_claim(sweep):
    early = sweep("ranked", 1000, 0.2, name="early", priority=3)
    late = sweep("ranked", 3 * SLOTS, 0.2, name="late")
    done(early, 2 * SLOTS)
    assert late.counts()["pending"] == len(late)
    late.set_priority(0)
    changed = time.monotonic()
    last = spans(late.wait(workers=0))[-1][0]
    done(early, early.counts()["done"] + 1)
    assert sum(changed < began < last for began, _ in spans(early)) <= 2 * SLOTS  # those claimed at either end


def test_priority_takes_nothing_from_another_owner(sweep):
    pushy, modest = sweep("pushy", 1000, 0.3, priority=0), sweep("modest", 1000, 0.3, priority=9)
    done(modest, SLOTS)
    assert ratio_while_both_wait(modest, pushy, 30) == pytest.approx(1, rel=0.3)


def test_the_command_sets_one_thing_at_a_time_and_lists_slot_time(site, sweep):
    site.run("sweepery", "pool", "share", "warm", "--weight", "2.5", "--cap", "7")
    site.run("sweepery", "pool", "share", "warm", "--no-cap")
    assert "from 0.01 to" in site.run("sweepery", "pool", "share", "warm", "--weight", "nan", status=2).stderr
    listed = {each["owner"]: each for each in json.loads(site.run("sweepery", "pool", "shares", "--json").stdout)}
    assert (listed["warm"]["weight"], listed["warm"]["cap"]) == (2.5, None)
    assert listed["warm"]["seconds"] >= SLOTS * 0.1
