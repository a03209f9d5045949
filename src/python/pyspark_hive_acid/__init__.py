"""Spark 4 looks for packages with this prefix, so `format("hive_acid")` needs no registration."""

from hive_acid.spark.source import HiveAcidDataSource as DefaultSource

__all__ = ["DefaultSource"]
