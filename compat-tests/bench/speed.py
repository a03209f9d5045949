"""Compares our speed with that of Hive, Trino, ClickHouse and ORC C++ on the same files of TPC-H's lineitem.

Each comparison also checks that the engines' results are equal, so that a wrong answer cannot count as a fast one.
"""

import json
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import libraries
import lineitem
from engines import Hive, Ours, Trino, rows_of
from lineitem import check_same, count_values, digest, share_files
from measure import Cost, in_new_process, measure_in_turn, measure_program
from report import US, Report

WRITE_RUNS = 3
# A JVM takes several times as long as we do, so it gets fewer runs after its warm-up.
JVM_SCAN_RUNS = 3
JVM_WRITE_RUNS = 2
# A ratio that is near its target gets more runs, so that noise is less likely to decide the result.
CLOSE_RUNS = 9
SMALL_STRIPES = 2 << 20
# These settings make Hive read the one input file with one mapper, so that it writes one bucket file.
ONE_MAPPER = {"hive.exec.orc.split.strategy": "BI", "mapreduce.input.fileinputformat.split.minsize": str(1 << 40)}
ONE_CORE = ("taskset", "-c", "0")
TWO_CORES = ("taskset", "-c", "0,1")


def orc_cpp(*arguments: str | Path) -> Cost:
    """Runs and measures the program `orc_cpp.py`."""
    return measure_program([sys.executable, Path(__file__).with_name("orc_cpp.py"), *arguments])


def read_with_cpp(mode: str, path: Path) -> Cost:
    """Measures a read with ORC C++. The times are those that the program reports, which leave out Python's start."""
    cost = orc_cpp(mode, path)
    reported = json.loads(cost.output)
    return replace(cost, cpu=reported["cpu"], wall=reported["wall"])


def peers(costs: dict[str, Cost]) -> dict[str, Cost]:
    """Returns the costs of the contenders other than us."""
    return {name: cost for name, cost in costs.items() if not name.startswith(US)}


def remove_checksums(hive: Hive) -> None:
    """Removes the `.crc` files, against which Hadoop's local file system would verify every byte, but only for Hive."""
    for checksums in hive.warehouse.rglob("*.crc"):
        checksums.unlink()


def two_cores(name: str, work: Callable[[Ours], Cost], ours: Ours, runs: int, report: Report) -> None:
    """Reports how much faster `work` is on two cores than on one."""
    on = {"one": partial(work, ours.under(*ONE_CORE)), "two": partial(work, ours.under(*TWO_CORES))}
    costs = measure_in_turn(on, runs, warm_ups=0)
    one = costs["one"]
    two = costs["two"]
    ratio = one.wall / two.wall
    measured = f"{ratio:.2f}×, with {two.cpu / two.wall:.2f} cores busy and {two.cpu / one.cpu:.2f}× the CPU"
    report.add(f"Two cores against one: {name} of one bucket", "1.7×", measured, met=ratio >= 1.7)


@dataclass
class Comparison:
    """The comparisons that share one set of tables.

    The tables are in Hive 3.1's Metastore, which we and Trino use too. Hive 4.1 gets hard links to their files.
    """

    hive_3: Hive
    hive_4: Hive
    report: Report

    @property
    def ours(self) -> Ours:
        return self.hive_3.ours

    @property
    def hives(self) -> list[Hive]:
        return [self.hive_3, self.hive_4]

    @property
    def write_runs_of_hives(self) -> dict[str, int]:
        return {hive.name: JVM_WRITE_RUNS for hive in self.hives}

    @property
    def plain_file(self) -> Path:
        return self.hive_3.warehouse / "plain/000000_0"

    def prepare(self, parquet: Path) -> None:
        """Creates the tables.

        Hive writes the rows as plain ORC in `plain`, and as an ACID base in `base`. `deltas` is that base with ten of
        our deltas.
        """
        hive = self.hive_3
        seed = self.hive_3.warehouse / "seed"
        hive.sql(lineitem.create("seed", transactional=False))
        orc_cpp("convert", parquet, seed / "rows")
        for table in ("plain", "base"):
            hive.sql(lineitem.create(table, transactional=table == "base"))
            hive.sql(f"INSERT OVERWRITE TABLE {table} SELECT * FROM seed", ONE_MAPPER)
        remove_checksums(hive)
        self.hive_4.sql(lineitem.create("plain", transactional=False))
        (self.hive_4.warehouse / "plain/000000_0").hardlink_to(self.plain_file)

        share_files(hive.warehouse / "base", hive, "deltas")
        lineitem.add_deltas(self.ours, "deltas")
        for table in ("base", "deltas"):
            share_files(hive.warehouse / table, self.hive_4, table)

    def scan(self, table: str, trino: Trino, more: dict[str, Callable[[], Cost]]) -> dict[str, Cost]:
        """Measures a full scan of a table by every engine, and by the contenders in `more`."""
        engines: list[Hive | Trino] = [*self.hives, trino]
        check_same({US: self.ours.sql(digest(table))} | {engine.name: engine.sql(digest(table)) for engine in engines})
        theirs = {engine.name: partial(engine.timed, count_values(table)) for engine in engines}
        contenders: dict[str, Callable[[], Cost]] = {US: partial(self.ours.scan, table), **more, **theirs}
        return measure_in_turn(contenders, CLOSE_RUNS, warm_ups=2, fewer=dict.fromkeys(theirs, JVM_SCAN_RUNS))

    def scans(self, trino: Trino) -> None:
        """Reports the scans of a base alone and of a base with ten deltas."""
        clickhouse = partial(in_new_process, libraries.clickhouse, self.plain_file)
        answers = {
            US: self.ours.sql(digest("base")),
            "ORC C++": [json.loads(orc_cpp("digest", self.plain_file).output)],
            "ClickHouse": rows_of(clickhouse(digest("plain"), "JSONCompactEachRow")),
        }
        check_same(answers)
        work = "Scan of a base"
        modes = {f"ORC C++ {mode}": partial(read_with_cpp, mode, self.plain_file) for mode in ("stripes", "batches")}
        costs = self.scan("base", trino, {"ClickHouse": partial(clickhouse, "SELECT * FROM plain", "Null"), **modes})
        costs["ORC C++"] = min((costs.pop(mode) for mode in modes), key=lambda cost: cost.cpu)
        self.report.compare(work, costs)
        for peer, target in [("ClickHouse", 1.3), ("ORC C++", 2)]:
            self.report.faster(work, {peer: costs[peer]}, costs[US], target, cpu_only=True)

        work = "Scan with 10 deltas"
        base = f"{US}, base"
        costs = self.scan("deltas", trino, {base: partial(self.ours.scan, "base")})
        self.report.at_most(work, costs[US], costs.pop(base), 1.15, "the base alone")
        self.report.compare(work, costs)
        self.report.faster(work, peers(costs), costs[US], 2, cpu_only=False)

    def bytes_read(self) -> None:
        """Reports how much of a table we read for one column, for a point lookup and for `count(*)`."""
        whole = self.ours.count_values("base").bytes_read
        lookup = "SELECT * FROM base WHERE l_orderkey = 3000000"
        check_same({US: sorted(self.ours.sql(lookup)), "Hive": sorted(self.hive_3.sql(lookup))})
        for work, cost, target in [
            ("`l_shipdate` alone", self.ours.count_values("base", "l_shipdate"), 0.15),
            ("Point lookup on a sorted key", self.ours.run("sql", lookup), 0.05),
        ]:
            share = cost.bytes_read / whole
            self.report.add(work, f"at most {target:.0%} of a scan's bytes", f"{share:.1%}", met=share <= target)
        counted = self.ours.run("sql", "SELECT count(*) FROM base").bytes_read
        smallest = min(self.ours.run("sql", f"SELECT max({name}) FROM base").bytes_read for name in lineitem.COLUMNS)
        measured = f"{counted / whole:.2%} of a scan's bytes; the smallest column is {smallest / whole:.2%}"
        self.report.add("`count(*)`", "reads no user column", measured, met=counted < smallest / 2)

    def bulk_insert(self) -> None:
        """Compares our load of a plain ORC file with Hive's insert from it, by time and by the size of the result."""

        def insert(hive: Hive, table: str) -> Cost:
            hive.sql(f"DROP TABLE IF EXISTS {table}")
            hive.sql(lineitem.create(table))
            if table == "loaded":
                return self.ours.run("load", table, self.plain_file)
            return hive.timed(f"INSERT INTO {table} SELECT * FROM plain", ONE_MAPPER)

        theirs = {hive.name: partial(insert, hive, "inserted") for hive in self.hives}
        contenders = {US: partial(insert, self.hive_3, "loaded"), **theirs}
        costs = measure_in_turn(contenders, WRITE_RUNS, fewer=self.write_runs_of_hives)
        answers = {hive.name: hive.ours.sql(digest("inserted")) for hive in self.hives}
        check_same(answers | {US: self.hive_3.sql(digest("loaded")), "input": self.ours.sql(digest("plain"))})
        self.report.compare("Bulk insert", costs)
        self.report.faster("Bulk insert", peers(costs), costs[US], 7, cpu_only=True)
        smallest = min(lineitem.size(hive.warehouse / "inserted") for hive in self.hives)
        ratio = lineitem.size(self.hive_3.warehouse / "loaded") / smallest
        self.report.add("Its files", "at most 1.05× Hive's", f"{ratio:.3f}×", met=ratio <= 1.05)

    def compact_a_copy(self, source: str, stripe_size: int, hive: Hive, ours: Ours | None = None) -> Cost:
        """Measures a major compaction of a fresh copy of `source`: by `ours` if that is given, or else by Hive."""
        table = "by_us" if ours else "by_hive"
        share_files(self.hive_3.warehouse / source, hive, table, stripe_size)
        cost = ours.run("compact", table, "--major", "--format", "jsonl") if ours else hive.compact(table)
        if not any((hive.warehouse / table).glob(f"base_{lineitem.DELTAS + 1:07}*/bucket_00000")):
            raise RuntimeError(f"{table} of {hive.name} was not compacted")
        return cost

    def compaction(self, work: str, source: str, stripe_size: int, target: float) -> None:
        """Compares our major compaction of `source` with each Hive's."""
        compact = partial(self.compact_a_copy, source, stripe_size)
        theirs = {hive.name: partial(compact, hive) for hive in self.hives}
        # Only the first comparison, on `deltas`, needs a warm-up run. The JVMs are still warm for the second.
        contenders = {US: partial(compact, self.hive_3, self.ours), **theirs}
        costs = measure_in_turn(contenders, WRITE_RUNS, int(source == "deltas"), self.write_runs_of_hives)
        answers = {hive.name: hive.ours.sql(digest("by_hive")) for hive in self.hives}
        check_same(answers | {US: self.hive_3.sql(digest("by_us")), "input": self.ours.sql(digest(source))})
        self.report.compare(work, costs)
        self.report.faster(work, peers(costs), costs[US], target, cpu_only=True)
        outcome = json.loads(costs[US].output)
        share = outcome["copied_rows"] / outcome["rows"]
        self.report.details.append(f"- {work}: we copied {share:.0%} of the rows without decoding them.")

    def compactions(self) -> None:
        """Reports a compaction with changes all over the table, and one with changes in only a few stripes."""
        self.compaction("Major compaction, changes scattered", "deltas", 64 << 20, 7)

        hive = self.hive_3
        hive.sql(lineitem.create("few_changes", stripe_size=SMALL_STRIPES))
        hive.sql("INSERT OVERWRITE TABLE few_changes SELECT * FROM plain", ONE_MAPPER)
        remove_checksums(hive)
        (base,) = (hive.warehouse / "few_changes").glob("base_*/bucket_*")
        stripes = in_new_process(libraries.key_ranges_of_stripes, base)
        changed = stripes[len(stripes) // 2 :][: math.ceil(0.04 * len(stripes))]
        # The first and the last key are left out, because the neighbouring stripes may have rows with those keys too.
        lineitem.add_deltas(self.ours, "few_changes", f"l_orderkey > {changed[0][0]} AND l_orderkey < {changed[-1][1]}")
        work = f"Major compaction of Hive's base, changes in {len(changed)} of {len(stripes)} stripes"
        self.compaction(work, "few_changes", SMALL_STRIPES, 20)

    def one_row(self) -> None:
        """Compares the wall time of a one-row insert, by us and by each Hive on the same Metastore."""
        insert = "INSERT INTO one_row VALUES (1, 'text')"
        runs = 9
        for hive in self.hives:
            hive.sql("CREATE TABLE one_row (id int, name string) STORED AS ORC TBLPROPERTIES ('transactional'='true')")
        for hive in self.hives:
            costs = measure_in_turn(
                {US: partial(hive.ours.run, "sql", insert), hive.name: partial(hive.timed, insert)}, runs, 9
            )
            check_same({hive.name: hive.sql("SELECT count(*) FROM one_row"), "inserted": [[2 * (runs + 9)]]})
            ratio = costs[hive.name].wall / costs[US].wall
            work = f"One-row INSERT, on {hive.name}'s Metastore"
            measured = f"{ratio:.1f}× by wall time"
            self.report.add(work, "3× as fast", f"{measured}, in {costs[US].wall * 1000:.0f} ms", met=ratio >= 3)

    def cores(self) -> None:
        """Reports how much faster our scan and our compaction of one bucket are on two cores than on one."""

        def compact(ours: Ours) -> Cost:
            return self.compact_a_copy("deltas", 64 << 20, self.hive_3, ours)

        two_cores("scan", lambda ours: ours.scan("deltas"), self.ours, CLOSE_RUNS, self.report)
        two_cores("compaction", compact, self.ours, CLOSE_RUNS, self.report)


def scan_v1(hive: Hive, parquet: Path, report: Report) -> None:
    """Compares our scan of an ACID v1 table that has ten deltas with Hive 2's."""
    hive.sql(lineitem.create("v1", clause="CLUSTERED BY (l_orderkey) INTO 1 BUCKETS"))
    hive.ours.run("load", "v1", parquet)
    hive.ours.run("compact", "v1", "--major")
    lineitem.add_deltas(hive.ours, "v1")
    check_same({US: hive.ours.sql(digest("v1")), hive.name: hive.sql(digest("v1"))})
    costs = measure_in_turn(
        {US: partial(hive.ours.scan, "v1"), hive.name: partial(hive.timed, count_values("v1"))}, WRITE_RUNS
    )
    report.compare("Scan with 10 deltas, ACID v1", costs)
    report.faster("Scan with 10 deltas, ACID v1", peers(costs), costs[US], 3, cpu_only=False)
