"""A user's folder, with a real server, real workers and the real commands."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import sweepery
from support.waiting import until
from sweepery.tasks.base.home import Home
from sweepery.tasks.server import control
from sweepery.workers.base.settings import Settings
from sweepery.workers.launch import WorkerProcess

BIN = Path(sys.executable).parent


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / ".sweepery"
        folder.mkdir(parents=True, exist_ok=True)
        self._exit = contextlib.ExitStack()

    def __enter__(self):
        self._exit.callback(lambda: self.home.exists() and control.stop(Home.find(self.home)))
        return self

    def __exit__(self, *error):
        self._exit.close()

    @functools.cached_property
    def app(self):
        app = sweepery.App(home=self.home)
        self._exit.callback(app.close)
        return app

    @property
    def ledger(self):
        return self.app.sweepery_client.ledger

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def environment(self, **more):
        return {**os.environ, "SWEEPERY_HOME": str(self.home), "PATH": f"{BIN}:{os.environ['PATH']}", **more}

    def run(self, *argv, status=0, env=None, **how):
        """Run a command to its end. `status=None` accepts any."""
        how = {"cwd": self.folder, "capture_output": True, "text": True, "timeout": 200} | how
        done = subprocess.run(list(map(str, argv)), env=self.environment(**env or {}), **how)
        assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def start(self, *argv, env=None, **how):
        """Start a command in a process group that ends with the project."""
        how = {"cwd": self.folder, "text": True, "stdin": subprocess.DEVNULL, "process_group": 0} | how
        process = self._exit.enter_context(
            subprocess.Popen(list(map(str, argv)), env=self.environment(**env or {}), **how)
        )

        @self._exit.callback
        def end():
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)

        return process

    def worker(self, slots=2, env=None, **settings):
        """Start a worker, and return it once the ledger knows it."""
        self.ledger.open()
        settings = Settings(slots=slots, **{"grace_seconds": 5} | settings)
        argv = (
            "env",
            *(f"{name}={value}" for name, value in (env or {}).items()),
            sys.executable,
            "-P",
            "-m",
            "sweepery.workers.main",
        )
        worker = WorkerProcess(self.ledger, settings, argv=argv)
        self._exit.callback(worker.end)
        until(lambda: any(each.id == settings.id for each in self.ledger.workers()), "the worker")
        return worker


class Pool(Project):
    def __enter__(self):
        super().__enter__()
        self.standing = self.worker()
        return self
