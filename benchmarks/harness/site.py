"""A fresh working folder with a home, its server, and workers."""

import contextlib
import itertools
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import sweepery
from harness.plan import SLOTS, check, timed, until
from sweepery.tasks.base.home import Home, write_private
from sweepery.tasks.ledger import scripts
from sweepery.tasks.server import control, route
from sweepery.workers.base.settings import Settings
from sweepery.workers.launch import WORKER, WorkerProcess

BIN = Path(sys.executable).parent
SLOW_MICROSECONDS = 500


def run_command(folder: Path, *argv: object) -> tuple[float, str]:
    """The seconds that one of our commands takes in `folder`, and what it prints."""
    seconds, done = timed(
        lambda: subprocess.run(
            [BIN / str(argv[0]), *map(str, argv[1:])],
            cwd=folder,
            env=os.environ | {"SWEEPERY_HOME": str(folder / ".sweepery")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    )
    check(done.returncode == 0, f"`{' '.join(map(str, argv))}` ended with {done.returncode}: {done.stderr[-2000:]}")
    return seconds, done.stdout


class Site:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.home = folder / ".sweepery"
        self.environment = os.environ | {"SWEEPERY_HOME": str(self.home)}
        self.app = sweepery.App(home=self.home)
        self.ledger = self.app.sweepery_client.ledger
        self.workers: list[WorkerProcess] = []
        self._numbers = itertools.count()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            undo.callback(control.stop, Home.find(self.home))
            undo.callback(self.app.close)
            undo.callback(self.end_workers)
            self.ledger.open()
            self.redis = self.ledger.endpoint.client()
            self.redis.config_set("slowlog-log-slower-than", SLOW_MICROSECONDS, "slowlog-max-len", 100_000)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def name(self) -> str:
        """A new batch name: a result that is stored already would not be computed again."""
        return f"run-{next(self._numbers)}"

    def task(self, function: Any, **options: Any) -> Any:
        return self.app.task(function).options(name=self.name(), **options)

    def command(self, *argv: object) -> tuple[float, str]:
        return run_command(self.folder, *argv)

    def network_route(self) -> route.Route:
        """How a pilot on another machine reaches the server: by TCP, with TLS."""
        write_private(path := self.folder / "ticket", self.ledger.endpoint.ticket())
        return route.read_ticket(path)[0]

    def start_workers(
        self, count: int = 1, slots: int = SLOTS, through: route.Route | None = None, queues: list[str] | None = None
    ) -> None:
        """With `through`, the workers use that route and do not share the home."""
        for _ in range(count):
            settings, argv = Settings(slots=slots, grace_seconds=0, queues=queues), WORKER
            if through:
                settings = replace(settings, host=f"node-{settings.id}")
                (node := self.folder / str(settings.host)).mkdir()
                write_private(node / "ticket", route.to_ticket(through, self.ledger.endpoint.namespace))
                argv = ("env", f"SWEEPERY_TICKET={node / 'ticket'}", f"SWEEPERY_HOME={node / '.sweepery'}", *WORKER)
            self.workers.append(WorkerProcess(self.ledger, settings, argv=argv))
            # Dozens that start at once on two cores would starve each other past their connection timeouts.
            self._await_workers(len(self.workers) - 2 * SLOTS)
        self._await_workers(len(self.workers))

    def _await_workers(self, count: int) -> None:
        def known() -> bool:
            check(all(each.process.poll() is None for each in self.workers), "a worker ended")
            return all(map(self.ledger.fleet.worker, ids))  # not all workers: what Redis sends is being counted

        ids = [each.settings.id for each in self.workers[: max(0, count)]]
        until(known, "the workers", pause=0.05)

    def need_worker(self) -> None:
        if not self.workers:
            self.start_workers()

    def end_workers(self) -> None:
        for worker in self.workers:  # all at once, before waiting for any
            assert worker.process.stdin
            worker.process.stdin.close()
        while self.workers:
            self.workers.pop().end()

    def await_table(self, batch: Any) -> None:
        """Collation follows every run, and must not take its time out of the next one."""
        until(lambda: batch._stored.refresh().is_collated, f"the table of {batch.name}")
        check(batch.table_path, f"{batch.name} has no table: {batch._stored.header.collation_error}")

    def counters(self) -> dict[str, float]:
        """What Redis has done so far. `commands` include those that Lua calls, and `requests` are reads of a socket."""
        info = self.redis.info()
        return {
            "cpu_seconds": info["used_cpu_sys"] + info["used_cpu_user"],
            "commands": info["total_commands_processed"],
            "requests": info["total_reads_processed"],
            "sent_bytes": info["total_net_output_bytes"],
            "memory_bytes": info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"],
        }

    def since(self, before: dict[str, float]) -> dict[str, float]:
        return {name: value - before[name] for name, value in self.counters().items()}

    def longest_lua(self) -> dict[str, Any]:
        """The longest Lua call since this was last asked. A time of 0 means that none reached SLOW_MICROSECONDS."""
        names = operations()
        pipe = self.redis.pipeline(transaction=False)
        entries, _ = pipe.execute_command("SLOWLOG", "GET", -1).execute_command("SLOWLOG", "RESET").execute()
        calls = [
            (microseconds / 1e6, f"`{names[words[1]]}`" if words[1] in names else "a script's first call")
            for _, _, microseconds, words, *_ in entries
            if words[0].upper().startswith(b"EVAL")
        ]
        seconds, operation = max(calls, default=(0, ""))
        return {"lua_seconds": seconds, "lua_operation": operation}


def operations() -> dict[bytes, str]:
    """The ledger's operations, by the SHA-1 that they are called by."""
    return {scripts.script(file.stem)[0].encode(): file.stem for file in scripts.FOLDER.glob("*.lua")}
