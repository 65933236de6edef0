"""The table of a batch: built from chunks, queried, and written in every format.

Chunks become `rows.Rows`, which hold NumPy `columns.Column`s. Queries and text formats work on those, so every cell
keeps its own type; only Arrow and pandas, at the edges, need one type for a whole column.
"""
