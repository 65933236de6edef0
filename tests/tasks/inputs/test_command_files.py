import pytest

from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs.command_files import read_commands

TEXT = "#!/bin/sh\n\n  echo {a} é # why\n  # a comment \\\n./sim \\\n  -n 1\necho \\\\\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_lines_become_commands(tmp_path, encoding, line_end):
    (path := tmp_path / "jobs").write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert read_commands(str(path)) == ["echo {a} é # why", "./sim   -n 1", "echo \\\\"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "holds no command"),
        ("a\nb \\\n", "line 2 ends with a backslash"),
        ("a\n#DISBATCH BARRIER\nb\n", "line 2 is a directive"),
        ("for i in 1 2; do\n  a $i\ndone\n", "line 1 .* is part of a longer command"),
    ],
)
def test_what_cannot_run_line_by_line_is_refused(tmp_path, text, message):
    (path := tmp_path / "jobs").write_text(text)
    with pytest.raises(InputError, match=message):
        read_commands(str(path))


def test_a_line_that_only_sets_up_is_mentioned(tmp_path, capsys):
    (path := tmp_path / "jobs").write_text("cd a && ./sim\nmodule load gcc\n./sim\n")
    read_commands(str(path))
    assert "line 2 (module load gcc) does nothing for the others" in capsys.readouterr().err
