"""The home: the owner-only folder that holds a project's server data, credentials, logs and files."""

import errno
import json
import os
import shlex
import stat
from pathlib import Path
from typing import NamedTuple

from sweepery.tasks.base.drafts import draft_beside
from sweepery.tasks.errors import InputError, ServerError, SweeperyError

FORMAT = 2
NAME = ".sweepery"
_ELSEWHERE = "set SWEEPERY_HOME to a folder of your own"


class UnwritableError(ServerError):
    """The home is read-only, or its disk or quota is full."""


class _Stamp(NamedTuple):
    """The content of home.json."""

    format: int
    id: str


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._had_project = os.path.isdir(path.parent)

    def __repr__(self) -> str:
        return f"Home({str(self.path)!r})"

    @classmethod
    def find(cls, explicit: str | os.PathLike[str] | None = None) -> "Home":
        """`explicit`, else SWEEPERY_HOME, else the nearest home upward, else one here. Nothing is made."""
        try:
            if given := explicit or os.environ.get("SWEEPERY_HOME"):
                return cls(Path(os.path.abspath(os.path.expanduser(given))))
            here = Path.cwd()
        except FileNotFoundError:
            raise InputError("The current folder has been deleted. Change to one that exists.") from None
        candidates = (folder / NAME for folder in (here, *here.parents))
        return cls(next(filter(os.path.isdir, candidates), here / NAME))

    @property
    def exists(self) -> bool:
        return os.path.isdir(self.path)

    @property
    def id(self) -> str:
        """Random, and fixed for the home's life."""
        while not (known := self.known_id()):
            self.ensure()
        return known

    def known_id(self) -> str | None:
        """Like `id`, but None if the home has none yet. Nothing is made."""
        return stamp.id if (stamp := self._stamp()) else None

    def check(self) -> None:
        """Refuse a home that cannot be trusted or understood. One that does not exist passes, and is not made."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return
        except OSError as error:
            raise self.unusable(error) from None
        if not stat.S_ISDIR(status.st_mode):
            raise InputError(f"The home {self.path} is not a folder. Move it away, or {_ELSEWHERE}.")
        if status.st_uid != os.geteuid():
            raise InputError(
                f"The home {self.path} belongs to another user (uid {status.st_uid}), who could run code as you "
                f"through it. Make a {NAME} folder here with `mkdir -m 700 {NAME}`, or {_ELSEWHERE}."
            )
        if status.st_mode & 0o022:
            raise InputError(
                f"Other users can write to the home {self.path} (mode {stat.S_IMODE(status.st_mode):o}), and so could "
                f"run code as you. If you trust what is in it, run `chmod 700 {shlex.quote(str(self.path))}`; "
                f"otherwise {_ELSEWHERE}."
            )
        self._stamp()

    def ensure(self) -> None:
        """Make the home or raise its format if need be, and leave it readable by its owner alone."""
        self.check()
        try:
            if not self.exists:
                self._make()
                self.check()
            if (mode := self.path.stat().st_mode) & 0o077:
                self.path.chmod(stat.S_IMODE(mode) & ~0o077)
            if (stamp := self._stamp()) is None:
                write_private(self.path / ".gitignore", b"*\n", replace=False)
                self._write_stamp(os.urandom(8).hex(), replace=False)
            elif stamp.format < FORMAT:  # later formats only add, so there is nothing to convert
                self._write_stamp(stamp.id, replace=True)
        except OSError as error:
            raise self.unusable(error) from None

    def folder(self, *parts: str) -> Path:
        """A folder inside the home, made if need be."""
        self.ensure()
        path = self.path.joinpath(*parts)
        try:
            make_folder(path, sum(len(Path(part).parts) for part in parts))
        except OSError as error:
            raise self.unusable(error) from None
        return path

    @property
    def is_read_only(self) -> bool:
        return self.exists and not os.access(self.path, os.W_OK)

    def require_room(self) -> None:
        """Raise UnwritableError unless a small file can be written in the home."""
        probe = self.path / f".probe-{os.urandom(8).hex()}"
        try:
            write_private(probe, os.urandom(2**16))
            probe.unlink()
        except OSError as error:
            if is_unwritable(error):
                raise self.unusable(error) from None

    def _make(self) -> None:
        """A project that has gone is not made again: it was probably renamed, and work would go on in two places."""
        try:
            self.path.mkdir(mode=0o700, parents=not self._had_project, exist_ok=True)
        except FileNotFoundError:
            raise project_gone(self.path.parent) from None
        self._had_project = True

    def _write_stamp(self, id: str, *, replace: bool) -> None:
        write_private(self.path / "home.json", json.dumps(_Stamp(FORMAT, id)._asdict()).encode(), replace=replace)

    def _stamp(self) -> _Stamp | None:
        path = self.path / "home.json"
        try:
            facts = json.loads(path.read_bytes())
            if facts["format"] > FORMAT:
                raise InputError(
                    f"The home {self.path} has format {facts['format']}, from a newer Sweepery; this one reads up to "
                    f"format {FORMAT}. Upgrade Sweepery, or set SWEEPERY_HOME to another folder."
                )
            return _Stamp(facts["format"], str(facts["id"]))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self.unusable(error) from None
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. Delete that one file: it is made again, and batches stay.") from None

    def unusable(self, error: OSError) -> SweeperyError:
        remedy = "Free some space" if is_full(error) else "Work in a folder that you can write to"
        kind = UnwritableError if is_unwritable(error) else SweeperyError
        return kind(f"Cannot use the home {self.path}: {error.strerror}. {remedy}, or {_ELSEWHERE}.")


def project_gone(project: Path) -> InputError:
    return InputError(
        f"The project {project} has been moved, renamed or deleted. If it was moved, nothing is lost: "
        "run the same command, or start Python again, in its new place."
    )


def make_folder(path: str | Path, levels: int, *, mode: int = 0o700, dir_fd: int | None = None) -> None:
    """Make a folder and at most `levels` - 1 above it, so that a home that was moved away is never made again."""
    try:
        os.mkdir(path, mode, dir_fd=dir_fd)
    except FileExistsError:
        pass
    except FileNotFoundError:
        if levels <= 1:
            raise
        make_folder(os.path.dirname(path), levels - 1, mode=mode, dir_fd=dir_fd)
        make_folder(path, 1, mode=mode, dir_fd=dir_fd)


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_unwritable(error: OSError) -> bool:
    return is_full(error) or error.errno in (errno.EROFS, errno.EACCES, errno.EPERM)


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Write an owner-only file that readers see whole or not at all. Without `replace`, the first writer wins."""
    draft = draft_beside(path)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            try:
                os.link(draft, path)
                return
            except OSError:  # Either it exists, or this file system has no hard links.
                if path.exists():
                    return
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
