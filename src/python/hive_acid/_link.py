"""A connection, and the release of what it holds when it or the program ends."""

import atexit
import json
import weakref
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Protocol

from hive_acid import _native
from hive_acid.errors import Error


@dataclass(frozen=True)
class Access:
    """The arguments of `connect`, in a form that another process can be given."""

    warehouse: str | None = None
    metastore: str | None = None
    conf_dir: str | None = None
    conf: dict[str, str] = field(default_factory=dict, repr=False)
    keytab: str | None = None
    principal: str | None = None
    read_only: bool = False
    trust_buckets: bool = False
    auto_compaction: bool = True
    lock_timeout: float = 300.0
    call_timeout: float = 600.0
    memory: int | None = None
    write_memory: int = 256 << 20

    def to_json(self) -> str:
        return json.dumps(asdict(self))


class Holding(Protocol):
    def _release(self) -> None: ...


holdings: "weakref.WeakSet[Holding]" = weakref.WeakSet()
_links: "weakref.WeakSet[Link]" = weakref.WeakSet()


class Link:
    """It reaches the Metastore only when something needs that."""

    def __init__(self, access: Access) -> None:
        self.native = _native.Connection(access.to_json())
        kind, address = self.native.address()
        # Another process has another environment, and must not choose for itself.
        self.access = replace(access, warehouse=address) if kind == "warehouse" else replace(access, metastore=address)
        weakref.finalize(self, _flush, self.native).atexit = False
        _links.add(self)


def _flush(connection: _native.Connection) -> None:
    # What cannot be released times out in the Metastore.
    with suppress(Error):
        connection.flush()


@atexit.register
def _release_all() -> None:
    _native.close_all_rows()
    for holding in list(holdings):
        with suppress(Error):
            holding._release()
    for link in list(_links):
        _flush(link.native)
