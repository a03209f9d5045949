"""Compares our scan of a table on HDFS with our scan of the same files on the local disk.

HDFS is that of the test suite, `docker/hive-4.1/Hdfs.java`: two NameNodes and a DataNode on loopback, with no Kerberos.
"""

import getpass
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import libraries
from engines import Rows, free_ports, rows_of, start_container, write_lines
from lineitem import SCHEMA, check_same, digest, directories
from measure import Cost, in_new_process, measure_in_turn, measure_program
from report import Report
from speed import CLOSE_RUNS

# `Hdfs.java` expects this name service, and lets every user write to /tmp.
CLUSTER = "hdfs://cluster"
TABLE = "/tmp/table"


def write_site(file: Path, properties: Mapping[str, object]) -> None:
    lines = [f"<property><name>{name}</name><value>{value}</value></property>" for name, value in properties.items()]
    write_lines(file, ["<configuration>", *lines, "</configuration>"])


@contextmanager
def start_hdfs(directory: Path) -> Iterator[Path]:
    """Runs HDFS for the duration of the block, and yields the directory of its site files."""
    conf = directory / "conf"
    rpc_0, rpc_1, http_0, http_1 = free_ports(4)
    groups = {getpass.getuser(): "users", "hdfs": "supergroup", "hive": "users"}
    core = {
        "fs.defaultFS": CLUSTER,
        "hadoop.user.group.static.mapping.overrides": ";".join(f"{user}={group}" for user, group in groups.items()),
    }
    failover = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
    hdfs = {
        "dfs.nameservices": "cluster",
        "dfs.ha.namenodes.cluster": "n0,n1",
        "dfs.namenode.rpc-address.cluster.n0": f"localhost:{rpc_0}",
        "dfs.namenode.rpc-address.cluster.n1": f"localhost:{rpc_1}",
        "dfs.namenode.http-address.cluster.n0": f"localhost:{http_0}",
        "dfs.namenode.http-address.cluster.n1": f"localhost:{http_1}",
        "dfs.namenode.shared.edits.dir": f"file:{directory}/Hdfs/edits",
        "dfs.client.failover.proxy.provider.cluster": failover,
        "dfs.namenode.safemode.extension": 0,
        "dfs.heartbeat.interval": 1,
        "dfs.replication": 1,
        "dfs.namenode.redundancy.considerLoad": "false",
        "dfs.datanode.hostname": "localhost",
        "dfs.datanode.address": "127.0.0.1:0",
        "dfs.datanode.ipc.address": "127.0.0.1:0",
        "dfs.datanode.http.address": "127.0.0.1:0",
    }
    write_site(conf / "core-site.xml", core)
    write_site(conf / "hdfs-site.xml", hdfs)
    with start_container("4.1", "hdfs", directory, "Hdfs", variables=["HADOOP_USER_NAME=hdfs"]):
        # The NameNode chooses a DataNode only after its first heartbeat.
        time.sleep(2)
        yield conf


def upload(table: Path, conf: Path) -> None:
    """Copies the files of a table to `TABLE` on HDFS."""
    from hdfs_native import Client

    client = Client(CLUSTER, config_dir=str(conf))
    for directory in directories(table):
        client.mkdirs(f"{TABLE}/{directory.name}", create_parent=True)
        for file in directory.iterdir():
            with file.open("rb") as source, client.create(f"{TABLE}/{directory.name}/{file.name}") as copy:
                shutil.copyfileobj(source, copy, 1 << 20)


def scan(build: Path, table: Path, directory: Path, report: Report) -> None:
    """Scans the directory `table` and its copy on HDFS. Only our process's CPU time counts, and not the DataNode's."""

    def run(place: list[str], *output: str) -> Cost:
        command = [str(build / "hive-acid"), "scan", *place, "--snapshot", "all", "--schema", SCHEMA, *output]
        return measure_program(command, discard_output=True)

    def digest_of(place: list[str]) -> Rows:
        run(place, "--output", str(directory / "scanned.parquet"))
        return rows_of(in_new_process(libraries.duckdb_query, directory, digest("scanned")))

    with start_hdfs(directory / "hdfs") as conf:
        in_new_process(upload, table, conf)
        places = {"local": [str(table)], "HDFS": [CLUSTER + TABLE, "--conf-dir", str(conf)]}
        check_same({name: digest_of(place) for name, place in places.items()})
        scans = {name: partial(run, place, "--format", "arrow") for name, place in places.items()}
        costs = measure_in_turn(scans, CLOSE_RUNS)
    report.at_most("Scan of a base on HDFS", costs["HDFS"], costs["local"], 1.2, "the local one")
