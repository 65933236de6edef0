"""Streams on a Redis that goes back in time. Putting every key back as it was is what losing its log's end does."""

from support.remains import assert_nothing_is_left
from sweepery.tasks.batches import changes
from sweepery.tasks.streams import outcome
from sweepery.tasks.streams.tally import Tally


def snapshot(project):
    script = "local all = {} for _, k in ipairs(redis.call('KEYS', 'sweepery:*')) do "
    script += "all[#all + 1] = k all[#all + 1] = redis.call('DUMP', k) end return all"
    return project.ledger.endpoint.client().eval(script, 0)


def go_back(project, earlier):
    script = "for _, k in ipairs(redis.call('KEYS', 'sweepery:*')) do redis.call('DEL', k) end "
    script += "for i = 1, #ARGV, 2 do redis.call('RESTORE', ARGV[i], 0, ARGV[i + 1]) end"
    client = project.ledger.endpoint.client()
    client.eval(script, 0, *earlier)
    client.client_kill_filter(_type="pubsub")  # as a restart does, which is how idle workers learn to look again


def test_outcomes_are_neither_repeated_nor_skipped(project, capfd):
    project.worker(env={"SWEEPERY_LEASE_SECONDS": "5"})
    items = ({"x": x, "pad": bytes([x % 256]) * (70_000 if x % 7 == 0 else 1)} for x in range(180))
    found = []
    for each in project.app.task(lambda x, pad: (x, pad)).stream(items, window=12):
        assert each.value == (each.index, each.params["pad"]), each
        found.append(each.index)
        if len(found) % 60 == 10:
            earlier = snapshot(project)
        elif len(found) % 60 == 40:
            go_back(project, earlier)
    assert sorted(found) == list(range(180))
    assert_nothing_is_left(project)
    said = capfd.readouterr().err
    assert "Connection to broker lost" in said and "DeprecationWarning" not in said


def test_points_forgotten_at_each_step_of_handing_them_over_come_out_once_and_whole(project, monkeypatch):
    steps = [(outcome, "read"), (outcome, "_add_failures_and_logs"), (changes, "free")]
    append, earlier, forgotten_at = Tally.append, [], []

    def remember_and_append(account, rows):
        earlier[:] = snapshot(project)
        return append(account, rows)

    def forgetting(module, name):
        plain = getattr(module, name)

        def step(*args):
            if name not in forgotten_at:
                forgotten_at.append(name)
                go_back(project, earlier)
            return plain(*args)

        monkeypatch.setattr(module, name, step)

    project.worker(slots=1, env={"SWEEPERY_LEASE_SECONDS": "5"})
    monkeypatch.setattr(Tally, "append", remember_and_append)
    for module, name in steps:
        forgetting(module, name)
        found = project.app.task(lambda x: print("at", x) or -x).stream(range(3), window=1)
        assert [(each.value, each.log) for each in found] == [(-x, f"at {x}\n") for x in range(3)]
    assert forgotten_at == [name for _, name in steps]
