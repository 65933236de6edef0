"""Starting, stopping and opening up a home's own server, from any host that sees the home."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sweepery.tasks.base.home import Home
from sweepery.tasks.errors import ServerError
from sweepery.tasks.server import network, tenure
from sweepery.tasks.server.files import Record, Wish, server_path
from sweepery.tasks.server.program import find_program

START_SECONDS = 900.0  # Loading many gigabytes from a shared file system.
ANSWER_SECONDS = 90.0

log = logging.getLogger("sweepery.server")


@dataclass(frozen=True)
class Status:
    """What the home's files say. `silent` is a server on another host whose keeper's heartbeat has stopped."""

    state: Literal["stopped", "starting", "running", "silent"]
    holder: tenure.Holder | None = None
    record: Record | None = None


def status(home: Home) -> Status:
    home.check()
    try:
        holder = tenure.holder(home)
    except OSError as error:
        raise ServerError(f"Cannot read the server's files: {error}.") from None
    if not holder or not (holder.alive or holder.vanished):
        return Status("stopped", holder)
    record = Record.read(home)
    if record and record.claim != holder.number:
        record = None
    if holder.vanished:
        return Status("silent", holder, record)
    if record and holder.redis and not holder.redis.alive:
        return Status("stopped", holder)
    return Status("running" if record else "starting", holder, record)


def polls(seconds: float) -> Iterator[float]:
    """Yield the time waited, less and less often, until `seconds` have passed."""
    begun = time.monotonic()
    while (waited := time.monotonic() - begun) < seconds:
        yield waited
        time.sleep(min(0.01 + waited / 10, 0.5))


def start(home: Home) -> Record:
    """Return once a server runs, whether this call or a rival started it."""
    told = False
    launches = 0
    for waited in polls(START_SECONDS):
        now = status(home)
        if now.state == "running" and now.record:
            return now.record
        if not (now.holder and now.holder.alive):
            if (launches := launches + 1) > 5:
                break
            _launch(home)
        elif waited > 5 and not told:
            log.warning("Waiting for the server that is starting on %s.", now.holder.host)
            told = True
    raise ServerError(
        f"The server of {home.path} does not come up. See {server_path(home, 'server.log')}, "
        "then run `sweepery server stop` and try again."
    )


def _launch(home: Home) -> None:
    home.ensure()
    command = [sys.executable, "-P", "-m", "sweepery.tasks.server.keeper", str(home.path), str(find_program())]
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={name: value for name, value in os.environ.items() if name != "SWEEPERY_URL"},
        start_new_session=True,
        errors="replace",
    ) as keeper:
        stray = ""
        for line in keeper.stdout or ():
            if not line.startswith('["'):
                stray += line
                continue
            kind, text = json.loads(line)
            if kind == "error":
                raise ServerError(text)
            log.warning("%s", text)
    if keeper.returncode or "Traceback" in stray:
        raise ServerError(f"The server's keeper failed to start under {sys.executable}:\n{stray.rstrip()}")


def keep_running(home: Home) -> None:
    """Have the running server stay until it is stopped, however long it is idle."""
    if holder := status(home).holder:
        try:
            holder.ask_to_stay()
        except OSError as error:
            raise home.unusable(error) from None


def stop(home: Home) -> bool:
    """Return once the server has written its data and ended. False if none was running."""
    if not (holder := status(home).holder) or holder.released:
        return False
    running = holder.alive
    if holder.keeper:
        holder.keeper.end(2 * tenure.STOP_SECONDS)
        if holder.redis:
            holder.redis.end(tenure.STOP_SECONDS)
        return running
    try:
        holder.ask_to_stop()
    except OSError as error:
        raise ServerError(f"Cannot signal {holder.host} ({error}). Run `sweepery server stop` there.") from None
    for _ in polls(ANSWER_SECONDS):
        now = tenure.holder(home)
        if not (now and now.number == holder.number and now.alive):
            return running
    raise ServerError(f"The server on {holder.host} has not stopped. Run `sweepery server stop` there.")


def wish_for_network(home: Home, bind: list[str] | None) -> Wish:
    """Have this and every later server listen with TLS. Without `bind`, the addresses stay as last asked for."""
    last = Wish.read(home)
    wish = Wish(os.urandom(8).hex(), bind or (last.bind if last else []))
    home.folder("server")
    try:
        wish.write(home)
    except OSError as error:
        raise ServerError(f"Cannot write in {server_path(home)}: {error.strerror}.") from None
    return wish


def expose(home: Home, *, rebind: bool = True) -> Record:
    """Return once the running server listens on the network: with `rebind`, where SWEEPERY_BIND says."""
    last, now = Wish.read(home), status(home)
    bind = network.wanted_bind() if rebind or not last else None
    record = now.record
    if last and record and record.port and record.wish == last.id and not record.refusal and bind in (None, last.bind):
        return record
    if bind and now.holder and now.holder.keeper:
        network.plan(bind)  # A mistake is refused before it is remembered.
    wish_for_network(home, bind)
    if now.record and now.holder and now.holder.keeper:
        now.holder.keeper.send(signal.SIGUSR1)
    for _ in polls(ANSWER_SECONDS):
        wish, now = Wish.read(home), status(home)  # A rival's wish may have replaced ours.
        if now.state in ("stopped", "silent"):
            break
        if now.record and wish and now.record.wish == wish.id:
            if now.record.refusal:
                raise ServerError(now.record.refusal)
            return now.record
    raise ServerError(
        f"The server of {home.path} did not open to the network. See `sweepery server status` and "
        f"{server_path(home, 'server.log')}."
    )
