"""Measures the overhead of the Python package and of the Spark data source.

A scan from Python is compared with the same scan from Rust, and a Spark query on an ACID table with the same query on
plain ORC. Point queries from DuckDB, Polars and pyarrow are measured by the bytes that they read.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import lineitem
from engines import Ours
from lineitem import check_same
from measure import TICKS, Cost, in_new_process, measure_call, measure_in_turn, measure_program
from report import Report

RUNS = 9
# This program does in Python what count_values.rs does. Its times leave out Python's start and the imports.
SCAN = """
import json, sys, time, hive_acid
wall = time.perf_counter()
cpu = time.process_time()
with hive_acid.connect(sys.argv[1]) as warehouse:
    scan = warehouse.table(sys.argv[2]).scan()
    rows = 0
    values = [0] * len(scan.schema)
    for batch in scan:
        rows += len(batch)
        values = [count + len(column) - column.null_count for count, column in zip(values, batch.columns)]
print(json.dumps({"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "output": f"{rows} {values}"}))
"""
GROUPS = ["l_returnflag", "l_linestatus"]
SUMS = ["l_quantity", "l_extendedprice"]
# The l_orderkey that the point queries look for.
KEY = 3_000_000


def install(build: Path, directory: Path) -> None:
    """Copies the packages, with the release build's native module, to where this process's children find them."""
    for package in ("hive_acid", "pyspark_hive_acid"):
        source = Path(__file__).parents[2] / "src/python" / package
        shutil.copytree(source, directory / package, ignore=shutil.ignore_patterns("*.so"))
    (directory / "hive_acid/_native.abi3.so").symlink_to(build.absolute() / "libhive_acid_native.so")
    # `in_new_process` passes on `sys.path`, and other children read PYTHONPATH.
    sys.path.insert(0, str(directory))
    os.environ.update(PYTHONPATH=str(directory), PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")


def scan(ours: Ours, table: str, report: Report) -> None:
    """Compares a scan from Python with the same scan from Rust."""

    def in_python() -> Cost:
        cost = measure_program([sys.executable, "-c", SCAN, ours.place, table])
        return replace(cost, **json.loads(cost.output))

    costs = measure_in_turn({"Rust": partial(ours.count_values, table), "Python": in_python}, RUNS)
    check_same({name: [[cost.output.strip()]] for name, cost in costs.items()})
    rust = costs["Rust"]
    python = costs["Python"]
    cpu = python.cpu / rust.cpu
    wall = python.wall / rust.wall
    measured = f"{wall:.2f}× by wall time, in {python.wall:.2f} s; {cpu:.2f}× by CPU"
    report.add("A scan from Python", "at most 1.1× as long as from Rust", measured, met=wall <= 1.1)


def point_query(library: str, place: str, name: str) -> Cost:
    """Measures a query for one key, in which only the library is given the filter. The output is the rows' comments."""
    import duckdb
    import hive_acid
    from pyarrow import compute

    with hive_acid.connect(place) as warehouse:
        table = warehouse.table(name)
        queries: dict[str, Callable[[], Any]] = {
            "DuckDB": lambda: duckdb.from_arrow(table.dataset()).filter(f"l_orderkey = {KEY}").to_arrow_table(),
            "Polars": lambda: table.lazy_frame().filter(l_orderkey=KEY).collect().to_arrow(),
            "pyarrow": lambda: table.dataset().to_table(filter=compute.field("l_orderkey") == KEY),
        }
        # The first run imports modules, whose bytes would be counted too.
        queries[library]()
        return measure_call(lambda: sorted(queries[library]().column("l_comment").to_pylist()))


def point_queries(ours: Ours, table: str, report: Report) -> None:
    """Reports the share of a table's bytes that each library's point query reads."""
    whole = ours.count_values(table).bytes_read
    comments = sorted(comment for (comment,) in ours.sql(f"SELECT l_comment FROM {table} WHERE l_orderkey = {KEY}"))
    if not comments:
        raise RuntimeError(f"{table} has no row with the key {KEY}")
    for library in ("DuckDB", "Polars", "pyarrow"):
        cost = in_new_process(point_query, library, ours.place, table)
        check_same({library: [[cost.output]], "SQL": [[str(comments)]]})
        share = cost.bytes_read / whole
        measured = f"{share:.1%}, in {cost.cpu * 1000:.0f} ms of CPU and {cost.wall * 1000:.0f} ms of wall time"
        report.add(f"A point query from {library}", "under 5% of a scan's bytes", measured, met=share < 0.05)


def measure_machine(work: Callable[[], object]) -> Cost:
    """Measures `work` by the whole machine's CPU time, because Spark spreads it over several processes."""

    def busy() -> float:
        return sum(map(int, Path("/proc/stat").read_text().split()[1:4])) / TICKS

    cpu = busy()
    start = time.perf_counter()
    output = work()
    return Cost(busy() - cpu, time.perf_counter() - start, 0, output=str(output))


def aggregate(ours: Ours, table: str, directory: Path, report: Report) -> None:
    """Compares a Spark aggregate through our data source with the same one on a plain ORC copy of the table."""
    from pyspark.sql import DataFrame, SparkSession

    def totals(load: Callable[[], DataFrame]) -> object:
        return sorted(map(tuple, load().groupBy(GROUPS).sum(*SUMS).collect()))

    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    with (
        builder.config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate() as spark
    ):
        ours.run("scan", table, "-o", plain := directory / "plain.orc")
        options = {"warehouse": ours.place, "columns": ",".join(GROUPS + SUMS)}
        loads = {
            "ORC": lambda: spark.read.orc(str(plain)),
            "ACID": lambda: spark.read.format("hive_acid").options(**options).load(table),
        }
        costs = measure_in_turn(
            {name: partial(measure_machine, partial(totals, load)) for name, load in loads.items()}, RUNS, 5
        )
    check_same({name: [[cost.output]] for name, cost in costs.items()})
    orc = costs["ORC"]
    acid = costs["ACID"]
    measured = f"{acid.wall / orc.wall:.2f}× by wall time, in {acid.wall:.2f} s; {acid.cpu / orc.cpu:.2f}× by CPU"
    report.add("An aggregate in Spark", "at most 3× as long as on plain ORC", measured, met=acid.wall <= 3 * orc.wall)


def prepare(ours: Ours, directory: Path) -> None:
    """Installs the packages, and creates the table `lineitem` with a base."""
    install(ours.build, directory / "packages")
    ours.sql(lineitem.create("lineitem"))
    ours.run("load", "lineitem", lineitem.generate(directory, 1), "--mode", "overwrite")


def scans(ours: Ours, directory: Path, report: Report) -> None:
    """Measures the point queries on a base, and then the full scan with ten deltas."""
    prepare(ours, directory)
    point_queries(ours, "lineitem", report)
    lineitem.add_deltas(ours, "lineitem")
    scan(ours, "lineitem", report)


def spark_aggregate(ours: Ours, directory: Path, report: Report) -> None:
    """Measures the aggregate in Spark, on a base with ten deltas."""
    prepare(ours, directory)
    lineitem.add_deltas(ours, "lineitem")
    aggregate(ours, "lineitem", directory, report)
