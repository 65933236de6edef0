import shutil
import textwrap
from types import SimpleNamespace

import pytest

from support.needs import need
from sweepery.tasks import context
from sweepery.tasks.scripts import session


@pytest.fixture(autouse=True)
def interpreters():
    need(shutil.which("octave") and shutil.which("Rscript"), "Octave and R are not installed")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files in the working folder."""
    (folder := tmp_path / "study").mkdir()
    monkeypatch.chdir(folder)

    def write(files):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip().encode())

    return write


@pytest.fixture(scope="module")
def point(tmp_path_factory):
    """Lets scripts be called in this process, as they are in a runner."""
    made = SimpleNamespace(seed=7, index=0, attempt=1, deadline=None, dir=tmp_path_factory.mktemp("point"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(context, "_provider", [lambda: made])
        yield made
    while session._warm:
        session._warm.pop().close()
