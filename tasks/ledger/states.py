"""The stored states of a point, and the changes between them: the one table of both.

The Lua gets it ahead of every operation, and refuses any other change. Tests hold the model and
`docs/architecture.md` to it. A new state is a name in `StoredState`, a row in `TABLE` and the rows that lead to it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from sweepery.tasks.base.outcomes import STATES, State

StoredState = Literal["pending", "waiting", "running", "done", "freed", "failed", "cancelled", "blocked", "stranded"]


@dataclass(frozen=True, kw_only=True)
class Row:
    letter: str  # as a page stores it
    meaning: str
    reads_as: State  # what users see
    counted: str | None  # the field of the header that counts it
    exported_as: StoredState | None  # None if a batch that has it cannot be exported
    becomes: dict[StoredState, str]  # the states that it may change to, and when


_AGAIN = "withdrawn, or started over in a stage"

TABLE: dict[StoredState, Row] = {
    "pending": Row(
        letter="p",
        meaning="Any worker may claim it",
        reads_as="pending",
        counted=None,
        exported_as="pending",
        becomes={"running": "claimed", "cancelled": "by a user or a stop", "blocked": "withdrawn, or new in a stage"},
    ),
    "waiting": Row(
        letter="w",
        meaning="It has a time or conditions for its next attempt",
        reads_as="pending",
        counted=None,
        exported_as="pending",
        becomes={
            "running": "claimed once due",
            "pending": "started over",
            "cancelled": "by a user or a stop",
            "blocked": _AGAIN,
        },
    ),
    "running": Row(
        letter="r",
        meaning="A lease holds it",
        reads_as="running",
        counted="running",
        exported_as="pending",
        becomes={
            "done": "accepted",
            "failed": "out of attempts",
            "waiting": "to run again, later or elsewhere",
            "pending": "handed back",
            "blocked": "withdrawn",
        },
    ),
    "done": Row(
        letter="d",
        meaning="It has an accepted outcome",
        reads_as="done",
        counted="done",
        exported_as="done",
        becomes={
            "pending": "started over",
            "cancelled": "discarded",
            "freed": "taken by its stream",
            "blocked": _AGAIN,
        },
    ),
    "failed": Row(
        letter="f",
        meaning="Its last attempt failed",
        reads_as="failed",
        counted="failed",
        exported_as="failed",
        becomes={
            "pending": "retried",
            "waiting": "tried elsewhere as a probe",
            "cancelled": "discarded",
            "freed": "its stream dropped its parameters",
            "blocked": "withdrawn, or retried in a stage",
        },
    ),
    "cancelled": Row(
        letter="c",
        meaning="It does not run unless it is retried",
        reads_as="cancelled",
        counted="cancelled",
        exported_as="cancelled",
        becomes={"pending": "retried", "freed": "its stream dropped its parameters", "blocked": "retried in a stage"},
    ),
    "freed": Row(
        letter="x",
        meaning="Its outcome was handed over and dropped",
        reads_as="done",
        counted="done",
        exported_as=None,
        becomes={},
    ),
    "blocked": Row(
        letter="b",
        meaning="What it draws on is not known to be done",
        reads_as="pending",
        counted="blocked",
        exported_as="pending",
        becomes={"pending": "that is done", "stranded": "that has no result", "cancelled": "by a user or a stop"},
    ),
    "stranded": Row(
        letter="s",
        meaning="Something that it draws on is failed or cancelled",
        reads_as="cancelled",
        counted="cancelled",
        exported_as="stranded",
        becomes={"blocked": "that is retried", "pending": "that is done after all", "cancelled": "discarded"},
    ),
}

# What a claim may yet take, or a cancellation end.
UNSTARTED = tuple(name for name, row in TABLE.items() if row.reads_as == "pending")


def letters(*states: StoredState) -> str:
    return "".join(TABLE[state].letter for state in states)


def _translation(changes: dict[StoredState, StoredState]) -> bytes:
    return bytes.maketrans(letters(*changes).encode(), letters(*changes.values()).encode())


# Tables for `bytes.translate`.
AS_POSITIONS = bytes.maketrans(letters(*TABLE).encode(), bytes(STATES.index(row.reads_as) for row in TABLE.values()))
WHEN_STOPPED = _translation(dict.fromkeys((*UNSTARTED, "running"), "cancelled"))
AS_EXPORTED = _translation({name: row.exported_as for name, row in TABLE.items() if row.exported_as})


def as_markdown() -> str:
    """The table as `docs/architecture.md` shows it."""
    lines = ["| Stored state | Letter | Users see | Meaning | It may become |", "|---|---|---|---|---|"]
    for name, row in TABLE.items():
        changes = "; ".join(f"{state} ({when})" for state, when in row.becomes.items())
        lines.append(f"| {name} | `{row.letter}` | {row.reads_as} | {row.meaning} | {changes or 'nothing'} |")
    return "\n".join(lines) + "\n"


def as_lua() -> str:
    """The table as Lua's `STATES`, by letter, and `UNSTARTED`."""

    def as_set(states: Iterable[StoredState]) -> str:
        return "{" + ", ".join(f"{letter} = true" for letter in letters(*states)) + "}"

    rows = []
    for name, row in TABLE.items():
        counted = f"'{row.counted}'" if row.counted else "nil"
        settled = "false" if row.reads_as in ("pending", "running") else "true"
        fields = f"name = '{name}', counted = {counted}, settled = {settled}, becomes = {as_set(row.becomes)}"
        rows.append(f"{row.letter} = {{{fields}}}")
    return f"local STATES, UNSTARTED = {{{', '.join(rows)}}}, '{letters(*UNSTARTED)}'"
