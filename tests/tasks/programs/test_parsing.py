"""The option `parse`. Each program notes its runs in a file."""

import pytest

import sweepery
from support.waiting import until
from sweepery.tasks.errors import CodeChangedError, InputError


def number(folder):
    return {"y": int((folder / "out.txt").read_text())}


def doubled(folder):
    return {"y": 2 * int((folder / "out.txt").read_text())}


def misspelt(folder):
    (folder / "litter").touch()
    return {"y": int((folder / "oops.txt").read_text())}


def listing(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


class Solver:
    def __init__(self, project, folder):
        self.app, self.name, self.log = project.app, folder.name[-60:], folder / "runs"
        self.log.touch()

    def sweep(self, *args, **options):
        return self.submit(*args, **options).wait(workers=0)

    def submit(self, parse, x=(1, 2), script="echo {x} > out.txt", **options):
        command = f"printf . >> {self.log}; {script}"
        program = self.app.command(command, shell=True, name=self.name, parse=parse, **options)
        return program.sweep(x=list(x))

    @property
    def runs(self):
        return len(self.log.read_text())


@pytest.fixture
def solver(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Solver(pool, tmp_path)


def ys(batch):
    return [point.value and point.value["y"] for point in batch]


def test_the_parser_gets_files_output_and_templates(solver, tmp_path):
    (tmp_path / "in").write_text("x={x}")
    batch = solver.sweep(listing, [1], "echo a > b; echo '{not json'", templates=["in:cfg"])
    assert batch[0].value == listing(batch[0].dir) == {"b": "a\n", "stdout.txt": "{not json\n", "cfg": "x=1"}


def test_a_programs_own_stdout_file_is_left_alone(solver):
    assert solver.sweep(listing, [1], "echo {x} > stdout.txt; echo lost")[0].value == {"stdout.txt": "1\n"}


def test_a_changed_parser_runs_no_program(solver):
    for parse, expected in [(number, [1, 2]), (doubled, [2, 4]), (number, [1, 2]), (doubled, [2, 4])]:
        assert ys(batch := solver.sweep(parse)) == expected
    assert solver.runs == 2
    assert (batch[1].dir / "out.txt").read_text() == "2\n"
    assert len(list(batch[1].dir.parent.glob("1-*"))) == 2


@pytest.mark.parametrize("parsers", [[misspelt], [number, misspelt, misspelt]])
def test_a_mended_parser_runs_no_program(solver, parsers):
    for parse in parsers:
        batch = solver.sweep(parse)
    assert "oops.txt" in batch[0].error
    batch = solver.sweep(doubled)
    assert (ys(batch), solver.runs) == ([2, 4], 2)
    assert not (batch[0].dir / "litter").exists()


def test_a_program_that_failed_runs_again(solver, tmp_path):
    script = f"echo {{x}} > out.txt; test -d {tmp_path}/mended"
    assert ys(solver.sweep(number, script=script)) == [None, None]
    (tmp_path / "mended").mkdir()
    assert (ys(solver.sweep(doubled, script=script)), solver.runs) == ([2, 4], 4)


def test_a_changed_template_is_changed_code(solver, tmp_path):
    def sweep(text, parse, **options):
        (tmp_path / "in").write_text(text)
        return solver.sweep(parse, script="cp cfg out.txt", templates=["in:cfg"], **options)

    sweep("{x}", number)
    with pytest.raises(CodeChangedError, match="template cfg changed"):
        sweep("{x}0", doubled)
    assert (ys(sweep("{x}0", doubled, if_changed="rerun")), solver.runs) == ([20, 40], 4)


def test_a_failed_parse_does_not_keep_the_run_of_another_program(solver):
    solver.sweep(misspelt)
    assert (ys(solver.sweep(number, script="echo {x}0 > out.txt")), solver.runs) == ([10, 20], 4)


def test_a_changed_marked_file_runs_the_program(solver, tmp_path):
    (data := tmp_path / "data").write_text("3")
    solver.sweep(number, [sweepery.file(data)], "cp {x} out.txt")
    data.write_text("40")
    assert (ys(solver.sweep(doubled, [sweepery.file(data)], "cp {x} out.txt")), solver.runs) == ([80], 2)


def test_starting_over_runs_the_program(solver):
    solver.sweep(number)
    batch = solver.sweep(doubled)
    batch.retry("x == 2")
    assert (ys(batch.wait(workers=0)), solver.runs) == ([2, 4], 3)


def test_keep_leaves_what_the_old_parser_gave(solver):
    solver.sweep(number)
    assert ys(solver.sweep(doubled, [1, 2, 3], if_changed="keep")) == [1, 2, 6]


def test_a_worker_apart_from_the_home_parses_again(tmp_path, monkeypatch, pool):
    (ticket := tmp_path / "ticket").write_bytes(pool.ledger.endpoint.ticket())
    ticket.chmod(0o600)
    monkeypatch.chdir(tmp_path)
    solver = Solver(pool, tmp_path)
    apart = {"SWEEPERY_TICKET": ticket, "SWEEPERY_HOME": tmp_path / "apart"}
    worker = pool.worker(env=apart, queues=["apart"])
    try:
        for parse, expected in [(misspelt, [None] * 2), (number, [1, 2]), (doubled, [2, 4]), (number, [1, 2])]:
            assert ys(batch := solver.sweep(parse, queue="apart")) == expected
    finally:
        worker.end()
    assert solver.runs == 2
    assert not list(batch._stored.store.folder.glob("points/*"))


def test_a_function_cannot_be_parsed(pool):
    with pytest.raises(InputError, match="parse reads a program's files"):
        pool.app.task(parse=number)(lambda x: x).sweep(x=[1])


@pytest.mark.parametrize("old", [number, misspelt])
def test_a_running_program_outlasts_a_change_of_parser(solver, tmp_path, old):
    script = f"until test -d {tmp_path}/go; do sleep 0.05; done; echo {{x}} > out.txt"
    solver.submit(old, [3], script)
    until(lambda: solver.runs, "the program")
    batch = solver.submit(doubled, [3], script)
    (tmp_path / "go").mkdir()
    assert (ys(batch.wait(workers=0)), solver.runs) == ([6], 1)


def test_the_whole_folder_comes_back_from_scratch(solver):
    solver.sweep(number, scratch=True)
    assert (ys(solver.sweep(doubled, scratch=True)), solver.runs) == ([2, 4], 2)


def test_a_later_stage_runs_again_after_a_new_parser(solver):
    later = solver.app.task(lambda row: row["y"] + 100).options(name="later")
    stage = later.sweep(row=sweepery.result_of(solver.sweep(number))).wait(workers=0)
    solver.submit(doubled)
    assert ([point.value for point in stage.wait(workers=0)], solver.runs) == ([102, 104], 2)


def test_debug_runs_only_the_parser(solver, pool):
    solver.sweep(misspelt, [1])
    assert "oops.txt" in pool.run("sweepery", "debug", solver.name, 0, status=1, input="").stderr
    assert solver.runs == 1


def test_a_new_parser_does_not_see_what_the_old_one_wrote_in_a_subfolder(solver):
    def littering(folder):
        (folder / "out/a/extra").write_text("100")

    def total(folder):
        return {"y": sum(int(path.read_text()) for path in folder.glob("out/a/*"))}

    script = "mkdir -p out/a; echo {x} > out/a/v"
    solver.sweep(littering, script=script)
    assert (ys(solver.sweep(total, script=script)), solver.runs) == ([1, 2], 2)


def test_parsing_again_replaces_the_parsers_reports_and_keeps_the_programs(solver):
    def old(folder):
        sweepery.report(0, old=5)

    def new(folder):
        sweepery.report(1, new=6)

    def curve(parse):
        script = """for i in 1 2; do echo '{"step": '$i', "loss": {x} }' >> $SWEEPERY_REPORT; done; echo 1 > out.txt"""
        rows = solver.sweep(parse, [7], script).curves().drop(columns=["x", "_index"])
        return [row.dropna().to_dict() for _, row in rows.iterrows()]

    programs = [{"step": 1, "loss": 7}, {"step": 2, "loss": 7}]
    assert curve(number) == programs
    assert curve(old) == [{"step": 0, "old": 5}, *programs]
    assert curve(new) == [programs[0] | {"new": 6}, programs[1]]
    assert curve(doubled) == programs
    assert solver.runs == 1
