"""Splits as Spark's tasks."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import pyarrow as pa

from hive_acid import _native
from hive_acid._arguments import Names, wanted
from hive_acid._link import Access
from hive_acid.errors import InvalidInputError
from hive_acid.reading import Snapshot
from hive_acid.rows import batches
from hive_acid.spark._process import link

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

SPLIT_BYTES = 128 << 20
_CLOCK = r"\b(current_date\b|current_timestamp\b|(now|unix_timestamp)\s*\(\s*\))"


@dataclass(frozen=True)
class SplitReader:
    """What the tasks of one scan have in common."""

    access: Access
    reading: str
    lease: str | None

    def read(self, split: str) -> Iterator[pa.RecordBatch]:
        rows = _native.read_split(link(self.access).native, self.reading, split, self.lease)
        return (batch for batch in batches(rows) if batch.num_rows)


def steady(where: str | None) -> str | None:
    """Each task evaluates the condition for itself, so it must not read a clock."""
    if where and (found := re.search(_CLOCK, re.sub(r"'[^']*'|`[^`]*`", "''", where), re.IGNORECASE)):
        raise InvalidInputError(f"{found[0]} would differ between Spark's tasks: give its value")
    return where


def spark_schema(schema: pa.Schema, timestamps: Literal["no-zone", "utc"] = "no-zone") -> "StructType":
    from pyspark.sql.pandas.types import from_arrow_schema

    return from_arrow_schema(schema, prefer_timestamp_ntz=timestamps == "no-zone")


def read(
    spark: "SparkSession",
    snapshot: Snapshot,
    columns: Names | None = None,
    *,
    where: str | None = None,
    row_ids: bool = False,
    timestamps: Literal["no-zone", "utc"] = "no-zone",
    split_bytes: int = SPLIT_BYTES,
) -> "DataFrame":
    """The rows of `snapshot` that meet the HiveQL condition `where`, with one task for each split.

    Keep the snapshot open until Spark is done with them. With `timestamps="utc"`, Hive's wall-clock times become the
    instants that they are in UTC.
    """
    from pyspark.sql.pandas.types import to_arrow_schema

    what = wanted(columns, steady(where), row_ids)
    schema = spark_schema(pa.schema(snapshot._native.scan(what)), timestamps)
    of_batches = to_arrow_schema(schema)
    reading, splits = snapshot._native.splits(what, split_bytes)
    reader = SplitReader(snapshot._link.access, reading, None)

    def read_splits(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for number in batch.column(0).to_pylist():
                yield from (rows.cast(of_batches) for rows in reader.read(splits[number]))

    return spark.range(0, len(splits), 1, max(len(splits), 1)).mapInArrow(read_splits, schema)
