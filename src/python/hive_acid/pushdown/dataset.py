"""A table or a snapshot as a `pyarrow.dataset.Dataset`.

Arrow's C++ cannot call a dataset that is written in Python. Callers that use the Python methods, as DuckDB does, get
the table's rows. Those that go to the C++ object get an error.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NoReturn, TypeAlias

import pyarrow as pa
import pyarrow.dataset as ds

from hive_acid.errors import InvalidInputError, UnsupportedError
from hive_acid.pushdown.arrow_filters import parse
from hive_acid.pushdown.conditions import hiveql
from hive_acid.pushdown.source import Source

Columns: TypeAlias = Sequence[str] | Mapping[str, ds.Expression] | None
"""The names of the columns to return, or an expression for each column of the result."""
_FRAGMENT_COLUMNS = {"__batch_index", "__fragment_index", "__last_in_fragment", "__filename"}


def _columns_read(columns: Columns, schema: pa.Schema) -> set[str] | None:
    """Returns the columns that a projection reads, or `None` if it may read any."""
    if isinstance(columns, list) and set(columns) <= {*schema.names, *_FRAGMENT_COLUMNS}:
        return set(columns)
    if isinstance(columns, dict):
        parts = [parse(expression)[1] for expression in columns.values()]
        return None if None in parts else {name for part in parts for name in part or ()}
    return None


class Scanner:
    """A scan with its columns and its filter, and with the reading methods of `pyarrow.dataset.Scanner`.

    It reads a batch only when one is asked for. pyarrow's `Scanner.from_batches` reads ahead of a slow consumer by
    thousands of batches, and can be used only once.
    """

    def __init__(self, source: Source, columns: Columns, filter: ds.Expression | None, options: dict[str, Any]) -> None:
        tree, tested = (None, set()) if filter is None else parse(filter)
        selected = _columns_read(columns, source.schema)
        if unknown := _FRAGMENT_COLUMNS & {*(selected or ()), *(tested or ())}:
            raise UnsupportedError(f"the dataset of {source.table} has no fragments, and so no column {min(unknown)}")
        self._source = source
        self._condition = hiveql(tree, source.schema)
        self._schema_read = source.schema_of(None if selected is None or tested is None else selected | tested)
        self._options = {**options, "columns": columns, "filter": filter, "use_threads": False}
        self.dataset_schema: pa.Schema = source.schema
        # A scanner of no rows checks the arguments now, and raises the same errors as for any other dataset.
        self.projected_schema: pa.Schema = self._scan(source.schema.empty_table()).projected_schema

    def _scan(self, rows: pa.Table | pa.RecordBatch) -> ds.Scanner:
        """Returns pyarrow's scanner of `rows`, which applies the filter and the projection."""
        return ds.InMemoryDataset(rows).scanner(**self._options)

    def to_batches(self) -> Generator[pa.RecordBatch, None, None]:
        """Yields the rows. The snapshot is released at their end, or when the generator is closed or dropped."""
        with closing(self._source.read(self._schema_read, self._condition)) as batches:
            for batch in batches:
                yield from self._scan(batch).to_table().to_batches()

    def to_reader(self) -> pa.RecordBatchReader:
        """Returns the rows as a stream, which holds the snapshot until it has been read to its end or is dropped."""
        return pa.RecordBatchReader.from_batches(self.projected_schema, self.to_batches())

    def to_table(self) -> pa.Table:
        """Reads all rows into memory."""
        return pa.Table.from_batches(self.to_batches(), self.projected_schema)

    def count_rows(self) -> int:
        """Counts the rows that pass the filter."""
        return sum(map(len, self.to_batches()))

    def head(self, num_rows: int) -> pa.Table:
        """Reads the first rows, and stops there."""
        kept = []
        with closing(self.to_batches()) as batches:
            while num_rows > 0 and (batch := next(batches, None)) is not None:
                kept.append(batch.slice(0, num_rows))
                num_rows -= len(batch)
        return pa.Table.from_batches(kept, self.projected_schema)


class Dataset(ds.UnionDataset):
    """The dataset that `Table.dataset` and `Snapshot.dataset` return."""

    def __init__(self, source: Source, filter: ds.Expression | None = None) -> None:
        # With no C++ object, pyarrow would follow a null pointer. With an empty one, it would return no rows and no
        # error. This one has a single file that cannot be read, for any caller that the refusals below do not stop.
        ipc = ds.IpcFileFormat()
        unreadable = ds.FileSystemDataset([ipc.make_fragment(pa.py_buffer(b""))], source.schema, ipc)
        super().__init__(source.schema, [unreadable])
        self._source = source
        self._filter = filter

    def __repr__(self) -> str:
        return f"<hive_acid dataset of {self._source.table}>"

    def _with_filter(self, filter: ds.Expression | None) -> ds.Expression | None:
        """Returns the conjunction of the dataset's filter and `filter`."""
        if filter is None:
            return self._filter
        if not isinstance(filter, ds.Expression):
            raise InvalidInputError(f"a filter must be a pyarrow Expression, not {type(filter).__name__}")
        return filter if self._filter is None else self._filter & filter

    def filter(self, expression: ds.Expression) -> "Dataset":
        """Returns a dataset of the rows that pass `expression`."""
        return Dataset(self._source, self._with_filter(expression))

    def scanner(self, columns: Columns = None, filter: ds.Expression | None = None, **options: object) -> Scanner:
        """Returns a scan that reads only the columns that it needs, and skips what `filter` rules out."""
        return Scanner(self._source, columns, self._with_filter(filter), options)

    def to_batches(
        self, columns: Columns = None, filter: ds.Expression | None = None, **options: object
    ) -> Iterator[pa.RecordBatch]:
        """Yields the rows in bounded memory."""
        return self.scanner(columns, filter, **options).to_batches()

    def to_table(self, columns: Columns = None, filter: ds.Expression | None = None, **options: object) -> pa.Table:
        """Reads the rows into memory."""
        return self.scanner(columns, filter, **options).to_table()

    def head(
        self, num_rows: int, columns: Columns = None, filter: ds.Expression | None = None, **options: object
    ) -> pa.Table:
        """Reads the first rows, and stops there."""
        return self.scanner(columns, filter, **options).head(num_rows)

    def count_rows(self, filter: ds.Expression | None = None, **options: object) -> int:
        """Counts the rows that pass `filter`, and reads no column that it does not test."""
        return self.scanner([], filter, **options).count_rows()

    def _refuse(self, *_arguments: object, **_options: object) -> NoReturn:
        raise UnsupportedError(
            f"the dataset of {self._source.table} supports only scanner, to_table, to_batches, head, count_rows and "
            "filter: for anything else, pass on the result of to_table() or of scanner().to_reader()"
        )

    take = sort_by = join = join_asof = get_fragments = replace_schema = __reduce__ = _refuse
    children = property(_refuse)
    # pyarrow calls one of these before it hands the C++ object to a scanner, to Acero or to a union of datasets.
    _scanner_options = _with_filter_attached = _refuse
