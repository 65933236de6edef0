import numpy as np
import pytest

from sweepery.tasks.codec import File
from sweepery.tasks.errors import InputError
from sweepery.tasks.programs.command import Command
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.programs.placeholders import parse

AWKWARD = [
    "a  b",
    "",
    "it's",
    '"q"',
    "$(touch made)",
    "`touch made`",
    "; touch made",
    "*",
    "\\",
    "a\nb",
    "{x}",
    "é$HOME",
]


@pytest.mark.parametrize(
    ("word", "shell", "expected"),
    [
        ("{x}", False, "@"),
        ("--x={x}", False, "--x=@"),
        ("'a {x}'", False, "a @"),
        ("{x}", True, "@"),
        ("'a {x} b'", True, "a @ b"),
        ('"a {x} b"', True, "a @ b"),
        ('"it\'s {x}"', True, "it's @"),
        ("$'\\t{x}\\''", True, "\t@'"),
        ('"\\{x}"', True, "\\@"),
        ("\"$(printf %s. '{x}')\"", True, "@."),
        ('"`printf %s. {x}`"', True, "@."),
        ('"${UNSET_HERE:-{x}}"', True, "@"),
        ('"$(cat <<END\n\'{x}.\nEND\n)"', True, "'@."),
    ],
)
def test_each_value_is_one_inert_argument(lab, word, shell, expected):
    staged = lab.stage(f"printf '<%s>' {word}", shell=shell)
    for value in AWKWARD:
        assert lab.point(staged, x=value) == {"stdout": f"<{expected.replace('@', value)}>"}
        assert lab.left() == []


@pytest.mark.parametrize(
    "command", ["echo $(( {x} + 1 ))", "[[ {x} -gt 1 ]] && echo 3", "let y={x}+1; echo $y", "(( {x} )) && echo 3"]
)
def test_shell_arithmetic_takes_only_whole_numbers(lab, command):
    staged = lab.stage(command, shell=True)
    assert lab.point(staged, x=2) == {"stdout": "3"}
    with pytest.raises(ProgramError, match="whole number"):
        lab.point(staged, x="a[$(touch made)]")
    with pytest.raises(ProgramError, match="octal"):
        lab.point(staged, x="010")
    assert lab.left() == []


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("{x:.3f}", 0.5, "0.500"),
        ("{x:04d}", 7.0, "0007"),
        ("{x}", 0.1 + 0.2, "0.30000000000000004"),
        ("{x} {x:d}", True, "true 1"),
        ("{x}", np.float64(0.1), "0.1"),
        ("{x}", np.bool_(False), "false"),
        ("{x}", (1, "a", np.int64(2)), '[1, "a", 2]'),
        ("{{x}} {{{x}}}", 1, "{x} {1}"),
        ("{print $1 * {x}}", 2, "{print $1 * 2}"),
        ("{{print $1}}", 2, "{print $1}"),
        ('{"a": {"b": {x}}}', 2, '{"a": {"b": 2}}'),
        ('{{"a": {x}}}', 2, '{"a": 2}'),
        ("{{1,2},{3,{x}}}", 4, "{{1,2},{3,4}}"),
        ("${x} ${{x}} {} {a: 1} {{", 1, "${x} ${x} {} {a: 1} {"),
    ],
)
def test_placeholders_are_filled_and_other_braces_kept(text, value, expected):
    assert parse(text, "a test").fill({"x": value}) == expected


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("", {}, "empty"),
        ([], {}, "empty"),
        (None, {}, "string or a list"),
        ("no-such-program", {}, "not on PATH"),
        ("no-such-program | cat", {"shell": True}, "not on PATH"),
        ("./sim", {}, "does not exist"),
        ("notes.txt", {}, r"write \./notes.txt"),
        ("./notes.txt", {}, "chmod"),
        ("sh absent.sh", {}, "script 'absent.sh' does not exist"),
        ("A=1 true", {}, "env A=1"),
        ("echo a | cat", {}, "--shell"),
        ("echo a>b", {}, "--shell"),
        ("echo $(date)", {}, "--shell"),
        ("echo #{x}", {}, "comment"),
        ("echo 'a", {}, "closing '"),
        ("echo {x", {}, "not closed"),
        ("echo {x:.3q}", {}, "format"),
        ("echo a |", {"shell": True}, "bash cannot read"),
        ("cat <<'E'\n{x}\nE", {"shell": True}, "here-document"),
        (["echo", "a"], {"shell": True}, "one string"),
        ("true", {"inputs": ["note.txt"]}, "Did you mean 'notes.txt'"),
        ("true", {"templates": ["notes.txt:../x"]}, "not inside"),
        ("true", {"templates": ["notes.txt"], "inputs": ["notes.txt"]}, "both"),
        ("true", {"outputs": ["/x"]}, "not inside"),
    ],
)
def test_a_command_that_cannot_work_is_refused(lab, command, options, message):
    lab.write("notes.txt", "text")
    with pytest.raises(InputError, match=message):
        Command(command, **options)


def test_placeholders_and_parameters_must_agree(lab):
    lab.write("t.cfg", "{beta}")
    command = Command("echo {alpha} {_seed}", templates=["t.cfg"])
    assert command.placeholders == ["alpha", "beta"]
    assert command.check(["alpha", "beta"]) == []
    with pytest.raises(InputError, match="Did you mean 'alhpa'"):
        command.check(["alhpa", "beta"])
    with pytest.raises(InputError, match=r"template t\.cfg"):
        command.check(["alpha"])
    with pytest.raises(InputError, match=r"Write \{x\}"):
        Command("echo ${x}", shell=True).check(["x"])
    assert "x is not used" in Command("true").check(["x"])[0]
    assert "as code" in Command("sh -c 'echo {x}'").check(["x"])[0]


@pytest.mark.parametrize(
    "before", ["exec > log 2>&1;", "exec 3<&0;", "2>/dev/null", "exec {{fd}}>log;", "time -p", "command -v ls >log;"]
)
def test_a_descriptor_or_a_flag_of_the_shell_is_no_program(lab, before):
    lab.write("sim", "#!/bin/sh\n")
    assert Command(f"{before} ./sim", shell=True).name in ("sim", "bash")


def test_parameters_and_the_seed_are_in_the_environment(lab):
    lab.write("sim", '#!/bin/sh\necho "$SWEEPERY_PARAM_x $SWEEPERY_SEED $SWEEPERY_INDEX $1"')
    assert Command("./sim").check(["x"]) == []
    assert lab.run("./sim {_attempt}", {"x": "a b", "other": object()}) == {"stdout": "a b 1234 7 1"}


def test_a_marked_file_becomes_an_absolute_path(lab):
    lab.write("raw/a.txt", "content")
    assert lab.run("cat {f}", {"f": File("raw/a.txt")}) == {"stdout": "content"}
    with pytest.raises(ProgramError, match=r"file\(raw/a.txt\)"):
        lab.run("cat {f}", {"f": "raw/a.txt"})


@pytest.mark.parametrize(
    ("value", "message"), [("a\0", "NUL"), ("a" * 2**22, "template"), (object(), "no form")], ids=range(3)
)
def test_a_value_that_cannot_be_an_argument_fails_its_point(lab, value, message):
    with pytest.raises(ProgramError, match=message):
        lab.run("echo {x}", {"x": value})
