"""Text as values, and files as rows of points."""
