"""Rows as Arrow streams. pyarrow, Polars and DuckDB take them as they are."""

from collections.abc import Iterator
from os import PathLike
from typing import TYPE_CHECKING

import pyarrow as pa

from hive_acid import _native
from hive_acid._link import Link
from hive_acid.errors import InvalidInputError
from hive_acid.summaries import Change

if TYPE_CHECKING:
    import pandas


class Rows:
    """Batches of rows, in no order unless a query asks for one. Their snapshot is held until they end or are dropped."""

    def _open(self) -> _native.Rows:
        raise NotImplementedError

    @property
    def schema(self) -> pa.Schema:
        """Their columns."""
        return pa.schema(self._open())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._open().export()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return batches(self._open())

    def to_arrow(self) -> pa.Table:
        """Reads them all into memory."""
        rows = self._open()
        return pa.Table.from_batches(batches(rows), pa.schema(rows))

    def to_pandas(self) -> "pandas.DataFrame":
        """Reads them all into memory. An integer column with nulls gets a nullable dtype, such as `Int64`."""
        rows = self.to_arrow()
        # By default pyarrow makes floats of integers beside a null, also inside lists and structs, and those have 53 bits.
        frame = rows.to_pandas(integer_object_nulls=True)
        for position, column in enumerate(rows.columns):
            if pa.types.is_signed_integer(column.type) and column.null_count > 0:
                frame.isetitem(position, frame.iloc[:, position].astype(f"Int{column.type.bit_width}"))
        return frame


def batches(rows: _native.Rows) -> Iterator[pa.RecordBatch]:
    reader = rows.new_reader()
    while (batch := rows.next(reader)) is not None:
        yield pa.record_batch(batch)


class _RowsOnce(Rows):
    def __init__(self, link: Link, rows: _native.Rows) -> None:
        self._link, self._rows = link, rows

    def _open(self) -> _native.Rows:
        return self._rows

    def close(self) -> None:
        """Gives up those that have not been read, and their snapshot."""
        self._rows.close("these rows have been closed")


class Result(_RowsOnce):
    """The rows of a script's last statement, which can be read once. Only a query has any."""

    def __init__(self, link: Link, rows: _native.Rows, changes: list[Change]) -> None:
        super().__init__(link, rows)
        self.changes = changes
        """One for each statement that changed rows."""


class Changes(_RowsOnce):
    """Deletes and then inserts, which can be read once. `_change` and `_write_id` follow the table's columns."""

    def __init__(self, link: Link, rows: _native.Rows, next_cursor: str, dropped_partitions: list[str]) -> None:
        super().__init__(link, rows)
        self.next_cursor = next_cursor
        """Where the next step starts. Keep it only once these rows have been dealt with."""
        self.dropped_partitions = dropped_partitions
        """Those that `skip_dropped` has passed over."""

    def save_cursor(self, path: str | PathLike[str]) -> None:
        """Replaces a cursor file, durably and in one step. The rows must have been read to their end."""
        if not self._rows.has_ended():
            raise InvalidInputError("the cursor stays, since the changes have not been read to their end")
        _native.save_cursor(self.next_cursor, path)
