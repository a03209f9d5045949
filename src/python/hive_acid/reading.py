"""Snapshots and scans, which `Table` returns.

A scan of a table takes a new snapshot each time it is read. The scans of a `Snapshot` all see the same rows.
"""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING

from hive_acid import _native
from hive_acid._arguments import Names, scan_arguments
from hive_acid._link import Link, open_resources
from hive_acid._values import ScanArguments
from hive_acid.pushdown.source import Source
from hive_acid.rows import Rows

if TYPE_CHECKING:
    import polars
    import pyarrow.dataset as ds
    from typing_extensions import Self


class Scan(Rows):
    """The rows of a table that a scan selects. Each use reads them again."""

    def __init__(self, location: str, snapshot: Callable[[], _native.Snapshot], arguments: ScanArguments) -> None:
        self._location = location
        self._snapshot = snapshot
        self._arguments = arguments
        # The scan is opened once here, so that a mistake is raised by this call and not by the library that reads it.
        self._open()

    def _open(self) -> _native.Rows:
        return self._snapshot().scan(self._arguments)


class Snapshot:
    """A table as of one moment. It holds a reader's lock, so cleaners and overwrites wait until it is closed."""

    def __init__(self, link: Link, table: str, location: str, native: _native.Snapshot) -> None:
        self._link = link
        self._location = location
        self._native = native
        self.table = table
        """The table's name."""
        open_resources.add(self)

    @property
    def write_ids(self) -> str:
        """The write ids that the snapshot sees, in the form that the argument `at` takes."""
        return self._native.write_ids()

    @property
    def options(self) -> dict[str, str]:
        """The options that make `spark.read.format("hive_acid")` read this snapshot."""
        handle = {"access": asdict(self._link.access), "table": self.table, "ticket": self._native.ticket()}
        return {"snapshot": json.dumps(handle)}

    def scan(
        self,
        columns: Names | None = None,
        *,
        where: str | None = None,
        row_ids: bool = False,
        nanoseconds: bool = False,
    ) -> Scan:
        """Returns the snapshot's rows. The arguments are those of `Table.scan`."""
        return Scan(self._location, lambda: self._native, scan_arguments(columns, where, row_ids, nanoseconds))

    def dataset(self, *, nanoseconds: bool = False) -> "ds.Dataset":
        """Returns the snapshot as a pyarrow dataset, like `Table.dataset`. All its scans see the same rows."""
        return Source(self.table, lambda _: self._native, nanoseconds).dataset()

    def lazy_frame(self, *, nanoseconds: bool = False) -> "polars.LazyFrame":
        """Returns the snapshot as a Polars lazy frame, like `Table.lazy_frame`. All its scans see the same rows."""
        return Source(self.table, lambda _: self._native, nanoseconds).lazy_frame()

    def close(self) -> None:
        """Releases the snapshot's lock. Reading one of its scans fails afterwards."""
        self._native.close()

    _release = close

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<hive_acid.Snapshot of {self.table} at {self.write_ids}>"
