"""The user's code. Every execution leaves a record outside the ledger, and signs its result."""

import os
import struct
import subprocess
import time

import sweepery

RECORD = struct.Struct("<QQ")  # the point, and a random number for this execution


def right_value(i):
    return i * i % 1_000_003


def right_text(i):
    """Now and then large enough to be stored apart from its block."""
    return f"{i:07}" * (40_000 if i % 2000 == 7 else 1)


def writes_file(i):
    return i % 500 == 11


def point(i, journal, seconds, long_seconds):
    run = int.from_bytes(os.urandom(7))
    with open(journal, "ab", buffering=0) as file:
        file.write(RECORD.pack(i, run))
    if i % 100 == 3:  # a child that leaves the process group and never ends
        subprocess.Popen(["sleep", "86400"], start_new_session=True)
    time.sleep(long_seconds if i % 10_000 == 1234 else seconds)
    if writes_file(i):
        (sweepery.current().dir / "run").write_text(str(run))
    return {"y": right_value(i), "text": right_text(i), "run": run}


def summarise(table):
    return [len(table), sum(map(int, table["run"]))]
