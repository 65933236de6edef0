import shutil
import sys

import pytest

from sweepery.tasks.programs.command import Command
from sweepery.tasks.programs.errors import ProgramError

PYTHON = f"{sys.executable} -S"


@pytest.mark.parametrize("shell", [False, True])
@pytest.mark.parametrize("fate", ["kept", "edited", "absent"])
@pytest.mark.parametrize("start", ["scripts/a.py", "-m scripts.b"])
def test_a_script_runs_as_submitted_with_its_modules_and_files(lab, shell, fate, start):
    body = "import sys\nprint(helper.WORD, open(sys.argv[1]).read(), open(sys.argv[2][4:]).read())"
    files = [
        lab.write("scripts/a.py", "import helper\n" + body),
        lab.write("scripts/b.py", "from . import helper\n" + body),
        lab.write("scripts/helper.py", "WORD = 'old'"),
        lab.write("cfg.yml", "near"),
        lab.write("../far.yml", "far"),
    ]
    staged = lab.stage(f"{PYTHON} {start} cfg.yml --f=../far.yml", shell=shell)
    if fate == "edited":
        for file in files:
            file.write_text("raise SystemExit(9)")
    elif fate == "absent":
        shutil.rmtree(lab.folder.parent)
    assert lab.point(staged) == {"stdout": "old near far"}
    assert lab.left() == []


@pytest.mark.parametrize(
    "line",
    [
        'source "$(dirname "$0")/lib/k.sh"',
        'HERE=${0%/*}; . "$HERE"/lib/k.sh',
        'cd "${0%/*}"; source lib/k.sh',
        ". ./lib/deep.sh",
    ],
)
def test_what_a_shell_script_sources_is_its_code(lab, line):
    lab.write("run", f"#!/bin/bash\n{line}\necho $K")
    lab.write("lib/k.sh", '. "${BASH_SOURCE%/*}/deep.sh"')
    lab.write("lib/deep.sh", "K=2")
    staged, parts = lab.stage("./run"), Command("./run").parts()
    lab.write("lib/deep.sh", "K=3")
    assert lab.point(staged) == {"stdout": "2"}
    assert Command("./run").parts() != parts


def test_a_script_finds_what_lies_beside_it_and_keeps_what_it_writes_there(lab):
    lab.write("share/table", "42")
    lab.write("bin/sim", '#!/bin/sh\nhere=$(dirname "$0"); cat "$here/../share/table"; echo x > "$here/new"')
    assert lab.run("bin/sim") == {"stdout": "42"}
    assert lab.left() == ["new"]


def test_a_script_that_overwrites_itself_harms_no_other_point(lab):
    lab.write("sim", '#!/bin/sh\necho good; echo "exit 3" > "$0"; exit')
    staged = lab.stage("./sim")
    assert [lab.point(staged), lab.point(staged)] == [{"stdout": "good"}] * 2


def test_a_rebuilt_program_runs_from_its_stored_copy(lab):
    shutil.copy(shutil.which("echo"), "sim")
    staged = lab.stage("./sim {x}")
    assert lab.point(staged, x=1) == {"stdout": "1"}
    shutil.copy(shutil.which("false"), "sim")
    assert lab.point(staged, x=2) == {"stdout": "2"}


def test_a_program_rebuilt_during_a_point_fails_that_point(lab):
    shutil.copy(shutil.which("echo"), "sim")
    with pytest.raises(ProgramError, match="changed while this point ran"):
        lab.run("cp {new} {old}; ./sim", {"new": shutil.which("true"), "old": lab.folder / "sim"}, shell=True)


def test_a_changed_program_on_path_fails_the_point(lab, monkeypatch):
    lab.write("bin/tool", "#!/bin/sh\necho 1")
    monkeypatch.setenv("PATH", str(lab.folder / "bin"), prepend=":")
    staged = lab.stage("tool")
    assert lab.point(staged) == {"stdout": "1"}
    lab.write("bin/tool", "#!/bin/sh\necho 22")
    with pytest.raises(ProgramError, match="changed since"):
        lab.point(staged)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("./sim out.txt", {}),
        ("./sim out.txt", {"outputs": ["out.txt"]}),
        ("./sim out.txt", {"outputs": ["*.txt"]}),
        ("echo new >> out.txt", {"shell": True}),
    ],
)
def test_an_output_never_lands_on_the_submitters_file_of_that_name(lab, command, options):
    lab.write("sim", '#!/bin/sh\necho new > "$1"')
    old = lab.write("out.txt", "old\n")
    lab.run(command, **options)
    assert old.read_text() == "old\n"
    assert (lab.attempts[-1].dir / "out.txt").read_text() == "new\n"


def test_inputs_are_private_and_removed_while_outputs_stay(lab):
    lab.write("data/in.txt", "clean")
    staged = lab.stage(
        "cat data/in.txt | tee r{x}.out; echo dirt > data/in.txt", inputs="data", outputs="r{x}.*", shell=True
    )
    for x in ("1", "[2]"):
        assert lab.point(staged, x=x) == {"stdout": "clean"}
        assert lab.left() == [f"r{x}.out"]


def test_an_input_does_not_pass_for_a_declared_output(lab):
    lab.write("in.txt", "")
    with pytest.raises(ProgramError, match=r"did not write the declared output \*.txt"):
        lab.run("cat in.txt", outputs=["*.txt"])


@pytest.mark.parametrize("templates", [["c.in:c.json"], {"c.in": "c.json"}, [("c.in", "c.json")]])
def test_a_template_is_filled_in_for_each_point(lab, templates):
    lab.write("c.in", '{"a": {"b": {x:.1f}}}')
    assert lab.run("cat c.json", {"x": 2}, templates=templates) == {"a": {"b": 2.0}}
    assert lab.left() == []
    with pytest.raises(ProgramError):
        lab.run("false", {"x": 2}, templates=templates)
    assert lab.left() == ["c.json"]


def test_the_program_may_be_a_template_or_an_input(lab):
    lab.write("job.in", "#!/bin/sh\n./step {x}")
    lab.write("step", "#!/bin/sh\necho $1")
    assert lab.run("./job", {"x": 5}, templates=["job.in:job"], inputs=["step"]) == {"stdout": "5"}


def test_each_part_of_the_code_has_its_own_hash(lab):
    names = {"sim.py": "script", "helper.py": "script", "cfg": "input", "data": "input", "form": "template"}
    for name in [*names, "out"]:
        lab.write(name, "import helper")

    def command(gap=" "):
        return Command(f"{PYTHON} sim.py{gap}cfg -o out", inputs=["data"], templates=["form"])

    assert command().origin == str(lab.folder / "sim.py")
    assert command("   ").parts() == command().parts()
    assert "input out" not in command().parts()
    for name, kind in names.items():
        before = command().parts()
        lab.write(name, "import helper, os")
        assert [part for part, digest in command().parts().items() if before[part] != digest] == [f"{kind} {name}"]
