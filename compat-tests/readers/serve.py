"""Readers and writers that are not ours. Each line of input is a request, and gets one line of JSON.

A request has `format` (parquet, orc, delta or iceberg) and `at`, which is a directory, a metadata file, or with
`metastore` a table's name. The reply has the `rows`. Of plain files, only the `columns` are read.
For Delta and Iceberg, `equals` is a column and its value, and the reply also has `types`, `comments`, and how many
`files` had to be read. Rows in `append` are added to an Iceberg table first.
"""

import json
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import DeltaTable
from pyiceberg.catalog.hive import HiveCatalog
from pyiceberg.expressions import AlwaysTrue, EqualTo
from pyiceberg.table import StaticTable
from spelling import rows

Json = dict[str, Any]
FILE_IO = {"py-io-impl": "hdfs_io.FileIO"}


def plain(request: Json) -> Json:
    first = next(Path(request["at"]).rglob("part-*"), Path(request["at"]))
    names = [part.partition("=")[0] for part in first.relative_to(request["at"]).parts[:-1]]
    partitioning = ds.partitioning(pa.schema([(name, pa.string()) for name in names]), flavor="hive")
    dataset = ds.dataset(request["at"], format=request["format"], partitioning=partitioning)
    return {"rows": rows(dataset.to_table(request["columns"])) if dataset.files else []}


def delta(request: Json) -> Json:
    table = DeltaTable(request["at"])
    dataset, condition = table.to_pyarrow_dataset(), ds.scalar(True)
    if "equals" in request:
        name, value = request["equals"]
        condition = ds.field(name) == pa.scalar(value).cast(dataset.schema.field(name).type)
    fields = json.loads(table.schema().to_json())["fields"]
    return {
        "rows": rows(dataset.to_table(filter=condition)),
        "files": len(list(dataset.get_fragments(condition))),
        "types": {field["name"]: field["type"] for field in fields},
        "comments": {field["name"]: field["metadata"].get("comment") for field in fields},
    }


def iceberg(request: Json) -> Json:
    if "metastore" in request:
        table = HiveCatalog("hive", uri=request["metastore"], **FILE_IO).load_table(request["at"])
    else:
        table = StaticTable.from_metadata(request["at"])
    if "append" in request:
        table.append(pa.Table.from_pylist(request["append"], table.schema().as_arrow()))
    scan = table.scan(EqualTo(*request["equals"]) if "equals" in request else AlwaysTrue())
    return {
        "rows": rows(scan.to_arrow()),
        "files": len(list(scan.plan_files())),
        "types": {field.name: str(field.field_type) for field in table.schema().fields},
        "comments": {field.name: field.doc for field in table.schema().fields},
    }


def main() -> None:
    readers = {"parquet": plain, "orc": plain, "delta": delta, "iceberg": iceberg}
    for request in map(json.loads, sys.stdin):
        print(json.dumps(readers[request["format"]](request)), flush=True)


if __name__ == "__main__":
    main()
