"""A size for each point, and max_running, from the sweep to the running point."""

import os
import signal
import time

import pytest

import sweepery
from support.projects import Project
from support.waiting import until
from sweepery.tasks.batches.status import Status


def threads(x=0):
    return int(os.environ["OMP_NUM_THREADS"])


def sizes(batch):
    stored = batch._stored
    return list(stored.ledger.sizes.page(stored.refresh(), 0))


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("node")) as project:
        project.worker(slots=4, memory=4 * 2**30, gpus=["5", "7"])
        yield project


def test_each_point_runs_with_its_own_cores_and_devices_and_the_parameter_is_only_a_column(node):
    def seen(**others):
        return {"threads": threads(), "devices": os.environ["CUDA_VISIBLE_DEVICES"], "others": len(others)}

    table = node.app.task(seen, cores="{n}", gpus=lambda n: n // 2).sweep(n=[1, 4]).wait().to_pandas()
    assert table[["n", "threads", "devices", "others"]].values.tolist() == [[1, 1, "", 0], [4, 4, "5,7", 0]]


def test_each_point_has_its_own_time_limit(node):
    def rest(seconds):
        time.sleep(1)
        return sweepery.current().deadline - time.time()

    short, long = node.app.task(rest, time_limit="{seconds}s").sweep(seconds=[0.3, 500]).wait()
    assert "time_limit of 300ms" in str(short.error) and 400 < long.value < 500


def test_memory_grows_from_each_points_own(node):
    def fill(megabytes):
        return len(b"x" * 150 * 2**20)

    batch = node.app.task(fill, memory="{megabytes}M", max_memory="1G").sweep(megabytes=[120, 600]).wait()
    assert batch.to_pandas()[["_state", "_attempts"]].values.tolist() == [["done", 2], ["done", 1]]


def test_a_command_takes_placeholders_in_its_flags(node):
    done = node.run(
        "sweepery", "run", "--command", "printenv OMP_NUM_THREADS", "n=1,3", "--cores", "{n}", "--format=csv"
    )
    assert [line.split(",")[:2] for line in done.stdout.splitlines()[1:]] == [["1", "1"], ["3", "3"]]
    assert "not used" not in done.stderr


def test_a_stage_sizes_its_points_by_upstream_parameters(node):
    first = node.app.task(lambda n: 0, name="first").sweep(n=[1, 3])
    assert node.app.task(threads, name="second", cores="{n}").sweep(x=sweepery.result_of(first)).values() == [1, 3]


def test_status_names_the_points_that_fit_no_worker_while_the_others_run(node):
    batch = node.app.task(threads, name="unfit", cores="{n}").sweep(n=[1, 5000, 2, 9000])
    until(lambda: batch.counts()["done"] == 2)
    assert Status.read(node.ledger, batch._stored.refresh()).notes == [
        "No worker can take point 1 (n=5000, x=0) or 1 other: it needs 5000 cores, and the worker has 4."
    ]
    assert "size=per point" in node.run("sweepery", "status", "unfit").stdout
    with pytest.raises(sweepery.InputError, match=r"Point 1 \(n=5000, x=0\) of unfit needs 5000 cores"):
        batch.wait(workers=2)


def test_sizes_outlive_export_and_import(node):
    batch = node.app.task(threads, name="sent", cores="{n}", queue="nowhere").sweep(n=[3, 1, 2])
    node.run("sweepery", "export", "sent", "sent.sweepery")
    node.run("sweepery", "import", "sent.sweepery", "--name", "came")
    assert sizes(node.app.batch("came")) == sizes(batch)
    assert node.app.batch("came").retry().wait(workers=3).values() == [3, 1, 2]


def test_a_sweep_sizes_the_points_that_it_asks_for_and_leaves_the_others(node):
    task = node.app.task(threads, name="resized", queue="nowhere")
    task.options(cores=2).sweep(x=[1, 2])
    task.options(cores="{x}").sweep(x=[1, 3])
    task.options(cores=4).sweep(x=[5])
    assert [size.cores for size in sizes(node.app.batch("resized"))] == [1, 2, 3, 4]
    batch = task.options(cores=2, queue="celery").sweep(x=[1, 2, 3, 5])
    assert batch.values() == [2] * 4 and not batch._stored.refresh().varied


@pytest.mark.parametrize("ranks", [2, "{x}"])
def test_a_sweep_says_when_finished_points_ran_with_other_ranks(node, capsys, ranks):
    task = node.app.task(threads, name=f"reranked-{ranks}")
    task.sweep(x=[1, 2]).wait()
    task.options(ranks=ranks).sweep(x=[1, 2])
    assert "2 finished points ran with other ranks" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cores": "{x}"}, "For x=0, cores must be a whole number of 1 or more, not 0"),
        ({"ranks": lambda x: x + 0.5}, "For x=2, ranks must be a whole number"),
        ({"memory": "{x}"}, "For x=2, memory '2' is ambiguous"),
        ({"gpus": lambda x: 2 // x}, "For x=0, the function for gpus failed: ZeroDivisionError"),
        ({"time_limit": lambda x: x + 1, "soft_time_limit": 2}, "For x=0, soft_time_limit must not be longer"),
        ({"memory": "{x}G", "max_memory": "1G"}, "For x=2, max_memory=1G needs a smaller memory"),
        ({"cores": "{y}"}, "cores='{y}' names 'y', which is not among the parameters: x"),
        ({"cores": lambda size: size}, "The function for cores names 'size'"),
        ({"cores": "{2*x}"}, "has braces that are no placeholder"),
        ({"cores": lambda *all: 1}, "must take parameters by name"),
    ],
)
def test_a_bad_size_is_refused_by_name_and_nothing_is_stored(node, options, message):
    with pytest.raises(sweepery.InputError, match=message):
        node.app.task(threads, name="refused", **options).sweep(x=[2, 0])
    assert "refused" not in [header.name for header in node.ledger.headers()]


def test_a_stream_refuses_a_size_for_each_point(node):
    with pytest.raises(sweepery.InputError, match="cannot honour cores for each point"):
        list(node.app.task(threads, name="flow", cores="{x}").stream([{"x": 1}]))


def hold(x, folder):
    with open(f"{folder}/{x}", "w") as file:
        file.write(str(os.getpid()))
    until(lambda: os.path.exists(f"{folder}/../open"))


def test_set_changes_max_running_and_the_same_sweep_leaves_it_so(node, tmp_path):
    (folder := tmp_path / "started").mkdir()
    task = node.app.task(hold, max_running=1)
    batch = task.sweep(x=range(6), folder=str(folder))
    until(lambda: os.listdir(folder))
    assert "max_running=1 holds" in node.run("sweepery", "status", "hold").stdout and batch.counts()["running"] == 1
    node.run("sweepery", "set", "hold", "--max-running", 3)
    until(lambda: len(os.listdir(folder)) == 3)
    task.sweep(x=range(6), folder=str(folder))
    assert batch._stored.refresh().max_running == batch.counts()["running"] == 3
    assert "options  max_running=3" in node.run("sweepery", "status", "hold").stdout
    (tmp_path / "open").touch()
    assert batch.wait().counts()["done"] == 6


def test_a_worker_that_is_cut_off_kills_only_the_points_that_count_for_a_limit(project, tmp_path):
    (folder := tmp_path / "started").mkdir()
    project.worker(env={"SWEEPERY_LEASE_SECONDS": 3})
    limited = project.app.task(hold, name="limited", max_running=1).sweep(x="limited", folder=str(folder))
    free = project.app.task(hold, name="free").sweep(x="free", folder=str(folder))
    until(lambda: len([each for each in folder.iterdir() if each.read_text()]) == 2)
    pids = {each.name: each.read_text() for each in folder.iterdir()}
    server = project.ledger.endpoint.client().info("server")["process_id"]
    os.kill(server, signal.SIGSTOP)
    try:
        until(lambda: not os.path.exists(f"/proc/{pids['limited']}"))
        assert os.path.exists(f"/proc/{pids['free']}")
    finally:
        os.kill(server, signal.SIGCONT)
    (tmp_path / "open").touch()
    assert limited.wait().counts()["done"] == free.wait().counts()["done"] == 1


def test_a_local_worker_widens_for_a_trial(project, monkeypatch):
    monkeypatch.setattr("sweepery.workers.base.resources.machine_cores", lambda: 4)
    space = sweepery.search({"x": sweepery.integer(2, 3)}, 2)
    batch = project.app.task(threads, cores="{x}", minimize="result").sweep(space)
    assert sorted(batch.wait(workers=1, timeout=90).values()) == [2, 3]


def test_a_local_wait_refuses_a_point_that_is_made_later_and_does_not_fit(project):
    trials = project.app.task(threads, minimize="result").sweep(sweepery.search({"x": sweepery.uniform(0, 1)}, 1))
    stage = project.app.task(lambda trial: 0, name="wide", cores="{n}").sweep(trial=sweepery.result_of(trials), n=5000)
    with pytest.raises(sweepery.InputError, match="of wide needs 5000 cores"):
        stage.wait(workers=1, timeout=90)


def test_an_idle_worker_leaves_when_a_search_has_outgrown_it(project):
    space = sweepery.search({"x": sweepery.integer(2, 9)}, 3)
    trials = project.app.task(threads, cores="{x}", minimize="result").sweep(space)
    project.app.task(lambda trial: 0, name="later").sweep(trial=sweepery.result_of(trials))
    worker = project.worker(slots=1, idle_seconds=1)
    until(lambda: worker.process.poll() is not None, "the worker to leave", 50)
    assert (len(trials), trials.counts()["pending"]) == (1, 3)
