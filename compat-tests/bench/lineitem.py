"""Provides the benchmark's data, TPC-H's table lineitem.

This module generates the rows, defines the tables and their deltas, and has the queries with which the other modules
time the engines and check their answers.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path

from engines import Hive, Ours

MONEY = "decimal(15,2)"
COLUMNS = {
    "l_orderkey": "bigint",
    "l_partkey": "bigint",
    "l_suppkey": "bigint",
    "l_linenumber": "int",
    **dict.fromkeys(["l_quantity", "l_extendedprice", "l_discount", "l_tax"], MONEY),
    **dict.fromkeys(["l_returnflag", "l_linestatus"], "string"),
    **dict.fromkeys(["l_shipdate", "l_commitdate", "l_receiptdate"], "date"),
    **dict.fromkeys(["l_shipinstruct", "l_shipmode", "l_comment"], "string"),
}
SCHEMA = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
DELTAS = 10


@dataclass(frozen=True)
class Changes:
    """The changes that `add_deltas` makes to a table.

    `group` is an expression that scatters the rows over 200 groups. Each merge deletes one group, and adds 1 to `column`
    in the next two.
    """

    group: str
    column: str

    def applied_to(self, source: str) -> str:
        """Returns a query in DuckDB's dialect for the rows of `source` as they are after all the merges."""
        is_changed = f"{self.group} < {3 * DELTAS}"
        updated = f"CAST({self.column} + if({is_changed}, 1, 0) AS {MONEY}) AS {self.column}"
        return f"SELECT * REPLACE ({updated}) FROM {source} WHERE NOT ({is_changed} AND {self.group} % 3 = 0)"


CHANGES = Changes("(l_partkey + 7 * l_linenumber + l_orderkey) % 200", "l_quantity")


def generate(directory: Path, scale: int, table: str = "lineitem") -> Path:
    """Generates a table of TPC-H as one Parquet file, in the order of its key, and returns the file's path."""
    generator = Path(sys.executable).with_name("tpchgen-cli")
    arguments = ["parquet", "--scale-factor", str(scale), "--tables", table, "--output-dir", str(directory)]
    subprocess.run([generator, *arguments], check=True, capture_output=True)
    return directory / f"{table}.parquet"


def create(table: str, *, clause: str = "", transactional: bool = True, stripe_size: int = 64 << 20) -> str:
    """Returns the CREATE TABLE statement for lineitem in ORC. `clause` is a further clause, such as CLUSTERED BY."""
    properties = f"'orc.compress' = 'ZLIB', 'orc.stripe.size' = '{stripe_size}'"
    properties += ", 'transactional' = 'true'" if transactional else ""
    kind = "TABLE" if transactional else "EXTERNAL TABLE"
    stored = f"{clause} STORED AS ORC" if transactional else f"STORED AS ORC {clause}"
    return f"CREATE {kind} {table} ({SCHEMA}) {stored} TBLPROPERTIES ({properties})"


def add_deltas(ours: Ours, table: str, among: str = "true", changes: Changes = CHANGES) -> None:
    """Runs DELTAS merges. Each updates a scattered 1% of the rows that meet `among`, and deletes another 0.5%."""
    group = changes.group
    update = f"{changes.column} = {changes.column} + one"
    for first in range(0, 3 * DELTAS, 3):
        ours.sql(
            f"MERGE INTO {table} USING (SELECT 1 AS one) s ON {among} AND {group} BETWEEN {first} AND {first + 2} "
            f"WHEN MATCHED AND {group} = {first} THEN DELETE WHEN MATCHED THEN UPDATE SET {update}"
        )


def share_files(source: Path, hive: Hive, table: str, stripe_size: int = 64 << 20) -> None:
    """Creates a table whose files are hard links to those in `source`.

    The files' write ids must be valid in the new table, so they are first used up by inserts whose files are removed.
    """
    writes = max(int(path.name.split("_")[-2 if "delta" in path.name else 1]) for path in directories(source))
    hive.sql(f"DROP TABLE IF EXISTS {table}")
    hive.sql(create(table, stripe_size=stripe_size))
    hive.ours.sql(f"INSERT INTO {table} (l_orderkey) VALUES (0);" * writes)
    shutil.rmtree(hive.warehouse / table)
    for directory in directories(source):
        shutil.copytree(directory, hive.warehouse / table / directory.name, copy_function=os.link)


def directories(table: Path) -> list[Path]:
    """Returns a table's base, delta and delete delta directories."""
    return [path for path in table.iterdir() if path.name.startswith(("base_", "delta_", "delete_delta_"))]


def size(directory: Path) -> int:
    """Returns the total bytes of the bucket files below a directory."""
    return sum(path.stat().st_size for path in directory.rglob("bucket_*"))


def count_values(table: str) -> str:
    """Returns a query that makes an engine decode every column, and do almost nothing else."""
    return f"SELECT {', '.join(f'count({name}) AS {name}' for name in COLUMNS)} FROM {table}"


def digest(table: str) -> str:
    """Returns a query whose one row depends on every column, for checking that two tables or engines agree."""
    terms = {"string": ["sum(length({0}))", "max({0})"], "date": ["sum(year({0}) + month({0}) + day({0}))"]}
    each = [term.format(name) for name, kind in COLUMNS.items() for term in terms.get(kind, ["sum({0})"])]
    return f"SELECT count(*) AS n, {', '.join(f'{term} AS c{at}' for at, term in enumerate(each))} FROM {table}"


def check_same(answers: Mapping[str, Sequence[Sequence[object]]]) -> None:
    """Raises an error unless all the answers are equal and have rows. Numbers are compared by value, in any type."""

    def plain(value: object) -> object:
        try:
            return Decimal(str(value))
        except InvalidOperation:
            return value

    distinct = {tuple(tuple(map(plain, row)) for row in rows) for rows in answers.values()}
    if len(distinct) != 1 or () in distinct:
        raise RuntimeError(f"the answers differ: {answers}")
