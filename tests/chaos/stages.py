"""The user's code of a study in three stages. Each result is signed, and has the signatures of what it drew on."""

import os
import time

import sweepery

NAMES = ("first", "second", "third")
GROUP, SIDES = 4, 2  # a group has this many points of the first stage, and each feeds this many of the second


def _sign(journal, seconds):
    run = int.from_bytes(os.urandom(6))
    with open(journal, "ab", buffering=0) as file:
        file.write(b"%d\n" % run)
    time.sleep(seconds)
    return run


def first(group, member, journal, seconds):
    return {"run": _sign(journal, seconds), "seen": 0}


def second(source, side, journal, seconds):
    return {"run": _sign(journal, seconds), "seen": source["run"]}


def third(rows, log):
    return {"run": _sign(log, 0), "seen": sum(map(int, rows["run"]))}


def submit(groups, journal, seconds):
    app = sweepery.App()
    one, two, three = (app.task(each).options(name=each.__name__, priority=0) for each in (first, second, third))
    firsts = one.sweep(group=range(groups), member=range(GROUP), journal=journal, seconds=seconds)
    seconds = two.sweep(source=sweepery.result_of(firsts), side=range(SIDES))
    three.sweep(rows=sweepery.table_of(seconds, by=["group"]), log=journal)


def retry(name, index):
    sweepery.App().batch(name).retry(where=f"_index == {index}")


def sources(name, index):
    """What a point draws on, worked out without the ledger."""
    if name == "third":
        return [("second", each) for each in range(index * GROUP * SIDES, (index + 1) * GROUP * SIDES)]
    return [("first", index // SIDES)] if name == "second" else []


def users(name, index):
    """The points that draw on it."""
    if name == "first":
        return [("second", index * SIDES + side) for side in range(SIDES)]
    return [("third", index // (GROUP * SIDES))] if name == "second" else []
