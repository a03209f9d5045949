"""Runs hive-acid and its peers side by side. `make bench` starts it."""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

import export
import from_python
import limits
import lineitem
import speed
import statements
import streams
from engines import Ours, start_hive, start_trino
from report import Report

RACES = ["scans", "bytes", "insert", "compactions", "one-row", "cores"]
TABLES = [*RACES, "v1", "memory", "deletes", "deltas", "partitions", "write-memory"]
STREAMS = ["append", "latency", "upserts"]
PARTS = [*TABLES, *STREAMS, "export", "python", "sql"]
ONLY = "a section of the page is rewritten only if all its parts run. Streams, export, python and sql have one each"
PAGE = Path(__file__).parents[2] / "docs/performance.md"


def race(parts: list[str], build: Path, trino: Path, directory: Path, report: Report, of_export: Report) -> None:
    with ExitStack() as servers:
        hives = [servers.enter_context(start_hive(own, directory / own, build)) for own in ("3.1", "4.1")]
        both = speed.Race(hives[0], hives[1], report)
        both.prepare(lineitem.generate(directory, 1))
        if "scans" in parts:
            with start_trino(trino, directory / "trino", both.ours.place) as server:
                both.scans(server)
        steps = [both.bytes_read, both.bulk_insert, both.compactions, both.one_row, both.cores]
        for name, step in zip(RACES[1:], steps, strict=True):
            if name in parts:
                step()
        if "export" in parts:
            export.to_parquet(speed.Race(hives[0], hives[1], of_export))


def stream(parts: list[str], build: Path, directory: Path, report: Report) -> None:
    if {"append", "latency"} & set(parts):
        with start_hive("3.1", directory / "streams", build) as hive:
            if "append" in parts:
                streams.append(hive, lineitem.generate(directory, 1), report)
            if "latency" in parts:
                streams.latency(hive, directory, report)
    if "upserts" in parts:
        streams.upserts_by_scale(Ours(build, str(directory / "embedded")), directory, report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Cargo's release directory")
    parser.add_argument("--trino", type=Path, required=True, help="a conda environment with trino-server")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help=ONLY)
    arguments = parser.parse_args()
    reports = report, of_streams, of_export, of_python, of_sql = [Report() for _ in range(5)]
    parts, build = arguments.only, arguments.build
    with tempfile.TemporaryDirectory(prefix="hive-acid-bench-") as name:
        directory = Path(name)
        if set(parts) & {*RACES, "export"}:
            race(parts, build, arguments.trino, directory, report, of_export)
        if "v1" in parts:
            with start_hive("2.3", directory / "2.3", build) as hive:
                speed.scan_v1(hive, lineitem.generate(directory, 1), report)
        if "partitions" in parts:
            with start_hive("3.1", directory / "partitions", build) as hive:
                limits.many_partitions(hive, directory, report)
        alone = {
            "deltas": limits.many_deltas,
            "deletes": limits.many_deletes,
            "memory": limits.memory_by_scale,
            "write-memory": limits.write_memory,
        }
        for part, step in alone.items():
            if part in parts:
                step(Ours(build, str(directory / "embedded")), directory, report)
        stream(parts, build, directory, of_streams)
        if "python" in parts:
            from_python.compare(Ours(build, str(directory / "embedded")), directory, of_python)
        if "sql" in parts:
            statements.memory(Ours(build, str(directory / "embedded")), directory, of_sql)
    print(*(own.markdown() for own in reports if own.targets), sep="\n")
    if set(STREAMS) <= set(parts):
        of_streams.publish(PAGE, "streams")
    if "export" in parts:
        of_export.publish(PAGE, "export")
    if "python" in parts:
        of_python.publish(PAGE, "python")
    if "sql" in parts:
        of_sql.publish(PAGE, "sql")
    if set(TABLES) <= set(parts):
        report.publish(PAGE, "tables", PAGE.with_suffix(".svg"))


if __name__ == "__main__":
    main()
