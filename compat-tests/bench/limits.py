"""Measures how our memory and time grow with a table's rows, deletes, deltas and partitions.

No other engine takes part: each function compares us with a fixed target, and adds its rows to the report.
"""

import hashlib
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import lineitem
from engines import Hive, Ours
from lineitem import check_same
from measure import Cost, measure_in_turn
from relay import Relay
from report import Report

# This prefix runs a command with at most 256 open files.
FEW_FILES = ("prlimit", "--nofile=256")
# Growth counts as linear if four times the work takes at most this many times as long. Quadratic growth would be 16.
LINEAR = 5


def rows_in(scan: Cost) -> list[list[str]]:
    """Returns the row count that a scan printed, in the form that `check_same` takes."""
    return [scan.output.split()[:1]]


def memory_by_scale(ours: Ours, directory: Path, report: Report) -> None:
    """Compares the peak memory of a load, a scan and a compaction at TPC-H's scale factors 1 and 10."""

    def peaks(scale: int) -> dict[str, float]:
        parquet = lineitem.generate(directory / f"scale-{scale}", scale)
        ours.sql(lineitem.create("t"))
        load = ours.run("load", "t", parquet)
        shutil.rmtree(parquet.parent)
        lineitem.add_deltas(ours, "t")
        scan = measure_in_turn({"scan": partial(ours.scan, "t")}, 3, warm_ups=0)["scan"]
        before = ours.sql("SELECT count(*) FROM t")
        compaction = ours.run("compact", "t", "--major")
        check_same({"before": before, "after": ours.sql("SELECT count(*) FROM t")})
        ours.sql("DROP TABLE t")
        return {"scan": scan.peak_mib, "load": load.peak_mib, "compaction": compaction.peak_mib}

    small = peaks(1)
    large = peaks(10)
    for work, peak in small.items():
        measured = f"{peak:.0f} MiB; {large[work] / peak:.2f}×"
        met = max(peak, large[work]) < 256 and large[work] <= 1.2 * peak
        report.add(f"Memory of a {work}", "under 256 MiB; at most 1.2× at scale 10", measured, met=met)


def many_deletes(ours: Ours, directory: Path, report: Report) -> None:
    """Measures the peak memory of a scan and a compaction of 100 million rows, half of which are deleted."""
    (numbers := directory / "numbers.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(10_000)))
    ours.run("load", "numbers", numbers, "--create")
    ours.sql("CREATE TABLE t (id bigint); INSERT INTO t SELECT a.n * 10000 + b.n FROM numbers a CROSS JOIN numbers b")
    # Every other row is deleted, so that no two deleted rows are neighbours and the deletes form no runs.
    ours.sql("DELETE FROM t WHERE id % 2 = 0")
    scan = ours.count_values("t")
    compaction = ours.run("compact", "t", "--major")
    check_same({"before": rows_in(scan), "after": rows_in(ours.count_values("t")), "left": [[50_000_000]]})
    ours.sql("DROP TABLE t")
    measured = f"scan {scan.peak_mib:.0f} MiB, compaction {compaction.peak_mib:.0f} MiB"
    report.add("50 million delete events", "under 256 MiB", measured, met=max(scan.peak_mib, compaction.peak_mib) < 256)


def many_deltas(ours: Ours, directory: Path, report: Report) -> None:
    """Compares the times of a scan and a compaction after 250 and 1,000 writes, with few open files."""

    def compact_a_copy(count: int) -> Cost:
        shutil.rmtree(copy := directory / "copy", ignore_errors=True)
        shutil.copytree(directory / f"deltas-{count}", copy)
        return replace(ours, place=str(copy)).under(*FEW_FILES).run("compact", "t", "--major")

    warehouses = {count: replace(ours, place=str(directory / f"deltas-{count}")) for count in (250, 1000)}
    for count, warehouse in warehouses.items():
        # Every fifth write deletes a row of an earlier one.
        writes = [
            f"INSERT INTO t VALUES ({n}), (-1)" if n % 5 < 4 else f"DELETE FROM t WHERE id = {n - 1}"
            for n in range(count)
        ]
        warehouse.sql("; ".join(["CREATE TABLE t (id int)", *writes]))
        check_same({"scan": rows_in(warehouse.count_values("t")), "written": [[count // 5 * 7]]})
    scans = measure_in_turn(
        {str(count): partial(warehouse.under(*FEW_FILES).count_values, "t") for count, warehouse in warehouses.items()},
        5,
    )
    compactions = measure_in_turn({str(count): partial(compact_a_copy, count) for count in warehouses}, 5)
    scan, compaction = (costs["1000"].wall / costs["250"].wall for costs in (scans, compactions))
    measured = f"scan {scan:.1f}×, compaction {compaction:.1f}× the time of 250"
    report.add("1,000 deltas, with 256 open files", "linear", measured, met=max(scan, compaction) <= LINEAR)


def many_partitions(hive: Hive, directory: Path, report: Report) -> None:
    """Compares the times of a load and a scan with 2,500 and 10,000 partitions, and counts the Metastore calls."""
    relay = Relay(int(hive.ours.place.rpartition(":")[2]))
    ours = replace(hive.ours, place=relay.uri).under(*FEW_FILES)
    calls: list[int] = []
    loads: dict[int, Cost] = {}
    for count in (2500, 10_000):
        (rows := directory / "partitions.csv").write_text("id,p\n" + "".join(f"{n},{n}\n" for n in range(count)))
        ours.sql(f"CREATE TABLE p{count} (id int) PARTITIONED BY (p int)")
        relay.calls = 0
        loads[count] = ours.run("load", f"p{count}", rows)
    calls.append(relay.calls)
    relay.calls = 0
    check_same({"scan": rows_in(ours.count_values("p10000")), "loaded": [[10_000]]})
    calls.append(relay.calls)
    scans = measure_in_turn({str(count): partial(ours.count_values, f"p{count}") for count in loads}, 3)
    scan = scans["10000"].wall / scans["2500"].wall
    scan_cpu = scans["10000"].cpu / scans["2500"].cpu
    load = loads[10_000].wall / loads[2500].wall
    measured = f"load {load:.1f}×, scan {scan:.1f}× the time of 2,500, and {scan_cpu:.1f}× our CPU"
    measured += f"; {calls[0]} and {calls[1]} Metastore calls"
    met = max(scan, load) <= LINEAR and max(calls) < 1000
    report.add("10,000 partitions, with 256 open files", "linear; calls batched", measured, met=met)


def write_memory(ours: Ours, directory: Path, report: Report) -> None:
    """Checks that a load into 2,000 partitions stays within `--write-memory`."""

    def load(rows: int, limit: int) -> float:
        ours.sql("CREATE TABLE t (id bigint, text string) PARTITIONED BY (p int)")
        peak = ours.run("load", "t", directory / f"{rows}.csv", "--write-memory", f"{limit}M").peak_mib
        check_same({"scan": rows_in(ours.count_values("t")), "loaded": [[rows]]})
        ours.sql("DROP TABLE t")
        return peak

    for rows in (1, 4_000_000):
        # The rows cycle through the partitions, so that no partition is complete before the end.
        with (directory / f"{rows}.csv").open("w") as file:
            file.write("id,text,p\n")
            file.writelines(f"{n},x{hashlib.sha512(b'%d' % n).hexdigest()},{n % 2000}\n" for n in range(rows))
    idle = load(1, 256)
    for limit in (64, 256):
        more = load(4_000_000, limit) - idle
        work = f"0.5 GB into 2,000 partitions, `--write-memory {limit}M`"
        report.add(work, "within the limit", f"{more:.0f} MiB more than one row's {idle:.0f}", met=more <= limit)
