"""Runs ClickHouse and DuckDB, which are Python libraries here, and reads files with pyarrow.

Each function imports its library, so callers run it with `measure.in_new_process`. A peer thus starts afresh for each
run, as we do. Its times leave out Python's start, the import and the opening of its session.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from measure import Cost, measure_call


def clickhouse(orc_file: Path, query: str, output_format: str) -> Cost:
    """Measures a query by ClickHouse, in which the view `plain` is the ORC file.

    The format `Null` decodes every selected column and then discards it. It is ClickHouse's cheapest, because `Arrow`
    does the same work and then converts the columns.
    """
    from chdb import session

    with session.Session() as server:
        server.query("SET output_format_json_quote_decimals = 1")
        server.query(f"CREATE VIEW plain AS SELECT * FROM file('{orc_file}', ORC)")
        return measure_call(lambda: server.query(query, output_format).data())


def duckdb_query(directory: Path, query: str) -> Cost:
    """Measures a query by DuckDB, with a view for each Parquet file in `directory`. The output is JSON Lines."""
    import duckdb

    with duckdb.connect() as connection:
        for file in directory.glob("*.parquet"):
            connection.execute(f"CREATE VIEW {file.stem} AS SELECT * FROM '{file}'")
        rows: list[tuple[object, ...]] = []
        cost = measure_call(lambda: rows.extend(connection.execute(query).fetchall()))
    return replace(cost, output="\n".join(json.dumps(row, default=str) for row in rows))


def write_zstd_parquet(queries: Mapping[Path, str]) -> None:
    """Has DuckDB write the rows of each query to its file, with DuckDB's default row groups and level of zstd."""
    import duckdb

    for file, query in queries.items():
        duckdb.execute(f"COPY ({query}) TO '{file}' (FORMAT parquet, COMPRESSION zstd)")


def hive_columns(parquet_file: Path) -> str:
    """Returns the columns of a generated table as they are written in Hive's CREATE TABLE."""
    import duckdb

    hive_names = {"VARCHAR": "string", "INTEGER": "int"}
    columns = duckdb.execute(f"DESCRIBE SELECT * FROM '{parquet_file}'").fetchall()
    return ", ".join(f"{name} {hive_names.get(kind, kind.lower())}" for name, kind, *_ in columns)


def key_ranges_of_stripes(bucket_file: Path) -> list[tuple[int, int]]:
    """Returns the lowest and the highest l_orderkey in each stripe of an ACID file of lineitem."""
    from pyarrow import orc

    file = orc.ORCFile(bucket_file)
    # The key is found by its position, because some versions of Hive name the columns `_col0`, `_col1` and so on.
    key = file.schema.field("row").type[0].name
    stripes = (file.read_stripe(stripe, [f"row.{key}"]) for stripe in range(file.nstripes))
    keys = (stripe.column("row").field(key).to_pylist() for stripe in stripes)
    return [(min(values), max(values)) for values in keys]
