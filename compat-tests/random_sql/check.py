"""Compares the answers to one statement, and shrinks a statement whose answers differ."""

from dataclasses import replace
from enum import Enum

from .engines import Answer, DuckDb, Ours
from .statements import Statement

# What hive-acid says if DataFusion fails on one of its plans. That is a fault, and no refusal.
INTERNAL_ERROR = "cannot run this combination"


class Verdict(Enum):
    AGREED = "the same as DuckDB"
    REFUSED = "refused by hive-acid"
    NOT_IN_DUCKDB = "refused by DuckDB, and the same in all our plans"
    PLANS_DIFFER = "FAULT: our plans differ"
    FAILED = "FAULT: DataFusion failed"
    DUCKDB_DIFFERS = "FAULT: not the same as DuckDB"
    HIVE_AGREES = "not the same as DuckDB, but the same as Hive"

    @property
    def is_fault(self) -> bool:
        return self.value.startswith("FAULT")


class Check:
    def __init__(self, ours: Ours, duckdb: DuckDb) -> None:
        self.ours = ours
        self.duckdb = duckdb

    def verdict(self, statement: Statement) -> tuple[Verdict, dict[str, Answer]]:
        optimized = self.ours.run(statement)
        answers = {"optimized": optimized, "with no rule": self.ours.run(statement, "all")}
        text = statement.tree.for_hive()
        if "JOIN" in text or "(DISTINCT" in text or "(SELECT" in text:
            answers["with no hash table"] = self.ours.run(statement, "hash_tables")
        if any(INTERNAL_ERROR in answer.error for answer in answers.values()):
            return Verdict.FAILED, answers
        if any(answer != optimized for answer in answers.values()):
            return Verdict.PLANS_DIFFER, answers
        if optimized.rows is None:
            return Verdict.REFUSED, answers
        answers["DuckDB"] = self.duckdb.run(statement)
        if answers["DuckDB"].rows is None:
            return Verdict.NOT_IN_DUCKDB, answers
        return Verdict.AGREED if answers["DuckDB"] == optimized else Verdict.DUCKDB_DIFFERS, answers

    def shrunk(self, statement: Statement, verdict: Verdict) -> Statement:
        """A statement with the same verdict, of which no one part can be left out or made simpler."""
        tried = set()
        while True:
            for tree in statement.tree.smaller():
                if tree not in tried and self.verdict(replace(statement, tree=tree))[0] == verdict:
                    statement = replace(statement, tree=tree)
                    break
                tried.add(tree)
            else:
                return statement
