"""Where a submission's paths lead once its home is somewhere else."""

import shutil

import pytest

from sweepery.tasks.base.home import Home
from sweepery.tasks.base.places import Move, Place
from sweepery.tasks.errors import InputError


@pytest.fixture(params=["format 2", "format 1"])
def place(request, tmp_path):
    """Submitted from `a/case`, with the code `a/sim.py`."""
    (tmp_path / "a/case").mkdir(parents=True)
    (tmp_path / "a/sim.py").touch()
    Home(tmp_path / "a/.sweepery").ensure()
    home = str(tmp_path / "a/.sweepery") if request.param == "format 2" else None
    return Place(str(tmp_path / "a/case"), home, str(tmp_path / "a/sim.py"))


def folder_now(place, project):
    return place.move_to(Home(project / ".sweepery"))(place.folder)


def test_a_project_that_stays_has_no_move(place, tmp_path):
    assert not place.move_to(Home(tmp_path / "a/.sweepery"))


def test_a_moved_project_keeps_its_subfolder(place, tmp_path):
    (tmp_path / "a").rename(tmp_path / "b")
    assert folder_now(place, tmp_path / "b") == str(tmp_path / "b/case")


def test_a_copy_never_leads_to_the_original_even_if_it_lacks_the_files(place, tmp_path):
    shutil.copytree(tmp_path / "a/.sweepery", tmp_path / "b/.sweepery")
    assert folder_now(place, tmp_path / "b") == str(tmp_path / "b/case")


def test_a_home_that_is_moved_alone_leaves_the_points_where_they_were(place, tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "a/.sweepery").rename(tmp_path / "scratch/.sweepery")
    assert folder_now(place, tmp_path / "scratch") == place.folder


def test_a_home_that_is_reached_through_a_link_has_not_moved(place, tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "b/.sweepery").symlink_to(tmp_path / "a/.sweepery")
    assert folder_now(place, tmp_path / "b") == place.folder


def test_an_import_into_a_project_without_the_code_stays_where_it_was(place, tmp_path):
    Home(tmp_path / "b/.sweepery").ensure()
    assert folder_now(place, tmp_path / "b") == place.folder


@pytest.mark.parametrize(
    ("path", "moved"),
    [("/x/a", "/x/b"), ("/x/a/data", "/x/b/data"), ("/x/a2/data", "/x/a2/data"), ("a/data", "a/data")],
)
def test_only_paths_in_the_project_move(path, moved):
    assert Move("/x/a", "/x/b")(path) == moved


def test_a_path_through_a_link_to_the_project_moves(tmp_path):
    (tmp_path / "link").symlink_to("a")
    move = Move(str(tmp_path / "a"), str(tmp_path / "b"))
    assert move(str(tmp_path / "link/sim.py")) == str(tmp_path / "b/sim.py")


def test_a_renamed_project_is_not_made_again(tmp_path):
    (home := Home(tmp_path / "a/.sweepery")).ensure()
    (tmp_path / "a").rename(tmp_path / "b")
    with pytest.raises(InputError, match="has been moved, renamed or deleted"):
        home.folder("logs")
    assert not (tmp_path / "a").exists()
