"""Hive ACID tables in Spark. On Spark 4, `format("hive_acid")` needs no import; `read` is for Spark 3 too."""

from hive_acid.spark.reading import read

__all__ = ["read"]
