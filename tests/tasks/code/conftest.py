import os
import subprocess
import sys
import textwrap

import pytest

# What the tests' scripts import in place of an App: the two ends of a sweep, joined by files.
KIT = """
import json, os, pathlib, pickle
from sweepery.tasks.base.blobs import BlobFolder
from sweepery.tasks.code import fingerprint, package, pickling

STORE = pathlib.Path(os.environ["STORE"])
blobs = BlobFolder(STORE)

def show(function):
    found = fingerprint.fingerprint({"function": function})
    print(json.dumps([found.digest, found.parts, fingerprint.origin(function)]))

def submit(function, *arguments):
    manifest = package.pack({"function": function}, blobs, also=arguments)
    (STORE / "manifest").write_bytes(manifest)
    (STORE / "arguments").write_bytes(pickling.dumps(arguments))

def run():
    function = package.unpack((STORE / "manifest").read_bytes(), blobs)["function"]
    value = function(*pickle.loads((STORE / "arguments").read_bytes()))
    (STORE / "result").write_bytes(pickling.dumps(value))
    return value

def result():
    return pickle.loads((STORE / "result").read_bytes())
"""
RUNNER = """
import kit, sys, traceback
try:
    print(repr(kit.run()))
except Exception:
    sys.exit(traceback.format_exc())
"""


class Project:
    """A user's folder, and fresh interpreters in it."""

    def __init__(self, root):
        self.folder, self.store, library = root / "project", root / "store", root / "site-packages"
        self.folder.mkdir()
        library.mkdir()
        (library / "kit.py").write_text(KIT)
        self.environment = {**os.environ, "STORE": str(self.store), "PYTHONPATH": str(library)}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self.environment["OPENBLAS_NUM_THREADS"] = "1"

    def write(self, files):
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"))
            for cached in path.parent.glob(f"__pycache__/{path.stem}.*"):
                cached.unlink()

    def python(self, *arguments, fails=False, stdin=None, executable=sys.executable, **environment):
        done = subprocess.run(
            [executable, *map(textwrap.dedent, arguments)],
            cwd=self.folder,
            env=self.environment | environment,
            input=stdin,
            text=True,
            capture_output=True,
            timeout=120,
        )
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return (done.stderr if fails else done.stdout).strip()

    def run(self, *, fails=False):
        return self.python("-P", "-c", RUNNER, fails=fails)

    def remove_sources(self):
        for path in [*self.folder.rglob("*.py"), *self.folder.rglob("*.pyc")]:
            path.unlink()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def here(project, monkeypatch):
    """The project as this process's working folder. Calling it forgets the modules imported from there."""

    def forget():
        for name, module in list(sys.modules.items()):
            if str(project.folder) in repr(getattr(module, "__spec__", None)):
                del sys.modules[name]

    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield forget
    forget()
