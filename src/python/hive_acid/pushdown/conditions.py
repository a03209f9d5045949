"""A tree for the part of an engine's filter that we understand, and its translation into a HiveQL condition.

The condition holds for every row that passes the filter, and may hold for more. Whatever might compare differently in
HiveQL and in an engine is left out, which only makes the scan read more.
"""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeAlias

import pyarrow as pa

# These limits keep a condition within what the parser accepts, and keep it cheap to compile.
_MAX_DEPTH = 12
_MAX_PARTS = 200
_MAX_LISTED = 10_000
# Hive 2 counts earlier days in the Julian calendar, so a literal before this year may name another day there.
_FIRST_GREGORIAN_YEAR = 1583
_OPPOSITES = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MIRRORS = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


@dataclass(frozen=True)
class Column:
    """A top-level column."""

    name: str


@dataclass(frozen=True)
class Constant:
    """A literal value."""

    value: pa.Scalar
    needs_same_scale: bool = False
    """Whether the engine may compare this value wrongly with a decimal column of another scale."""


@dataclass(frozen=True)
class Comparison:
    """Two operands with one of HiveQL's six comparison operators. It is null if an operand is."""

    left: "Node"
    operator: str
    right: "Node"


@dataclass(frozen=True)
class In:
    """A test for membership in a list. A null in the list may match a null operand."""

    operand: "Node"
    values: pa.Array


@dataclass(frozen=True)
class IsNull:
    """A test for null, which is itself never null."""

    operand: "Node"


@dataclass(frozen=True)
class Not:
    """The negation of a filter."""

    operand: "Node"


@dataclass(frozen=True)
class Junction:
    """Filters that are joined by AND, or by OR. Make one with `join`."""

    operator: Literal["AND", "OR"]
    parts: list["Node"]


Node: TypeAlias = Column | Constant | Comparison | In | IsNull | Not | Junction | None
"""A filter or an operand. `None` stands for an expression that we do not understand, and that may have any value."""


def join(operator: Literal["AND", "OR"], operands: list[Node]) -> Junction:
    """Joins filters. A chain of one operator becomes a single list, so that its length does not count as depth."""
    parts: list[Node] = []
    for operand in operands:
        parts += operand.parts if isinstance(operand, Junction) and operand.operator == operator else [operand]
    return Junction(operator, parts)


def hiveql(node: Node, schema: pa.Schema, wanted: bool = True, depth: int = 0) -> str | None:
    """Returns a condition that holds for every row in which `node` has the value `wanted`, or else `None`."""
    if depth > _MAX_DEPTH:
        return None
    match node:
        case Not(operand):
            return hiveql(operand, schema, not wanted, depth + 1)
        case Junction(operator, parts):
            conditions = [hiveql(part, schema, wanted, depth + 1) for part in parts]
            known = [f"({condition})" for condition in conditions if condition is not None]
            if (operator == "AND") == wanted:
                return " AND ".join(known[:_MAX_PARTS]) or None
            return " OR ".join(known) if len(parts) == len(known) <= _MAX_PARTS else None
        case Comparison(Constant() as constant, operator, Column() as column):
            return hiveql(Comparison(column, _MIRRORS[operator], constant), schema, wanted, depth)
        case Comparison(Column(name), operator, Constant(value, needs_same_scale)) if field := _field(name, schema):
            if needs_same_scale and pa.types.is_decimal(field.type) and value.type.scale != field.type.scale:
                return None
            return _comparison(field, operator if wanted else _OPPOSITES[operator], value)
        # NOT IN is left out, because the engines disagree with HiveQL on whether a null passes it.
        case In(Column(name), values) if wanted and (field := _field(name, schema)):
            return _in_list(field, values)
        case IsNull(Column(name)) if _field(name, schema):
            return f"`{name}` IS NULL" if wanted else f"`{name}` IS NOT NULL"
        case Column(name) if field := _field(name, schema):
            return _comparison(field, "=", pa.scalar(wanted))
    return None


def _field(name: str, schema: pa.Schema) -> pa.Field | None:
    """Returns the column of this name, if its type is primitive and its name is safe between backticks."""
    if name not in schema.names or not re.fullmatch(r"[\w -]+", name):
        return None
    return None if pa.types.is_nested(schema.field(name).type) else schema.field(name)


def _comparison(field: pa.Field, operator: str, constant: pa.Scalar) -> str | None:
    """Returns a condition that holds wherever `field operator constant` does."""
    value = _in_type(constant, field.type)
    if value is None:
        return None
    column = f"`{field.name}`"
    if pa.types.is_timestamp(field.type):
        return _timestamp_range(column, operator, value)
    # An engine sees U+FFFD for bytes that are not UTF-8, while statistics order the bytes themselves. Both are above
    # all of ASCII, but they may be on different sides of another character.
    if pa.types.is_string(field.type) and operator != "=" and not value.as_py().isascii():
        return None
    literal = _literal(value)
    return literal and f"{column} {operator} {literal}"


def _timestamp_range(column: str, operator: str, value: pa.Scalar) -> str | None:
    """Compares a timestamp with a margin of a microsecond, since the engine does not see the nanoseconds."""
    try:
        low = value.as_py() - timedelta(microseconds=1)
        high = value.as_py() + timedelta(microseconds=1)
    except OverflowError:
        return None
    if low.year < _FIRST_GREGORIAN_YEAR:
        return None
    above = f"{column} > TIMESTAMP '{low}'"
    below = f"{column} < TIMESTAMP '{high}'"
    return {"=": f"{above} AND {below}", ">": above, ">=": above, "<": below, "<=": below}.get(operator)


def _in_list(field: pa.Field, values: pa.Array) -> str | None:
    """Returns a condition that holds wherever `field` is one of `values`."""
    if len(values) > _MAX_LISTED:
        return None
    literals = []
    for listed in values.drop_null():
        value = _in_type(listed, field.type)
        if value is None or (literal := _literal(value)) is None:
            return None
        literals.append(literal)
    tests = [f"`{field.name}` IN ({', '.join(literals)})"] if literals else []
    if values.null_count:
        tests.append(f"`{field.name}` IS NULL")
    return " OR ".join(tests) or "false"


def _in_type(value: pa.Scalar, column: pa.DataType) -> pa.Scalar | None:
    """Returns `value` in a column's type, if that holds it exactly, so that no engine's rule for casts can matter.

    Floats are never converted, because the engines disagree with each other on how NaN compares.
    """
    types = pa.types
    given = value.type
    if not value.is_valid:
        return None
    try:
        if types.is_timestamp(given):
            return value.cast(column) if given.tz is None and column == pa.timestamp("us") else None
        is_same_kind = (
            (types.is_integer(given) and types.is_integer(column))
            or (types.is_decimal(given) and types.is_decimal(column))
            or (given in (pa.string(), pa.large_string(), pa.string_view()) and types.is_string(column))
            or (given in (pa.bool_(), pa.date32()) and given == column)
        )
        return pa.scalar(value.as_py(), column) if is_same_kind else None
    except (ValueError, OverflowError):
        return None


def _literal(value: pa.Scalar) -> str | None:
    """Returns a value as a HiveQL literal, or `None` if HiveQL might compare that differently."""
    if pa.types.is_boolean(value.type) or pa.types.is_integer(value.type):
        return str(value.as_py())
    if pa.types.is_decimal(value.type):
        return f"{value.as_py():f}BD"
    if pa.types.is_date32(value.type):
        return f"DATE '{value.as_py()}'" if value.as_py().year >= _FIRST_GREGORIAN_YEAR else None
    if pa.types.is_string(value.type):
        return _string_literal(value.as_py())
    return None


def _string_literal(text: str) -> str | None:
    """Quotes a string. Only letters and digits appear as themselves, so no value can be read as HiveQL."""
    # HiveQL ignores trailing spaces beside a CHAR, and takes the default partition's name to equal a null partition.
    if text.endswith(" ") or text == "__HIVE_DEFAULT_PARTITION__":
        return None

    def escape(match: re.Match[str]) -> str:
        return "".join(f"\\u{unit}" for unit in match[0].encode("utf-16-be").hex(" ", 2).split())

    return f"'{re.sub('[^A-Za-z0-9]+', escape, text)}'"
