"""The versions of Sweepery and of Python, for code below the front door."""

import sys

VERSION = "0.1.1"  # a queued pilot runs only on the minor version that submitted it
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"  # stored code runs only on the same
