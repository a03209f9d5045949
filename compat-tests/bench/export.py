"""How fast a table leaves Hive ACID."""

import shutil
from functools import partial

from engines import Hive
from lineitem import check_same, digest
from measure import Cost, in_turn
from report import US
from speed import WRITE_RUNS, Race, peers

WORK = "Export to Parquet"


def to_parquet(race: Race) -> None:
    """Ours includes reading the files back, and the checksums."""

    def by_us() -> Cost:
        race.hive_3.sql("DROP TABLE IF EXISTS by_us")
        shutil.rmtree(race.hive_3.warehouse / "by_us", ignore_errors=True)
        return race.ours.run("migrate", "deltas", "by_us", "--to", "parquet")

    def by_hive(hive: Hive) -> Cost:
        hive.sql("DROP TABLE IF EXISTS by_hive")
        stored = "STORED AS PARQUET TBLPROPERTIES ('parquet.compression' = 'SNAPPY', 'transactional' = 'false')"
        return hive.timed(f"CREATE TABLE by_hive {stored} AS SELECT * FROM deltas")

    costs = in_turn({US: by_us, **{hive.name: partial(by_hive, hive) for hive in race.hives}}, WRITE_RUNS)
    theirs = {hive.name: hive.sql(digest("by_hive")) for hive in race.hives}
    check_same({US: race.hive_3.sql(digest("by_us")), **theirs})
    race.report.compare(WORK, costs)
    race.report.faster(WORK, peers(costs), costs[US], 3, cpu_only=True)
