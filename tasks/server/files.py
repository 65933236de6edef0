"""What the server keeps in the home. Processes on different hosts talk to each other through these files.

server/claims/N       who may run the server; see `tenure`
server/address.json   a `Record`: how to reach the running server. Written by the keeper alone
server/network.json   a `Wish`: the server is to listen on the network. Written by clients
server/job.json       the chain of scheduler jobs in which it runs, if it does; see `hpc.server_job`
server/port           the last port, tried first at the next start
server/password, certificate.pem, key.pem
server/data/          Redis's append-only files
server/torn/          copies of append-only files from before they were mended
server/reserve        disk space for recording a deletion; see `reserve`
server/server.log
server/urls/          users' own URLs, for their pilots to read
"""

import json
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import ClassVar, Self

from sweepery.tasks.base.home import Home, write_private


def server_path(home: Home, *parts: str) -> Path:
    return home.path.joinpath("server", *parts)


@dataclass
class _Document:
    NAME: ClassVar[str]

    @classmethod
    def read(cls, home: Home) -> Self | None:
        path = server_path(home, cls.NAME)
        try:
            # Opening the folder makes an NFS client drop what it has cached about the names in it.
            os.close(os.open(path.parent, os.O_RDONLY))
            stored = json.loads(path.read_bytes())
            return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})
        except (OSError, ValueError, TypeError):
            return None

    def write(self, home: Home) -> None:
        write_private(server_path(home, self.NAME), json.dumps(asdict(self)).encode())


@dataclass
class Record(_Document):
    NAME = "address.json"

    claim: int  # the number of its tenure; the name is stored
    pid: int
    host: str
    boot: str
    program: str
    version: str
    max_clients: int
    socket: str
    password: str = field(repr=False)
    port: int | None = None
    addresses: list[str] = field(default_factory=list)
    certificate: str | None = None
    wish: str | None = None  # The id of the last wish that was acted on,
    refusal: str | None = None  # and why it could not be granted.


@dataclass
class Wish(_Document):
    NAME = "network.json"

    id: str
    bind: list[str]  # Empty for every interface.
