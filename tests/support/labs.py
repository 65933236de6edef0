"""A user at a site: a project folder in which the real commands run, as the site's user."""

import contextlib
import json
import textwrap

import psutil

from support.projects import BIN
from support.schedulers import open_site
from support.waiting import until
from sweepery.hpc.tracking.autos import list_autos
from sweepery.hpc.tracking.pilots import list_pilots
from sweepery.tasks.base.home import Home
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server import control
from sweepery.tasks.server.endpoint import Endpoint

WORK = '''
import contextlib, os, pathlib, signal, time
import psutil, sweepery

def square(x):
    return x * x

def meet(x, count):
    """Ends only when `count` jobs are at work together."""
    pathlib.Path("met").mkdir(exist_ok=True)
    pathlib.Path("met", os.environ["SWEEPERY_JOB_NAME"]).touch()
    while len(os.listdir("met")) < count:
        time.sleep(0.2)
    seen = [(each.cmdline(), each.environ()) for each in psutil.Process().parents()[:4]]  # up to the pilot
    facts = {"job": os.environ["SWEEPERY_JOB_ID"], "folder": os.getcwd(), "seen": str(seen)}
    return {"square": x * x} | facts

def count_met(x):
    return len(list(pathlib.Path().glob("met/*")))

def gate(x):
    pathlib.Path(f"at-gate-{x}").write_text(str(os.getpid()))
    while not os.path.exists("open"):
        time.sleep(0.1)
    return x

def device(value):
    """Which GPU Slurm grants depends on the jobs of other tests."""
    return {"seen": os.environ["CUDA_VISIBLE_DEVICES"], "granted": os.environ["SLURM_JOB_GPUS"]}

def resume(x):
    """Saves when it is told to stop, and ends when it finds what it saved. With x=2, it takes the signal itself."""
    point = sweepery.current()
    saved = point.checkpoint / "saved"
    if saved.exists():
        return saved.read_text()
    caught = []  # a handler that raised could be called again while the point saves
    if x == 2:
        signal.signal(signal.SIGTERM, lambda *_: caught.append(True))
    pathlib.Path(f"at-gate-{x}").touch()
    while not (caught if x == 2 else point.stopping):
        time.sleep(0.001 if x == 2 else 0.05)
    saved.write_text(os.environ["SWEEPERY_JOB_ID"])
    return None
'''


class Lab:
    def __init__(self, site, folder_name):
        self.site = site
        self.folder = site.make_folder(site.folder / folder_name)
        self.home = self.folder / ".sweepery"
        self.write("work.py", WORK)

    @property
    def ledger(self):
        return Ledger(Endpoint(home=self.home))

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))

    def run(self, command, *arguments, status=0, env=None):
        env = {"SWEEPERY_HOME": str(self.home), **(env or {})}
        done = self.site.run([BIN / command, *arguments], env=env, cwd=self.folder, timeout=400)
        assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def submit(self, function, *arguments):
        self.run("sweepery", "run", function if ":" in function else f"work.py:{function}", *arguments, "--detach")

    def spawn(self, *arguments, **how):
        return self.run("hpc-spawn", *self.site.spawn_options, *arguments, **how)

    def rows(self, batch):
        return json.loads(self.run("sweepery", "wait", batch, "-j", "0", "--format", "json").stdout)

    def pilots(self):
        return json.loads(self.run("hpc-spawn", "status", "--json").stdout)

    def reach(self, state, count=1):
        """Wait until that many pilots are in this state, and return them. It needs the home to be this user's."""

        def found():
            pilots = [each for each in list_pilots(ledger) if each.state == state]
            return len(pilots) >= count and pilots

        ledger = self.ledger
        return until(found, f"{count} pilots to be {state}")

    def await_auto(self, condition, what):
        ledger = self.ledger
        return until(lambda: next(filter(condition, list_autos(ledger)), None), what)

    def await_file(self, name):
        until((self.folder / name).exists, name)

    def await_empty_queue(self):
        until(lambda: not self.site.live_jobs(), "the queue to empty")

    def job_processes(self):
        """All that this project's jobs have running."""
        found = ((each, each.info["environ"] or {}) for each in psutil.process_iter(["environ"]))
        return [each for each, env in found if env.get("SWEEPERY_HOME") == str(self.home) and "SWEEPERY_JOB_ID" in env]


@contextlib.contextmanager
def open_lab(backend, monkeypatch, folder_name="study", **options):
    with open_site(backend, **options) as site:
        for name in ("PATH", "XDG_CONFIG_HOME"):
            monkeypatch.setenv(name, site.env[name])
        lab = Lab(site, folder_name)
        try:
            yield lab
        finally:
            (lab.folder / "open").touch()
            for path in site.root.glob("state/*.fault"):
                path.unlink()
            if lab.home.exists():
                if lab.job_processes() or site.live_jobs() or list(lab.home.glob("logs/auto-*")):
                    site.print_queue()  # a job that never started has no log
                    lab.run("hpc-spawn", "cancel", status=None)
                for log in sorted(lab.home.glob("logs/**/*.log"))[:8]:  # pytest shows them if the test failed
                    print(f"==> {log.name}\n{log.read_text()[-3000:]}")
                if not (in_job := (lab.home / "server/job.json").exists()):
                    with contextlib.suppress(AssertionError):
                        until(lambda: not lab.job_processes(), timeout=40)
                if in_job or site.user:
                    lab.run("sweepery", "server", "stop")
                else:
                    control.stop(Home(lab.home))
