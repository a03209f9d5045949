"""Random statements, run by hive-acid and by DuckDB, with Hive to decide where the two differ."""
