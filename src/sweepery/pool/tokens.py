"""Submitters' tokens. The ledger keeps only a hash of each, under an id that is also the token's start."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import TypedDict

from sweepery.pool.refusals import TokenError
from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.client.client import DEFAULT_OWNER, Client
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.ledger.fields import from_fields
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.recipes.options import check_name

_KIND = "tokens"
_FORM = re.compile(r"swp_([0-9a-f]{8})_[0-9a-f]{48}")


@dataclass(frozen=True, kw_only=True)
class Limits:
    file_bytes: int = 32 * 2**20
    sandbox_bytes: int = 256 * 2**20  # and as much again for the copies that batches hold
    files: int = 1000
    request_bytes: int = 2**20
    points: int = 100_000  # in one batch
    batches: int = 100

    def describe(self) -> str:
        return (
            f"{format_bytes(self.file_bytes)} a file, {format_bytes(self.sandbox_bytes)} and {self.files:,} files in "
            f"the sandbox, {format_bytes(self.request_bytes)} a request, {self.points:,} points a batch, "
            f"{self.batches:,} batches"
        )


@dataclass(frozen=True, kw_only=True)
class Grant:
    """What a token allows."""

    id: str
    owner: str
    tasks: list[str] | None  # None allows every published task, later ones too
    limits: Limits
    issued: float
    expires: float | None

    def allows(self, task: str) -> bool:
        return self.tasks is None or task in self.tasks


class _TokenRecord(TypedDict):
    """A token as the ledger keeps it, by its id."""

    hash: str
    owner: str
    tasks: list[str] | None
    limits: dict[str, int]  # the fields of `Limits`
    issued: float
    expires: float | None


def issue(
    client: Client, owner: str, tasks: Sequence[str] | None, limits: Limits, seconds: float | None = None
) -> tuple[str, Grant]:
    """Make a token. Returns it, which cannot be had again, and what it allows."""
    check_name(owner, "An owner's name")
    if owner in (client.owner, DEFAULT_OWNER):
        raise InputError(f"A token for {owner!r} would open your own batches. Give the submitter another name.")
    now = client.ledger.now()
    while True:
        token_id = secrets.token_hex(4)
        token = f"swp_{token_id}_{secrets.token_hex(24)}"
        record: _TokenRecord = {
            "hash": _hash(token),
            "owner": owner,
            "tasks": None if tasks is None else sorted(set(tasks)),
            "limits": asdict(limits),
            "issued": now,
            "expires": now + seconds if seconds else None,
        }
        if client.ledger.update_record(_KIND, token_id, lambda old, new=record: old or new) == record:  # type: ignore[misc]
            client.ledger.sync()
            return token, _grant(token_id, record)


def grants(ledger: Ledger) -> list[Grant]:
    found = (_grant(token_id, record) for token_id, record in ledger.records(_KIND).items())
    return sorted(found, key=lambda grant: (grant.owner, grant.issued))


def revoke(ledger: Ledger, which: str) -> list[Grant]:
    """Revoke a token, given it or its id, or all of an owner's, given the name. Batches and sandboxes stay."""
    known = grants(ledger)
    which = form[1] if (form := _FORM.fullmatch(which)) else which
    chosen = [each for each in known if each.id == which] or [each for each in known if each.owner == which]
    if not chosen:
        hint = suggest(which, [name for each in known for name in (each.id, each.owner)])
        raise InputError(f"No token has the id or owner {which!r}.{hint} `sweepery pool tokens` lists them.")
    for grant in chosen:
        ledger.durably(partial(ledger.set_record, _KIND, grant.id, None))
    return chosen


def authenticate(ledger: Ledger, token: str) -> Grant:
    form = _FORM.fullmatch(token)
    record = ledger.record(_KIND, form[1]) if form else None
    if not (form and record and hmac.compare_digest(record["hash"], _hash(token))):
        raise TokenError("The token is missing, mistyped or revoked. Ask the pool's owner for one.")
    if record["expires"] and record["expires"] <= ledger.now():
        raise TokenError("The token has expired. Ask the pool's owner for another.")
    return _grant(form[1], record)


def _hash(token: str) -> str:
    """The token's hash. It needs no salt and no stretching, since a token is 192 random bits."""
    return hashlib.sha256(token.encode()).hexdigest()


def _grant(token_id: str, record: _TokenRecord) -> Grant:
    limits = from_fields(Limits, record["limits"])
    return Grant(
        id=token_id,
        limits=limits,
        owner=record["owner"],
        tasks=record["tasks"],
        issued=record["issued"],
        expires=record["expires"],
    )
