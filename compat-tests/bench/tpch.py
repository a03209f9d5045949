"""Compares our times for the 22 queries of TPC-H with Trino's and with DuckDB's, and checks every answer.

Trino reads the same ACID tables as we do, with their deltas. DuckDB cannot, so it reads the same rows from Parquet.
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import libraries
import lineitem
import tpch_queries
from engines import Hive, Ours, Rows, Trino, rows_of, start_trino
from measure import Cost, in_new_process, measure_in_turn
from report import US, Report

SCALE = 1
TABLES = ["region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem"]
# The tables that get ten deltas.
CHANGES = {"lineitem": lineitem.CHANGES, "orders": lineitem.Changes("(o_custkey + o_orderkey) % 200", "o_totalprice")}
RUNS = 3
# One run after the warm-up is enough, because the measured ratio is about ten times the target.
TRINO_RUNS = 1
# Trino holds the build side of each join in memory, and does not spill by default.
TRINO_HEAP_GIB = 8

# Our cost and the peer's, by the name of the query.
Costs = dict[str, tuple[Cost, Cost]]


def load(ours: Ours, run_ddl: Callable[[str], Rows], codec: str, directory: Path) -> dict[str, Path]:
    """Creates the eight tables, loads their bases and adds the deltas. Returns the generated file of each table."""
    files = {table: lineitem.generate(directory / "generated", SCALE, table) for table in TABLES}
    for table, file in files.items():
        columns = in_new_process(libraries.hive_columns, file)
        properties = f"'transactional' = 'true', 'orc.compress' = '{codec}'"
        run_ddl(f"CREATE TABLE {table} ({columns}) STORED AS ORC TBLPROPERTIES ({properties})")
        ours.run("load", table, file, "--mode", "overwrite")
    for table, changes in CHANGES.items():
        lineitem.add_deltas(ours, table, changes=changes)
    return files


def measure_queries(ours: Ours, peer: str, run_by_peer: Callable[[str], Cost], trino: Path) -> Costs:
    """Measures each query by us and by the peer, and raises an error if their answers differ."""
    measured = {}
    for name, query in tpch_queries.read(trino).items():
        print(name, file=sys.stderr)
        contenders = {US: partial(ours.timed, query), peer: partial(run_by_peer, query)}
        # Only a JVM needs a warm-up. The files are in the page cache, because they have just been written.
        costs = measure_in_turn(contenders, RUNS, warm_ups=int(peer == Trino.name), fewer={Trino.name: TRINO_RUNS})
        tpch_queries.check_answer(name, rows_of(costs[US]), rows_of(costs[peer]))
        measured[name] = (costs[US], costs[peer])
    return measured


def table_of_queries(peer: str, costs: Costs) -> list[str]:
    """Returns a Markdown table with a row for each query."""
    beside_ours = f"{peer}'s | Ours over {peer}'s"
    lines = [f"| Query | Our CPU | {beside_ours} | Our wall time | {beside_ours} | Our memory |", "|---" * 8 + "|"]
    for name, (ours, theirs) in costs.items():
        cpu = f"{ours.cpu:.2f} s | {theirs.cpu:.2f} s | {ours.cpu / theirs.cpu:.2f}×"
        wall = f"{ours.wall:.2f} s | {theirs.wall:.2f} s | {ours.wall / theirs.wall:.2f}×"
        lines.append(f"| {name} | {cpu} | {wall} | {ours.peak_mib:.0f} MiB |")
    return lines


def mean_ratios(costs: Costs) -> tuple[float, float]:
    """Returns the geometric means of our CPU time over the peer's, and of our wall time over the peer's."""
    cpu = statistics.geometric_mean(ours.cpu / theirs.cpu for ours, theirs in costs.values())
    wall = statistics.geometric_mean(ours.wall / theirs.wall for ours, theirs in costs.values())
    return cpu, wall


def worst_query(costs: Costs) -> str:
    """Returns the name of the query in which our CPU time is the largest multiple of the peer's."""
    return max(costs, key=lambda name: costs[name][0].cpu / costs[name][1].cpu)


def analyze(trino: Trino) -> str:
    """Has Trino gather the statistics by which it orders joins. Returns a sentence that says whether it has them."""
    try:
        for table in TABLES:
            trino.sql(f"ANALYZE {table}")
    except RuntimeError as error:
        # A Metastore that ties statistics to write ids refuses those of Trino (trinodb/trino#7010).
        return f"Trino planned its joins without statistics, because of this error: `{error}`"
    return "Trino planned its joins with the statistics from its `ANALYZE`."


def against_trino(hive: Hive, trino: Path, directory: Path, report: Report) -> None:
    """Compares us with Trino on tables in zlib, the largest two of which have ten deltas."""
    with start_trino(trino, directory / "trino", hive.ours.place, TRINO_HEAP_GIB) as server:
        load(hive.ours, hive.sql, "ZLIB", directory)
        about_statistics = analyze(server)
        costs = measure_queries(hive.ours, server.name, server.timed, trino)
    cpu, wall = mean_ratios(costs)
    worst = worst_query(costs)
    ours, theirs = costs[worst]
    measured = f"{1 / cpu:.2f}× Trino by CPU, {1 / wall:.2f}× by wall time"
    measured += f"; at worst {theirs.cpu / ours.cpu:.2f}× by CPU, in {worst}"
    report.add("TPC-H with 10 deltas, geometric mean", "3× as fast by CPU", measured, met=1 / cpu >= 3)
    report.details += [about_statistics, "", *table_of_queries("Trino", costs)]


def against_duckdb(ours: Ours, trino: Path, directory: Path, report: Report) -> None:
    """Compares us on compacted tables in zstd with DuckDB on Parquet in zstd. Trino only supplies the queries."""
    files = load(ours, ours.sql, "ZSTD", directory)
    for table in CHANGES:
        ours.run("compact", table, "--major")
    # DuckDB makes the same changes to the generated rows, so that its answers depend on nothing that we wrote.
    (parquet := directory / "parquet").mkdir()
    queries = {
        parquet / file.name: CHANGES[table].applied_to(f"'{file}'") if table in CHANGES else f"SELECT * FROM '{file}'"
        for table, file in files.items()
    }
    in_new_process(libraries.write_zstd_parquet, queries)

    costs = measure_queries(ours, "DuckDB", partial(in_new_process, libraries.duckdb_query, parquet), trino)
    cpu, wall = mean_ratios(costs)
    measured = f"{cpu:.2f}× by CPU, {wall:.2f}× by wall time"
    report.add("TPC-H compacted, geometric mean", "at most 1.5× the CPU of DuckDB", measured, met=cpu <= 1.5)
    worst = worst_query(costs)
    report.at_most(f"Its worst query, {worst}", *costs[worst], 3, "DuckDB")
    report.details += table_of_queries("DuckDB", costs)
