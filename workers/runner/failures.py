"""Turning an exception from user code into a plain record."""

import os
import signal
import traceback
from typing import Any

from sweepery.tasks.base.outcomes import Ending
from sweepery.tasks.context import RetryRequest
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.stand_ins import preview
from sweepery.workers.base.notes import Failure

_MESSAGE_CHARACTERS, _TRACEBACK_CHARACTERS = 2000, 16000
_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_MACHINERY = (_OWN_FOLDER, "<frozen ")


class ResultError(SweeperyError):
    """A point returned, but its result is not acceptable."""


def _cut(text: str, most: int) -> str:
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= most else f"{text[: most // 2]}\n[...]\n{text[-most // 2 :]}"


def describe(error: BaseException) -> Failure:
    if isinstance(error, RetryRequest):
        return describe(error.cause) | {"retry_in": error.delay_seconds}
    try:
        message = str(error)
    except Exception:
        message = preview(error)
    name = type(error).__name__
    text = _cut(f"{name}: {message}" if message else name, _MESSAGE_CHARACTERS)
    failure: Failure = {"ending": _ending(error), "error": text}
    if isinstance(error, ProgramError | ResultError):
        return failure
    return failure | {"traceback": _cut(_traceback(error), _TRACEBACK_CHARACTERS), "exception": _packed(error)}


def _ending(error: BaseException) -> Ending:
    if isinstance(error, MemoryError):
        return "memory"
    if isinstance(error, ProgramError) and error.signal not in (None, signal.SIGPIPE):
        return "crash"
    return "timeout" if type(error).__name__ == "SoftTimeLimitExceeded" else "error"


def _traceback(error: BaseException) -> str:
    """From the user's first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_next:
        name = frames.tb_frame.f_code.co_filename
        if not name.startswith(_MACHINERY) and f"{os.sep}celery{os.sep}app{os.sep}" not in name:
            break
        frames = frames.tb_next
    if frames and frames.tb_frame.f_code.co_filename.startswith(_OWN_FOLDER):
        frames = None
    return "".join(traceback.format_exception(type(error), error, frames))


def _packed(error: BaseException) -> bytes | None:
    from sweepery.tasks.code import exceptions

    try:
        return exceptions.pack(error)
    except Exception:  # the failure is recorded all the same, and comes back as a PointError
        return None


def unfit(error: BaseException, step: str) -> Failure:
    """A failure that says more about this worker than about the point."""
    failure = describe(error)
    return {**failure, "unfit": True, "error": f"{failure['error']} (while {step} on the worker)"}


def unstorable(value: Any, error: BaseException) -> Failure:
    if isinstance(error, MemoryError | ResultError):
        return describe(error)
    problem = "could not be stored" if isinstance(error, OSError) else "cannot be pickled"
    return describe(ResultError(f"the result, of type {type(value).__name__}, {problem}: {error}"))


def left_in_scratch(error: Exception) -> Failure:
    return {"ending": "error", "error": f"Its outputs could not be brought back from scratch: {error}"}
