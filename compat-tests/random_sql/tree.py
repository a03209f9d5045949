"""A statement as a tree that can be written for Hive and for DuckDB, and can be made smaller."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

INTEGER, DOUBLE, DECIMAL, STRING, DATE, BOOLEAN = "bigint", "double", "decimal(18,4)", "string", "date", "boolean"
# A simplest value of each kind, which both dialects read.
SIMPLEST = {
    INTEGER: "1",
    DOUBLE: "1E0",
    DECIMAL: "1.5",
    STRING: "'a'",
    DATE: "DATE '2024-03-01'",
    BOOLEAN: "TRUE",
}
KINDS = list(SIMPLEST)
QUERY, SOURCE, OPTIONAL, WORDS = "query", "source", "optional", "words"


@dataclass(frozen=True)
class Node:
    """`hive` and `duckdb` are templates, in which `{0}` stands for the first part. `duckdb` is `hive` if it is None."""

    kind: str
    hive: str
    parts: tuple["Node", ...] = ()
    duckdb: str | None = None

    def for_hive(self) -> str:
        return self.hive.format(*(part.for_hive() for part in self.parts))

    def for_duckdb(self) -> str:
        template = self.hive if self.duckdb is None else self.duckdb
        return template.format(*(part.for_duckdb() for part in self.parts))

    def descendants(self) -> Iterator["Node"]:
        for part in self.parts:
            yield part
            yield from part.descendants()

    def smaller(self) -> Iterator["Node"]:
        """Each tree that has one part left out or made simpler, the greatest steps first. Some are not valid SQL."""
        if self.kind == OPTIONAL:
            yield NOTHING
        elif self.kind != WORDS:
            if self.kind in SIMPLEST and self.parts:
                yield Node(self.kind, SIMPLEST[self.kind])
            yield from (inner for inner in self.descendants() if inner.kind == self.kind)
        for position, part in enumerate(self.parts):
            for simpler in part.smaller():
                yield replace(self, parts=(*self.parts[:position], simpler, *self.parts[position + 1 :]))


def words(hive: str, *parts: Node, duckdb: str | None = None) -> Node:
    return Node(WORDS, hive, parts, duckdb)


def optional(hive: str, *parts: Node, duckdb: str | None = None) -> Node:
    return Node(OPTIONAL, hive, parts, duckdb)


def sequence(parts: Sequence[Node]) -> Node:
    return words("".join(f"{{{position}}}" for position in range(len(parts))), *parts)


def listed(items: Sequence[Node]) -> Node:
    """The items with commas between them. Shrinking can leave out each but the first."""
    return sequence([*items[:1], *(optional(", {0}", item) for item in items[1:])])


def all_listed(items: Sequence[Node]) -> Node:
    """The items with commas between them, for a list that means something else without one of them."""
    return words(", ".join(f"{{{position}}}" for position in range(len(items))), *items)


NOTHING = words("")
