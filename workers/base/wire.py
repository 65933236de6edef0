"""Messages between the processes of one worker: MessagePack, each after its length."""

import socket
from typing import Any

import msgpack


def frame(*message: Any) -> bytes:
    data: bytes = msgpack.packb(message, unicode_errors="surrogateescape")
    return len(data).to_bytes(4) + data


def send(peer: socket.socket, *message: Any) -> None:
    peer.sendall(frame(*message))


def receive(peer: socket.socket) -> list[Any]:
    """Raises EOFError when the other end has gone."""
    data = _exactly(peer, int.from_bytes(_exactly(peer, 4)))
    message: list[Any] = msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogateescape")
    return message


def _exactly(peer: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        try:
            part = peer.recv(size - len(data), socket.MSG_WAITALL)
        except ConnectionError:
            part = b""
        if not part:
            raise EOFError
        data += part
    return data
