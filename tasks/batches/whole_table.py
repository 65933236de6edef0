"""A batch's Parquet file with every value, for those who ask for it, when the collated one is abridged."""

from pathlib import Path

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.batches.view import BatchView


def whole_table(batch: BatchView) -> Path | None:
    """It is written when first asked for, and kept until it is asked for after a change, or the batch is deleted."""
    stored, collated = batch.stored, batch.table_path
    header = stored.header
    if not collated or not header.is_abridged or not _has_labels(collated):
        return collated
    path = stored.store.folder / f"whole-{collated.name}"
    if not path.exists():
        from sweepery.tasks.tables.shards import write_shard

        size = format_bytes(header.bytes_in_home + header.bytes_in_redis)
        say(f"{header.name}: writing its table with all large values, which takes up to {size} more in the home.")
        for earlier in path.parent.glob("whole-*"):
            earlier.unlink(missing_ok=True)
        write_shard(BatchView(stored).source("bounded"), path)
    return path if batch.table_path == collated else None


def _has_labels(path: Path) -> bool:
    import pyarrow.parquet as pq

    from sweepery.tasks.tables.arrow import field_of
    from sweepery.tasks.tables.rows import Role

    return any(own.opaque and own.role is Role.RESULT for each in pq.read_schema(path) if (own := field_of(each)))
