"""What a test needs from the machine."""

import os

import pytest


def need(condition, reason):
    """Skip where the machine lacks something. CI must have everything, so there the test fails."""
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI may not skip this test: {reason}")
    pytest.skip(reason)
