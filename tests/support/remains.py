"""What a stream has stored."""

from support.files import paths_under
from support.waiting import until


def keys(project):
    found = project.ledger._connection.read(lambda redis: redis.keys(f"{project.ledger._connection.prefix}b*"))
    return sorted(key.decode().removeprefix(project.ledger._connection.prefix) for key in found)


def stored_files(project):
    return [path for path in paths_under(project.home / "batches", project.home / "results") if not path.is_dir()]


def assert_nothing_is_left(project):
    assert project.app.batches() == []
    until(lambda: not keys(project) and not stored_files(project), "the stream's remains to go")
