"""Measure Redis's memory over a long stream: `python tests/tasks/streams/memory.py [POINTS]`."""

import sys
import tempfile

import sweepery
from sweepery.tasks.base.home import Home
from sweepery.tasks.server import control


def measure(app, total):
    """For each tenth of the stream: the most memory and keys that 100 samples saw."""
    ledger = app.sweepery_client.ledger
    ledger.open()
    redis, samples, summed = ledger.endpoint.client(), [], 0
    print(f"Redis {redis.info('server')['redis_version']}, empty: {redis.info('memory')['used_memory'] / 1e6:.1f} MB")
    for count, outcome in enumerate(app.task(lambda x: x + 1).stream(range(total), workers=2), 1):
        summed += outcome.result()
        if count % (total // 1000) == 0:
            samples.append((redis.info("memory")["used_memory"], redis.dbsize()))
        if len(samples) == 100:
            memory, keys = map(max, zip(*samples, strict=True))
            print(f"{count:>11,} points: {memory / 1e6:.1f} MB, {keys} keys", flush=True)
            samples.clear()
    assert summed == total * (total + 1) // 2
    print(f"afterwards: {redis.info('memory')['used_memory'] / 1e6:.1f} MB, {redis.dbsize()} keys")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        try:
            measure(sweepery.App(home=home), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
        finally:
            control.stop(Home.find(home))
