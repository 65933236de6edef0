"""The version of Sweepery, for code below the front door."""

VERSION = "0.1.0"
