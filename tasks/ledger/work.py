"""The operations on leases: claiming one, committing under it, and ending it."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.blocks import encode_logs
from sweepery.tasks.ledger.commits import Commit, PackFreedError
from sweepery.tasks.ledger.connection import Connection, unpack, without_none
from sweepery.tasks.ledger.fields import from_fields
from sweepery.tasks.ledger.leases import Claim, Lease, NoWork, Offer
from sweepery.tasks.ledger.states import letters

_LIVE_LOG_HEAD = struct.Struct("<IQ")  # the point's offset, and how many bytes it has printed in all
_RELEASED_AT_ONCE = 100


class VoidLeaseError(Exception):
    """The lease no longer counts, so the ledger has changed nothing for it."""


def _offered(offer: Offer) -> dict[str, Any]:
    worker = offer.worker
    request = vars(offer) | {"worker": worker.id, "free": offer.free.stored(), "total": worker.total.stored()}
    return request | {name: getattr(worker, name) for name in ("host", "machine", "speed", "python", "queues", "only")}


def _granted(reply: dict[str, Any]) -> Claim:
    lease, tries = from_fields(Lease, reply["lease"]), dict(reply.get("tries") or ())
    return from_fields(Claim, reply | {"lease": lease, "tries": tries})


def _committed(commit: Commit) -> tuple[dict[str, Any], list[bytes]]:
    """The arguments and attachments of a commit."""
    request = vars(commit).copy()
    outcomes = request.pop("outcomes")
    request["observed"] = vars(commit.observed) if commit.observed.runs or commit.observed.written else None
    attachments = [outcomes.block.encode(), encode_logs(outcomes.logs)] if outcomes.block else [b"", b""]
    for _, _, attempt, log in outcomes.attempts:
        attachments += [attempt.encode(), log]
    if outcomes.block and outcomes.block.keys:
        request["columns"] = outcomes.block.keys_id
        attachments.append(outcomes.block.packed_keys)
    request |= {
        "states": [word for fate, count in outcomes.fates for word in (letters(fate), count)],
        "attempts": [(offset, tries) for offset, tries, _, _ in outcomes.attempts],
        "later": [vars(each) for each in outcomes.later],
        "blobs": outcomes.blobs,
        "votes": outcomes.votes,
    }
    return request, attachments


def _refusal(reply: Mapping[str, object]) -> Exception | None:
    if reply.get("pack_freed"):
        return PackFreedError()
    return None if reply.get("accepted") else VoidLeaseError()


class Work:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._prefix = connection, connection.prefix

    def claim(self, offer: Offer) -> Claim | NoWork:
        """Ask for one lease: a collation or a proposal, else a stack, else a hedge."""
        reply = self._connection.run("claim", **_offered(offer))
        return _granted(reply) if "lease" in reply else from_fields(NoWork, reply)

    def commit(self, commit: Commit) -> int:
        """Returns the batch's `bytes_in_redis`. Raises VoidLeaseError and PackFreedError."""
        request, attachments = _committed(commit)
        return int(self._under_lease("commit", *attachments, **request).get("bytes_in_redis", 0))

    def exchange(
        self, commits: list[Commit], offer: Offer | None, successors: list[str]
    ) -> tuple[list[int | Exception], list[Claim]]:
        """Commit one worker's leases. For each, it gives what `commit` would return or raise.

        It also asks for stacks of the batch `offer.warm`, under the tokens `successors`, with `offer.free` for each.
        They are granted only where a claim would have chosen that batch.
        """
        requests, attachments = [], []
        for request, own in map(_committed, commits):
            requests.append(without_none(request) | {"attachments": len(own)})
            attachments += own
        asked = _offered(offer) if offer else {}
        reply = self._connection.run("exchange", *attachments, commits=requests, successors=successors, **asked)
        claims: list[Claim] = []
        for each in reply["claims"]:
            claims.append(first := _granted(each))
            for offset in each["also"]:
                lease = replace(first.lease, token=successors[len(claims)], runs=[offset, 1])
                claims.append(replace(first, lease=lease))
        return [_refusal(each or {}) or int(each.get("bytes_in_redis", 0)) for each in reply["commits"]], claims

    def release(self, tokens: list[str], *, block: bool = False) -> None:
        """End leases without outcomes and without counting an attempt, and tell their workers.

        With `block` their points, which are a stage's, become blocked.
        """
        for at in range(0, len(tokens), _RELEASED_AT_ONCE):
            self._connection.run("release", tokens=tokens[at : at + _RELEASED_AT_ONCE], notify=True, block=block)

    def leases(self, batch: str) -> list[Lease]:
        """A batch's leases on stacks."""
        tokens = self._connection.read(lambda redis: redis.smembers(self._connection.key(batch, "leases")))
        return [lease for lease in self._leases(tokens) if lease.kind == "stack"]

    def lease(self, token: str) -> Lease | None:
        """None if it has ended."""
        return next(iter(self._leases([token.encode()])), None)

    def held_by(self, workers: Iterable[str]) -> list[Lease]:
        """The leases that these workers hold now, of any batch and either kind."""
        keys = [f"{self._prefix}worker:{id}:leases" for id in workers]
        return self._leases(self._connection.read(lambda redis: redis.sunion(keys))) if keys else []

    def _leases(self, tokens: Iterable[bytes]) -> list[Lease]:
        found = self._values([f"{self._prefix}lease:{token.decode()}" for token in tokens])
        return [from_fields(Lease, unpack(data)) for data in found if data]

    def show_log(self, token: str, index: int, size: int, tail: bytes) -> None:
        """Replace the live log of a lease: its running point has printed `size` bytes, which end with `tail`."""
        self._connection.run("live_log", _LIVE_LOG_HEAD.pack(index % PAGE, size) + tail, token=token)

    def live_logs(self, batch: str) -> dict[int, tuple[int, bytes]]:
        """By index, for each running point that has printed: how many bytes in all, and the last of them."""
        leases, logs = self.leases(batch), {}
        found = self._values([f"{self._prefix}lease:{lease.token}:log" for lease in leases])
        for lease, data in zip(leases, found, strict=True):
            if data:
                offset, size = _LIVE_LOG_HEAD.unpack_from(data)
                logs[lease.page * PAGE + offset] = size, data[_LIVE_LOG_HEAD.size :]
        return logs

    def drop_ended_chord(self, token: str, keys: list[str]) -> None:
        """Delete Celery's keys of a chord if its lease has ended, since its batch may have been freed already."""
        if not self.lease(token):
            self._connection.read(lambda redis: redis.unlink(*keys))

    # The steps of a collation. Each raises VoidLeaseError, also if Redis has lost a blob of those `uploaded`.

    def note_chord(self, token: str, uploaded: list[str], keys: list[str]) -> None:
        """Have the keys that Celery makes for a chord deleted with the batch."""
        self._under_lease("collated", token=token, uploaded=uploaded, keys=keys)

    def replace_marks(self, token: str, uploaded: list[str], marks: bytes) -> None:
        """Replace the packed marks of the batch's input files."""
        self._under_lease("collated", marks, token=token, uploaded=uploaded, marks=True)

    def record_collator(self, token: str, uploaded: list[str], name: str, outcome: bytes) -> None:
        """Store what came of a collate function."""
        self._under_lease("collated", outcome, token=token, uploaded=uploaded, collator=name)

    def fail_collation(self, token: str, uploaded: list[str], error: str) -> None:
        """End the lease. The collation is leased again, until it has failed three times."""
        self._under_lease("collated", token=token, uploaded=uploaded, error=error)

    def finish_collation(self, token: str, uploaded: list[str], table: str) -> str | None:
        """End the lease, with the blob of the batch's table. Returns the blob of the table that it replaces."""
        return self._under_lease("collated", token=token, uploaded=uploaded, finished=True, table=table).get("replaced")

    def _under_lease(self, operation: str, *attachments: bytes, **args: Any) -> dict[str, Any]:
        reply = self._connection.run(operation, *attachments, **args)
        if refusal := _refusal(reply):
            raise refusal
        return reply

    def _values(self, keys: list[str]) -> list[bytes | None]:
        return self._connection.read(lambda redis: redis.mget(keys)) if keys else []
