"""The faults. Each takes the trial, a host that it has to itself and a random source, and returns once it is over.

One that found nothing to hit returns False, and is not counted.
"""

import contextlib
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from celery import Celery
from chaos.hosts import SERVER_ADDRESS, children, descendants, kill_group, living, send
from redis import RedisError

from sweepery.tasks.celery.celery_internals import INBOX_PREFIX, inbox_message
from sweepery.tasks.errors import ServerError
from sweepery.tasks.server import control
from sweepery.workers.foreman.celery_tasks import STACK


@dataclass(frozen=True)
class Fault:
    name: str
    family: str
    weight: int
    strike: Callable
    on_server: bool


FAULTS = {}


def fault(family, weight, *, on_server=False):
    def register(function):
        FAULTS[function.__name__] = Fault(function.__name__, family, weight, function, on_server)
        return function

    return register


def _beyond_the_lease(trial, random):
    time.sleep(trial.plan.lease_seconds * random.uniform(1.3, 1.8))


def _kill_in_runner(trial, host, random, kill):
    if not (wardens := host.wardens()) or not (runner := children(warden := random.choice(wardens))[:1]):
        return False
    doomed = [warden, *descendants(warden)]
    kill(warden, runner)
    trial.orphans += host.orphans(doomed)
    return True


@fault("kill", 6)
def kill_runner(trial, host, random):
    return _kill_in_runner(trial, host, random, lambda _, runner: send(runner, signal.SIGKILL))


@fault("kill", 3)
def kill_warden(trial, host, random):
    return _kill_in_runner(trial, host, random, lambda warden, _: send([warden], signal.SIGKILL))


@fault("kill", 3)
def kill_runner_group(trial, host, random):
    return _kill_in_runner(trial, host, random, lambda warden, _: kill_group(warden))


@fault("kill", 3)
def kill_pool_process(trial, host, random):
    """Only once the worker is at work: Celery gives up on a pool that loses a process while it starts."""
    at_work = any(each.id == host.worker and each.points for each in trial.ledger.workers())
    if pool := at_work and host.pool():
        send([random.choice(pool)], signal.SIGKILL)
    return bool(pool)


def _replace_worker(trial, host, random):
    """A worker that starts soon finds its predecessor dead. After a longer gap, the lease has run out."""
    trial.orphans += host.orphans()
    time.sleep(random.choice([0, trial.plan.lease_seconds]))
    trial.start_worker(host)
    return True


@fault("kill", 2)
def kill_foreman(trial, host, random):
    send(host.foreman(), signal.SIGKILL)
    return _replace_worker(trial, host, random)


@fault("kill", 2)
def kill_celery_worker(trial, host, random):
    send([host.main], signal.SIGKILL)
    return _replace_worker(trial, host, random)


@fault("kill", 2)
def kill_worker_group(trial, host, random):
    kill_group(host.main)
    return _replace_worker(trial, host, random)


@fault("kill", 1)
def kill_starter(trial, host, random):
    host.cut_lifeline()
    return _replace_worker(trial, host, random)


@fault("kill", 1)
def kill_host(trial, host, random):
    while everything := host.processes():
        send(everything, signal.SIGKILL)
    return _replace_worker(trial, host, random)


def _end_worker(host, random):
    """In one of the ways in which its starter or its own processes may go."""
    way = random.choice(["starter", "worker", "foreman"])
    if way == "foreman" and (foreman := host.foreman()):
        send(foreman, signal.SIGKILL)
    elif way == "worker":
        send([host.main], signal.SIGKILL)
    else:
        host.cut_lifeline()


def _kill_during_start(trial, host, random, has_begun):
    host.cut_lifeline()
    trial.orphans += host.orphans()
    host.start_worker()
    deadline = time.monotonic() + trial.plan.stall_seconds
    while not (hit := has_begun()) and host.has_worker() and not trial.over and time.monotonic() < deadline:
        time.sleep(0.002)
    _end_worker(host, random)
    return _replace_worker(trial, host, random) and bool(hit)


@fault("kill", 1)
def kill_as_the_foreman_starts(trial, host, random):
    return _kill_during_start(trial, host, random, host.foreman)


@fault("kill", 2)
def kill_as_a_runner_starts(trial, host, random):
    return _kill_during_start(trial, host, random, host.wardens)


@fault("kill", 2)
def kill_during_shutdown(trial, host, random):
    send([host.main], signal.SIGTERM)
    time.sleep(random.uniform(0, 0.1))
    _end_worker(host, random)
    return _replace_worker(trial, host, random)


def _freeze(trial, processes, random):
    send(processes, signal.SIGSTOP)
    _beyond_the_lease(trial, random)
    send(living(processes), signal.SIGCONT)
    return bool(processes)


@fault("freeze", 2)
def freeze_host(trial, host, random):
    return _freeze(trial, host.processes(), random)


@fault("freeze", 1)
def freeze_foreman(trial, host, random):
    return _freeze(trial, host.foreman(), random)


@fault("freeze", 1, on_server=True)
def freeze_redis(trial, host, random):
    return _freeze(trial, [trial.server.redis], random)


@fault("network", 2)
def partition(trial, host, random):
    with host.cut_off("mute", "deaf"):
        _beyond_the_lease(trial, random)
    return True


@fault("network", 1)
def drop_replies(trial, host, random):
    with host.cut_off("deaf"):
        _beyond_the_lease(trial, random)
    return True


@fault("network", 2, on_server=True)
def lose_replies_and_reset(trial, host, random):
    """Requests arrive, their replies do not, and the connections break: so they are all sent again."""
    port = control.status(trial.server.home).record.port
    with host.cut_off("deaf"):
        time.sleep(0.5)
        request = ("CLIENT", "KILL", "LADDR", f"{SERVER_ADDRESS}:{port}")
        return trial.ledger._connection.read(lambda redis: redis.execute_command(*request)) > 0


@fault("message", 7)
def duplicate_message(trial, host, random):
    """Put copies of a stack's message in its worker's Celery queue."""
    inbox, copies = INBOX_PREFIX + str(host.worker), random.choice([2, 4])
    with contextlib.suppress(RedisError, ServerError):
        for lease in trial.ledger.work.held_by([host.worker]):
            for _ in range(copies if lease.kind == "stack" else 0):
                message = inbox_message(Celery(set_as_current=False), inbox, STACK, lease.token, [lease.token])
                trial.ledger.broker.push(inbox, message)
                time.sleep(0.2 * (copies > 2))  # so that some come after the lease has ended
            if lease.kind == "stack":
                return True
    return False


@fault("message", 6)
def delete_message(trial, host, random):
    """Wait at the worker's Celery queue as the worker does, and take what comes."""
    redis, inbox = trial.server.endpoint.client(), f"{trial.ledger._connection.prefix}celery:sweepery.{host.worker}"
    with contextlib.suppress(RedisError):
        return bool(redis.brpop([inbox], 3))
    return False


@fault("restart", 1, on_server=True)
def kill_redis(trial, host, random):
    trial.server.kill(trial.server.redis)
    trial.server.start()
    return True


@fault("restart", 1, on_server=True)
def kill_keeper_and_move_redis(trial, host, random):
    trial.server.kill(trial.server.keeper)
    trial.server.start(on_another_port=True)
    return True


@fault("tail", 2, on_server=True)
def lose_the_tail(trial, host, random):
    before = trial.server.bytes_cut
    with trial.server.power_failure(random):
        time.sleep(random.uniform(0.1, 1))
    return trial.server.bytes_cut > before


def deck(random):
    """Every fault once, and then for ever by their weights."""
    once = random.sample(list(FAULTS.values()), len(FAULTS))
    # This one goes first, since it needs points to be left when its new worker has started.
    yield from sorted(once, key=lambda each: each.strike is not kill_as_a_runner_starts)
    cards = [each for each in FAULTS.values() for _ in range(each.weight)]
    while True:
        yield from random.sample(cards, len(cards))
