"""The data source of Spark 4. Spark plans, runs tasks and commits in separate processes, and may end any that is idle."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import (
    DataSource,
    DataSourceArrowWriter,
    DataSourceReader,
    InputPartition,
    WriterCommitMessage,
)
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from hive_acid import _native
from hive_acid._arguments import wanted
from hive_acid.errors import ConflictError, Error, InvalidInputError
from hive_acid.spark._process import link
from hive_acid.spark.filters import condition
from hive_acid.spark.options import Options
from hive_acid.spark.reading import SplitReader, spark_schema
from hive_acid.table import Table

if TYPE_CHECKING:
    from pyspark.sql.datasource import Filter


class HiveAcidDataSource(DataSource):
    """`spark.read.format("hive_acid")` and `df.write.format("hive_acid")`."""

    def __init__(self, options: dict[str, str]) -> None:
        super().__init__(options)
        self.given = Options(options)
        self.given.access = link(self.given.access).access
        self.held: _Held | None = None

    @classmethod
    def name(cls) -> str:
        return "hive_acid"

    def schema(self) -> StructType:
        # Spark keeps this object as it is now, and may plan with it any number of times.
        what = wanted(self.given.columns, self.given.where, self.given.row_ids)
        schema, self.held = _hold(self.given, what)
        return schema

    def reader(self, schema: StructType) -> DataSourceReader:
        if self.held is None:
            raise InvalidInputError("the schema is the table's: choose among its columns with the option columns")
        return (_FilteringReader if self.given.pushes_filters else _Reader)(self.given, self.held)

    def writer(self, schema: StructType, overwrite: bool) -> DataSourceArrowWriter:
        return _Writer(self.given, schema, overwrite)


@dataclass(frozen=True)
class _Held:
    ticket: str
    lease: str | None
    """There is none if the driver holds the snapshot."""


def _hold(options: Options, what: str) -> tuple[StructType, _Held]:
    connection = link(options.access).native
    if options.ticket:
        snapshot = _native.Snapshot.borrow(connection, options.ticket)
    else:
        snapshot = _native.Snapshot.take(connection, options.table, options.where, options.at)
    try:
        schema = spark_schema(pa.schema(snapshot.scan(what)))
        return schema, _Held(snapshot.ticket(), None if options.ticket else snapshot.leave())
    finally:
        snapshot.close()


@dataclass
class _Task(InputPartition):
    reader: SplitReader
    split: str


class _Reader(DataSourceReader):
    def __init__(self, options: Options, held: _Held) -> None:
        self.options, self.held, self.where = options, held, options.where

    def partitions(self) -> Sequence[InputPartition]:
        options, what = self.options, wanted(self.options.columns, self.where, self.options.row_ids)
        snapshot = _native.Snapshot.borrow(link(options.access).native, self.held.ticket)
        with _advice_if_lost():
            reading, splits = snapshot.splits(what, options.split_bytes)
        return [_Task(SplitReader(options.access, reading, self.held.lease), split) for split in splits]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        # With no split, Spark makes one task that has none.
        if isinstance(partition, _Task):
            with _advice_if_lost():
                yield from partition.reader.read(partition.split)


@contextmanager
def _advice_if_lost() -> Iterator[None]:
    try:
        yield
    except ConflictError as error:
        advice = "load it again, or keep a hive_acid.snapshot() open"
        raise ConflictError(f"the snapshot of this DataFrame is lost: {advice}: {error}") from None


class _FilteringReader(_Reader):
    """Spark keeps the splits of the last filter for every use of the DataFrame, so this is only on request."""

    def pushFilters(self, filters: list["Filter"]) -> Iterable["Filter"]:
        columns = Table(link(self.options.access), self.options.table).columns
        parts = [self.where, *(condition(pushed, columns) for pushed in filters)]
        self.where = " AND ".join(f"({part}\n)" for part in parts if part) or None
        return filters


@dataclass
class _Share(WriterCommitMessage):
    text: str


class _Writer(DataSourceArrowWriter):
    def __init__(self, options: Options, schema: StructType, overwrite: bool) -> None:
        if options.where or options.columns or options.at or options.ticket:
            raise InvalidInputError("where, columns, at and snapshot are options for reading")
        self.access, self.table = options.access, options.table
        self.overwrite = options.overwrites_all_partitions if overwrite else None
        no_rows = pa.RecordBatch.from_pylist([], to_arrow_schema(schema))
        stream = pa.RecordBatchReader.from_batches(no_rows.schema, [no_rows])
        self.ticket, self.holders, self.plan = _native.begin_shares(self._connection(), self.table, overwrite, stream)

    def _connection(self) -> _native.Connection:
        return link(self.access).native

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        if (context := TaskContext.get()) is None:
            raise Error("this is no task of Spark's")
        task = (context.partitionId(), context.taskAttemptId() % (1 << 31))
        streams = (pa.Table.from_batches([batch]) for batch in iterator)
        return _Share(_native.write_share(self._connection(), self.holders, self.plan, *task, streams))

    def commit(self, messages: list[WriterCommitMessage | None]) -> None:
        shares = [message.text for message in messages if isinstance(message, _Share)]
        if len(shares) != len(messages):
            raise Error("a task has no result, so nothing was committed")
        _native.commit_shares(self._connection(), self.table, self.ticket, self.overwrite, shares)

    def abort(self, messages: list[WriterCommitMessage | None]) -> None:
        # A commit that has failed has ended it already.
        with suppress(ConflictError):
            _native.abort_shares(self._connection(), self.ticket)
