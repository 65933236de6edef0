"""Which settings a runner looks at after each point."""

import pytest

from sweepery.workers.runner.leftovers.settings import Settings


@pytest.mark.parametrize(
    ("line", "watched"),
    [
        ("print(sys.argv[1], file=sys.stderr); sys.stdout.flush()", []),
        ("sys.stdout = None", ["stdout"]),
        ("sys.argv = []", ["argv"]),
        ("sys.argv[1:] = ['-v']", ["argv"]),
        ("sys.argv.append('-v')", ["argv"]),
        ("del sys.argv[1]", ["argv"]),
    ],
)
def test_streams_and_arguments_are_watched_only_where_they_may_change(tmp_path, line, watched):
    (file := tmp_path / "script.py").write_text(f"import sys\ndef f():\n    {line}\n")
    settings = Settings()
    settings.consider([str(file)], imported_by_point=False)
    assert [each.words for each in settings.watched] == watched
