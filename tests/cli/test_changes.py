import pytest

import sweepery


@pytest.fixture
def batch(pool, name, tmp_path):
    """Point 2 fails until the file `mended` exists."""
    mended = str(tmp_path / "mended")

    def f(a):
        import os
        import time

        print("ran", a)
        (sweepery.current().dir / "out").touch()
        if a == 2 and not os.path.exists(mended):
            raise ValueError("two")
        return time.time()

    return pool.app.task(f).options(name=name).sweep(a=range(4)).wait()


@pytest.fixture
def unserved(pool, name):
    return pool.app.task(lambda a: a).options(name=name, queue="nobody").sweep(a=range(4))


def states(batch):
    return [point.state for point in batch]


def test_retry_runs_only_the_failed(cli, batch, name, tmp_path):
    before = batch.values(errors="ignore")
    (tmp_path / "mended").touch()
    assert "1 point to run again" in cli("retry", name).err
    assert [old == new for old, new in zip(before, batch.values(), strict=True)] == [True, True, False, True]
    assert "no point is failed or cancelled" in cli("retry", name).err


def test_retry_where_runs_done_points_again(cli, batch, name):
    before = batch.values(errors="ignore")
    cli("retry", name, "--where", "a == 0")
    after = batch.values(errors="ignore")
    assert after[0] > before[0]
    assert after[1:] == before[1:]


def test_cancel_and_retry_say_what_comes_next_and_slots_run_it(cli, unserved, name):
    assert "cancelled 2 points" in cli("cancel", name, "--where", "a >= 2").err
    assert states(unserved) == ["pending", "pending", "cancelled", "cancelled"]
    assert f"sweepery wait {name} -j N" in cli("retry", name).err
    assert "cancelled 4 points" in cli("cancel", name).err
    cli("wait", name, status=1)
    cli("retry", name, "-j", 1)
    assert unserved.values() == [0, 1, 2, 3]


def test_delete_where_drops_what_points_have_and_keeps_their_rows(cli, batch, pool, name):
    kept, dropped = batch[0].dir, batch[1].dir
    assert "2 points" in cli("delete", name, "--where", "a in (1, 2)").err
    assert states(batch) == ["done", "cancelled", "cancelled", "done"]
    assert cli("logs", name).out == "[0] ran 0\n[3] ran 3\n"
    assert (kept.exists(), dropped.exists()) == (True, False)

    cli("delete", name)
    assert not kept.exists()
    assert name not in [each.name for each in pool.app.batches()]


@pytest.mark.parametrize("command", ["delete", "cancel", "retry"])
@pytest.mark.parametrize("where", ["", "b is None", "a =="])
def test_a_bad_condition_changes_nothing(cli, unserved, name, command, where):
    cli(command, name, "--where", where, status=2)
    assert states(unserved) == ["pending"] * 4


def test_set_changes_priority_and_expiry(cli, unserved, pool, name):
    cli("set", name, "--priority", 0, "--expire-after", "1h")
    header = unserved._stored.refresh()
    assert (header.priority, round((header.expires - pool.ledger.now()) / 600)) == (0, 6)
    cli("set", name, "--expire-after", "never")
    for bad in (("--priority", 10, "--expire-after", "1h"), ("--priority", 3, "--expire-after", "5"), ()):
        cli("set", name, *bad, status=2)
    header = unserved._stored.refresh()
    assert (header.priority, header.expires) == (0, None)


@pytest.mark.parametrize("command", ["delete", "retry", "cancel", "results"])
def test_a_second_condition_does_not_replace_the_first(cli, batch, command):
    assert (
        "--where is given more than once" in cli(command, batch.name, "--where", "a > 2", "--where=a<9", status=2).err
    )
    assert states(batch) == ["done", "done", "failed", "done"]


@pytest.mark.parametrize("edited", ["z.sh", "data", "deck"])
def test_status_and_retry_name_a_programs_edited_file(cli, pool, name, edited):
    for file in ("z.sh", "data", "deck"):
        pool.write(file, "echo 1\n")
    pool.app.command("sh z.sh {x}", inputs=["data"], templates=["deck"], name=name).sweep(x=[1]).wait()
    assert cli("status", name, "--json").json["changed_files"] == []
    pool.write(edited, "echo 2\n")
    assert cli("status", name, "--json").json["changed_files"] == [edited]
    assert f"{edited} differs" in cli("status", name, "--diff").out
    assert f"differs from {edited}" in cli("retry", name, "--where", "x == 1").err
