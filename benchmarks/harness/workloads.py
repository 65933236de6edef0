"""The functions that are swept. Every engine's workers load this module, so it imports next to nothing."""

import time


def spin(x: int, seconds: float) -> dict[str, int]:
    if seconds:
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
    return {"y": x * 2}


def nap(x: int, seconds: float) -> int:
    time.sleep(seconds)
    return x * 2


def number(a: int, b: int) -> float:
    """Every value differs and uses all its digits, so that none can be compressed away."""
    return (a * 1000 + b) / 7


def pick(x: int, data: bytes) -> int:
    time.sleep(0.002)  # long enough that every worker takes part
    return data[-x]
