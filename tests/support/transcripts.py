"""Replies recorded from real OpenLava, OpenPBS and Torque."""

import re
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent.parent / "clusters" / "transcripts"
FILES = {"lsf": "openlava-4.0.txt", "pbs": "openpbs-23.06.txt", "torque": "torque-6.1.txt"}


class Recorded(NamedTuple):
    out: str
    err: str
    status: int


def recorded(backend, command, occurrence=0):
    """What `command`, spelt as in the transcript, replied."""
    text = (FOLDER / FILES[backend]).read_text()
    body, status = re.findall(rf"^\$ {re.escape(command)}\n(.*?)^\[exit (\d+)\]", text, re.M | re.S)[occurrence]
    lines = [line for line in body.splitlines(keepends=True) if line != "[usage text cut]\n"]
    out = "".join(line for line in lines if not line.startswith("[stderr]"))
    err = "".join(line.removeprefix("[stderr] ") for line in lines if line.startswith("[stderr]"))
    return Recorded(out, err, int(status))
