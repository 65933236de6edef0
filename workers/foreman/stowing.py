"""Putting results that would fill Redis into packs in the home, before they are committed."""

import contextlib
import os
import re
from collections.abc import Callable
from dataclasses import replace

from sweepery.tasks.base import folders, packs
from sweepery.tasks.base.packs import Addition
from sweepery.tasks.ledger.block_values import REDIS_BYTES, arranged
from sweepery.tasks.ledger.blocks import Block
from sweepery.tasks.ledger.commits import Commit, PackFreedError
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.store import Store

PACK_BYTES = 256 * 2**20  # a pack that has this much gets no more
_LEAST_BYTES = 128  # values that are smaller take no more room than their address would


class Stower:
    """One worker's packs of one batch. A pack serves one commit at a time, so the ledger learns of them in order.

    The ledger frees a pack with its last block, and then refuses a commit that goes on with it.
    """

    def __init__(self, store: Store, header: Header | None) -> None:
        self._store = store
        # A stream frees its results as it takes them, so they do not add up.
        self.has_packs = bool(store.shared and header and not header.transient)
        self._in_redis = header.bytes_in_redis if header else 0
        self._idle: list[tuple[str, int]] = []  # names and sizes

    def commit(self, commit: Commit, parts: dict[str, bytes], send: Callable[[Commit], int]) -> None:
        """Store the block's values, with their large `parts` by placeholder, and have `send` commit them.

        Raises OSError if the parts cannot be written. Nothing is committed then.
        """
        if not (block := commit.outcomes.block):
            self._in_redis = send(commit)
            return
        is_crowded = self._in_redis > REDIS_BYTES and len(block.values) > _LEAST_BYTES
        while self.has_packs and (parts or is_crowded):
            pack = self._take()
            stored, rest = _with_extents(block, parts, pack)
            stored = arranged(stored, pack)
            try:
                whole = self._with_files(_with_block(commit, stored), rest)
                self._write(pack)
                self._in_redis = send(replace(whole, pack=pack.whole()))
            except PackFreedError:
                continue
            except OSError as error:
                if pack.start and isinstance(error, FileNotFoundError):  # it was freed
                    continue
                if parts:
                    self._store.forget(rest)
                    raise
                break
            if (size := pack.start + len(pack.content)) < PACK_BYTES:
                self._idle.append((pack.name, size))
            return
        self._in_redis = send(_with_block(commit, arranged(block, None)))

    def _with_files(self, commit: Commit, parts: dict[str, bytes]) -> Commit:
        """Store the parts that the block does not lead to, as blobs that are named by their placeholders.

        A value that the runner has put in a file may name them. With no such file, nothing does.
        """
        if not parts or not commit.outcomes.blobs:
            return commit
        for name, content in parts.items():
            with self._store.local(name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        outcomes = replace(commit.outcomes, blobs=[*commit.outcomes.blobs, *parts])
        return replace(commit, outcomes=outcomes, blob_bytes=commit.blob_bytes + sum(map(len, parts.values())))

    def _take(self) -> Addition:
        try:
            return Addition(*self._idle.pop())
        except IndexError:
            return Addition(packs.new_name(), 0)

    def _write(self, pack: Addition) -> None:
        """Returns when it is on disk."""
        path = self._store.local(pack.name)
        if not pack.start:
            folders.make_in_batch(path.parent)
        try:
            with path.open("r+b" if pack.start else "xb") as file:
                file.seek(pack.start)
                file.write(pack.content)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            with contextlib.suppress(OSError):
                os.truncate(path, pack.start) if pack.start else path.unlink()
            raise
        if not pack.start:
            with contextlib.suppress(OSError):  # some file systems cannot sync a folder
                descriptor = os.open(path.parent, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def _with_extents(block: Block, parts: dict[str, bytes], pack: Addition) -> tuple[Block, dict[str, bytes]]:
    """Add the parts that the block leads to, also through other parts, and name their extents. Returns the rest too."""
    extents: dict[str, str] = {}

    def named(found: re.Match[bytes]) -> bytes:
        if (name := found[0].decode()) in parts and name not in extents:
            extents[name] = pack.add(packs.PLACEHOLDER.sub(named, parts[name]))
        return extents.get(name, name).encode()

    if parts:
        block = replace(block, values=packs.PLACEHOLDER.sub(named, block.values))
    return block, {name: content for name, content in parts.items() if name not in extents}


def _with_block(commit: Commit, block: Block) -> Commit:
    return replace(commit, outcomes=replace(commit.outcomes, block=block))
