import os
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.waiting import is_gone, until
from sweepery.tasks.programs import process
from sweepery.tasks.programs.errors import ProgramError


@pytest.mark.parametrize(
    ("printed", "result"),
    [
        ("", {"stdout": ""}),
        ("a\n\n", {"stdout": "a\n"}),
        ("007\r\n", {"stdout": "007"}),
        ("[1] 3\n", {"stdout": "[1] 3"}),
        ("\\377", {"stdout": "\\xff"}),
        ('step 1\n{"a": 1, "b": [2.5]}\n\n', {"a": 1, "b": [2.5]}),
        ('50\r{"a": 1}', {"a": 1}),
        ('{"a": 1}\nbye', {"stdout": '{"a": 1}\nbye'}),
    ],
)
def test_the_result_is_the_last_lines_object_or_the_output(lab, printed, result):
    assert lab.run("printf {x}", {"x": printed}) == result


@pytest.mark.parametrize("line", ['{"a": 1', "{'a': 1}", '{"a": 1, "a": 2}', '{"a": 1} done'])
def test_a_last_line_that_only_starts_as_json_fails(lab, line):
    with pytest.raises(ProgramError, match="starts as JSON"):
        lab.run("echo {x}", {"x": line})


def test_a_failure_shows_the_status_and_the_end_of_stderr(lab, capfd):
    with pytest.raises(ProgramError, match=r"(?s)status 3\.\n991\n.*1000$") as failure:
        lab.run("echo out; seq 1000 >&2; exit 3", shell=True)
    assert failure.value.signal is None
    log = capfd.readouterr()
    assert (log.out, len(log.err.split())) == ("out\n", 1000)


@pytest.mark.parametrize(("command", "shell"), [("./sim", False), ("./sim | cat", True)])
def test_a_crash_names_its_signal(lab, command, shell):
    lab.write("sim", "#!/bin/sh\nkill -KILL $$")
    with pytest.raises(ProgramError, match="SIGKILL") as failure:
        lab.run(command, shell=shell)
    assert failure.value.signal == signal.SIGKILL


def test_a_failing_stage_fails_a_pipeline_but_losing_a_reader_does_not(lab):
    for command in ("false | cat", "false | yes | head -1"):
        with pytest.raises(ProgramError, match="status 1"):
            lab.run(command, shell=True)
    assert lab.run("yes | head -1", shell=True) == {"stdout": "y"}


def test_much_output_takes_little_memory(lab, capfd, monkeypatch):
    monkeypatch.setattr(process, "RESULT_BYTES", 2**18)
    staged = lab.stage("printf {a}; head -c 20000000 /dev/zero; printf {b}", shell=True)
    tracemalloc.start()
    try:
        assert lab.point(staged, a="", b='\n{"a": 1}') == {"a": 1}
        assert tracemalloc.get_traced_memory()[1] < 3 * 2**20
    finally:
        tracemalloc.stop()
    assert lab.point(staged, a="", b="")["stdout"].startswith("[the last 64K of 19.1M")
    with pytest.raises(ProgramError, match="JSON of more than"):
        lab.point(staged, a='x\n{"a": "', b='"}')
    assert len(capfd.readouterr().out) > 60_000_000
    assert lab.attempts[0].memory > 2**20


@pytest.mark.parametrize(("command", "shell"), [("./sim", False), ("./sim > log; echo never", True)])
def test_a_stopped_program_saves_and_resumes(lab, capfd, command, shell):
    lab.write(
        "sim",
        '#!/bin/sh\ncat "$SWEEPERY_CHECKPOINT/state" && exit\n'
        "trap 'sleep 0.2; echo saved > \"$SWEEPERY_CHECKPOINT/state\"; exit 0' TERM\n"
        "echo ready >&2; for i in $(seq 600); do sleep 0.05; done",
    )
    with ThreadPoolExecutor() as pool:
        running = pool.submit(lab.run, command, shell=shell)
        until(lambda: "ready" in capfd.readouterr().err and lab.attempts[0].callback)
        lab.attempts[0].callback()
        with pytest.raises(ProgramError, match="was stopped"):
            running.result()
    assert lab.attempts[0].callback is None
    assert lab.run("./sim") == {"stdout": "saved"}


def test_the_checkpoint_folder_is_made_only_when_mentioned(lab):
    lab.run("true")
    assert not lab.attempts[0].checkpoint_path.exists()
    assert lab.run("test -d {_checkpoint}") == {"stdout": ""}


def test_an_interrupted_point_leaves_no_process(lab):
    def interrupt(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(TimeoutError):
            lab.run("sleep 60 & echo $! > pid; sleep 0.2; kill -USR1 $PPID; wait", shell=True)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    pid = int((lab.attempts[0].dir / "pid").read_text())
    until(lambda: is_gone(pid))


def test_a_child_left_in_the_background_does_not_hold_the_point(lab):
    pid = int(lab.run("sleep 60 & echo $!", shell=True)["stdout"])
    try:
        assert not is_gone(pid)
        assert os.getpgid(pid) != os.getpgid(0)
    finally:
        os.kill(pid, signal.SIGKILL)
