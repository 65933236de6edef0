"""How large a space may be."""

from sweepery.tasks.errors import InputError

MAX_POINTS = 100_000_000
MAX_LISTED = 2_000_000


def check_points(count: int, what: str) -> None:
    if count > MAX_POINTS:
        shown = f"{count:,}" if count < 10**24 else "more than 10^24"
        raise InputError(
            f"{what} would have {shown} points, and a batch holds at most {MAX_POINTS:,}. "
            "Use fewer values, draw from them with sample(), or let each point loop over a chunk() of the work."
        )


def check_listed(count: int, what: str) -> None:
    if count > MAX_LISTED:
        raise InputError(
            f"{what} means listing {count:,} rows one by one, and the limit is {MAX_LISTED:,}. "
            "Use fewer, or split the work between batches. A grid of ranges or numeric arrays is never listed."
        )
