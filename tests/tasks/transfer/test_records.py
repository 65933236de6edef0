"""The export file's records, of which only those that shrink are compressed."""

import io
import random
from pathlib import Path

import pytest

from sweepery.tasks.transfer import records

NOISE = random.Random(0).randbytes(2**18)
WRITTEN = [["blob", "a"], ["piece", NOISE], ["piece", bytes(2**20)], ["piece", NOISE]]


@pytest.fixture
def content():
    writer = records.Writer(file := io.BytesIO())
    for record in [*WRITTEN, ["end"]]:
        writer.write(*record)
    writer.close()
    return file.getvalue()


def read(content):
    return list(records.read(io.BytesIO(content), Path("x.sweepery")))


def test_stored_and_compressed_records_are_read_in_order(content):
    assert read(content) == WRITTEN
    assert len(content) < 2.1 * len(NOISE)


def test_a_changed_byte_in_a_stored_record_is_noticed(content):
    with pytest.raises(records.DamagedError, match="corrupt"):
        read(content.replace(NOISE[1000:1008], bytes(8), 1))


def test_a_file_that_ends_between_two_members_is_cut_short(content):
    with pytest.raises(records.DamagedError, match="cut short"):
        read(content[: content.rindex(b"\x1f\x8b\x08\x00\x00\x00\x00\x00")])
