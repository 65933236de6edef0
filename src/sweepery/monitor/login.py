"""Who may use the monitor: HTTP Basic, with a login that is given or generated for the home.

There is no session cookie, since a browser sends a cookie of `localhost` to every port there, other users' included.
"""

import base64
import hmac
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from tornado.httputil import HTTPServerRequest

from sweepery.tasks.base.home import Home, write_private
from sweepery.tasks.errors import InputError

VARIABLE = "FLOWER_BASIC_AUTH"
USER = "sweepery"


@dataclass(frozen=True)
class Login:
    pairs: list[str] = field(repr=False)  # each USER:PASSWORD
    file: Path | None  # None if they came from the environment

    @staticmethod
    def find(home: Home) -> "Login":
        if (given := os.environ.get(VARIABLE)) is not None:
            pairs = given.split(",")
            if not all(map(_is_pair, pairs)):
                raise InputError(
                    f"{VARIABLE} must be USER:PASSWORD with neither part empty, or several of those with commas "
                    "between. Unset it to have a login generated."
                )
            return Login(pairs, None)
        file = home.folder("monitor") / "login"
        write_private(file, f"{USER}:{secrets.token_hex(16)}\n".encode(), replace=False)
        pair = file.read_text(errors="replace").strip()
        if not _is_pair(pair):
            raise InputError(f"{file} does not hold USER:PASSWORD. Delete it to have a new login generated.")
        return Login([pair], file)

    def admits(self, request: HTTPServerRequest) -> bool:
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        try:
            offered = base64.b64decode(encoded, validate=True)
        except ValueError:
            return False
        return scheme == "Basic" and any(hmac.compare_digest(offered, pair.encode()) for pair in self.pairs)


def _is_pair(text: str) -> bool:
    # Flower compares logins as text, which `hmac` allows for ASCII alone.
    if not text.isascii():
        raise InputError("The monitor's user and password must be ASCII.")
    return all(text.partition(":"))


def is_cross_site_change(request: HTTPServerRequest) -> bool:
    """Whether a page of another site asks for a change.

    A browser adds the login to a request from any page, but also says where that page is. A script says nothing.
    """
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return False
    if site := request.headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    origin = request.headers.get("Origin")
    return origin is not None and urlsplit(origin).netloc != request.host
