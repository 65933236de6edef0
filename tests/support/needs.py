"""What a test needs from the machine."""

import os
import sys

import pytest


def need(condition, reason):
    """Skip where the machine lacks something. CI must have everything, so there the test fails."""
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI may not skip this test: {reason}")
    pytest.skip(reason)


def need_the_fixtures_python():
    """Skip on another Python, also in CI, whose full run has this one."""
    if sys.version_info[:2] != (3, 11):
        pytest.skip("stored code needs the Python that it was stored by")
