"""A warehouse for one test, and who says what its tables hold."""

import base64
import json
import math
import os
import re
import socket
import subprocess
import time
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import hive_acid
import pyarrow as pa

FIXTURES = Path(__file__).parents[3] / "fixtures"


class Site:
    acid = "TBLPROPERTIES ('transactional'='true')"

    def name(self, table):
        return f"{self.database}.{table}"

    def create(self, table, schema, **layout):
        return self.warehouse.create_table(self.name(table), schema, **layout)

    def rows(self, table, columns="*"):
        return sorted(map(tuple, self.sql(f"SELECT {columns} FROM {table}")), key=repr)

    def open_transactions(self):
        return [row for row in self.sql("SHOW TRANSACTIONS") if row[1].lower() == "open"]


class Embedded(Site):
    database, generation = "default", "embedded"

    def __init__(self, directory):
        self.directory, self.options = directory, {"warehouse": str(directory), "auto_compaction": "false"}
        self.warehouse = hive_acid.connect(directory, auto_compaction=False, lock_timeout=20)

    def command(self, *arguments):
        program = Path(hive_acid._native.__file__).resolve().with_name("hive-acid")
        command = [program, "--warehouse", self.directory, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def sql(self, text):
        lines = self.command("--no-auto-compaction", "sql", "--format", "jsonl", text).splitlines()
        return [list(json.loads(line).values()) for line in lines]

    def compact(self, name, table):
        self.command("compact", name, "--major")

    def fixtures(self):
        """The name of a table with each fixture's rows."""
        for folder in sorted(FIXTURES.glob("hive-*")):
            name = re.sub(r"\W", "_", folder.name)
            self.command("register", name, folder / "table", *(folder / "flags.txt").read_text().splitlines())
            yield name, folder


class Hive(Site):
    def __init__(self, test):
        self.session = socket.create_connection(("127.0.0.1", int(os.environ["HIVE_SESSION_PORT"]))).makefile("rw")
        self.database = re.sub(r"\W", "_", test).lower()[:100] + os.environ["HIVE_DATABASE_SUFFIX"]
        self.generation = os.environ["HIVE_GENERATION"]
        self.sql(f"CREATE DATABASE {self.database}")
        self.sql(f"USE {self.database}")
        self.warehouse, self.options = hive_acid.connect(lock_timeout=20), {}
        self.end_leases()

    def request(self, **request):
        print(json.dumps(request), file=self.session, flush=True)
        reply = json.loads(self.session.readline())
        assert not reply.get("error"), reply["error"]
        return reply

    def sql(self, text):
        return self.request(op="sql", sql=text, settings={})["rows"]

    def compact(self, name, table):
        for partition in table.partitions():
            self.sql(f"ALTER TABLE {name} PARTITION ({partition}) COMPACT 'major'")
        self.request(op="worker")
        states = [row for row in self.sql("SHOW COMPACTIONS") if self.database in row]
        assert states and all("ready for cleaning" in row or "succeeded" in row for row in states), states

    def end_leases(self):
        """Does what Hive does once their time is up."""
        for txn in self.open_transactions():
            try:
                self.sql(f"ABORT TRANSACTIONS {txn[0]}")
            except AssertionError:
                # Hive 4 lists the transaction of SHOW itself.
                assert txn not in self.open_transactions()

    def end_locks(self, table):
        """A reader on Hive 2 has only a lock, and HiveQL has no statement that frees one."""
        with table.snapshot() as snapshot:
            ticket = json.loads(snapshot._native.ticket())
        for lock in {row[0].split(".")[0] for row in self.sql("SHOW LOCKS") if self.database in row}:
            ticket["holders"]["main"] = {"Lock": int(lock)}
            hive_acid._native.abort_shares(table._link.native, json.dumps(ticket))

    def fixtures(self):
        """Hive has just made those of its generation, by their steps."""
        for folder in sorted(FIXTURES.glob(f"hive-{self.generation}-*")):
            yield "spark_" + re.sub(r"\W", "_", folder.name) + ".t", folder


def rows_of(table):
    return sorted((tuple(row.values()) for row in pa.table(table).to_pylist()), key=repr)


def neutral(value):
    """One spelling for a value of Python's or Spark's, and for Hive's JSON of it. Timestamps end at microseconds."""
    match value:
        case _ if hasattr(value, "asDict"):
            return neutral(value.asDict())
        case {"tag": tag}:
            return {str(tag): neutral(value[f"field{tag}"])}
        case dict():
            return {key: neutral(own) for key, own in value.items() if key != "row__id"}
        case [(_, _), *_]:
            return neutral(dict(value))
        case list():
            return [neutral(own) for own in value]
        case float():
            return "NaN" if math.isnan(value) else f"{value:.6e}"
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case datetime() | date() | Decimal():
            return str(value)
        case "__HIVE_DEFAULT_PARTITION__":
            return None
        case str():
            return re.sub(r"(:\d\d\.\d{6})\d+$", r"\1", value).rstrip(" ")
    return value


def check_fixture(rows, folder):
    answer = [json.loads(line) for line in (folder / "answer.jsonl").read_text().splitlines()]
    assert sorted(map(neutral, rows), key=repr) == sorted(map(neutral, answer), key=repr), folder.name


def directory_of(table):
    return Path(table.location.removeprefix("file:"))


def eventually(find, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found
