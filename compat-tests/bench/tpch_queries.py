"""Provides the 22 queries of TPC-H, and compares two engines' answers to them.

The texts are not in this repository. They are read from the jar of Trino's TPC-H connector, which `run` installs.
"""

import re
import zipfile
from decimal import Decimal, InvalidOperation
from pathlib import Path

from engines import Rows

# Each pair of a pattern and its replacement turns a piece of Trino's dialect into SQL that all three engines accept.
PORTABLE = [
    (r"^--.*\n", ""),
    (r"decimal '([\d.]+)'", r"\1"),
    (r"date\(('[\d-]+')\)", r"DATE \1"),
    # Q15 creates a view and then selects from it. TPC-H's approved variant of it has a common table expression.
    (r"CREATE OR REPLACE VIEW (\w+) AS\n([^;]*);([^;]*);", r"WITH \1 AS (\n\2\n)\3"),
]


def read(trino: Path) -> dict[str, str]:
    """Returns the queries by their names, from `Q1` to `Q22`. `trino` is the conda environment that has Trino."""
    queries = {}
    with zipfile.ZipFile(next(trino.glob("**/plugin/tpch/tpch-*.jar"))) as jar:
        for number in range(1, 23):
            text = jar.read(f"io/trino/tpch/queries/q{number}.sql").decode()
            for pattern, replacement in PORTABLE:
                text = re.sub(pattern, replacement, text)
            queries[f"Q{number}"] = text.strip()
    return queries


def agree(one: object, other: object) -> bool:
    """Returns whether two values are equal, or are the same fraction rounded to different numbers of places.

    Hive's averages and quotients of decimals have six places, Trino's may have two, and DuckDB's are floating point.
    """
    if str(one) == str(other):
        return True
    try:
        numbers = [Decimal(str(value)) for value in (one, other)]
    except InvalidOperation:
        return False
    places = {-int(number.as_tuple().exponent) for number in numbers}
    if len(places) == 1 or min(places) <= 0:
        return numbers[0] == numbers[1]
    return abs(numbers[0] - numbers[1]) <= sum(Decimal("0.5").scaleb(-count) for count in places)


def check_answer(query: str, ours: Rows, theirs: Rows) -> None:
    """Raises an error unless both answers have the same rows. Their order may differ, as ORDER BY leaves ties."""
    if not ours or len(ours) != len(theirs):
        raise RuntimeError(f"{query} gave us {len(ours)} rows, and the peer {len(theirs)}")
    in_order = [sorted(rows, key=lambda row: list(map(str, row))) for rows in (ours, theirs)]
    for our_row, their_row in zip(*in_order, strict=True):
        if len(our_row) != len(their_row) or not all(map(agree, our_row, their_row)):
            raise RuntimeError(f"{query} gave us the row {our_row}, and the peer {their_row}")
