import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.servers import output
from sweepery.tasks.base.home import Home
from sweepery.tasks.errors import InputError


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path):
    monkeypatch.setenv("SWEEPERY_HOME", str(tmp_path / "h"))


def test_the_home_is_the_argument_else_the_variable_else_the_nearest_upward_else_here(tmp_path, monkeypatch):
    inner = tmp_path / "project" / "inner"
    inner.mkdir(parents=True)
    monkeypatch.chdir(inner)
    assert Home.find("given").path == inner / "given"
    assert Home.find().path == tmp_path / "h"
    monkeypatch.delenv("SWEEPERY_HOME")
    monkeypatch.setattr("sweepery.tasks.base.home.NAME", ".home-of-this-test")
    assert Home.find().path == inner / ".home-of-this-test"
    assert not list(inner.iterdir())
    (inner.parent / ".home-of-this-test").mkdir()
    assert Home.find().path == inner.parent / ".home-of-this-test"


def test_racers_make_one_private_home_with_one_id():
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: Home.find().id, range(8)))
    path = Home.find().path
    assert json.loads((path / "home.json").read_text()) == {"format": 2, "id": ids.pop()}
    assert not ids
    assert path.stat().st_mode & 0o777 == 0o700
    assert (path / ".gitignore").read_text() == "*\n"


def test_a_readable_folder_is_closed_and_its_gitignore_kept():
    home = Home.find()
    home.path.mkdir(0o755)
    (home.path / ".gitignore").write_text("mine")
    assert home.folder("a", "b").is_dir()
    assert home.path.stat().st_mode & 0o777 == 0o700
    assert (home.path / ".gitignore").read_text() == "mine"


@pytest.mark.parametrize("mode", [0o770, 0o702, 0o1777])
def test_a_home_that_others_can_write_is_refused_and_left_alone(mode):
    home = Home.find()
    home.path.mkdir()
    home.path.chmod(mode)
    with pytest.raises(InputError, match="chmod 700"):
        home.ensure()
    assert not list(home.path.iterdir())


@pytest.mark.parametrize(
    ("content", "words"), [('{"format": 3}', "newer Sweepery"), ("", "damaged"), ("[]", "damaged")]
)
def test_a_home_that_cannot_be_understood_is_refused(content, words):
    home = Home.find()
    (home.folder() / "home.json").write_text(content)
    with pytest.raises(InputError, match=words):
        home.ensure()


def test_a_file_is_not_a_home():
    Home.find().path.touch()
    with pytest.raises(InputError, match="not a folder"):
        Home.find().ensure()


def test_making_an_endpoint_imports_no_redis_and_touches_nothing(tmp_path):
    code = (
        "import sys, sweepery.cli.server, sweepery.tasks.server.endpoint as e\n"
        "e.Endpoint().environment(); print('redis' in sys.modules)"
    )
    assert output([sys.executable, "-c", code]) == "False"
    assert not list(tmp_path.iterdir())
