"""What `hpc-spawn status` and `hpc-spawn logs` print."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from sweepery.hpc.launching.misfits import misfit
from sweepery.hpc.tracking.autos import list_autos
from sweepery.hpc.tracking.pilots import Pilot, usage
from sweepery.tasks.base.messages import printable, say
from sweepery.tasks.base.units import format_seconds, plural
from sweepery.tasks.errors import InputError, SchedulerError
from sweepery.tasks.ledger.ledger import Ledger

_LIVE_ROWS, _OVER_ROWS = 60, 10
_LOGS, _LOG_LINES = 5, 30
_NONE = "There are no pilots. Start some with `hpc-spawn -n 10`."


def report(ledger: Ledger | None, pilots: list[Pilot], backend: str | None, everything: bool) -> str:
    if not ledger:
        return _NONE
    now, lines = ledger.now(), []
    shown = pilots if everything else _telling(pilots)
    if shown:
        rows = [["id", "backend", "state", "node", "busy", "points", "time", "left", "reason"]]
        rows += [_row(pilot, now) for pilot in shown]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if len(shown) < len(pilots):
            lines.append(f"... and {len(pilots) - len(shown):,} more; --all lists them.")
        lines += ["", *_summary(ledger, pilots, backend)]
        lines += [f"{header.name}: {why}" for header in ledger.headers() if (why := misfit(ledger, header))]
    for auto in list_autos(ledger):
        if backend in (None, auto.backend) and (auto.running or now - auto.seen < 86400):
            state = f"keeps up to {plural(auto.most, 'pilot')} (pid {auto.pid} on {auto.host})"
            note = f": {auto.note}" if auto.note else "."
            lines.append(f"--auto on {auto.title} {state if auto.running else 'has ended'}{note}")
    return printable("\n".join(lines)) or _NONE


def _telling(pilots: list[Pilot]) -> list[Pilot]:
    """The pilots to list when there are too many for all. Those in trouble come before the others."""
    live = sorted((each for each in pilots if not each.over), key=lambda each: each.state in ("running", "pending"))
    over = sorted((each for each in pilots if each.over), key=lambda each: each.ended or 0)
    names = {each.name for each in live[:_LIVE_ROWS] + over[-_OVER_ROWS:]}
    return [each for each in pilots if each.name in names]


def _row(pilot: Pilot, now: float) -> list[str]:
    since = pilot.started or (None if pilot.over else pilot.submitted)
    working = pilot.started and not pilot.over
    return [
        pilot.id,
        pilot.backend + (f"@{pilot.via}" if pilot.via else ""),
        pilot.state,
        f"{pilot.node} +{pilot.nodes - 1}" if pilot.node and pilot.nodes > 1 else pilot.node or "",
        f"{pilot.busy}/{pilot.slots}" if working else "",
        f"{pilot.points:,}" if pilot.started else "",
        format_seconds(max(1, (pilot.ended or now) - since)) if since else "",
        format_seconds(max(0, pilot.deadline - now)) if working and pilot.deadline else "",
        " ".join(pilot.reason.split()),
    ]


def _summary(ledger: Ledger, pilots: list[Pilot], backend: str | None) -> list[str]:
    states = ", ".join(f"{count:,} {state}" for state, count in Counter(each.state for each in pilots).items())
    total = usage(ledger, pilots)
    used, idle = total.used_core_seconds, total.idle_core_seconds
    if backend:  # the totals of dropped records are not kept by back end
        used, idle = sum(each.used_core_seconds for each in pilots), sum(each.idle_core_seconds for each in pilots)
    share = f" ({used / (used + idle):.0%} busy)" if used + idle else ""
    warnings = dict.fromkeys(warning for each in pilots if not each.over for warning in each.warnings)
    return [
        f"{plural(len(pilots), 'pilot')}: {states}. Core-hours: {_hours(used)} used, {_hours(idle)} idle{share}.",
        *(f"Warning: {warning}" for warning in warnings),
    ]


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.{1 if seconds >= 3600 else 3}f}"


def print_logs(ledger: Ledger | None, ids: Sequence[str], backend: str | None, lines: int | None) -> None:
    from sweepery.hpc.tracking.cancelling import choose, own_pilots
    from sweepery.hpc.tracking.sites import Site

    if ledger and "auto" in ids:
        paths = [Path(each.log) for each in list_autos(ledger) if backend in (None, each.backend)]
        if not any(path.exists() for path in paths):
            raise InputError("--auto has not run here, so it has no log.")
        for path in filter(Path.exists, paths):
            _print(str(path), "".join(path.read_text(errors="replace").splitlines(True)[-(lines or 0) :]))
        if not (ids := [id for id in ids if id != "auto"]):
            return
    chosen = [each for each in choose(own_pilots(ledger) if ledger else {}, ids, backend).values() if "site" in each]
    chosen.sort(key=lambda each: (each["submitted"], len(each["log"]), each["log"]))
    if not ids:
        chosen = [each for each in chosen if each["state"] not in ("pending", "held")] or chosen
        chosen = chosen[-_LOGS:]
    if not chosen:
        say(_NONE)
    for record in {each["log"]: each for each in chosen}.values():
        try:
            text = Site.decode(record["site"]).read(record["id"], record["log"], lines or (None if ids else _LOG_LINES))
        except SchedulerError as error:
            say(f"Cannot read the log of {record['id']}: {error}")
            continue
        if text is None:
            reason = f" ({record['reason']})" if record.get("reason") else ""
            say(f"Pilot {record['id']} has written no log. It is {record['state']}{reason}.")
        else:
            _print(f"{record['id']}: {record['log']}", text)


def _print(title: str, text: str) -> None:
    click.echo(printable(f"==> {title} <==\n{text.rstrip()}"))
