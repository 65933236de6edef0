"""A submitter's Python client. It needs only the standard library, the monitor's address and a token."""

import http.client
import json
import os
import shutil
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.errors import InputError, ServerError
from sweepery.tasks.tables.targets import check_place, whole_file

if TYPE_CHECKING:
    import ssl

_STATES = ("pending", "running", "done", "failed", "cancelled")
_REPLY_SECONDS = 600
_AWAY_SECONDS = 60  # how long `wait` bears with a pool that does not answer

PathText = str | os.PathLike[str]


@dataclass(frozen=True)
class Upload:
    """A file in the sandbox, as a parameter's value. The task gets the path of a copy."""

    name: str


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects, so that the token goes only to the address that was given."""

    def redirect_request(self, *args: Any) -> None:
        return None


class Submitter:
    """`Submitter(url, token)`: someone else's pool, through its monitor. `token` defaults to `SWEEPERY_TOKEN`.

    A refusal raises InputError, and a pool that cannot be reached ServerError.
    """

    def __init__(self, url: str, token: str | None = None, *, ssl_context: "ssl.SSLContext | None" = None) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
            raise InputError("Give the monitor's address, such as https://host:5555, with no login and no query.")
        self.url = parts._replace(fragment="").geturl().rstrip("/").removesuffix("/submit")
        self._token = (token or os.environ.get("SWEEPERY_TOKEN", "")).strip()
        if not (self._token.isascii() and self._token.isidentifier()):
            raise InputError("Give the token that the pool's owner issued, or set SWEEPERY_TOKEN. It starts with swp_.")
        self._opener = urllib.request.build_opener(_NoRedirects, urllib.request.HTTPSHandler(context=ssl_context))

    def __repr__(self) -> str:
        return f"<Submitter at {self.url}>"

    def account(self) -> dict[str, Any]:
        """Your `owner` name, `weight`, `cap`, slot `seconds` so far and `limits`."""
        return dict(self._json("GET", ["me"]))

    def tasks(self) -> list[dict[str, Any]]:
        """The tasks that you may submit, each with its `name`, `about` and `parameters`."""
        return list(self._json("GET", ["tasks"]))

    def task(self, name: str) -> "RemoteTask":
        return RemoteTask(self, name, {})

    def batch(self, name: str) -> "RemoteBatch":
        return RemoteBatch(self, self._json("GET", ["batches", name])["name"])

    def batches(self) -> "list[RemoteBatch]":
        return [RemoteBatch(self, each["name"]) for each in self._json("GET", ["batches"])]

    def upload(self, path: PathText, name: str | None = None) -> Upload:
        """Put a file in your sandbox, in place of any of that name. Batches keep the content that they were given."""
        name = name or Path(path).name
        if not Path(path).is_file():
            raise InputError(f"{path} is not a file. Check the path; of a folder, upload each file.")
        with open(path, "rb") as file:
            size, limits = os.fstat(file.fileno()).st_size, self.account()["limits"]
            # The pool cuts a large body short, and its reason would then be lost.
            room = limits["sandbox_bytes"] - sum(held for each, held in self.files().items() if each != name)
            if size > min(limits["file_bytes"], room):
                raise InputError(
                    f"{path} is {format_bytes(size)}. A file may be up to {format_bytes(limits['file_bytes'])}, and "
                    f"your sandbox has {format_bytes(max(0, room))} left."
                )
            with self._request("PUT", ["files", name], file, size) as reply:
                return Upload(json.load(reply)["name"])

    def file(self, name: str) -> Upload:
        """A file that is already in your sandbox."""
        return Upload(name)

    def files(self) -> dict[str, int]:
        """The sandbox's files, with their sizes in bytes."""
        return {each["name"]: each["size"] for each in self._json("GET", ["files"])}

    def remove(self, name: str) -> None:
        """Remove a file from the sandbox."""
        self._json("DELETE", ["files", name])

    def _json(self, method: str, path: list[str], body: Any = None, **query: Any) -> Any:
        data = b"" if body is None else json.dumps(body, separators=(",", ":")).encode()
        if len(data) > 2**20 and len(data) > (limit := self.account()["limits"]["request_bytes"]):
            raise InputError(f"A request may be up to {format_bytes(limit)}. Use ranges, or upload data as a file.")
        with self._request(method, path, data or None, len(data), **query) as reply:
            try:
                return json.load(reply)
            except ValueError:
                raise ServerError(f"{self.url} does not answer as a Sweepery monitor. Check the address.") from None

    def _save(self, path: list[str], target: PathText, **query: Any) -> Path:
        check_place(Path(target))
        with self._request("GET", path, **query) as reply, whole_file(Path(target)) as file:
            shutil.copyfileobj(reply, file)
            if getattr(reply, "length", 0):
                raise ServerError(f"{self.url} stopped before the end of the download. Try again.")
        return Path(target)

    @contextmanager
    def _request(
        self, method: str, path: list[str], body: bytes | IO[bytes] | None = None, size: int = 0, **query: Any
    ) -> Iterator[IO[bytes]]:
        url = f"{self.url}/api/sweepery/submit/{'/'.join(quote(part, safe='') for part in path)}"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Length": str(size)}
        headers["Content-Type"] = "application/octet-stream" if method == "PUT" else "application/json"
        if query:
            url += f"?{urlencode(query)}"
        request = urllib.request.Request(url, body, headers, method=method)
        try:
            with self._opener.open(request, timeout=_REPLY_SECONDS) as reply:
                yield reply
        except urllib.error.HTTPError as error:
            with error:
                raise self._refusal(error) from None
        except (OSError, http.client.HTTPException) as error:
            raise ServerError(
                f"No answer from {self.url}: {getattr(error, 'reason', error)}. Check the address, and that the "
                "pool's monitor is running."
            ) from None

    def _refusal(self, error: urllib.error.HTTPError) -> Exception:
        try:
            message = str(json.load(error)["error"])
        except (ValueError, KeyError, TypeError, OSError):
            moved = f" It points to {error.headers['Location']}." if "Location" in error.headers else ""
            return ServerError(f"{self.url} answered {error.code} {error.reason}.{moved} Check the address.")
        return (InputError if error.code < 500 else ServerError)(message)


class RemoteTask:
    """A published task."""

    def __init__(self, submitter: Submitter, name: str, options: dict[str, object]) -> None:
        self._submitter = submitter
        self.name = name
        self._options = options

    def options(self, **options: Any) -> "RemoteTask":
        """A variant for one sweep, such as `options(name="monday", repeat=5)`."""
        return RemoteTask(self._submitter, self.name, self._options | options)

    def sweep(self, /, *spaces: str | Iterable[Mapping[str, Any]], **axes: Any) -> "RemoteBatch":
        """Submit a point for each combination. A list, range or 1-D array is an axis; anything else is one value.

        Before the keywords may come texts such as `"x=0..1:0.1"`, and one space or list of dicts. Unlike a local
        sweep, it returns the whole batch, with the points of earlier submissions.
        """
        listed = [each for each in spaces if not isinstance(each, str)]
        if len(listed) > 1:
            raise InputError("Give one space or list of points. To combine spaces, write a * b.")
        options = dict(self._options)
        if after := options.get("after"):
            after = after if isinstance(after, list | tuple) else [after]
            options["after"] = [each.name if isinstance(each, RemoteBatch) else each for each in after]
        drawing = {name: _plain(options.pop(name)) for name in ("zip", "sample", "method") if name in options}
        order = drawing | {
            "task": self.name,
            "options": {name: _plain(value) for name, value in options.items()},
            "points": [_plain(point) for point in listed[0]] if listed else None,
            "values": [each for each in spaces if isinstance(each, str)],
            "axes": {name: _axis(value) for name, value in axes.items()},
        }
        return RemoteBatch(self._submitter, self._submitter._json("POST", ["batches"], order)["name"])


class RemoteBatch:
    """One of your batches, with all the points that it holds."""

    def __init__(self, submitter: Submitter, name: str) -> None:
        self._submitter = submitter
        self.name = name
        self._path = ["batches", name]

    def __repr__(self) -> str:
        return f"<Batch {self.name} at {self._submitter.url}>"

    def status(self) -> dict[str, Any]:
        """Its counts, `rate`, `eta`, and `notes` on what holds it up."""
        return dict(self._submitter._json("GET", self._path))

    def counts(self) -> dict[str, int]:
        status = self.status()
        return {state: status[state] for state in _STATES}

    def wait(self, timeout: float | None = None) -> "RemoteBatch":
        """Return when every point is settled, failed ones included. Raises TimeoutError after `timeout` seconds."""
        began = heard = time.monotonic()
        notes: list[str] = []
        while True:
            try:
                status = self.status()
            except ServerError:
                if time.monotonic() - heard > _AWAY_SECONDS:
                    raise
            else:
                if not status["pending"] + status["running"]:
                    if status["notes"]:
                        print(f"{self.name}: {' '.join(status['notes'])}", file=sys.stderr)
                    return self
                heard = time.monotonic()
                if heard - began > 5 and status["notes"] != notes and (notes := status["notes"]):
                    print(f"{self.name}: {' '.join(notes)}", file=sys.stderr)
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"{self.name} has not settled after {timeout:g} s. It goes on.")
            time.sleep(min(0.05 + waited / 10, 5, 5 if timeout is None else timeout - waited))

    def rows(self) -> list[dict[str, Any]]:
        """The table as it stands, for `pandas.DataFrame(...)` and the like."""
        return list(self._submitter._json("GET", [*self._path, "table"]))

    def point(self, index: int) -> dict[str, Any]:
        """Its `state`, `attempts`, `error`, `log` and output `files`."""
        if index < 0:
            raise InputError(f"Points are counted from 0, so there is no point {index}.")
        return dict(self._submitter._json("GET", [*self._path, "points", str(index)]))

    def save(self, path: PathText) -> Path:
        """Save the batch to a file.

        By its ending: the table (.csv, .tsv, .json, .jsonl, .parquet, .xlsx), logs (.log) or output files (.zip).
        """
        ending = Path(path).suffix.lower()[1:]
        if part := {"log": "logs", "zip": "outputs"}.get(ending):
            return self._submitter._save([*self._path, part], path)
        if not ending:
            raise InputError(f"{path} has no ending to say what to save. Add one, such as .csv, .log or .zip.")
        return self._submitter._save([*self._path, "table"], path, format=ending)

    def save_file(self, index: int, name: str, path: PathText) -> Path:
        """Save one output file of one point."""
        return self._submitter._save([*self._path, "points", str(index), "files", name], path)

    def cancel(self) -> "RemoteBatch":
        self._submitter._json("POST", [*self._path, "cancel"])
        return self

    def retry(self) -> "RemoteBatch":
        """Run the failed and cancelled points again."""
        self._submitter._json("POST", [*self._path, "retry"])
        return self

    def set_priority(self, priority: int) -> None:
        """Set its priority among your own batches: from 0, which goes first, to 9."""
        self._submitter._json("POST", [*self._path, "priority"], {"priority": priority})

    def delete(self) -> None:
        """Retire it: remove its points, results, logs, output files and copies of uploads."""
        self._submitter._json("DELETE", self._path)


def _axis(value: Any) -> Any:
    if isinstance(value, range):
        return {"$range": [value.start, value.stop, value.step]}
    is_axis = isinstance(value, list) or getattr(value, "ndim", None) == 1
    plain = _plain(value)
    return {"$fixed": plain} if isinstance(plain, list) and not is_axis else plain


def _plain(value: Any) -> Any:
    """The value as JSON. A tuple or an array arrives as a list."""
    markers, codec = sys.modules.get("sweepery.tasks.spaces.markers"), sys.modules.get("sweepery.tasks.codec")
    if isinstance(value, Upload):
        return {"$file": value.name}
    if markers and isinstance(value, markers.Fixed):
        return _plain(value.value)
    if codec and isinstance(value, codec.File):
        raise InputError(f"The pool cannot read your file {value}. Pass upload({str(value)!r}) in its place.")
    if type(value).__module__ == "numpy":
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        plain = {key: _plain(item) for key, item in value.items()}
        return {"$fixed": plain} if len(plain) == 1 and next(iter(plain)).startswith("$") else plain
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"A {type(value).__name__} cannot be sent to a pool: {value!r:.80}. Values are numbers, text, True, False, "
        "None, lists, dicts with text keys, and uploads."
    )
