"""From what callers pass to what the native module takes."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import pyarrow as pa


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Data: TypeAlias = ArrowStream | Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]
"""Anything with Arrow's stream interface, a dict of columns, or a list of rows as dicts."""
Names: TypeAlias = str | Sequence[str]
"""One column, or several."""
KeyScope: TypeAlias = Literal["partition", "table"]


def names(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def arrow_stream(data: object) -> object:
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        # An index with no name is what filtering has left of the row numbers.
        is_named = any(name is not None for name in data.index.names)
        return pa.Table.from_pandas(data, preserve_index=is_named)
    if hasattr(data, "__arrow_c_stream__"):
        return data
    if isinstance(data, Mapping):
        return pa.table(dict(data))
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        # pyarrow would take only the keys of the first.
        keys = dict.fromkeys(key for row in data for key in row)
        return pa.table({key: [row.get(key) for row in data] for key in keys})
    raise TypeError(f"rows must be an Arrow stream, a dict of columns or a list of dicts, not {type(data).__name__}")


def upserting(key: Names, order_by: str | None, delete_when: str | None, scope: KeyScope | None) -> dict[str, object]:
    return {"key": names(key), "order_by": order_by, "delete_when": delete_when, "key_scope": scope}


def wanted(columns: Names | None, where: str | None, row_ids: bool = False, nanoseconds: bool = False) -> str:
    listed = None if columns is None else names(columns)
    return json.dumps({"columns": listed, "condition": where, "row_ids": row_ids, "nanoseconds": nanoseconds})
