"""The keeper: a small process that holds the home's tenure and runs Redis under it.

It advertises the server's address, opens it to the network on request, and stops it when asked, when succeeded, when
long unused or when the home is gone. It does not restart a Redis that died: the next command, or a supervisor, does.
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

from sweepery.tasks.base.home import Home, is_full, write_private
from sweepery.tasks.base.units import format_seconds
from sweepery.tasks.errors import ServerError, SweeperyError
from sweepery.tasks.server import append_only, network, processes, reserve
from sweepery.tasks.server.files import Record, Wish, server_path
from sweepery.tasks.server.idleness import Idleness, idle_seconds
from sweepery.tasks.server.instance import Instance, new_socket_path, raise_file_limit, remove_socket
from sweepery.tasks.server.tenure import BEAT_SECONDS, Tenure

WAKE_SIGNAL = signal.SIGUSR1
CONNECTIONS_PER_WORKER = 5
_USUAL_CLIENTS = 10_000
_LOG_BYTES = 2**20
_DRAFT_SECONDS = 600


def serve(
    home: Home,
    program: Path,
    *,
    tell: Callable[[str], None],
    ready: Callable[[], None],
    take_over: bool = False,
    idle: float | None = None,
) -> bool:
    """Run the server until it is stopped. False, at once, if another keeper has the home.

    Call it from the main thread of a process that does nothing else: it takes over signals and the umask.
    With `take_over`, a running server on any host is stopped and succeeded, and no other can start in between.
    With `idle`, it ends when it has not been needed for so many seconds, unless it is asked to stay.
    """
    os.umask(0o077)
    signals = _Signals()
    try:
        with contextlib.ExitStack() as cleanup:
            if not (tenure := Tenure.take(home, take_over=take_over)):
                return False
            cleanup.callback(tenure.release)
            _Keeper(home, program, tenure, signals, cleanup, tell).run(ready, idle)
    except OSError as error:
        remedy = "Free some space there" if is_full(error) else "Put that right"
        raise ServerError(f"Cannot run the server in {home.path}: {error}. {remedy} and try again.") from None
    return True


class _Signals:
    def __init__(self) -> None:
        self.stop: str | None = None
        self._reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD, WAKE_SIGNAL):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._note)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def _note(self, number: int, _frame: object) -> None:
        if number not in (signal.SIGCHLD, WAKE_SIGNAL):
            self.stop = f"got {signal.Signals(number).name}"

    def wait(self, seconds: float) -> None:
        if select.select([self._reader], [], [], seconds)[0]:
            os.read(self._reader, 4096)


class _Keeper:
    def __init__(
        self,
        home: Home,
        program: Path,
        tenure: Tenure,
        signals: _Signals,
        cleanup: contextlib.ExitStack,
        tell: Callable[[str], None],
    ) -> None:
        self.home, self.program, self.tenure, self.signals, self.cleanup = home, program, tenure, signals, cleanup
        self._tell = tell
        self.data = server_path(home, "data")
        self.log_path = server_path(home, "server.log")
        with contextlib.suppress(FileNotFoundError):
            if self.log_path.stat().st_size > _LOG_BYTES:
                self.log_path.replace(self.log_path.with_suffix(".log.old"))
        self.log = cleanup.enter_context(self.log_path.open("ab", buffering=0))

    def run(self, ready: Callable[[], None], idle: float | None) -> None:
        self._inherit()
        if not (started := self._start()):
            return
        redis, record = started
        if wish := Wish.read(self.home):
            fresh = Wish(wish.id, network.wanted_bind() or wish.bind)
            self._grant(fresh, redis, record)
            if record.refusal:
                self.tell(f"Other hosts cannot reach the server. {record.refusal}")
            elif fresh != wish:
                fresh.write(self.home)
        record.write(self.home)
        reserve.keep(self.home)
        ready()
        idleness = self.cleanup.enter_context(contextlib.closing(Idleness(self.home, redis, idle))) if idle else None
        advertised = record.wish
        while not self._must_stop():
            if (status := redis.child.poll()) is not None:
                if status == 0:
                    return
                self.write_log(f"Redis ended with status {status}.")
                raise ServerError(f"Redis ended with status {status}. Its log is {self.log_path}.")
            if (wish := Wish.read(self.home)) and wish.id != record.wish:
                self._grant(wish, redis, record)
            if advertised != record.wish:
                with contextlib.suppress(OSError):  # A full disk is no reason to drop the clients; try again.
                    record.write(self.home)
                    advertised = record.wish
            if idleness and not self.tenure.is_asked_to_stay() and idleness.has_lasted():
                self.write_log(f"Stopping: it has not been needed for {format_seconds(idleness.seconds)}.")
                return
            reserve.keep(self.home)
            self.signals.wait(BEAT_SECONDS)

    def write_log(self, message: str) -> None:
        with contextlib.suppress(OSError):
            self.log.write(os.fsencode(f"keeper {time.strftime('%d %b %Y %H:%M:%S')} {message}\n"))

    def tell(self, message: str) -> None:
        self.write_log(message)
        self._tell(message)

    def _must_stop(self) -> bool:
        if reason := self.signals.stop or self.tenure.lost():
            self.write_log(f"Stopping: {reason}.")
        return bool(reason)

    def _inherit(self) -> None:
        doubt = self.tenure.outlast_predecessors()
        if self.tenure.lost():
            return
        append_only.prepare(self.data)
        if doubt:
            self.tell("The host that ran the server has fallen silent. Taking over its data.")
        if doubt or append_only.is_shared(self.data):
            append_only.fence(self.data)
        self.tenure.forget_predecessors()
        for draft in server_path(self.home).glob(".draft-*"):  # A writer was killed, and it may hold the password.
            with contextlib.suppress(OSError):
                if time.time() - draft.stat().st_mtime > _DRAFT_SECONDS:
                    draft.unlink()
        if last := Record.read(self.home):
            path = Path(last.socket)
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                if probe.connect_ex(last.socket):  # One that answers serves the home of which this is a copy.
                    remove_socket(path)
            server_path(self.home, Record.NAME).unlink()

    def _start(self) -> tuple[Instance, Record] | None:
        """Start Redis, and wait until it has loaded its data. None if told to stop meanwhile."""
        if self._must_stop():
            return None
        password_path = server_path(self.home, "password")
        if not (password_path.exists() and password_path.read_text().strip()):
            write_private(password_path, os.urandom(32).hex().encode())
        password = password_path.read_text().strip()
        if (clients := raise_file_limit()) < _USUAL_CLIENTS:
            self.tell(
                f"The hard limit on open files (`ulimit -Hn`) cuts the server to {clients:,} connections, enough for "
                f"about {clients // CONNECTIONS_PER_WORKER:,} workers. For more, use fewer and wider pilots, or have "
                "the limit raised."
            )
        socket_path = new_socket_path(server_path(self.home))
        self.cleanup.callback(remove_socket, socket_path)
        killed = 0
        while True:
            log_start = self.log_path.stat().st_size
            redis = Instance(self.program, self.data, self.log, socket_path, password)
            self.cleanup.callback(redis.end)
            self.tenure.note_redis(redis.process)
            redis.configure(clients)
            pause = 0.005
            while redis.child.poll() is None:
                if self._must_stop():
                    return None
                if version := redis.version_once_loaded():
                    return redis, Record(
                        claim=self.tenure.number,
                        pid=redis.child.pid,
                        host=socket.gethostname(),
                        boot=processes.boot(),
                        program=str(self.program),
                        version=version,
                        max_clients=clients,
                        socket=str(socket_path),
                        password=password,
                    )
                self.signals.wait(pause := min(pause * 1.3, 0.25))
            if redis.child.returncode in (0, -signal.SIGTERM, -signal.SIGKILL) and (killed := killed + 1) < 3:
                continue  # It was ended from outside, which says nothing against its data.
            if not (mended := append_only.mend(self.data)):
                words = self.log_path.read_bytes()[log_start:].decode(errors="replace").replace(password, "***")
                evidence = "".join(f"\n  {line}" for line in words.splitlines()[-6:])
                raise ServerError(
                    f"{self.program} ended with status {redis.child.returncode} as it started:{evidence}\n"
                    f"The whole log is {self.log_path}. Nothing in {self.data} was deleted."
                )
            self.tell(mended)

    def _grant(self, wish: Wish, redis: Instance, record: Record) -> None:
        record.wish, record.refusal = wish.id, None
        try:
            self._listen(wish.bind, redis, record)
        except ServerError as error:
            record.refusal = str(error)
        except OSError as error:
            record.refusal = (
                f"{self.program} cannot listen on the network: {error}. It must be built with TLS; see {self.log_path}."
            )
        self.write_log(record.refusal or f"Listening with TLS on port {record.port} of {', '.join(record.addresses)}.")

    def _listen(self, bind: list[str], redis: Instance, record: Record) -> None:
        listen, advertise = network.plan(bind)
        certificate, key, port_path = (server_path(self.home, name) for name in ("certificate.pem", "key.pem", "port"))
        network.ensure_certificate(certificate, key)
        tls = ("tls-cert-file", str(certificate), "tls-key-file", str(key), "tls-auth-clients", "no")
        redis.command("CONFIG", "SET", *tls)
        # Closing the listener first lets the addresses change. Clients that are connected stay so.
        redis.command("CONFIG", "SET", "tls-port", "0")
        record.port, record.addresses = None, []
        redis.command("CONFIG", "SET", "bind", " ".join(listen))
        last = port_path.read_text().strip() if port_path.exists() else ""
        port = int(last) if last.isdecimal() and int(last) else network.free_port(listen[0])
        for tries_left in reversed(range(10)):
            try:
                redis.command("CONFIG", "SET", "tls-port", str(port))
                break
            except ConnectionError:
                if not tries_left:
                    raise
                port = network.free_port(listen[0])
        record.port, record.addresses, record.certificate = port, advertise, certificate.read_text()
        write_private(port_path, str(port).encode())


def _detach(home: Home, program: Path) -> None:
    """Serve in the background, reporting to the starter in JSON lines on standard output until ready."""
    if os.fork():
        os._exit(0)  # The starter reaps this one, and the keeper is then nobody's child.
    os.chdir("/")

    def report(kind: str, text: str) -> None:
        with contextlib.suppress(OSError):  # The starter may be gone.
            os.write(1, json.dumps([kind, text]).encode() + b"\n")

    def hang_up() -> None:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)

    try:
        if not home.exists:
            raise ServerError(f"The home {home.path} was deleted while its server was starting.")
        serve(home, program, tell=lambda text: report("notice", text), ready=hang_up, idle=idle_seconds())
    except SweeperyError as error:
        report("error", str(error))


if __name__ == "__main__":
    _detach(Home(Path(sys.argv[1])), Path(sys.argv[2]))
