"""`sweepery pool`: shares, published tasks and tokens."""

import json
import shlex
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from sweepery.cli import shared
from sweepery.cli.run_flags import SECTIONS
from sweepery.cli.shared import Count
from sweepery.tasks.base.units import format_bytes, format_seconds, parse_bytes, parse_seconds, plural
from sweepery.tasks.errors import InputError, suggest

if TYPE_CHECKING:
    from sweepery.tasks.ledger.ledger import Ledger

# The flags of `sweepery run` that belong to a task, and not to one sweep of it.
_TASK_FLAGS = [
    flag
    for title, flags in SECTIONS.items()
    for flag in flags
    if title.startswith(("Programs", "What a point needs", "Failures", "Placing", "Verifying"))
    or flag.name in ("prepare", "isolate", "minimize", "maximize", "prune")
    if flag.name not in ("after", "after_failure", "diary", "commands")
]
_json_flag = click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")


@click.group()
def pool() -> None:
    """Share workers among owners, and let submitters use them through the monitor.

    \b
    Examples:
      sweepery pool share ada --weight 3 --cap 100
      sweepery pool publish sim sim.py:f --time-limit 10m --file mesh
      sweepery pool issue ada --task sim
      sweepery monitor        # submitters open /submit there
    """


@pool.command()
@click.argument("owner")
@click.option("--weight", type=float, metavar="W", help="Slot time relative to other owners; at first 1.")
@click.option("--cap", type=Count(1), metavar="N", help="The most points in progress at once.")
@click.option("--no-cap", is_flag=True, help="Remove the cap.")
def share(owner: str, weight: float | None, cap: int | None, no_cap: bool) -> None:
    """Set an owner's weight or cap. What is not given stays."""
    from sweepery.pool import shares
    from sweepery.tasks.base.messages import say
    from sweepery.tasks.ledger.pool import Share

    if cap and no_cap:
        raise InputError("--cap and --no-cap contradict each other. Give one.")
    if weight is None and not cap and not no_cap:
        raise InputError("Give --weight, --cap or --no-cap. `sweepery pool shares` shows what is set.")
    ledger = shared.open_client().ledger
    known = ledger.pool.shares()
    old = known.get(owner) or Share(owner)
    weight, cap = old.weight if weight is None else weight, None if no_cap else cap or old.cap
    shares.set_share(ledger, owner, weight, cap)
    say(f"{owner}: weight {weight:g}, {f'at most {cap:,} in progress' if cap else 'no cap'}.")
    if owner not in known and (hint := suggest(owner, known)):
        say(f"{owner} has submitted nothing yet.{hint}")


@pool.command("shares")
@_json_flag
def list_shares(as_json: bool) -> None:
    """List the owners, with their weights and the slot time that they have had."""
    found = list(ledger.pool.shares().values()) if (ledger := _existing_ledger()) else []
    rows = [
        [each.owner, f"{each.weight:g}", str(each.cap or "-"), str(each.running), format_seconds(each.seconds)]
        for each in found
    ]
    _list(as_json, list(map(asdict, found)), ["owner", "weight", "cap", "running", "slot time"], rows, "share")


@pool.command()
@click.argument("name")
@click.argument("function", metavar="[FILE.py:FUNCTION]", required=False)
@click.option("--about", metavar="TEXT", help="What submitters are told; by default the docstring's start.")
@click.option("--file", metavar="PARAMETER", multiple=True, help="This parameter takes uploaded files, and no text.")
@click.option("--parameter", metavar="NAME", multiple=True, help="One that the program reads from its environment.")
def publish(
    name: str, function: str | None, about: str | None, file: tuple[str, ...], parameter: tuple[str, ...], **flags: Any
) -> None:
    """Store a function or a --command under a name, for submitters to run.

    Submitters choose its parameters and nothing else. It runs as you: see docs/pools.md for what it must guard
    against. Publishing a name again is a change of code.
    """
    from sweepery.cli.submitting import _target
    from sweepery.pool import publishing
    from sweepery.tasks.base.messages import say

    flags = {flag: value for flag, value in flags.items() if value is not None and value != ()}
    if bool(function) == ("command" in flags):
        raise InputError("Give a name, then FILE.py:FUNCTION or --command, as in: sweepery pool publish sim sim.py:f")
    for flag in ("input", "template", "collect", "shell"):
        if function and flag in flags:
            raise InputError(f"--{flag} has a meaning only with --command. Leave it out.")
    client, recipe, _ = _target([function] if function else [], flags)
    old = publishing.find(client.ledger, name)
    new = publishing.publish(client.ledger, name, recipe, about=about, files=file, extra=parameter)
    say(f"Published {name}({', '.join(new.names)}), code {new.spec.code}.")
    if not old:
        say(f"`sweepery pool issue OWNER --task {shlex.quote(name)}` lets someone submit it.")
    elif old.spec.code != new.spec.code:
        say(f"It replaces code {old.spec.code}, which batches keep until they are submitted again.")


publish.params += _TASK_FLAGS


@pool.command()
@click.argument("name")
def unpublish(name: str) -> None:
    """Withdraw a task. Its batches go on."""
    from sweepery.pool import publishing
    from sweepery.tasks.base.messages import say

    publishing.unpublish(_ledger(), name)
    say(f"{name} is no longer published. Its batches go on, until `sweepery cancel OWNER/BATCH`.")


@pool.command()
@_json_flag
def tasks(as_json: bool) -> None:
    """List the published tasks."""
    from sweepery.pool.publishing import publications

    found = publications(ledger) if (ledger := _existing_ledger()) else []
    objects = [each.as_json() | {"source": each.source, "published": each.published} for each in found]
    rows = [
        [each.name, ", ".join(each.names), each.spec.code, _when(each.published), shared.short_path(each.source)]
        for each in found
    ]
    _list(as_json, objects, ["task", "parameters", "code", "published", "from"], rows, "publish")


@pool.command()
@click.argument("owner")
@click.option("--task", "names", metavar="NAME", multiple=True, help="A published task that it may submit.")
@click.option("--all-tasks", is_flag=True, help="Every published task, later ones too.")
@click.option("--valid-for", metavar="TIME", help="Such as 90d; by default until it is revoked.")
@click.option("--max-file", "file_bytes", metavar="SIZE", help="The largest upload; by default 32M.")
@click.option("--max-sandbox", "sandbox_bytes", metavar="SIZE", help="All uploads together; by default 256M.")
@click.option("--max-request", "request_bytes", metavar="SIZE", help="The largest submission; by default 1M.")
@click.option("--max-points", "points", type=Count(1), metavar="N", help="In one batch; by default 100,000.")
@click.option("--max-batches", "batches", type=Count(1), metavar="N", help="At one time; by default 100.")
def issue(owner: str, names: tuple[str, ...], all_tasks: bool, valid_for: str | None, **bounds: Any) -> None:
    """Make a submitter's token, and print it. It cannot be shown again."""
    from sweepery.pool import publishing, tokens
    from sweepery.tasks.base.messages import say

    if bool(names) == all_tasks:
        raise InputError("Say what the token may submit: --task NAME for each task, or else --all-tasks.")
    given = {
        name: parse_bytes(value, f"--max-{name.removesuffix('_bytes')}") if name.endswith("_bytes") else value
        for name, value in bounds.items()
        if value is not None
    }
    if any(value >= 2**53 for value in given.values()):
        raise InputError("A limit is too large to mean anything. Give a smaller one.")
    limits = tokens.Limits(**given)
    if "file_bytes" in given and limits.file_bytes > limits.sandbox_bytes:
        raise InputError(
            f"--max-file is more than the sandbox's {format_bytes(limits.sandbox_bytes)}. Raise --max-sandbox."
        )
    seconds = None if valid_for is None else parse_seconds(valid_for, "--valid-for")
    client = shared.open_client()
    known = [each.name for each in publishing.publications(ledger)] if (ledger := _existing_ledger()) else []
    if strays := [name for name in names if name not in known]:
        raise InputError(f"No task {strays[0]!r} is published.{suggest(strays[0], known)} See `sweepery pool publish`.")
    token, grant = tokens.issue(client, owner, names or None, limits, seconds)
    shared.show(token)
    say(f"This is token {grant.id}, for {owner}. It cannot be shown again.\nLimits: {limits.describe()}.")
    if held := [header for header in client.headers() if header.owner == owner]:
        say(f"It also opens the {plural(len(held), 'batch')} that {owner} already has.")
    say("Submitters open /submit at the address of `sweepery monitor`.")


@pool.command("tokens")
@_json_flag
def list_tokens(as_json: bool) -> None:
    """List the tokens, by their ids."""
    from sweepery.pool.tokens import grants

    found = grants(ledger) if (ledger := _existing_ledger()) else []
    rows = [
        [each.id, each.owner, ", ".join(each.tasks or ["(all)"]), _when(each.issued), _when(each.expires)]
        for each in found
    ]
    _list(as_json, list(map(asdict, found)), ["id", "owner", "tasks", "issued", "expires"], rows, "issue")


@pool.command()
@click.argument("which", metavar="ID|OWNER")
def revoke(which: str) -> None:
    """End one token, or all of an owner's. Batches and uploads stay."""
    from sweepery.pool import tokens
    from sweepery.tasks.base.messages import say

    for grant in tokens.revoke(_ledger(), which):
        say(f"Revoked token {grant.id} of {grant.owner}.")


def _existing_ledger() -> "Ledger | None":
    """The ledger, if there is one. Merely looking in a wrong folder should not start a server there."""
    ledger = shared.open_client().ledger
    return ledger if not ledger.endpoint.embedded or ledger.endpoint.home.exists else None


def _ledger() -> "Ledger":
    if ledger := _existing_ledger():
        return ledger
    raise InputError("There is no pool here: no .sweepery in this folder or above. Go to its folder.")


def _when(moment: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment)) if moment else "-"


def _list(as_json: bool, objects: list[Any], titles: list[str], rows: list[list[str]], verb: str) -> None:
    if as_json:
        print(json.dumps(objects, indent=2))
    elif rows:
        shared.show("\n".join(shared.aligned([titles, *rows])))
    else:
        click.echo(f"None yet. See `sweepery pool {verb} --help`.", err=True)
