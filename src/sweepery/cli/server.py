"""`sweepery server`: the home's own Redis."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import click

from sweepery.cli.hpc_spawn import job_options
from sweepery.tasks.errors import InputError, SchedulerError, ServerError

if TYPE_CHECKING:
    from sweepery.hpc.server_job import ServingJob
    from sweepery.tasks.base.home import Home
    from sweepery.tasks.server.endpoint import Endpoint


@click.group()
def server() -> None:
    """Start, stop or look at the Redis that holds this project's batches.

    Any command starts it when needed, so these are seldom called for.

    \b
    Examples:
      sweepery server status --json
      sweepery server stop
      sweepery server start --foreground
      sweepery server start --backend slurm --time 12h
    """


@server.command()
@click.option("--foreground", is_flag=True, help="Stay attached until stopped, for systemd and other supervisors.")
@click.option("--network", is_flag=True, help="Listen on the network with TLS from now on (see SWEEPERY_BIND).")
@job_options
def start(foreground: bool, network: bool, **job: Any) -> None:
    """Start the server, unless it is running, and keep it running while it is idle.

    With --backend or --profile it runs inside a job, which hands over to another before its walltime. That is for
    sites that end processes on login nodes, or block connections to them.
    """
    from sweepery.tasks.server import control

    endpoint = _own_endpoint("start")
    if given := [name for name, value in job.items() if value not in (None, ())]:
        from sweepery.hpc import server_job

        if foreground or not (job["backend"] or job["profile"]):
            raise InputError(f"--{given[0]} is for a server in a job: give --backend, and leave out --foreground.")
        server_job.start(endpoint, **job)
    if foreground:
        _serve(endpoint, network)
        return
    endpoint.ensure()
    control.keep_running(endpoint.home)
    if network:
        endpoint.expose()
    _say(_summary(_facts(endpoint)))


@server.command()
def stop() -> None:
    """Stop the server, on whichever host it runs. Batches are kept."""
    from sweepery.tasks.server import control

    home = _own_endpoint("stop").home
    try:
        if _in_jobs(home):
            from sweepery.hpc import server_job

            server_job.withdraw(home)
    except SchedulerError as error:
        _say(f"Warning: the server's next job is still queued, and will end as soon as it starts. {error}")
    stopped = control.stop(home)
    _say(f"Stopped the server of {home.path}." if stopped else f"The server of {home.path} is not running.")


@server.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def status(as_json: bool) -> None:
    """Say whether and where the server runs. This never starts it."""
    from sweepery.tasks.server.endpoint import Endpoint

    facts = _facts(Endpoint(may_start=False))
    click.echo(json.dumps(asdict(facts)) if as_json else _summary(facts))


@server.command()
def url() -> None:
    """Print the server's URL, with its password, starting the server if need be.

    Whoever has this URL can run code as you. Keep it off command lines, where other users can read it.
    """
    from sweepery.tasks.server import control, route
    from sweepery.tasks.server.files import server_path

    if given := os.environ.get("SWEEPERY_URL"):
        click.echo(given)
        return
    endpoint = _own_endpoint("give the URL of")
    endpoint.ensure()
    control.keep_running(endpoint.home)  # whoever uses the URL cannot start it again
    click.echo(route.to_url(control.start(endpoint.home), server_path(endpoint.home, "certificate.pem")))


def _say(message: str) -> None:
    click.echo(message, err=True)


def _in_jobs(home: "Home") -> bool:
    """Whether the server has a chain of jobs. This avoids importing the schedulers."""
    from sweepery.tasks.server.files import server_path

    return os.path.exists(server_path(home, "job.json"))


def _own_endpoint(verb: str) -> "Endpoint":
    from sweepery.tasks.server.endpoint import Endpoint

    endpoint = Endpoint(may_start=True)
    if not endpoint.embedded:
        raise InputError(
            f"Sweepery does not run {endpoint.describe()}, so it cannot {verb} it. "
            "Unset SWEEPERY_URL to use the home's own server."
        )
    return endpoint


def _serve(endpoint: "Endpoint", on_network: bool) -> None:
    from sweepery.tasks.server import control, keeper, network
    from sweepery.tasks.server.program import find_program

    home = endpoint.home
    home.ensure()
    if control.status(home).state in ("stopped", "silent"):
        if on_network:
            network.plan(network.wanted_bind() or [])
            control.wish_for_network(home, network.wanted_bind())
        if keeper.serve(home, find_program(), tell=_say, ready=lambda: _say(_summary(_facts(endpoint)))):
            return
    raise ServerError(f"The server of {home.path} is already running. Run `sweepery server stop` first.")


@dataclass(kw_only=True)
class _Facts:
    """What `sweepery server status --json` prints. None stands where a fact does not apply."""

    server: str
    state: str
    running: bool
    pid: int | None = None
    host: str | None = None
    version: str | None = None
    program: str | None = None
    socket: str | None = None
    port: int | None = None
    max_clients: int | None = None
    log: str | None = None
    addresses: list[str] = field(default_factory=list)
    job: "ServingJob | None" = None
    embedded: bool
    home: str


def _facts(endpoint: "Endpoint") -> _Facts:
    from sweepery.tasks.server import control
    from sweepery.tasks.server.files import server_path

    home = endpoint.home
    facts = _Facts(
        server=endpoint.describe(), state="running", running=True, embedded=endpoint.embedded, home=str(home.path)
    )
    if not endpoint.embedded:
        endpoint.ensure()
        info = endpoint.client().info()
        return replace(facts, version=str(info["redis_version"]), max_clients=info.get("maxclients"))
    now = control.status(home)
    facts.state, facts.running, facts.log = now.state, now.state == "running", str(server_path(home, "server.log"))
    if now.holder and now.state != "stopped":
        facts.host = now.holder.host
    if now.record and facts.running:
        shown = ("pid", "version", "program", "socket", "port", "addresses", "max_clients")
        facts = replace(facts, **{name: getattr(now.record, name) for name in shown})
    if _in_jobs(home):
        from sweepery.hpc import server_job

        facts.job = server_job.current(home)
    return facts


def _summary(facts: _Facts) -> str:
    name = facts.server[0].upper() + facts.server[1:]
    if facts.state == "stopped":
        return f"{name} is not running. Any command that needs it starts it."
    if facts.state == "silent":
        return f"{name} ran on {facts.host}, which has fallen silent. The next command takes it over."
    if facts.state == "starting":
        return f"{name} is starting on {facts.host}."
    if not facts.embedded:
        return f"{name} is running, version {facts.version}."
    network = f"TLS on port {facts.port} of {', '.join(facts.addresses)}" if facts.port else "not listening"
    job = "  job          {backend} {id}. {note}".format(**facts.job).rstrip() + "\n" if facts.job else ""
    return (
        f"{name} is running on {facts.host}, pid {facts.pid}.\n{job}"
        f"  program      {facts.program} {facts.version}\n"
        f"  network      {network}\n"
        f"  connections  up to {facts.max_clients:,}\n"
        f"  log          {facts.log}"
    )
