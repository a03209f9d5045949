"""What one of Spark's Python processes keeps between tasks."""

import json
from functools import lru_cache

from hive_acid._link import Access, Link


@lru_cache(maxsize=8)
def _link(access: str) -> Link:
    return Link(Access(**json.loads(access)))


def link(access: Access) -> Link:
    return _link(access.to_json())
