import os

import pytest

from sweepery.tasks.programs.command import Command


@pytest.fixture
def build(tmp_path, monkeypatch):
    def make(name, text=""):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    (tmp_path / "bin").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    for name in ("solver", "other", "mpirun", "srun", "time"):
        make(name)
    return make


@pytest.mark.parametrize(
    "line",
    [
        "nice solver {n}",
        "nice -n 5 env A=1 -u B solver {n}",
        "time -p timeout -s KILL 10m solver",
        "mpirun -np {n} --bind-to core solver",
        "mpirun -n 1 other : -n 2 solver",
        "srun -J test --exclusive solver",
        "cd . && time nice solver {n} | cat",
        "true; time solver {n}",
    ],
)
def test_a_rebuilt_program_behind_a_launcher_is_a_change_of_code_except_in_format_1(build, line):
    before = Command(line, shell=";" in line or "&" in line)
    build("solver", "echo rebuilt")
    after = Command(line, shell=before.shell)
    assert [name for name, digest in after.parts().items() if before.parts()[name] != digest] == ["program solver"]
    if not before.shell:
        assert before.parts(format=1) == after.parts(format=1)


@pytest.mark.parametrize("line", ["nice other solver", "other solver", "srun -J test other"])
def test_a_programs_arguments_are_not_taken_for_programs(build, line):
    assert not {"program solver", "program test"} & Command(line).parts().keys()
