"""Lets pyarrow, DuckDB and Polars push their filters and columns down into a scan.

`arrow_filters` and `polars_filters` read an engine's filter into the tree of `conditions`, which writes it as HiveQL.
`dataset` and `lazy_frame` then read a `Source` with that condition, and apply the engine's filter to each batch. The
engine therefore decides every row, and the condition only has to keep all the rows that the engine would keep.
"""
