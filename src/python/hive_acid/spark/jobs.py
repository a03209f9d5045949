"""The tasks of a compaction or a migration on Spark's executors. The driver plans, holds the locks, and publishes."""

import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypeAlias

from hive_acid import _native
from hive_acid._link import Access
from hive_acid.errors import Error, InvalidInputError, UnsupportedError
from hive_acid.spark._process import link

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Task: TypeAlias = Literal["compact", "migrate"]
Sender: TypeAlias = tuple[Callable[[str], str], int]
"""What has one task run elsewhere, and how many calls of it may be under way."""

# With dynamic allocation, executors come only for tasks that wait.
_LEAST_AT_ONCE = 16


def _attempt(task: Task, access: Access, order: str) -> str | Error:
    run = _native.compact_file if task == "compact" else _native.migrate_files
    try:
        return run(link(access).native, order)
    except (InvalidInputError, UnsupportedError) as error:
        # Raised here, it would be tried again, and reach the driver as text.
        return error


def run_job(spark: "SparkSession", access: Access, table: str, task: Task, work: Callable[[Sender], str]) -> str:
    context, group = spark.sparkContext, f"hive-acid-{uuid.uuid4()}"
    failures: list[Exception] = []

    def send(order: str) -> str:
        if failures:
            raise Error("an earlier task has failed")
        try:
            context.setJobGroup(group, f"hive-acid: {task} {table}")
            [outcome] = context.parallelize([order], 1).map(lambda own: _attempt(task, access, own)).collect()
            if isinstance(outcome, Error):
                raise outcome
        except Exception as error:
            failures.append(error)
            raise
        return str(outcome)

    try:
        return work((send, max(2 * context.defaultParallelism, _LEAST_AT_ONCE)))
    except Error:
        if not failures:
            raise
        if isinstance(failures[0], Error):
            raise failures[0] from None
        raise Error(f"a task to {task} {table} has failed on Spark") from failures[0]
    finally:
        context.cancelJobGroup(group)
