"""Judging a trial from the outside: by the points' own records, Redis's log and the files."""

from collections import Counter, defaultdict

import hiredis
import pyarrow.parquet as pq
from chaos import workload

from sweepery.tasks.ledger import PAGE


def executions(journal):
    """For each point, the signatures of its executions."""
    found = defaultdict(list)
    for line in journal.read_text().splitlines():
        i, run = map(int, line.split())
        found[i].append(run)
    return found


def commands(log):
    """Fed in pieces, since the reader moves all that is left for each command."""
    reader = hiredis.Reader()
    with log.open("rb") as file:
        while piece := file.read(2**14):
            reader.feed(piece)
            while command := reader.gets():
                yield command


def acceptances(log, retried=()):
    """Replays Redis's log. Returns how often each batch and index was given an outcome, and what was overwritten.

    The done points of the batches in `retried` may be started over.
    """
    counts, done, blocks, overwritten = Counter(), set(), set(), []
    for command in commands(log):
        name, parts = command[0].upper(), command[1].decode(errors="replace").split(":") if command[1:] else [""]
        if name == b"SETRANGE" and parts[-1] == "owners":
            first = int(parts[-2]) * PAGE + int(command[2]) // 4
            counts.update((parts[-3], first + each) for each in range(len(command[3]) // 4))
        elif name == b"SETRANGE" and parts[-1] == "states" and parts[-3] not in retried:
            for index, letter in enumerate(command[3], int(parts[-2]) * PAGE + int(command[2])):
                if letter == ord("d"):
                    done.add((parts[-3], index))
                elif (parts[-3], index) in done:
                    overwritten.append(f"the state of the done point {index} of {parts[-3]}")
        elif name == b"HSET" and parts[-1] == "blocks":
            overwritten += [f"the block {command[1:3]}"] * ((command[1], command[2]) in blocks)
            blocks.add((command[1], command[2]))
    return counts, overwritten


def judge_batch(batch, points, ran, accepted):
    """The points that are lost, recorded twice and wrong, and what else is amiss."""
    lost, twice, wrong, amiss = set(), set(), set(), []
    rows = batch.to_arrow().to_pylist()
    if [row["i"] for row in rows] != list(points):
        amiss.append(f"{batch.name} holds {len(rows)} points, which are not the {len(points)} that were submitted")
    lost |= set(points) - {row["i"] for row in rows if row["_state"] == "done"}
    for index, row in enumerate(rows):
        i = row["i"]
        if accepted[batch._stored.id, index] > 1:
            twice.add(i)
        if i in lost:
            amiss += [f"point {i} failed: {row['_error']}"] * (row["_state"] == "failed")
            continue
        if not accepted[batch._stored.id, index]:
            amiss.append(f"point {i} is done, but not in Redis's log")
        right = (row["y"], row["text"]) == (workload.right_value(i), workload.right_text(i)) and row["run"] in ran[i]
        if not right or (workload.writes_file(i) and (batch[index].dir / "run").read_text() != str(row["run"])):
            wrong.add(i)
    if not lost:
        amiss += _judge_tables(batch, rows)
        if batch.counts()["done"] != len(points):
            amiss.append(f"{batch.name} counts {batch.counts()}")
    return lost, twice, wrong, amiss


def _judge_tables(batch, rows):
    columns = ["i", "y", "text", "run", "_state"]
    expected = [{name: row[name] for name in columns} for row in rows]
    link = batch._stored.links / "table.parquet"
    if not batch.table_path:
        return [f"{batch.name} has no table: {batch._stored.header.collation_error}"]
    return [
        f"{path} differs from the ledger"
        for path in [batch.table_path, *[link] * link.is_symlink()]
        if not path.exists() or pq.read_table(path, columns=columns).to_pylist() != expected
    ]
