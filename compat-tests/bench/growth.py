"""Measures how our CPU time grows with the size of an upsert, the age of a stream, and the number of columns or tables.

Each function runs the same work at two sizes, of which one is ten times the other, on the embedded warehouse.
"""

import gzip
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from engines import Ours, write_lines
from lineitem import check_same
from measure import Cost, measure_in_turn, measure_program, measure_request, wait_until_quiet
from report import Report
from streams import FACTOR, PRIME, running

# Growth counts as flat if the cost rises by at most this factor, and as linear if it rises by ten times that.
FLAT = 1.25
LINEAR = 10 * FLAT
UPSERT_ROWS = 2_000_000
COMMITS = 500
COLUMNS = 200
TABLES = 200
CSV_ROWS = 200


def upsert_of_a_file(ours: Ours, directory: Path, report: Report) -> None:
    """Compares `load --key` with a plain load of the same file, whose keys are in no order."""

    def loads(rows: int) -> Cost:
        with (file := directory / "keys.csv").open("w") as csv:
            csv.write("id,s\n")
            csv.writelines(f"{n * FACTOR % PRIME},name-{n}{'-pad' * 7}\n" for n in range(rows))
        ours.sql("CREATE TABLE filled (id bigint, s string); CREATE TABLE empty (id bigint, s string)")
        # The plain load comes first, and fills the table in which the last load replaces every row.
        contenders = {
            "plain": partial(ours.run, "load", "filled", file),
            "all new": partial(ours.run, "load", "empty", file, "--key", "id"),
            "all present": partial(ours.run, "load", "filled", file, "--key", "id"),
        }
        costs = measure_in_turn(contenders, 1, warm_ups=0)
        counts = {table: ours.sql(f"SELECT count(*) FROM {table}") for table in ("filled", "empty")}
        check_same(counts | {"keys": [[rows]]})
        ours.sql("DROP TABLE filled; DROP TABLE empty")
        for keys in ("all new", "all present"):
            report.at_most(f"`load --key` of {rows:,} keys, {keys}", costs[keys], costs["plain"], 3, "a plain load")
        return costs["all present"]

    small = loads(UPSERT_ROWS)
    large = loads(10 * UPSERT_ROWS)
    report.at_most(f"`load --key` of {10 * UPSERT_ROWS:,} keys, all present", large, small, LINEAR, f"{UPSERT_ROWS:,}")


def commits_of_a_stream(ours: Ours, directory: Path, report: Report) -> None:
    """Compares the first and the last tenth of a stream's commits, with the compactions that the stream runs."""
    ours = replace(ours, auto_compaction=True)
    ours.sql("CREATE TABLE events (id bigint)")
    with running(ours, "events", "--max-records", "1") as stream:

        def commit_a_tenth() -> None:
            print('{"id": 1}\n' * COMMITS, end="", file=stream.stdin, flush=True)
            for _ in range(COMMITS):
                next(stream.stdout or iter([]))

        wait_until_quiet()
        first, *_, last = [measure_request(stream.pid, commit_a_tenth) for _ in range(10)]
    check_same({"read": ours.sql("SELECT count(*) FROM events"), "sent": [[10 * COMMITS]]})
    work = f"A stream's commits {9 * COMMITS + 1:,} to {10 * COMMITS:,}"
    report.at_most(work, last, first, FLAT, f"the first {COMMITS}")


def report_growth(
    work: str, size: int, run: Callable[[Ours, int], Cost], ours: Ours, directory: Path, report: Report
) -> None:
    """Reports whether `run` takes linear time. Each run gets an empty warehouse. `work` has `{}` for the size."""

    def in_empty_warehouse(count: int) -> Cost:
        shutil.rmtree(warehouse := directory / "empty", ignore_errors=True)
        return run(replace(ours, place=str(warehouse)), count)

    costs = measure_in_turn({str(count): partial(in_empty_warehouse, count) for count in (size, 10 * size)}, 3, 0)
    small, large = costs.values()
    report.at_most(work.format(f"{10 * size:,}"), large, small, LINEAR, f"{size:,}")


def columns_and_tables(ours: Ours, directory: Path, report: Report) -> None:
    """Measures the load of a wide CSV file, a MERGE of wide tables, and the creation of many tables."""

    def load_csv(ours: Ours, count: int) -> Cost:
        rows = [",".join(map(str, range(row, row + count))) for row in range(CSV_ROWS)]
        write_lines(file := directory / "wide.csv", [",".join(f"c{n}" for n in range(count)), *rows])
        cost = ours.run("load", "wide", file, "--create")
        last = f"SELECT count(*), min(c{count - 1}) FROM wide"
        check_same({"read": ours.sql(last), "written": [[CSV_ROWS, count - 1]]})
        return cost

    def merge(ours: Ours, count: int) -> Cost:
        names = [f"c{n}" for n in range(1, count)]
        columns = ", ".join(f"{name} int" for name in ["id", *names])
        ours.sql(f"CREATE TABLE t ({columns}); INSERT INTO t (id) VALUES (1)")
        ours.sql(f"CREATE TABLE s ({columns}); INSERT INTO s (id, {names[-1]}) VALUES (1, 10), (2, 20)")
        update = ", ".join(f"{name} = s.{name}" for name in names)
        values = ", ".join(f"s.{name}" for name in ["id", *names])
        cost = ours.timed(
            f"MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN UPDATE SET {update} "
            f"WHEN NOT MATCHED THEN INSERT VALUES ({values})"
        )
        check_same({"read": ours.sql(f"SELECT id, {names[-1]} FROM t ORDER BY id"), "merged": [[1, 10], [2, 20]]})
        return cost

    def create_tables(ours: Ours, count: int) -> Cost:
        cost = ours.timed("; ".join(f"CREATE TABLE t{n} (id int)" for n in range(count)))
        check_same({"listed": [[len(ours.sql("SHOW TABLES"))]], "created": [[count]]})
        return cost

    report_growth(f"Load of {CSV_ROWS} rows of CSV with {{}} columns", COLUMNS, load_csv, ours, directory, report)
    report_growth("MERGE of {} columns", COLUMNS, merge, ours, directory, report)
    report_growth("CREATE TABLE of {} tables", TABLES, create_tables, ours, directory, report)


def line_of_commas(ours: Ours, directory: Path, report: Report) -> None:
    """Measures the refusal of a CSV file that has a line of 50 million fields."""
    with gzip.open(file := directory / "commas.csv.gz", "wt", compresslevel=1) as csv:
        csv.write("id,s\n1,a\n")
        csv.writelines("," * 1_000_000 for _ in range(50))
    ours.sql("CREATE TABLE narrow (id int, s string)")
    cost = measure_program(ours.command("load", "narrow", file), status=1)
    measured = f"{cost.cpu:.2f} s of CPU, {cost.wall:.2f} s of wall time, {cost.peak_mib:.0f} MiB"
    met = cost.cpu < 1 and cost.peak_mib < 256
    report.add("A CSV line of 50 million commas", "refused within 1 s of CPU and 256 MiB", measured, met=met)
