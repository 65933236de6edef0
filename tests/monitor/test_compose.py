"""docker-compose.yml. No engine is needed: each service's command and environment run as plain processes."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest
from monitor.sites import Site

from support.needs import need
from support.projects import Project
from support.servers import free_port
from support.waiting import until
from sweepery.tasks.server.program import find_program

ROOT = Path(__file__).parents[2]
PASSWORDS = {"SWEEPERY_REDIS_PASSWORD": "ledger-5ecret", "SWEEPERY_MONITOR_PASSWORD": "monitor-5ecret"}


def config(**variables):
    need(program := shutil.which("docker-compose"), "needs docker-compose on PATH")
    argv = [program, "--env-file", os.devnull, "-f", ROOT / "docker-compose.yml", "config", "--format", "json"]
    return subprocess.run(argv, env=os.environ | variables, capture_output=True, text=True, timeout=120)


def services(**variables):
    done = config(**PASSWORDS | variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]


class Container(Project):
    """A service in a folder of its own. Loopback stands in for the container's interfaces and for the name `redis`."""

    def up(self, service):
        def local(text):
            return text.replace("0.0.0.0", "127.0.0.1").replace("@redis:", "@127.0.0.1:")

        self.variables = {name: local(value) for name, value in service["environment"].items()}
        self.variables["PATH"] = f"{self.environment()['PATH']}:{Path(find_program()).parent}"
        self.log = self.folder / "output"
        with self.log.open("a") as log:
            self.process = self.start(*map(local, service["command"]), env=self.variables, stdout=log, stderr=log)
        return self

    def environment(self, **more):
        return {name: value for name, value in super().environment(**more).items() if name != "SWEEPERY_HOME"}

    def is_healthy(self, service, **variables):
        kind, line = service["healthcheck"]["test"]
        assert kind == "CMD-SHELL"
        return self.run("sh", "-c", line, env=self.variables | variables, status=None).returncode == 0


@pytest.mark.parametrize("missing", PASSWORDS)
def test_there_is_no_default_password(missing):
    done = config(**PASSWORDS | {missing: ""})
    assert done.returncode
    assert missing in done.stderr


def test_ports_are_on_loopback_and_workers_can_be_scaled():
    found = services()
    ports = {
        name: [(port["host_ip"], port["target"]) for port in each.get("ports", ())] for name, each in found.items()
    }
    assert ports == {"redis": [("127.0.0.1", 6379)], "monitor": [("127.0.0.1", 5555)], "worker": []}
    assert not {"container_name", "volumes"} & found["worker"].keys()
    assert [(each["type"], each["target"]) for each in found["redis"]["volumes"]] == [
        ("volume", found["redis"]["working_dir"])
    ]
    assert all(found[name]["depends_on"]["redis"]["condition"] == "service_healthy" for name in ("worker", "monitor"))


def test_a_password_that_would_break_the_url_is_refused(tmp_path):
    with Container(tmp_path) as redis:
        redis.up(services(SWEEPERY_REDIS_PASSWORD="a b@c", SWEEPERY_REDIS_PORT=str(free_port()))["redis"])
        assert redis.process.wait(60) == 2
        assert "use only letters" in redis.log.read_text()


def test_a_sweep_from_the_host_runs_on_workers_that_share_no_folder(tmp_path):
    redis_port, monitor_port = free_port(), free_port()
    found = services(SWEEPERY_REDIS_PORT=str(redis_port), SWEEPERY_MONITOR_PORT=str(monitor_port))
    url = {"SWEEPERY_URL": f"redis://:{PASSWORDS['SWEEPERY_REDIS_PASSWORD']}@127.0.0.1:{redis_port}/0"}
    with (
        Container(tmp_path / "redis") as redis,
        Container(tmp_path / "monitor") as monitor,
        Container(tmp_path / "worker1") as one,
        Container(tmp_path / "worker2") as two,
        Container(tmp_path / "host") as host,
    ):
        redis.up(found["redis"])
        until(lambda: redis.is_healthy(found["redis"]), "the health check")
        assert not redis.is_healthy(found["redis"], REDISCLI_AUTH="wrong")

        host.write("helper.py", "FACTOR = 10")
        host.write(
            "sim.py",
            """
            import sweepery, helper
            def f(a, b):
                (sweepery.current().dir / "out.txt").write_text(str(a))
                return a * helper.FACTOR + b
            """,
        )
        submitted = host.run("sweepery", "run", "sim.py:f", "a=1..20", "b=1,2", "--detach", env=url)
        assert "Warning" not in submitted.stderr
        shutil.rmtree(host.folder)

        redis.process.kill()
        redis.process.wait()
        redis.up(found["redis"])
        until(lambda: redis.is_healthy(found["redis"]), "Redis to come back from its volume")
        started = [monitor.up(found["monitor"]), one.up(found["worker"]), two.up(found["worker"])]
        until(lambda: "Ctrl-C" in monitor.log.read_text(), "the monitor")
        site = Site(f"http://127.0.0.1:{monitor_port}", f"sweepery:{PASSWORDS['SWEEPERY_MONITOR_PASSWORD']}")
        until(lambda: site.api("batches")[0]["settled"] and len(site.worker_names()) == 2, "both workers")

        host.folder.mkdir()
        table = host.run("sweepery", "wait", "f", "--format", "csv", env=url).stdout
        expected = [str(a * 10 + b) for a in range(1, 21) for b in (1, 2)]
        assert [row["result"] for row in csv.DictReader(io.StringIO(table))] == expected
        assert site.ask("/api/sweepery/batches/f/table.csv").body.decode().splitlines() == table.splitlines()
        assert site.ask("/api/sweepery/batches/f/points/39/files/out.txt").body == b"20"
        assert site.ask("/api/sweepery/batches", login=None).status == 401

        paths = ("/broker", "/workers", "/api/workers", f"/worker/{site.worker_names()[0]}", "/metrics")
        seen = [site.ask(path).body.decode() for path in (*paths, "/api/sweepery/batches/absent")]
        for each in (redis, *started):
            process = psutil.Process(each.process.pid)
            seen += [each.log.read_text(), *process.cmdline()]
        assert not [text for text in seen if "5ecret" in text]

        for each in started:
            each.process.terminate()
        assert [each.process.wait(60) for each in started] == [0, 0, 0]


def test_the_build_context_makes_a_whole_package(tmp_path):
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    left_out = shutil.ignore_patterns(*(rule.removeprefix("**/") for rule in rules if rule.startswith("**/")))
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=left_out)
        else:
            shutil.copy(ROOT / name, tmp_path)
    assert re.search(r"^COPY \. (\S+)\nRUN pip install .*\1$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    argv = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "out", "."]
    built = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("out/*.whl"))) as wheel:
        pages = {str(path.relative_to(ROOT / "src")) for path in (ROOT / "src/sweepery/monitor").glob("[at]*/*")}
        assert pages | {"sweepery/tasks/ledger/lua/claim.lua", "sweepery/workers/main.py"} < set(wheel.namelist())
