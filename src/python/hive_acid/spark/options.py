"""The options of the data source. Spark passes them as text."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from hive_acid._link import Access
from hive_acid.errors import InvalidInputError
from hive_acid.spark.reading import SPLIT_BYTES, steady

# An overwrite must outlast the lease of an earlier load(): Hive's timeout, and the pause of its reaper.
_LOCK_TIMEOUT = 900.0


def _one_of(**meanings: bool) -> Callable[[str], bool]:
    def parse(text: str) -> bool:
        if text.lower() not in meanings:
            raise ValueError(f"it is {' or '.join(meanings)}")
        return meanings[text.lower()]

    return parse


def _positive(text: str) -> int:
    if (number := int(text)) <= 0:
        raise ValueError("it must be above zero")
    return number


_flag = _one_of(true=True, false=False)
_OF_ACCESS: dict[str, Callable[[str], Any]] = {
    "warehouse": str,
    "metastore": str,
    "conf_dir": str,
    "conf": json.loads,
    "keytab": str,
    "principal": str,
    "read_only": _flag,
    "trust_buckets": _flag,
    "auto_compaction": _flag,
    "lock_timeout": float,
    "call_timeout": float,
    "write_memory": _positive,
}
_PARSERS: dict[str, Callable[[str], Any]] = _OF_ACCESS | {
    "path": str,
    "snapshot": json.loads,
    "columns": lambda text: [name.strip().lower() for name in text.split(",")],
    "where": steady,
    "at": str,
    "row_ids": _flag,
    "split_bytes": _positive,
    "unsafe_push_filters": _flag,
    "partitionoverwritemode": _one_of(static=True, dynamic=False),
}


def _parse(name: str, text: str) -> object:
    if name not in _PARSERS:
        raise InvalidInputError(f"there is no option {name}; the options are {', '.join(_PARSERS)}")
    try:
        return _PARSERS[name](text)
    except ValueError as error:
        raise InvalidInputError(f"option {name}: {error}") from None


class Options:
    def __init__(self, texts: Mapping[str, str]) -> None:
        given: dict[str, Any] = {name.lower(): _parse(name.lower(), text) for name, text in texts.items()}
        held, path = given.get("snapshot", {}), given.get("path")
        if not held and not path:
            raise InvalidInputError('name the table, as in load("db.t") or save("db.t")')
        if held and path and held["table"] not in (path.lower(), f"default.{path.lower()}"):
            raise InvalidInputError(f"the snapshot is of {held['table']}, not of {path}")
        if held and (clash := given.keys() & {"at", "warehouse", "metastore"}):
            raise InvalidInputError(f"a snapshot leaves no choice of {clash.pop()}")
        access = {"lock_timeout": _LOCK_TIMEOUT} | held.get("access", {})
        self.access = Access(**access | {name: given[name] for name in given.keys() & _OF_ACCESS})
        self.table: str = held.get("table", path)
        self.ticket: str | None = held.get("ticket")
        self.columns: list[str] | None = given.get("columns")
        self.where: str | None = given.get("where")
        self.at: str | None = given.get("at")
        self.row_ids: bool = given.get("row_ids", False)
        self.split_bytes: int = given.get("split_bytes", SPLIT_BYTES)
        self.pushes_filters: bool = given.get("unsafe_push_filters", False)
        self.overwrites_all_partitions: bool = given.get("partitionoverwritemode", False)
