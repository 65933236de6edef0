"""A submitter's sandbox: uploaded files under reusable names, in the home. A batch gets copies."""

import contextlib
import hashlib
import os
import shutil
import time
from pathlib import Path

from sweepery.pool import delivery
from sweepery.pool.refusals import LimitError, NotFoundError
from sweepery.pool.tokens import Limits
from sweepery.tasks.base.drafts import draft_beside, replacing
from sweepery.tasks.base.home import Home
from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.recipes.options import check_name

_DRAFT = ".draft-"  # no upload's name starts with a dot
_ABANDONED_SECONDS = 86400


class Sandbox:
    def __init__(self, home: Home, owner: str, limits: Limits) -> None:
        self._home = home
        self._owner = owner
        self.limits = limits
        self.folder = home.path / "sandboxes" / owner

    def sizes(self) -> dict[str, int]:
        found = {}
        for path in sorted(self.folder.glob("[!.]*")):
            with contextlib.suppress(FileNotFoundError):
                found[path.name] = path.stat().st_size
        return found

    def path(self, name: str) -> Path:
        if name not in (known := self.sizes()):
            raise NotFoundError(f"Your sandbox has no file {name!r:.120}.{suggest(name[:120], known)} Upload it first.")
        return self.folder / name

    def remove(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)

    def room_for(self, name: str) -> int:
        """How many bytes the sandbox has for a file of this name, which replaces any other."""
        check_name(name, "A file's name")
        others = {each: size for each, size in self.sizes().items() if each != name}
        if len(others) >= self.limits.files:
            raise LimitError(f"Your sandbox holds {len(others):,} files, which is the limit. Remove some.")
        return self.limits.sandbox_bytes - sum(others.values())

    def check_size(self, size: int, room: int) -> None:
        if size > self.limits.file_bytes:
            raise LimitError(f"A file may be up to {format_bytes(self.limits.file_bytes)}. Compress it or split it.")
        if size > room:
            raise LimitError(
                f"Your sandbox holds up to {format_bytes(self.limits.sandbox_bytes)}, and has "
                f"{format_bytes(max(0, room))} left. Remove some files; batches keep their own copies."
            )

    def new_draft(self) -> Path:
        self._home.folder("sandboxes", self._owner)
        for old in self.folder.glob(f"{_DRAFT}*"):  # of a monitor that was killed
            with contextlib.suppress(FileNotFoundError):
                if time.time() - old.stat().st_mtime > _ABANDONED_SECONDS:
                    old.unlink()
        draft = self.folder / f"{_DRAFT}{new_id()}"
        draft.touch(0o600)
        return draft

    def keep(self, draft: Path, name: str) -> None:
        self.check_size(draft.stat().st_size, self.room_for(name))
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(self.folder / name)

    def key(self, path: Path) -> str:
        """The key of an upload. It depends on the owner, so that no submitter can aim at or learn of another's."""
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.sha256(f"{self._owner}/".encode())).hexdigest()[:16]

    def copy(self, name: str, key: str, store: Store) -> None:
        """Give a batch its own copy, in Redis."""
        target = store.local(delivery.blob_name(key))
        if not target.exists():
            self._home.folder(*target.parent.relative_to(self._home.path).parts)
            with replacing(target, draft := draft_beside(target)):
                shutil.copyfile(self.folder / name, draft)
                if self.key(draft) != key:
                    raise InputError(f"{name} was replaced during the submission. Submit again.")
        store.upload(target.name)
