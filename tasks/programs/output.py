"""A program's output: passed on as it comes, with only its end kept, and read as the point's result."""

import json
from collections import deque
from typing import IO

from sweepery.tasks.base.json_objects import without_repeats
from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.programs.errors import ProgramError

RESULT_BYTES = 16 * 2**20
EXCERPT_BYTES = 64 * 2**10


class Tail:
    """The last `limit` bytes of a stream."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.total = 0
        self._pieces: deque[bytearray] = deque()
        self._held = 0
        self.long_line_start = b""  # how the latest line that outgrew the limit began
        self.copy: IO[bytes] | None = None  # a file that gets all of it

    def add(self, data: bytes) -> None:
        if self.copy:
            self.copy.write(data)
        if self._pieces and len(self._pieces[-1]) < 4096:
            self._pieces[-1] += data
        else:
            self._pieces.append(bytearray(data))
        self.total += len(data)
        self._held += len(data)
        while self._held - len(self._pieces[0]) > self.limit:
            dropped = self._pieces.popleft()
            self._held -= len(dropped)
            start = max(dropped.rfind(b"\n"), dropped.rfind(b"\r")) + 1
            if start or not self.long_line_start:
                self.long_line_start = bytes(dropped[start:].lstrip()[:1])

    def content(self) -> bytes:
        return b"".join(self._pieces)


def result_of(stdout: Tail, program: str) -> dict[str, object]:
    """The JSON object on the last line that is not blank, or else all the output as the column `stdout`."""
    content = stdout.content()
    body = content.rstrip()
    start = max(body.rfind(b"\n"), body.rfind(b"\r")) + 1
    line = body[start:].removeprefix(b"\xef\xbb\xbf").lstrip()
    if start == 0 and len(content) < stdout.total:
        if (stdout.long_line_start or line).startswith(b"{"):
            raise ProgramError(
                f"The last line that {program} printed is JSON of more than {format_bytes(stdout.limit)}. "
                "Write large results to a file, and declare it as an output."
            )
    elif line.startswith(b"{"):
        return _parse(line, program)
    return {"stdout": text_of(stdout)}


def text_of(stdout: Tail) -> str:
    content = stdout.content()
    if stdout.total > stdout.limit:
        note = f"[the last {format_bytes(EXCERPT_BYTES)} of {format_bytes(stdout.total)} of output]\n"
        content = note.encode() + content[-EXCERPT_BYTES:]
    text = content.decode(errors="backslashreplace")
    return text[:-2] if text.endswith("\r\n") else text.removesuffix("\n")


def _parse(line: bytes, program: str) -> dict[str, object]:
    try:
        result: dict[str, object] = json.loads(line.decode(), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise ProgramError(
            f"The last line that {program} printed starts as JSON but is not: {str(error).removesuffix('.')}.\n"
            f"{line[:300].decode(errors='backslashreplace')}\n"
            'Print one object on one line, like {"loss": 0.5}.'
        ) from None
    return result
