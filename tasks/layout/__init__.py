"""Where a batch's points are: its segments, the indices that they give to points, and views of those."""

from sweepery.tasks.layout.layout import Layout
from sweepery.tasks.layout.reader import Reader
from sweepery.tasks.layout.segments import Segment, rows_segment
from sweepery.tasks.layout.views import View

__all__ = ["Layout", "Reader", "Segment", "View", "rows_segment"]
