"""Spaces: ordered sets of points, and the ways to write one down."""

from sweepery.tasks.spaces.builders import combine, complete, grid, points, zipped
from sweepery.tasks.spaces.limits import MAX_LISTED, MAX_POINTS
from sweepery.tasks.spaces.markers import chunk, file, files, fixed
from sweepery.tasks.spaces.sampling import choice, integer, loguniform, sample, uniform
from sweepery.tasks.spaces.searching import search
from sweepery.tasks.spaces.space import REPEAT, Space
from sweepery.tasks.spaces.varying import vary

__all__ = [
    "MAX_LISTED",
    "MAX_POINTS",
    "REPEAT",
    "Space",
    "choice",
    "chunk",
    "combine",
    "complete",
    "file",
    "files",
    "fixed",
    "grid",
    "integer",
    "loguniform",
    "points",
    "sample",
    "search",
    "uniform",
    "vary",
    "zipped",
]
