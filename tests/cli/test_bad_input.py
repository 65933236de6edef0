import re
import shlex
import sys
from pathlib import Path

import pytest

from support.projects import Project
from sweepery.cli.main import COMMANDS, sweepery
from sweepery.cli.run_flags import SECTIONS
from sweepery.tasks.recipes.options import NAMES

MANUAL = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
DOCUMENTED = ["run", "wait", "results", "plot", "status", "errors", "logs", "debug", "retry", "cancel", "delete", "set"]
DOCUMENTED += ["worker"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("bad")) as made:
        made.write("sim.py", "def f(alpha, beta=1): return alpha\ndef two(a, b): pass")
        made.write("stock.py", "import celery\n@celery.Celery().task\ndef f(a): pass")
        yield made


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "Say first what to run"),
        ("alpha=1", "Say first what to run"),
        ("sin.py:f alpha=1", "Did you mean 'sim.py'"),
        ("sim.py:f alpah=1", "Did you mean 'alpha'"),
        ("sim.py:f beta=1", "needs a value for 'alpha'"),
        ("sim.py:f alpha=", "alpha="),
        ("sim.py:f --alpha 1", "takes no dashes: alpha=VALUES"),
        ("echo a=1 b=2", "--command 'echo {a} {b}'"),
        ("stock.py:f a=1", "plain Celery app"),
        ("sim.py:f --command true", "Give one of them"),
        ("sim.py:f alpha=1 --detach -j 2", "cannot honour -j"),
        ("sim.py:f alpha=1 --detach -o t.csv", "cannot honour -o"),
        ("sim.py:f alpha=1 --input sim.py", "only with --command"),
        ("sim.py:f alpha=1 --backend slurm", "only with --spawn"),
        ("sim.py:f alpha=1 --after-failure run", "only with --after"),
        ("sim.py:f alpha=1 --after absent", "no batch 'absent'"),
        ("sim.py:f alpha=1 --spawn 2 --backend slurn", "slurm"),
        ("sim.py:f alpha=1 -o absent/t.csv", "does not exist"),
        ("sim.py:f alpha=1 --format parquet", "cannot be printed"),
        ("sim.py:f alpha=1 --collate sim.py:two", "takes one argument"),
        ("sim.py:f alpha=1 --collate=", "does not name a function"),
        ("sim.py:f alpha=1 --time-limit 30", "ambiguous"),
        ("sim.py:f alpha=1 --memory 999T -j 1", "this machine has"),
        ("sim.py:f alpha=1 --gpus nan", "gpus must be"),
        ("sim.py:f alpha=1 --verify 2 --compare roughly", "a tolerance"),
        ("sim.py:f alpha=1 --backfill beta=1,2", "takes one value"),
        ("sim.py:f alpha=1 -j -1", "0 or more"),
    ],
)
def test_run_refuses_with_the_cause_and_submits_nothing(folder, line, cause):
    done = folder.run("sweepery", "run", *shlex.split(line), status=2)
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert not done.stdout
    assert not folder.app.batches()


def test_looking_in_the_wrong_folder_leaves_no_home(project):
    assert "which does not exist" in project.run("sweepery", "status").stdout
    assert "nor a folder above it" in project.run("sweepery", "status", env={"SWEEPERY_HOME": ""}).stdout
    assert "There is no batch 'f'" in project.run("sweepery", "results", "f", status=2).stderr
    assert not project.home.exists()


def test_help_has_examples_and_imports_nothing_heavy(project):
    script = f"""
import sys
from sweepery.cli.main import sweepery
for name in {DOCUMENTED}:
    sweepery.main([name, "--help"], standalone_mode=False)
print(sorted(sys.modules.keys() & {{"redis", "celery", "numpy", "rich", "msgpack"}}))
"""
    text = project.run(sys.executable, "-c", script).stdout
    assert text.count("Examples:") == len(DOCUMENTED)
    assert text.endswith("[]\n")


@pytest.mark.parametrize("command", DOCUMENTED)
def test_the_examples_parse_and_the_manual_names_every_flag(command):
    assert command in COMMANDS
    found = sweepery.get_command(None, command)
    for line in re.findall(rf"sweepery {command}\b(.*)", found.help.partition("Examples:")[2]):
        found.make_context(command, shlex.split(line))
    flags = [flag for param in found.params for flag in param.opts if flag.startswith("-")]
    assert [flag for flag in flags if not re.search(rf"{flag}[` ]", MANUAL)] == []


def test_every_option_of_a_task_has_a_flag():
    assert set(NAMES) <= {flag.name for flags in SECTIONS.values() for flag in flags}
