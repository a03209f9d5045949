"""Reads a `pyarrow.compute.Expression`, which is also the form in which DuckDB pushes its filters down.

An expression has no accessors, so this module reads what it is pickled as (`Serialize` in Arrow's `expression.cc`).
That is an IPC file with one row, whose columns are the literals and the options of calls. The metadata of its schema
lists the nodes in prefix order: `call`, the arguments, perhaps `options`, and `end`.
"""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from hive_acid.pushdown.conditions import Column, Comparison, Constant, In, IsNull, Node, Not, join

_OPERATORS = {"equal": "=", "not_equal": "<>", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ArrowSchema(ctypes.Structure):
    """The first members of `ArrowSchema` in Arrow's C data interface."""

    _fields_ = (("format", ctypes.c_char_p), ("name", ctypes.c_char_p), ("metadata", ctypes.c_void_p))


@dataclass
class _Call:
    """A call of a compute function whose `end` has not been read yet."""

    function: str
    arguments: list[Node]
    options: pa.StructScalar | None = None


def parse(expression: pc.Expression) -> tuple[Node, set[str] | None]:
    """Returns an expression's tree, and the columns that it reads. Either is `None` if it is not known."""
    try:
        _, (serialized,) = expression.__reduce__()
        file = pa.ipc.open_file(serialized)
        values = file.get_batch(0)
    except (pa.ArrowException, TypeError, ValueError):
        # Arrow cannot serialize every expression, for example one that refers to a column by its position.
        return None, None
    columns = set()
    calls = [_Call("", [])]
    entries = iter(_metadata(file.schema))
    for key, text in entries:
        match key:
            case "call":
                calls.append(_Call(text, []))
            case "options":
                calls[-1].options = values.column(int(text))[0]
            case "end":
                ended = calls.pop()
                calls[-1].arguments.append(_node(ended))
            case "literal":
                value = values.column(int(text))[0]
                # pyarrow 16 to 21, at least, find the decimal 100.00 to be greater than the decimal 100.
                calls[-1].arguments.append(Constant(value, needs_same_scale=pa.types.is_decimal(value.type)))
            case "field_ref":
                columns.add(text)
                calls[-1].arguments.append(Column(text))
            case "nested_field_ref":
                path = list(islice(entries, int(text)))
                if any(kind != "field_ref" for kind, _ in path):
                    return None, None
                columns.add(path[0][1])
                calls[-1].arguments.append(None)
            case _:
                return None, None
    return (calls[0].arguments[0], columns) if calls[0].arguments else (None, None)


def _node(call: _Call) -> Node:
    """Returns the tree for a call whose arguments have all been read."""
    match call.function, call.arguments:
        case function, [left, right] if function in _OPERATORS:
            return Comparison(left, _OPERATORS[function], right)
        case "and" | "and_kleene", operands:
            return join("AND", operands)
        case "or" | "or_kleene", operands:
            return join("OR", operands)
        case "if_else", [_, chosen, Constant(otherwise)] if not otherwise.is_valid:
            # DuckDB wraps IN like this. The call is true or false only where `chosen` is, but it is null more often.
            # The junction keeps an enclosing test for null from taking the call for `chosen` itself.
            return join("AND", [chosen])
        case "invert", [operand]:
            return Not(operand)
        case "is_valid", [operand]:
            return Not(IsNull(operand))
        case "is_null", [operand] if call.options is None or not call.options["nan_is_null"].as_py():
            return IsNull(operand)
        case "is_in", [operand] if call.options is not None:
            values = call.options["value_set"].values
            # `null_count` misses the nulls that are encoded in a dictionary.
            return None if pa.types.is_dictionary(values.type) else In(operand, values)
    return None


def _metadata(schema: pa.Schema) -> list[tuple[str, str]]:
    """Returns a schema's metadata in order. `Schema.metadata` is a dict, and would drop the keys that are repeated."""
    # The capsule frees the memory that is read here, so it must live until the function returns.
    capsule = schema.__arrow_c_schema__()
    address = _ArrowSchema.from_address(_capsule_pointer(capsule, b"arrow_schema")).metadata
    texts = list(_texts_at(address)) if address else []
    return list(zip(texts[::2], texts[1::2], strict=True))


def _texts_at(address: int) -> Iterator[str]:
    """Yields the keys and values of the C data interface's metadata: a count of pairs, then lengths and texts."""
    pairs = ctypes.c_int32.from_address(address).value
    address += 4
    for _ in range(2 * pairs):
        length = ctypes.c_int32.from_address(address).value
        yield ctypes.string_at(address + 4, length).decode()
        address += 4 + length
