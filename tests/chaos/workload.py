"""The user's code. Every execution leaves a record outside the ledger, and signs its result."""

import os
import subprocess
import time

import sweepery

RECORD = "%09d %017d\n"  # the point, and a random number for this execution
RECORD_BYTES = len(RECORD % (0, 0))

# `point` as a program.
SCRIPT = f"""#!/bin/sh
i=$1 journal=$2 seconds=$3
read -r uuid </proc/sys/kernel/random/uuid
run=$((0x${{uuid##*-}}))
printf {RECORD!r} "$i" "$run" >>"$journal"
if [ $((i % 100)) = 3 ]; then setsid sleep 86400 >/dev/null 2>&1 & fi
if [ $((i % 10000)) = 1234 ]; then seconds=$4; fi
sleep "$seconds" || exit
if [ $((i % 500)) = 11 ]; then printf %d "$run" >run; fi
if [ $((i % 2000)) = 7 ]; then copies=$(yes "$i" | head -40000); else copies=$i; fi
printf '{{"y": %d, "run": %d, "text": "' $((i * i % 1000003)) "$run"
printf %07d $copies
echo '"}}'
"""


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
        file.write((RECORD % (i, run)).encode())
    if i % 100 == 3:  # a child that leaves the process group and never ends
        subprocess.Popen(["sleep", "86400"], start_new_session=True)
    time.sleep(long_seconds if i % 10_000 == 1234 else seconds)
    if writes_file(i):
        (sweepery.current().dir / "run").write_text(str(run))
    return {"y": right_value(i), "text": right_text(i), "run": run}


def task(app, name, script):
    """Every second batch runs the program."""
    if int(name[-1]) % 2:
        return app.command([script, "{i}", "{journal}", "{seconds}", "{long_seconds}"], name=name)
    return app.task(point).options(name=name)


def summarise(table):
    return [len(table), sum(map(int, table["run"]))]
