"""`python -m sweepery.hpc.pilot.stock APP`: `celery -A APP worker`, for any Celery app, as a pilot's worker.

A Sweepery app brings a foreman, which follows the pilot's settings. For any other app, a thread here does that part:
it shuts the worker down warmly at the deadline or when idle, and at once when the pilot has gone.
"""

import contextlib
import json
import math
import os
import select
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from celery import signals
from celery.bin.celery import celery
from celery.worker import state

from sweepery.hpc.pilot.progress import Progress, live_file
from sweepery.tasks.celery import celery_internals
from sweepery.workers.base.settings import SHUT_DOWN, VARIABLE, Settings

_COLD_SECONDS = 2


class Minder:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._consumer: Any = None
        self._has_foreman = False
        self._busy_seconds = 0.0
        self._reason: str | None = None
        self._said: Progress = {}
        self.abandoned = False

    def on_init(self, sender: Any, **_: Any) -> None:
        self._has_foreman = hasattr(sender.app, "sweepery_client")
        if not self._has_foreman:
            celery_internals.take_command(sender.app, "shutdown", self._shut_down)

    def _shut_down(self, *_: object) -> dict[str, str]:
        self._stop(SHUT_DOWN)
        return {"ok": "The pilot ends when what is running has ended."}

    def on_ready(self, sender: Any, **_: Any) -> None:
        self._consumer = sender
        self._write(live_file(self._settings), {"busy": 0})

    def watch(self) -> None:
        looked = worked = time.monotonic()
        accepted = 0
        while not select.select([0], [], [], 0.5)[0] and not self._has_foreman:
            now, busy = time.monotonic(), len(state.active_requests)
            self._busy_seconds += busy * (now - looked)
            looked = now
            if not self._consumer or self._holds_tasks() or accepted != state.all_total_count[0]:
                worked, accepted = now, state.all_total_count[0]
            if self._consumer:
                self._write(
                    live_file(self._settings), {"busy": busy, "busy_seconds": self._busy_seconds, "points": accepted}
                )
            if time.time() >= (self._settings.deadline or math.inf):
                self._stop("walltime")
            elif now - worked >= (self._settings.idle_seconds or math.inf):
                self._stop("idle")
        if not self._has_foreman:
            self.abandoned = True
            os.kill(os.getpid(), signal.SIGQUIT)  # a cold shutdown gives unacknowledged tasks back to the broker
            time.sleep(_COLD_SECONDS)
            os.killpg(0, signal.SIGKILL)

    def _holds_tasks(self) -> bool:
        """Whether the worker holds any task, counting those that wait for their ETA or a retry."""
        waiting = (getattr(entry, "args", None) for *_, entry in list(self._consumer.timer.schedule._queue))
        return bool(state.reserved_requests) or any(args and hasattr(args[0], "eta") for args in waiting)

    def _stop(self, reason: str) -> None:
        if not self._reason:
            self._reason = reason
            if self._consumer:
                self._write(str(self._settings.report), {"reason": reason})
            os.kill(os.getpid(), signal.SIGTERM)

    def _write(self, path: str, facts: Progress) -> None:
        if facts != self._said:
            self._said = facts
            with contextlib.suppress(OSError):
                Path(path).write_text(json.dumps(facts))


def main(app: str) -> None:
    settings = Settings(**json.loads(os.environ[VARIABLE]))
    minder, main_pid = Minder(settings), os.getpid()
    signals.worker_init.connect(minder.on_init)
    signals.worker_ready.connect(minder.on_ready)
    threading.Thread(target=minder.watch, daemon=True).start()
    arguments = ["-A", app, "worker", f"--concurrency={settings.slots}", f"--hostname={settings.id}@{settings.host}"]
    arguments += [f"--queues={','.join(settings.queues)}"] if settings.queues else []
    try:
        celery.main([*arguments, "--loglevel=INFO", "--without-gossip", "--without-mingle"], prog_name="celery")
    finally:
        if minder.abandoned and os.getpid() == main_pid:
            os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1])
