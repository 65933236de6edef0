"""Why a submitter's request is refused, each with its HTTP status. Any other InputError is 400."""

from sweepery.tasks.errors import InputError


class RefusedError(InputError):
    status = 400


class TokenError(RefusedError):
    status = 401


class ReadOnlyError(RefusedError):
    status = 403


class NotFoundError(RefusedError):
    """There is no such thing. What belongs to another owner is refused in the same words."""

    status = 404


class ConflictError(RefusedError):
    status = 409


class LimitError(RefusedError):
    status = 413


class BusyError(RefusedError):
    status = 429
