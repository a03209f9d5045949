"""Measures `hive-acid stream`: how fast it appends and upserts records, and how soon they can be read.

The results are the streams section of docs/performance.md.
"""

import json
import random
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import lineitem
from confluent_kafka import Producer
from engines import Hive, Ours, start_kafka
from lineitem import check_same, digest
from measure import Cost, measure_in_turn, measure_program, measure_request, wait_until_quiet
from report import US, Report

COMMITS = 10
ROWS_PER_COMMIT = 100_000
BATCH_KEYS = 10_000
SIZES = {"small": 2_000_000, "large": 20_000_000}
# `n * FACTOR % PRIME` turns row numbers into keys that are distinct and in no order.
FACTOR = 2_654_435_761
PRIME = 4_294_967_291


@contextmanager
def running(ours: Ours, *flags: str) -> Iterator["subprocess.Popen[str]"]:
    """Runs a stream for the duration of the block. The stream prints a line of JSON for each commit."""
    command = ours.command("stream", "--format", "jsonl", *flags)
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    with process as stream:
        try:
            yield stream
        finally:
            stream.terminate()


def append(hive: Hive, parquet: Path, report: Report) -> None:
    """Compares our stream with Hive's streaming client, on the same million JSON records in ten commits."""
    directory = hive.warehouse.parent
    ours = hive.ours
    ours.sql(lineitem.create("records"))
    ours.run("load", "records", parquet)
    ours.run("scan", "records", "--limit", str(COMMITS * ROWS_PER_COMMIT), "-o", whole := directory / "records.jsonl")
    subprocess.run(["split", "--lines", str(ROWS_PER_COMMIT), whole, directory / "part-"], check=True)

    def by_us() -> Cost:
        ours.sql(f"DROP TABLE IF EXISTS by_us; {lineitem.create('by_us')}")
        flags = ["--max-records", str(ROWS_PER_COMMIT), "--commit-interval", "1h"]
        return measure_program(ours.command("stream", "by_us", *flags), stdin=whole)

    def by_hive() -> Cost:
        ours.sql(f"DROP TABLE IF EXISTS by_hive; {lineitem.create('by_hive')}")
        steps = [step for part in sorted(directory.glob("part-*")) for step in ("begin", f"@{part}", "commit")]
        request = {"database": "default", "table": "by_hive", "columns": [], "steps": [*steps, "close"]}
        return measure_request(hive.pid, lambda: hive.request(op="stream", **request))

    costs = measure_in_turn({US: by_us, hive.name: by_hive}, 3)
    check_same({table: hive.sql(digest(table)) for table in ("by_us", "by_hive")})
    report.compare("Appending JSON", costs)
    report.faster("Appending JSON", {hive.name: costs[hive.name]}, costs[US], 3, cpu_only=False)


def latency(hive: Hive, directory: Path, report: Report) -> None:
    """Measures the time from sending a record to Kafka until a scan has read it."""
    ours = hive.ours
    delays: list[float] = []
    ours.sql("CREATE TABLE fresh (id int)")
    with start_kafka(directory / "kafka") as brokers:
        producer = Producer({"bootstrap.servers": brokers, "linger.ms": 0})

        def send(number: int) -> None:
            producer.produce("fresh", json.dumps({"id": number}).encode())
            producer.flush()

        send(0)
        with running(ours, "fresh", "--kafka", brokers, "--topic", "fresh", "--commit-interval", "1s") as stream:
            for number in range(31):
                start = time.perf_counter()
                if number > 0:
                    send(number)
                next(stream.stdout or iter([]))
                rows = ours.count_values("fresh").output.split()[0]
                delays.append(time.perf_counter() - start)
                check_same({"read": [[rows]], "sent": [[number + 1]]})
    # The first delay is left out, because it includes the stream's start.
    worst = max(delays[1:])
    median = statistics.median(delays[1:])
    work = "From Kafka to a reader, at a 1 s commit interval"
    measured = f"{median:.2f} s; at worst {worst:.2f} s"
    report.add(work, "within 2 s", measured, met=worst <= 2)


def upserts_by_scale(ours: Ours, directory: Path, report: Report) -> None:
    """Compares the time to upsert a batch of random keys into 2 million rows and into 20 million."""
    (numbers := directory / "thousands.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(10_000)))
    ours.run("load", "thousands", numbers, "--create")
    for table, rows in SIZES.items():
        ids = f"SELECT a.n * 10000 + b.n AS n FROM thousands a CROSS JOIN thousands b WHERE a.n < {rows // 10_000}"
        ours.sql(f"CREATE TABLE {table} (id bigint, version bigint, name string)")
        ours.sql(f"INSERT INTO {table} SELECT n * {FACTOR} % {PRIME}, 0, concat('name ', n) FROM ({ids}) ids")

    def upsert(stream: "subprocess.Popen[str]", rows: int) -> Cost:
        keys = (n * FACTOR % PRIME for n in random.sample(range(rows), BATCH_KEYS))
        lines = "".join(json.dumps({"id": key, "version": 1, "name": "new"}) + "\n" for key in keys)

        def request() -> None:
            print(lines, end="", file=stream.stdin, flush=True)
            check_same({"updated": [[json.loads(next(stream.stdout or iter([])))["updated"]]], "sent": [[BATCH_KEYS]]})

        return measure_request(stream.pid, request)

    flags = ["--key", "id", "--order-by", "version", "--max-records", str(BATCH_KEYS), "--commit-interval", "1h"]
    with running(ours, "small", *flags) as small, running(ours, "large", *flags) as large:
        batches = {"small": partial(upsert, small, SIZES["small"]), "large": partial(upsert, large, SIZES["large"])}
        first = batches["large"]()
        wait_until_quiet()
        costs = measure_in_turn(batches, 15, warm_ups=2)
    check_same(
        {
            "rows": [ours.sql(f"SELECT count(*) FROM {table}")[0] for table in SIZES],
            "made": [[n] for n in SIZES.values()],
        }
    )
    ratio = costs["large"].wall / costs["small"].wall
    cost = costs["large"]
    measured = (
        f"{ratio:.2f}×, in {cost.wall * 1000:.0f} ms and {cost.peak_mib:.0f} MiB; its index took {first.wall:.0f} s"
    )
    report.add("10,000 random keys into 20 million rows", "at most 2× the time of 2 million", measured, met=ratio <= 2)
