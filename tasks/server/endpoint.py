"""The endpoint: which Redis a process uses, and how it gets there. Importing this does not import redis."""

import contextlib
import hashlib
import logging
import os
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypedDict

from sweepery.tasks.base.home import Home, UnwritableError, write_private
from sweepery.tasks.errors import InputError, ServerError
from sweepery.tasks.server import control, route, tenure
from sweepery.tasks.server.files import Record, server_path

if TYPE_CHECKING:
    import redis

    from sweepery.tasks.server.reader import Reader

SECRET_VARIABLES = ("SWEEPERY_URL",)
REPLY_SECONDS = 20.0

# Set for children and pilots: _OWN_SERVER, or the name of a file in the home that holds the user's URL.
_HAND_OFF = "SWEEPERY_HAND_OFF"
_OWN_SERVER = "embedded"

log = logging.getLogger("sweepery.server")
_warned: set[str] = set()


class _Made(TypedDict, total=False):
    """What an endpoint makes when it is first needed."""

    connection_class: "type[redis.Connection]"
    client: "redis.Redis"
    reader: "Reader"


class Endpoint:
    """The way to a project's server.

    Making one touches nothing. It is safe to share between threads, and to use after a fork.
    """

    def __init__(
        self, url: str | None = None, home: str | os.PathLike[str] | None = None, *, may_start: bool | None = None
    ) -> None:
        self.home = Home.find(home)
        url = url or os.environ.get("SWEEPERY_URL")
        self._given = route.from_url(url) if url else None
        # What a parent handed down is about the parent's home. A point may well open another.
        inherits = not url and (home is None or self.home.path == Home.find().path)
        ticket = os.environ.get("SWEEPERY_TICKET") if inherits else None
        hand_off = os.environ.get(_HAND_OFF) if inherits else None
        self._ticket = Path(ticket).expanduser().absolute() if ticket else None
        self._file = self._ticket
        if hand_off and hand_off != _OWN_SERVER and not ticket:
            self._file = server_path(self.home, "urls", hand_off)
        self._child = bool(ticket or hand_off)
        self.embedded = not (self._given or self._file)
        self.shares_home = self.embedded
        self.may_start = not self._child if may_start is None else may_start
        self._namespace = os.environ.get("SWEEPERY_NAMESPACE") or None
        if self._namespace and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", self._namespace):
            raise InputError(
                f"SWEEPERY_NAMESPACE is {self._namespace!r}. Use up to 64 letters, digits, - and _, "
                "starting with a letter or digit."
            )
        self._made: _Made = {}  # Filled by setdefault, not under a lock that a fork could copy while held.

    def __repr__(self) -> str:
        return f"<Endpoint: {self.describe()}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Endpoint cannot be pickled, because it may hold a password")

    @property
    def namespace(self) -> str:
        if self._namespace is None:
            self._namespace = route.read_ticket(self._file)[1] if self._file else "default"
        return self._namespace

    def describe(self) -> str:
        """The server's name for messages. It never has the password."""
        if self.embedded:
            return f"the server of {self.home.path}"
        try:
            return f"Redis at {self._route()}"
        except (ServerError, InputError):
            return f"the Redis named in {self._file}"

    def connection_class(self) -> "type[redis.Connection]":
        """A connection class for kombu and Celery's backend. It ignores the address and credentials they pass."""
        if "connection_class" not in self._made:
            from sweepery.tasks.server.connection import following

            self._made.setdefault("connection_class", following(self._route))
        return self._made["connection_class"]

    def client(self) -> "redis.Redis":
        """The shared client.

        Replies are bytes. No command is sent twice, and a blocking one may wait as long as it likes.
        """
        if "client" not in self._made:
            from sweepery.tasks.server.connection import new_client

            self._made.setdefault("client", new_client(self.connection_class()))
        return self._made["client"]

    def share_one_connection(self) -> None:
        """Have this process's threads take turns on one connection. None of them may then send a blocking command."""
        from sweepery.tasks.server.connection import TakingTurns

        self._made["client"] = TakingTurns(self.connection_class())

    @property
    def only_reads(self) -> bool:
        """Whether it leads to a private copy of the ledger, because the home cannot be written."""
        return "reader" in self._made

    def ensure(self) -> None:
        """Start the home's server if need be and if allowed, then check that the server is fit for use."""
        if self.embedded and self.may_start and self.home.is_read_only and not self._has_heartbeat():
            self.home.require_room()  # A snapshot's files name the original's server, which must not answer for it.
        if self.only_reads:
            self.home.require_room()
            self._close_reader()
        try:
            self._reach()
        except ServerError:
            if self.embedded and self.may_start and self.home.exists:
                self.home.require_room()
            raise

    def ensure_readable(self) -> None:
        """Like `ensure`, but where the home cannot be written, go to a private copy of its ledger."""
        if (reader := self._made.get("reader")) and reader.is_current():
            return
        self._close_reader()
        try:
            self.ensure()
        except UnwritableError:
            from sweepery.tasks.server.reader import Reader

            if not server_path(self.home, "data").is_dir():
                raise
            self._made.setdefault("reader", Reader(self.home))

    def _close_reader(self) -> None:
        if reader := self._made.pop("reader", None):
            reader.close()

    def _has_heartbeat(self) -> bool:
        holder = control.status(self.home).holder
        return bool(holder and time.time() - holder.path.stat().st_mtime < 3 * tenure.BEAT_SECONDS)

    def _reach(self) -> None:
        import redis

        failures = 0
        for _ in control.polls(control.START_SECONDS):
            before = control.status(self.home) if self.embedded else None
            if before and before.state in ("stopped", "starting"):
                if self.may_start:
                    control.start(self.home)
                elif before.state == "stopped":
                    raise self._not_running()
                continue
            try:
                self._check()
                return
            except redis.BusyLoadingError:
                continue
            except redis.RedisError as error:
                failures += 1
                if not (before and failures <= 5 and self._recover(before)):
                    raise self._unreachable(error) from None
        raise ServerError(f"{_sentence(self.describe())} is still loading its data. Try again later.")

    def sync(self) -> None:
        """Return once all that this process has written is on the server's disk."""
        import redis

        from sweepery.tasks.server import durability

        try:
            if self.embedded or self._route().managed:
                try:
                    durability.force(self.client())
                    return
                except redis.OutOfMemoryError:  # Deleting a batch is how to get out of that, and must still work.
                    pass
            durability.await_sync(self.client(), self.namespace)
        except redis.ResponseError as error:
            cause = str(error).rpartition("caused error: ")[2].rstrip(".")  # a pipeline's error quotes its command
            raise UnwritableError(
                f"{_sentence(self.describe())} could not put the last change on disk: {cause}. "
                "If the disk is full, free some space; the server then carries on by itself."
            ) from None

    def compact(self) -> None:
        """After a deletion: have a home's own server shrink its files, in the background."""
        import redis

        if self.embedded or self._route().managed:
            with contextlib.suppress(redis.ResponseError):  # It is doing so already.
                self.client().bgrewriteaof()

    def environment(self) -> dict[str, str]:
        """Variables, none secret, that lead a child or a pilot here. Remove SECRET_VARIABLES from what it inherits."""
        variables = {"SWEEPERY_HOME": str(self.home.path), "SWEEPERY_NAMESPACE": self.namespace}
        if self._ticket:
            return variables | {"SWEEPERY_TICKET": str(self._ticket)}
        if os.environ.get("SWEEPERY_TICKET"):
            variables["SWEEPERY_TICKET"] = ""
        if self._given:
            return variables | {_HAND_OFF: self._hand_off(self._given)}
        return variables | {_HAND_OFF: self._file.name if self._file else _OWN_SERVER}

    def ticket(self) -> bytes:
        """Open the home's server to the network, and return the secret with which any machine can reach it."""
        self.expose()
        return route.to_ticket(route.for_other_hosts(self._route()), self.namespace)

    def expose(self) -> None:
        """Have the home's server listen on the network, with TLS, from now on. Any other server is left as it is."""
        if self.embedded:
            self.ensure()
            control.expose(self.home)

    def _route(self) -> route.Route:
        if self._given:
            return self._given
        if reader := self._made.get("reader"):
            return reader.route
        if not self._ticket:
            self.home.check()
        if self._file:
            return route.read_ticket(self._file)[0]
        if record := Record.read(self.home):
            return route.from_record(record)
        raise self._not_running()

    def _hand_off(self, given: route.Route) -> str:
        # Named without the password, so that the name gives nothing away and a new password reaches queued pilots.
        name = hashlib.sha256(os.fsencode(f"{given} {given.db} {given.username}")).hexdigest()[:16]
        path, content = self.home.folder("server", "urls") / name, route.to_ticket(given, self.namespace)
        try:
            if not (path.exists() and path.read_bytes() == content):
                write_private(path, content)
        except OSError as error:
            raise ServerError(f"Cannot write {path}, from which workers learn the URL: {error.strerror}.") from None
        return name

    def _check(self) -> None:
        import redis

        from sweepery.tasks.server import connection, fitness

        # A connection of its own, because this one must not wait for ever.
        probe = connection.new_client(self.connection_class(), reply_seconds=REPLY_SECONDS)
        try:
            info = probe.info()
            if info.get("loading"):
                raise redis.BusyLoadingError
            fitness.refuse_unfit(info, _sentence(self.describe()))
            caveat = fitness.caveat(probe, info, self._route(), self.describe())
        finally:
            probe.connection_pool.disconnect()
        if caveat and not self._child and caveat not in _warned:
            _warned.add(caveat)
            log.warning("%s", caveat)

    def _recover(self, before: control.Status) -> bool:
        """Do what can be done about a server that should be there and does not answer. True if worth another try."""
        if before.state == "silent":
            if self.may_start:
                control.start(self.home)
            return self.may_start
        assert before.holder and before.record
        if self.may_start and not before.holder.keeper and before.holder.silent_seconds > 3 * tenure.BEAT_SECONDS:
            log.warning("The server on %s does not answer. Waiting to be sure that it is gone.", before.holder.host)
        if not before.record.port and not (before.holder.keeper and route.is_here(before.record)):
            try:
                control.expose(self.home, rebind=False)  # We are on another host, and it has only its Unix socket.
                return True
            except ServerError:
                if control.status(self.home).state == "running":
                    raise
        # It may have died or be stopping, unnoticed so far. On another host, only its heartbeat's end will tell.
        for waited in control.polls(control.ANSWER_SECONDS):
            now = control.status(self.home)
            if now.state != "running" or now.record != before.record:
                return True
            assert now.holder
            if waited > 2 and (now.holder.keeper or not self.may_start or now.holder.silent_seconds < waited - 1):
                break
        return False

    def _not_running(self) -> ServerError:
        return ServerError(f"The server of {self.home.path} is not running. Start it with `sweepery server start`.")

    def _unreachable(self, error: Exception) -> ServerError:
        import redis

        cause = str(error).rstrip(".")
        # At its limit Redis hangs up at once, and its reason seldom arrives.
        if re.search("max number of clients|Broken pipe|reset by peer|closed by server|EOF", cause):
            remedy = (
                "It probably has all the connections that it can take: use fewer and wider pilots, or restart it under "
                "a higher `ulimit -n` and `maxclients`."
            )
            if self._given:
                remedy += " Or the URL has redis:// for rediss://, or the reverse."
        elif self.embedded:
            record = Record.read(self.home)
            cause += f". It was started on {record.host}" if record else ""
            remedy = (
                "Run this command on that host, or run `sweepery server stop` and try again, which starts it here. "
                f"Its log is {server_path(self.home, 'server.log')}."
            )
        elif self._ticket:
            remedy = "Check that it is running, and that no firewall is in between. If it has moved, submit again."
        elif isinstance(error, redis.AuthenticationError | redis.ResponseError):
            remedy = "Check the user, the password and the database number in SWEEPERY_URL."
        else:
            remedy = "Check that it is running and that SWEEPERY_URL is right, or unset it to use the built-in server."
        return ServerError(f"Cannot reach {self.describe()}: {cause}. {remedy}")


def _sentence(words: str) -> str:
    return words[0].upper() + words[1:]
