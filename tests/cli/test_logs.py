import os
import subprocess
import sys
import time

import pytest

import sweepery
from support.waiting import until


@pytest.fixture(scope="module")
def talk(pool):
    def talk(a):
        for step in range(3 if a else 0):
            print(f"step {step} of {a}", file=sys.stderr if step == 1 else sys.stdout, flush=True)
        if a == 2:
            os._exit(7)

    return pool.app.task(talk).sweep(a=range(3)).wait()


def test_one_points_log_is_printed_as_it_is(cli, talk):
    assert cli("logs", "talk", 1).out == "step 0 of 1\nstep 1 of 1\nstep 2 of 1\n"
    assert "is done and has printed nothing" in cli("logs", "talk", 0).err


def test_a_crashed_point_has_its_output_and_its_ending(cli, talk):
    done = cli("logs", "talk", 2, "--tail", 1)
    assert done.out == "step 2 of 2\n"
    assert "point 2 failed" in done.err


def test_grep_tail_and_where_work_across_points(cli, talk):
    assert cli("logs", "talk", "--grep", "step [01]", "--tail", 1).out == "[1] step 1 of 1\n[2] step 1 of 2\n"
    assert cli("logs", "talk", "--where", "_state == 'failed'", "--tail", 9).out.count("[2]") == 3
    assert cli("logs", "talk", "--tail", 0).out == ""
    assert "no line matches" in cli("logs", "talk", "--grep", "absent").err


def test_a_pipe_gets_one_logs_bytes_and_lines_are_made_printable(cli, pool, name):
    data = b"\x1b[31mred\x1b[0m\r\n10%\r20%\x07\xff"
    pool.app.task(lambda a: os.write(1, data)).options(name=name).sweep(a=1).wait()
    assert pool.run("sweepery", "logs", name, 0, text=False).stdout == data
    assert cli("logs", name).out == "[0] red\n[0] 10%\n[0] 20%\\x07\\xff\n"


def test_follow_gives_each_line_once_from_running_points_through_retries(cli, pool, name, tmp_path):
    gate = str(tmp_path / "gate")

    def f(a):
        attempt = sweepery.current().attempt
        print(f"start {attempt}\nhalf", end="", flush=True)
        while not os.path.exists(gate):
            time.sleep(0.02)
        print(" and half")
        assert attempt > a

    pool.app.task(f).options(name=name, retries=1).sweep(a=[0, 1])
    until(lambda: cli("logs", name, "--tail", 1).out == "[0] half\n[1] half\n")
    follower = pool.start("sweepery", "logs", name, "--follow", stdout=subprocess.PIPE)
    assert [follower.stdout.readline() for _ in range(2)] == ["[0] start 1\n", "[1] start 1\n"]
    open(gate, "w").close()
    rest = sorted(follower.stdout.read().splitlines(), key=lambda line: line[:3])
    assert rest == ["[0] half and half", "[1] half and half", "[1] start 2", "[1] half and half"]
    assert follower.wait() == 0
    assert cli("logs", name, 1).out == "start 2\nhalf and half\n"


def test_follow_finds_its_place_in_a_log_that_lost_its_middle(pool, cli, name, tmp_path):
    gate = str(tmp_path / "gate")

    def f(a):
        print("\n".join(f"{line:099}" for line in range(50_000)), flush=True)
        while not os.path.exists(gate):
            time.sleep(0.02)
        print("the end")

    pool.app.task(f).options(name=name).sweep(a=1)
    until(lambda: cli("logs", name, "--tail", 1).out.endswith("49999\n"))
    follower = pool.start("sweepery", "logs", name, 0, "--follow", "--tail", 1, stdout=subprocess.PIPE)
    assert follower.stdout.readline().endswith("49999\n")
    open(gate, "w").close()
    assert follower.stdout.read() == "the end\n"
