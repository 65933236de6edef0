import pickle
from types import SimpleNamespace

import pytest

from sweepery.tasks.base.blobs import BlobFolder
from sweepery.tasks.programs.command import Command


class Attempt:
    """The runner's side of one attempt."""

    seed, attempt, index, deadline, stopping, on_terminal = 1234, 1, 7, None, False, False
    placement = None

    def __init__(self, folder, blobs):
        folder.mkdir(parents=True)
        self.dir, self.folder, self.blobs = folder, str(folder), blobs
        self.checkpoint_path = folder.parent / "checkpoint"
        self.callback = self.memory = None

    def on_stop(self, callback):
        self.callback = callback

    def note_memory(self, size):
        self.memory = size


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A submitter's folder, with ways to write files in it and to run commands from it."""
    folder = tmp_path / "it's my" / "project"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    blobs = BlobFolder(tmp_path / "blobs")
    attempts = []

    def write(name, text):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)
        return path

    def stage(command, **options):
        return pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(Command(command, **options))).stage(blobs)))

    def point(staged, **params):
        attempts.append(Attempt(tmp_path / "points" / str(len(attempts)), blobs))
        return staged.run(params, attempts[-1])

    def run(command, params=None, **options):
        return point(stage(command, **options), **(params or {}))

    def left():
        return sorted(str(path.relative_to(attempts[-1].dir)) for path in attempts[-1].dir.rglob("*"))

    return SimpleNamespace(folder=folder, write=write, stage=stage, point=point, run=run, left=left, attempts=attempts)
