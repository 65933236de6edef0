import re
from pathlib import Path

import pytest

from sweepery.hpc.base.profiles import Profile, load
from sweepery.tasks.errors import InputError


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "sweepery").mkdir()

    def files(project, user="", encoding="utf-8"):
        (tmp_path / "sweepery.toml").write_text(project, encoding=encoding)
        (tmp_path / "sweepery" / "profiles.toml").write_text(user)
        return tmp_path

    return files


def test_the_projects_keys_win_and_paths_are_relative_to_their_own_file(write):
    project = write(
        '[profile.big]\ntime = 01:30:00\npartition = "long"\ncelery-queues = "a, b"\nsetup = "module load x"',
        user='[profile.big]\ntime = "5m"\nqueue = "short"\nmemory = "1.5G"\naccount = 1234\ntemplate = "site.j2"',
    )
    assert load("big", project) == Profile(
        name="big",
        seconds=5400,
        queue="long",
        celery_queues=("a", "b"),
        setup=("module load x",),
        memory_bytes=3 * 2**29,
        account="1234",
        template=project / "sweepery" / "site.j2",
    )


def test_default_applies_only_when_no_profile_is_named(write):
    assert load(None, write("")) == Profile()
    project = write('[profile.default]\ncores = 4\n[profile.gpu]\ngpus = 1\nbackend = "Slurm"')
    assert load(None, project).cores == 4
    assert load("gpu", project) == Profile(name="gpu", gpus=1, backend="slurm")
    with pytest.raises(InputError, match=r"no \[profile\.gpus\].*Did you mean 'gpu'"):
        load("gpus", project)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(write, encoding):
    assert load(None, write('[profile.default]\rcores = 2\r\nfolder = "/é"\r\n', encoding=encoding)).folder == "/é"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('memroy = "4G"', "no key 'memroy'. Did you mean 'memory'?"),
        ("memory = 4096", "is ambiguous"),
        ("time = 90", "is ambiguous"),
        ('cores = "4"', "whole number without quotes"),
        ("cores = true", "whole number"),
        ('auto = "no"', "true or false"),
        ('backend = "slrum"', "Did you mean 'slurm'?"),
        ('queue = "a"\npartition = "b"', "means the same"),
        ('folder = "~/work"', "absolute path"),
        ("id_pattern = '\\d+'", "exactly one group"),
        ("id_pattern = '('", "not a regular expression"),
        ("time = 2h", "line 2"),
        ("cores =\xa04", "no-break spaces"),
        ("[cluster]", "'cluster' is outside any profile"),
    ],
)
def test_a_mistake_is_named_with_its_file(write, line, message):
    project = write(f"[profile.other]\n{line}")
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        load(None, project)
    assert str(project / "sweepery.toml") in str(caught.value)


def test_the_documented_profiles_load(write):
    page = (Path(__file__).parents[3] / "docs" / "schedulers.md").read_text()
    project = write("\n".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL)))
    assert load(None, project).backend == "slurm"
    assert load("far", project).via == "me@login.example.org"
