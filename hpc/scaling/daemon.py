"""The loop of the detached process: it repeats the scaler's step until the work ends or another takes over."""

import contextlib
import os
import select
import signal
import time
import traceback
from typing import Unpack

from sweepery.hpc.base.orders import IDLE_SECONDS
from sweepery.hpc.base.records import AUTOS, AutoRecord
from sweepery.hpc.scaling.scaler import Scaler
from sweepery.hpc.tracking import cancelling
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import plural
from sweepery.tasks.errors import ServerError, SweeperyError
from sweepery.tasks.ledger.ledger import Ledger

_SERVER_SECONDS = 900


class Daemon:
    def __init__(self, ledger: Ledger, scaler: Scaler, token: str) -> None:
        self._ledger, self._scaler, self._token = ledger, scaler, token
        self._told = ""
        self._terminated = False
        self._woken, wake_end = os.pipe()
        os.set_blocking(wake_end, False)
        signal.set_wakeup_fd(wake_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCONT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))

    def update(self, **facts: Unpack[AutoRecord]) -> AutoRecord | None:
        """Add these facts to its record, and return that. None if another process has taken over."""

        def change(old: AutoRecord | None) -> AutoRecord | None:
            return old | facts | {"seen": now} if old and old["token"] == self._token else old

        now = self._ledger.now()
        record = self._ledger.update_record(AUTOS, self._scaler.key, change)
        return record if record and record["token"] == self._token else None

    def _tell(self, message: str) -> None:
        if message and message != self._told:
            self._told = message
            with contextlib.suppress(OSError):
                say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}")

    def run(self, had_work: bool) -> None:
        begun = heard = time.monotonic()
        noted = ""
        quiet_until = begun + (0 if had_work else IDLE_SECONDS)
        while self._ledger.endpoint.home.exists:
            try:
                if not (record := self.update(note=self._scaler.note)):
                    return self._tell("Another `hpc-spawn --auto` has taken over.")
                if record.get("stop"):
                    return self._end("it was cancelled")
                if self._terminated:  # perhaps by a site that ends users' processes, so the pilots carry on
                    return self._end("it was told to stop; its pilots go on", cancel=False)
                heard = time.monotonic()
                need, jobs, _ = self._scaler.step()
                if jobs:
                    self._tell(f"Submitted {plural(len(jobs), 'pilot')}: {', '.join(job.id for job in jobs[:20])}")
                if self._scaler.note != noted:
                    self._tell(noted := self._scaler.note)
                if need.work:
                    # A script may be about to submit its next batch.
                    quiet_until = heard + 3
                elif heard >= quiet_until:
                    return self._end("; ".join(need.misfits[:3]) or "the work is done")
            except ServerError as error:
                self._tell(str(error))
                if self._terminated or time.monotonic() - heard > _SERVER_SECONDS:
                    return None
            except Exception as error:
                if not isinstance(error, SweeperyError):
                    self._tell(traceback.format_exc())
                self._scaler.back_off(str(error) or repr(error))
            if select.select([self._woken], [], [], min(5, 1 + (time.monotonic() - begun) / 200))[0]:
                os.read(self._woken, 4096)
        return None

    def _end(self, why: str, *, cancel: bool = True) -> None:
        if cancel:
            own = self._scaler.pilots()
            try:
                cancelling.cancel(self._ledger, [name for name, (_, record) in own.items() if not record.get("gone")])
            except SweeperyError as error:
                why += f". {error}"
        self.update(note=why, ended=True)
        self._tell(f"Ended: {why}.")
