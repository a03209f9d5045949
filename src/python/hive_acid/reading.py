"""Snapshots and scans."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING

from hive_acid import _native
from hive_acid._arguments import Names, wanted
from hive_acid._link import Link, holdings
from hive_acid.rows import Rows

if TYPE_CHECKING:
    from typing_extensions import Self


class Scan(Rows):
    """A read of a table. Each use reads it anew."""

    def __init__(self, location: str, snapshot: Callable[[], _native.Snapshot], what: str) -> None:
        self._location, self._snapshot, self._what = location, snapshot, what
        # A mistake shows here, rather than inside whatever library reads it.
        self._open()

    def _open(self) -> _native.Rows:
        return self._snapshot().scan(self._what)


class Snapshot:
    """A table as of one moment. It keeps cleaners and overwrites waiting until it is closed."""

    def __init__(self, link: Link, table: str, location: str, native: _native.Snapshot) -> None:
        self._link, self._location, self._native = link, location, native
        self.table = table
        """The table's name."""
        holdings.add(self)

    @property
    def write_ids(self) -> str:
        """The writes that it sees, as `at` takes them."""
        return self._native.write_ids()

    @property
    def options(self) -> dict[str, str]:
        """What makes `spark.read.format("hive_acid")` read this snapshot."""
        held = {"access": asdict(self._link.access), "table": self.table, "ticket": self._native.ticket()}
        return {"snapshot": json.dumps(held)}

    def scan(
        self,
        columns: Names | None = None,
        *,
        where: str | None = None,
        row_ids: bool = False,
        nanoseconds: bool = False,
    ) -> Scan:
        """As `Table.scan`."""
        return Scan(self._location, lambda: self._native, wanted(columns, where, row_ids, nanoseconds))

    def close(self) -> None:
        """Releases it. Its scans fail from now on."""
        self._native.close()

    _release = close

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<hive_acid.Snapshot of {self.table} at {self.write_ids}>"
