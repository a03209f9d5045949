"""A table or a snapshot as a source of Polars' lazy queries."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Event, Thread

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from hive_acid.errors import UnsupportedError
from hive_acid.pushdown.conditions import hiveql
from hive_acid.pushdown.polars_filters import parse
from hive_acid.pushdown.source import Source

# Polars 1.20 silently drops some filters on a Python source, and 1.32 fails on `is_in` with decimals there.
_OLDEST_POLARS = (1, 35)
_RELEASE_INTERVAL_SECONDS = 0.1


@contextmanager
def _released_when_dropped() -> Iterator[None]:
    """Calls Polars at intervals while a scan is open, so that it frees the scan soon after it has stopped reading.

    Polars may drop a source on a thread that does not hold the GIL. PyO3 then frees the generator only during the next
    call into Polars. Until then the scan would keep its lock, and an overwrite of the table would wait for that.
    """
    ended = Event()

    def call_polars() -> None:
        while not ended.wait(_RELEASE_INTERVAL_SECONDS):
            pl.thread_pool_size()

    Thread(target=call_polars, name="hive-acid-polars-release", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def lazy_frame(source: Source) -> pl.LazyFrame:
    """Returns a lazy frame that scans `source` each time that a query on it runs."""
    if tuple(map(int, pl.__version__.split(".")[:2])) < _OLDEST_POLARS:
        oldest = ".".join(map(str, _OLDEST_POLARS))
        raise UnsupportedError(f"a lazy frame needs Polars {oldest} or later, and {pl.__version__} is installed")

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        # A frame with no columns cannot carry a number of rows in every version of Polars.
        selected = source.schema.names if columns is None else columns or source.schema.names[:1]
        tested = [] if predicate is None else predicate.meta.root_names()
        # Polars' limit counts the rows before the predicate, so under a limit the scan must not leave any out.
        condition = None if predicate is None or limit is not None else hiveql(parse(predicate), source.schema)
        schema = source.schema_of({*selected, *tested})

        def apply(rows: pa.Table | pa.RecordBatch) -> pl.DataFrame:
            frame = pl.DataFrame(rows)
            return (frame if predicate is None else frame.filter(predicate))[selected]

        # Some versions of Polars fail on a source that yields no frame.
        yield apply(schema.empty_table())
        with _released_when_dropped(), closing(source.read(schema, condition)) as batches:
            for batch in batches:
                yield apply(batch if limit is None else batch.slice(0, limit))
                if limit is not None and (limit := limit - len(batch)) <= 0:
                    return

    return register_io_source(read, schema=pl.DataFrame(source.schema.empty_table()).schema)
