"""A table or a snapshot, as an engine reads it: with other columns and another condition each time."""

from collections.abc import Callable, Collection, Generator
from typing import TYPE_CHECKING

import pyarrow as pa

from hive_acid import _native
from hive_acid._arguments import scan_arguments
from hive_acid.errors import InvalidInputError
from hive_acid.rows import batches

if TYPE_CHECKING:
    import polars
    import pyarrow.dataset as ds


class Source:
    """The rows behind a dataset or a lazy frame. `snapshot` returns the snapshot for a scan with a given condition."""

    def __init__(self, table: str, snapshot: Callable[[str | None], _native.Snapshot], nanoseconds: bool) -> None:
        self.table = table
        self._snapshot = snapshot
        self._nanoseconds = nanoseconds
        # Only the schema is needed here. No partition can meet the condition, so the snapshot has none.
        self.schema: pa.Schema = pa.schema(self._open(None, "false"))

    def _open(self, columns: list[str] | None, condition: str | None) -> _native.Rows:
        return self._snapshot(condition).scan(scan_arguments(columns, condition, nanoseconds=self._nanoseconds))

    def schema_of(self, columns: Collection[str] | None) -> pa.Schema:
        """Returns the part of the schema that has `columns`, in the table's order. `None` stands for all columns."""
        return pa.schema([field for field in self.schema if columns is None or field.name in columns])

    def read(self, schema: pa.Schema, condition: str | None) -> Generator[pa.RecordBatch, None, None]:
        """Yields the columns in `schema` of the rows that meet `condition`, all from one snapshot.

        The scan starts when the first batch is asked for, and lets go of its snapshot when the generator is closed.
        """
        rows = self._open(schema.names, condition)
        try:
            # The engine has planned its query, and we have written the condition, for the types in `schema`.
            if pa.schema(rows) != schema:
                raise InvalidInputError(
                    f"cannot read {self.table}: the type of a column has changed since this dataset or lazy frame "
                    "was made, so make a new one"
                )
            yield from batches(rows)
        finally:
            rows.close("the engine has stopped reading these rows")

    def dataset(self) -> "ds.Dataset":
        """Returns the source as a dataset. `pyarrow.dataset` is slow to import, so it is imported only here."""
        from hive_acid.pushdown.dataset import Dataset

        return Dataset(self)

    def lazy_frame(self) -> "polars.LazyFrame":
        """Returns the source as a lazy frame. Polars is optional, so it is imported only here."""
        from hive_acid.pushdown.lazy_frame import lazy_frame

        return lazy_frame(self)
