"""Reads a Polars expression from its JSON form.

Polars does not keep that form stable. A node of a shape that is not listed here is not pushed down.
"""

import json
from io import StringIO
from typing import Any

import polars as pl
import pyarrow as pa

from hive_acid.pushdown.conditions import Column, Comparison, Constant, In, IsNull, Node, Not, join

_OPERATORS = {"Eq": "=", "NotEq": "<>", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
_BOUNDS = {"Both": (">=", "<="), "Left": (">=", "<"), "Right": (">", "<="), "None": (">", "<")}


def parse(predicate: pl.Expr) -> Node:
    """Returns the tree of a predicate, or `None` if it has no JSON form or is too deep."""
    try:
        return _node(json.loads(predicate.meta.serialize(format="json")))
    except (pl.exceptions.PolarsError, RecursionError):
        return None


def _node(expression: object) -> Node:
    match expression:
        case {"Column": str(name)}:
            return Column(name)
        case {"Literal": _}:
            values = _evaluate(expression)
            return Constant(values[0]) if values is not None and len(values) == 1 else None
        case {"BinaryExpr": {"left": left, "op": "And" | "LogicalAnd", "right": right}}:
            return join("AND", [_node(left), _node(right)])
        case {"BinaryExpr": {"left": left, "op": "Or" | "LogicalOr", "right": right}}:
            return join("OR", [_node(left), _node(right)])
        case {"BinaryExpr": {"left": left, "op": str(operator), "right": right}} if operator in _OPERATORS:
            return Comparison(_node(left), _OPERATORS[operator], _node(right))
        case {"Function": {"function": {"Boolean": function}, "input": list(inputs)}}:
            return _boolean_function(function, inputs)
    return None


def _boolean_function(function: object, inputs: list[Any]) -> Node:
    match function, inputs:
        case "Not", [operand]:
            return Not(_node(operand))
        case "IsNull", [operand]:
            return IsNull(_node(operand))
        case "IsNotNull", [operand]:
            return Not(IsNull(_node(operand)))
        case {"IsBetween": {"closed": str(closed)}}, [operand, low, high] if closed in _BOUNDS:
            above, below = _BOUNDS[closed]
            tested = _node(operand)
            return join("AND", [Comparison(tested, above, _node(low)), Comparison(tested, below, _node(high))])
        case "IsIn" | {"IsIn": _}, [operand, {"Literal": _} as listed]:
            values = _evaluate(listed)
            # Newer versions of Polars pass one list, and older ones a series of its elements.
            if values is not None and len(values) == 1 and pa.types.is_large_list(values.type):
                values = values[0].values
            return None if values is None or pa.types.is_dictionary(values.type) else In(_node(operand), values)
    return None


def _evaluate(literal: object) -> pa.Array | None:
    """Has Polars turn a literal into Arrow, so that nothing here depends on how its JSON spells each type."""
    try:
        return pl.select(pl.Expr.deserialize(StringIO(json.dumps(literal)), format="json")).to_series().to_arrow()
    except pl.exceptions.PolarsError:
        # JSON has no NaN and no infinity, so Polars cannot read such a literal back.
        return None
