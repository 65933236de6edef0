import importlib.util
import os
import random
import sys
import time

import optuna
import pytest

import sweepery
from support import mpi
from support.waiting import until
from sweepery.tasks.base.objectives import Objective
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.search.pruning import MOST_RIVALS, Judge, Record

LOSS = Objective("loss", is_maximized=False)


def train(x):
    try:
        for step in range(1, 10):
            sweepery.report(step, loss=x + 1 / step, twice=2 * step)
    except Exception:
        return "swallowed"
    return {"loss": x + 0.1, "whole": True}


def steps_pruned(batch):
    return batch.to_pandas()["_pruned"].fillna(0).tolist()


def run_judge(judge, index, curve, cohort=""):
    """The step at which the curve is pruned, or None."""
    judge.begin(index, cohort, next(iter(curve)), None)
    step = next((step for step, value in curve.items() if judge.gives_up(step, value)), None)
    judge.end(is_pruned=step is not None, value=curve[step or max(curve)])
    return step


@pytest.mark.parametrize("isolate", [False, True])
def test_a_pruned_point_is_done_with_its_last_report_as_its_result(task, isolate):
    def check(result):
        return result["whole"]

    options = {"minimize": "loss", "prune": "asha", "max_running": 1, "validate": check, "isolate": isolate}
    batch = task(train, **options).sweep(x=[1, 2, 0]).wait()
    assert batch.values() == [{"loss": 1.1, "whole": True}, {"loss": 3, "twice": 2}, {"loss": 0.1, "whole": True}]
    assert steps_pruned(batch) == [0, 1, 0]
    assert batch.curves().groupby("x")["step"].max().to_dict() == {0: 9, 1: 9, 2: 1}


def test_a_pruned_point_is_never_the_best(task):
    def overfitting(x):
        sweepery.report(1, loss=x)
        return {"loss": 100}

    batch = task(overfitting, minimize="loss", prune="asha", max_running=1).sweep(x=[1, 2]).wait()
    assert batch[1].value == {"loss": 2} and batch.best().index == 0


def test_points_that_run_together_are_compared_with_each_other(task, tmp_path):
    def meeting(x, folder):
        until(lambda: x == 0 or os.path.exists(f"{folder}/0"))
        try:
            sweepery.report(1, loss=x)
        finally:
            open(f"{folder}/{x}", "w").close()
        until(lambda: os.path.exists(f"{folder}/1"))
        return x

    batch = task(meeting, minimize="loss", prune="asha", stack=1).sweep(x=[0, 1], folder=str(tmp_path)).wait()
    assert steps_pruned(batch) == [0, 1]


def test_an_optuna_pruner_travels_to_the_workers(task):
    pruner = optuna.pruners.ThresholdPruner(lower=0.3)
    assert steps_pruned(task(train, minimize="loss", prune=pruner).sweep(x=[0, 1]).wait()) == [4, 0]


def test_a_task_that_relies_on_celery_is_pruned_too(task):
    pruner = optuna.pruners.ThresholdPruner(lower=0.3)
    batch = task(train, minimize="loss", prune=pruner, autoretry_for=(Exception,)).sweep(x=0).wait()
    assert steps_pruned(batch) == [4]


def test_a_time_limit_holds_for_a_point_that_keeps_reporting(task):
    def endless(x):
        for step in range(1, 10**9):
            sweepery.report(step, loss=x)

    assert task(endless, time_limit=0.5).sweep(x=1).wait()[0].error.startswith("Timeout")


@pytest.mark.parametrize(
    "change", [{"prune": None}, {"minimize": "twice"}, {"prune": optuna.pruners.ThresholdPruner(lower=0.1)}]
)
def test_pruning_counts_as_code(task, change):
    pruned = task(train, minimize="loss", prune=optuna.pruners.ThresholdPruner(lower=0.3))
    assert steps_pruned(pruned.sweep(x=0).wait()) == steps_pruned(pruned.sweep(x=0)) == [4]
    with pytest.raises(sweepery.CodeChangedError, match="prun"):
        pruned.options(**change).sweep(x=0)


def test_a_point_that_starts_over_is_no_rival_any_more(task, tmp_path):
    def changing(x, folder):
        sweepery.report(1, loss=9 if x == 0 and os.path.exists(f"{folder}/worse") else x)
        return 0

    sweepable = task(changing, minimize="loss", prune="asha", max_running=1)
    batch = sweepable.sweep(x=[1, 0], folder=str(tmp_path)).wait()
    (tmp_path / "worse").touch()
    assert steps_pruned(batch.retry("x == 0").wait()) == [0, 1]
    assert steps_pruned(sweepable.sweep(x=0.5, folder=str(tmp_path)).wait()) == [0]


def test_a_warm_runner_forgets_hundreds_of_rivals_that_start_over(project, tmp_path):
    def changing(x, folder):
        loss = 1000 - x if os.path.exists(f"{folder}/worse") else -x
        sweepery.report(1, loss=loss)
        return loss

    project.worker(slots=1)
    sweepable = project.app.task(changing, minimize="loss", prune="asha")
    batch = sweepable.sweep(x=range(400), folder=str(tmp_path)).wait()
    (tmp_path / "worse").touch()
    assert batch.retry("x >= 0").wait().values() == [1000 - x for x in range(400)]


def test_reports_without_the_objective_draw_a_warning(task, capsys):
    task(train, minimize="error", prune="median").sweep(x=[1, 2]).wait()
    assert "No report had 'error'" in capsys.readouterr().err


def test_a_batch_of_one_point_draws_its_warning_too(task, capsys):
    task(lambda x: {"loss": x}, minimize="loss", prune="asha").sweep(x=1).wait()
    assert "ended without a report" in capsys.readouterr().err


def test_a_missing_extra_is_named_before_anything_is_submitted(task, pool, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *more: None if name == "optuna" else find(name, *more)
    )
    sweepable, before = task(train, minimize="loss", prune="asha"), len(pool.ledger.headers())
    with pytest.raises(sweepery.InputError, match=r"pip install 'sweepery\[search\]'"):
        sweepable.sweep(x=1)
    assert len(pool.ledger.headers()) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prune": "asha"}, "Add minimize="),
        ({"prune": "ahsa", "minimize": "a"}, "Did you mean 'asha'"),
        ({"prune": optuna.pruners.MedianPruner, "minimize": "a"}, "an Optuna pruner such as"),
        ({"prune": "asha", "minimize": "a,b"}, "there are several"),
        ({"prune": "asha", "minimize": "a", "verify": 2}, "combined with verify"),
        ({"minimize": "a", "maximize": "a"}, "Both"),
        ({"minimize": True}, "a result column"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(options, cause):
    with pytest.raises(sweepery.InputError, match=cause):
        Options.parse(options)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("is_maximized", [False, True])
@pytest.mark.parametrize(
    ("ours", "make"),
    [
        ("asha", lambda: optuna.pruners.SuccessiveHalvingPruner(1, 3)),
        ("median", optuna.pruners.MedianPruner),
        (None, optuna.pruners.HyperbandPruner),
        (None, lambda: optuna.pruners.PatientPruner(optuna.pruners.MedianPruner(), 1)),
    ],
)
def test_the_verdicts_are_those_of_optuna_itself(ours, make, is_maximized):
    objective, draw = Objective("loss", is_maximized), random.Random(0)
    judge, found, expected = Judge(objective, ours or make()), [], []
    study = optuna.create_study(study_name="sweepery", direction=objective.direction, pruner=make())
    for index in range(40):
        level = draw.random()
        curve = {step: level + draw.random() / 2 for step in range(1, 12)}
        found.append(run_judge(judge, index, curve))
        trial = study.ask()
        step = next((step for step in curve if trial.report(curve[step], step) or trial.should_prune()), None)
        study.tell(trial, state=optuna.trial.TrialState.PRUNED) if step else study.tell(trial, curve[11])
        expected.append(step)
    assert found == expected and len(set(found)) > 2


def test_asha_counts_in_first_steps():
    judge = Judge(LOSS, "asha")
    assert run_judge(judge, 0, {100: 5, 200: 4, 300: 1}) is None
    assert run_judge(judge, 1, {100: 4, 200: 9, 300: 2}) == 300


def test_a_resumed_point_is_not_judged_again_at_the_rungs_that_it_passed():
    judge = Judge(LOSS, "asha")
    judge.begin(0, "", 1, None)
    assert not judge.gives_up(1, 5)
    stored, other = judge.record(), Judge(LOSS, "asha")
    assert run_judge(other, 1, {1: 1, 2: 1, 3: 1}) is None
    other.begin(0, "", 2, stored)
    assert [other.gives_up(2, 4), other.gives_up(3, 3)] == [False, True]


def test_points_of_other_cohorts_are_no_rivals():
    judge = Judge(LOSS, "asha")
    assert [run_judge(judge, at, {1: at}, cohort) for at, cohort in enumerate("aba")] == [None, None, 1]


def test_a_pruner_sees_a_bounded_number_of_trials():
    class Counting(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            self.seen = len(study.get_trials(deepcopy=False))
            return False

    judge = Judge(LOSS, pruner := Counting())
    for index in range(MOST_RIVALS + 50):
        run_judge(judge, index, {1: 0})
    assert pruner.seen == MOST_RIVALS


def command(pool, task, text, **options):
    name = task(train).given["name"]
    return pool.app.command(text, shell=True, name=name, **options)


def test_a_program_reports_through_its_file(pool, task, capsys):
    lines = r"""'{{"step": 1, "a": -nan, "inf": Inf}}\n\nnonsense\n{{"step": 2.0, "a": 3}}'"""
    batch = command(pool, task, f"printf {lines} >> $SWEEPERY_REPORT; echo {{x}}").sweep(x=[1, 2]).wait()
    assert batch.curves(where="x == 1").fillna(-1)[["step", "a", "inf"]].values.tolist() == [
        [1, -1, float("inf")],
        [2, 3, -1],
    ]
    assert "were left out of the curves" in capsys.readouterr().err
    assert "nonsense" in batch[0].log and not os.listdir(batch[0].dir)


@pytest.mark.parametrize("redirection", ["", "true; exec > log 2> log;"])
def test_a_pruned_program_is_ended(pool, task, redirection):
    pool.write("slow.py", "import os, time, sweepery\nsweepery.report(7, loss=1, pid=os.getpid())\ntime.sleep(600)")
    pruner = optuna.pruners.ThresholdPruner(upper=0)
    text = f"{redirection} {sys.executable} slow.py {{x}}; true"
    batch = command(pool, task, text, minimize="loss", prune=pruner).sweep(x=1).wait()
    assert steps_pruned(batch) == [7]
    until(lambda: not os.path.exists(f"/proc/{batch[0].value['pid']}/cwd"), "the program to end")


def test_a_pruned_mpi_job_ends_with_the_last_report_of_rank_0(project):
    mpi.need_mpi()
    project.worker(env=mpi.VARIABLES)

    def parallel(x):
        from mpi4py import MPI

        sweepery.report(1, loss=x, rank=MPI.COMM_WORLD.rank)
        until(lambda: x == 0, timeout=600)
        return {"loss": x}

    batch = project.app.task(parallel, ranks=2, minimize="loss", prune="asha").sweep(x=[0, 1]).wait()
    assert batch.values() == [{"loss": 0}, {"loss": 1, "rank": 0}] and batch.curves()["rank"].tolist() == [0, 0]


def test_each_search_of_an_mpi_function_is_pruned_by_itself(project):
    mpi.need_mpi()
    project.worker(env=mpi.VARIABLES)

    def parallel(x, level, mesh):
        sweepery.report(1, loss=level)
        time.sleep(1)
        return {"loss": level}

    sweepable = project.app.task(parallel, ranks=2, minimize="loss", prune="asha", max_running=1)
    batch = sweepable.sweep(sweepery.search({"x": sweepery.uniform(0, 1)}, 1), level=[0, 5], mesh={"n": 1}).wait()
    assert batch.values() == [{"loss": 0}, {"loss": 5}] and steps_pruned(batch) == [0, 0]


def test_a_failed_mpi_job_is_no_finished_rival(project):
    mpi.need_mpi()
    project.worker(env=mpi.VARIABLES)

    def parallel(x):
        sweepery.report(1, loss=x)
        raise ValueError("diverged")

    batch = project.app.task(parallel, ranks=2, minimize="loss", prune="median").sweep(x=1).wait()
    record = Record.decode(project.ledger.curves.trials(batch._stored.id, None, 1, 0).trials[0])
    assert (batch[0].error, record.state) == ("ValueError: diverged", optuna.trial.TrialState.FAIL)


def test_a_pruned_mpi_job_runs_again_when_a_file_that_it_read_changes(project, monkeypatch):
    mpi.need_mpi()
    monkeypatch.chdir(project.folder)
    project.worker(env=mpi.VARIABLES)

    def parallel(x):
        with open("level.txt") as file:
            loss = x + int(file.read())
        sweepery.report(1, loss=loss)
        until(lambda: x == 0, timeout=600)
        return {"loss": loss}

    sweepable = project.app.task(parallel, ranks=2, minimize="loss", prune="asha", max_running=1, if_changed="rerun")
    for level in (10, 200):
        project.write("level.txt", str(level))
        assert sweepable.sweep(x=[0, 1]).values() == [{"loss": level}, {"loss": level + 1}]


def test_the_outputs_of_a_pruned_mpi_job_come_back_from_scratch(project):
    mpi.need_mpi()
    project.worker(env=mpi.VARIABLES)

    def parallel(x):
        for name in ("field.h5", "other"):
            (sweepery.current().dir / name).touch()
        sweepery.report(1, loss=x)
        until(lambda: x == 0, timeout=600)
        return {"loss": x}

    sweepable = project.app.task(parallel, ranks=2, minimize="loss", prune="asha", max_running=1, scratch=["*.h5"])
    assert [os.listdir(point.dir) for point in sweepable.sweep(x=[0, 1]).wait()] == [["field.h5"]] * 2


def test_xarray_shows_which_points_were_pruned(task):
    batch = task(train, minimize="loss", prune=optuna.pruners.ThresholdPruner(lower=0.3)).sweep(x=[0, 1]).wait()
    assert batch.to_xarray()["loss"].coords["_pruned"].fillna(0).values.tolist() == [4, 0]


def test_a_stage_says_that_it_draws_on_pruned_points(task, pool, capsys):
    models = task(train, minimize="loss", prune=optuna.pruners.ThresholdPruner(lower=0.3)).sweep(x=[0, 1])
    count = pool.app.task(lambda rows: int(rows["_pruned"].notna().sum())).options(name="count")
    assert count.sweep(rows=sweepery.table_of(models)).values() == [1]
    assert "also draws on the pruned points" in capsys.readouterr().err


def test_a_run_that_is_parsed_again_keeps_its_curve(pool, task):
    text = """echo '{{"step": 1, "y": '{x}'}}' >> $SWEEPERY_REPORT"""
    assert command(pool, task, text, parse=lambda folder: 1).sweep(x=5).values() == [1]
    batch = command(pool, task, text, parse=lambda folder: 2).sweep(x=5)
    assert batch.values() == [2] and "did not run again" in batch[0].log
    assert batch.curves()["y"].tolist() == [5]
