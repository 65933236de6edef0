"""The bytes that a batch's results take, and whether there is room for those to come."""

import contextlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from sweepery.tasks.base import linux
from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.ledger.block_values import REDIS_BYTES
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import Ledger

_FULL = 0.9  # of what is there, since sizes vary
_ADVICE = "Make room with `sweepery export` and `sweepery delete`, or have points return less."


def describe(header: Header) -> str | None:
    places = ((header.bytes_in_home, "the home"), (header.bytes_in_redis, "Redis"))
    text = ", ".join(f"{format_bytes(size)} in {place}" for size, place in places if size)
    return f"{text}, besides what an earlier version stored" if text and header.format == 1 else text or None


@dataclass(frozen=True)
class Room:
    """In bytes. None is not known."""

    memory_used: int  # by Redis
    memory_limit: int | None
    disk_left: int | None
    is_quota: bool = False  # that, and not the disk's size, sets `disk_left`
    has_packs: bool = True  # workers may share the home

    @staticmethod
    def read(ledger: Ledger) -> "Room":
        endpoint = ledger.endpoint
        used, limit = ledger.memory()
        disk = quota = None
        if endpoint.shares_home:
            groups = [int(each) for each in linux.cgroup_settings("memory.max") if each.strip().isdigit()]
            limit = min(filter(None, [limit, *groups]), default=None)
            with contextlib.suppress(OSError):
                disk = shutil.disk_usage(endpoint.home.path).free
                quota = linux.quota_left(str(endpoint.home.path))
        is_quota = quota is not None and disk is not None and quota < disk
        return Room(used, limit, quota if is_quota else disk, is_quota, endpoint.shares_home)

    def warnings(self, headers: Sequence[Header]) -> list[str]:
        """If the unfinished points of these batches, judged by their finished ones, will hardly fit."""
        to_disk, to_memory = sum(map(_to_come_on_disk, headers)), sum(map(self._to_come_in_redis, headers))
        found = []
        if self.memory_limit and self.memory_used + to_memory > _FULL * self.memory_limit:
            more = f", and the results to come will add about {format_bytes(to_memory)}" if to_memory else ""
            found.append(
                f"Redis may run out of memory: it uses {format_bytes(self.memory_used)} of "
                f"{format_bytes(self.memory_limit)}{more}. {_ADVICE}"
            )
        if self.disk_left is not None and to_disk > _FULL * self.disk_left:
            found.append(
                f"{'Your quota' if self.is_quota else 'The disk of the home'} may run out: the results to come and "
                f"the table will take about {format_bytes(to_disk)}, and {format_bytes(self.disk_left)} is left. "
                f"{_ADVICE}"
            )
        return found

    def _to_come_in_redis(self, header: Header) -> int:
        size = _to_come(header) * header.bytes_in_redis // max(1, header.bytes_in_redis + header.bytes_in_home)
        is_bounded = self.has_packs and header.bytes_in_redis < 2 * REDIS_BYTES  # else its workers lack the home
        return min(size, max(0, REDIS_BYTES - header.bytes_in_redis)) if is_bounded else size


def _to_come_on_disk(header: Header) -> int:
    """The results to come, of which Redis keeps its share on the disk too, and the table of all the results."""
    size = _to_come(header)
    return 2 * size + header.bytes_in_home + header.bytes_in_redis if size else 0


def _to_come(header: Header) -> int:
    if header.transient or not header.done:
        return 0
    counts = header.counts()
    return (header.bytes_in_home + header.bytes_in_redis) * (counts["pending"] + counts["running"]) // header.done
