"""Statements and writes."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hive_acid import _native
from hive_acid._arguments import Data, KeyScope, Names, arrow_stream, upserting
from hive_acid._link import Link, holdings
from hive_acid.errors import InvalidInputError
from hive_acid.reading import Scan
from hive_acid.rows import Result
from hive_acid.summaries import Change

if TYPE_CHECKING:
    from typing_extensions import Self


class Statements:
    """Each is a transaction of its own, unless this is a `Transaction`."""

    def __init__(self, link: Link, *, is_block: bool = False) -> None:
        self._link, self._session = link, _native.Session(link.native, is_block)
        self._unread: _native.Rows | None = None

    def _end_statement(self) -> None:
        if self._unread:
            self._unread.close("a query's rows must be read before the transaction's next statement ends")

    def _run(self, script: str, variables: Mapping[str, object], *, is_single: bool = False) -> Result:
        pairs = [(name, str(value)) for name, value in variables.items()]
        rows, changes = self._session.sql(script, pairs, is_single)
        self._end_statement()
        self._unread = rows
        return Result(self._link, rows, [Change(**change) for change in json.loads(changes)])

    def _changed(self, change: str) -> Change:
        self._end_statement()
        return Change(**json.loads(change))

    def sql(self, script: str, variables: Mapping[str, object] | None = None) -> Result:
        """As `Warehouse.sql`."""
        return self._run(script, variables or {})

    def append(self, table: str, data: Data) -> Change:
        """As `Table.append`."""
        return self._changed(self._session.add(table, arrow_stream(data), None))

    def overwrite(self, table: str, data: Data, *, all_partitions: bool = False) -> Change:
        """As `Table.overwrite`."""
        if (
            isinstance(data, Scan)
            and data._location == json.loads(_native.describe(self._link.native, table)[0])["location"]
        ):
            advice = "read it first with to_arrow(), or use INSERT OVERWRITE"
            raise InvalidInputError(f"an overwrite of {table} would wait for this scan of it: {advice}")
        return self._changed(self._session.add(table, arrow_stream(data), all_partitions))

    def upsert(
        self,
        table: str,
        data: Data,
        *,
        key: Names = (),
        order_by: str | None = None,
        delete_when: str | None = None,
        key_scope: KeyScope | None = None,
    ) -> Change:
        """As `Table.upsert`."""
        settings = json.dumps(upserting(key, order_by, delete_when, key_scope))
        return self._changed(self._session.upsert(table, arrow_stream(data), settings, False))

    def delete(self, table: str, where: str) -> Change:
        """As `Table.delete`."""
        quoted = ".".join(f"`{part.replace('`', '``')}`" for part in table.split("."))
        return self._run(f"DELETE FROM {quoted} WHERE {where}", {}, is_single=True).changes[0]

    def delete_keys(self, table: str, data: Data, *, key: Names = (), key_scope: KeyScope | None = None) -> Change:
        """As `Table.delete_keys`."""
        settings = json.dumps(upserting(key, None, None, key_scope))
        return self._changed(self._session.upsert(table, arrow_stream(data), settings, True))


class Transaction(Statements):
    """Changes to any tables that all happen, or none. Its queries see one snapshot, and its own changes.

    As a context manager it commits at the end, or rolls back after an exception. Use it from one thread at a time.
    """

    def __init__(self, link: Link) -> None:
        super().__init__(link, is_block=True)
        holdings.add(self)

    def commit(self) -> None:
        """Fails, with nothing changed, if one of its statements has failed midway."""
        if not self._session.is_in_transaction():
            raise InvalidInputError("the transaction has ended")
        self.sql("COMMIT")

    def rollback(self) -> None:
        """Undoes it, unless it has ended."""
        if self._session.is_in_transaction():
            self.sql("ROLLBACK")

    _release = rollback

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.rollback()
        elif self._session.is_in_transaction():
            self.commit()
