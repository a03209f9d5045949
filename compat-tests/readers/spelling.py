"""Arrow's values as JSON, spelled as Hive prints them."""

import base64
import math
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def timestamp(count: int, unit: str) -> str:
    seconds, fraction = divmod(count, 10 ** DIGITS[unit])
    return f"{(datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat(' ')}.{fraction:0{DIGITS[unit]}}"


def number(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else f"{'-' * (value < 0)}Infinity"


def spell(scalar: pa.Scalar) -> object:
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if pa.types.is_timestamp(kind):
        return timestamp(scalar.value, kind.unit)
    if pa.types.is_map(kind):
        return {str(spell(entry[0])): spell(entry[1]) for entry in scalar.values}
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return [spell(item) for item in scalar.values]
    if pa.types.is_struct(kind):
        return {field.name: spell(scalar[at]) for at, field in enumerate(kind)}
    if pa.types.is_union(kind):
        return {str(scalar.type_code): spell(scalar.value)}
    value = scalar.as_py()
    if isinstance(value, float):
        return number(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if pa.types.is_decimal(kind):
        return format(value, "f")
    return value if isinstance(value, int | str) else str(value)


def rows(table: pa.Table) -> list[dict[str, Any]]:
    columns = [[spell(scalar) for scalar in column] for column in table.columns]
    return [dict(zip(table.column_names, values, strict=True)) for values in zip(*columns, strict=True)]
