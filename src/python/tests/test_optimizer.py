"""Tests of the filters that run inside a scan, of the order of joins, and of the runtime filters of joins.

DuckDB has the same rows, and gives the expected result of each query. The tables are much larger than those of
`compat-tests/random_sql`, so that a scan has several batches, row groups and stripes to choose from.
HIVE_ACID_OPTIMIZER_SEEDS=FROM..TO chooses the random queries.
"""

import os
import random
import shutil
from collections import Counter
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal

import duckdb
import hive_acid
import pyarrow as pa
import pytest
from judges import FIXTURES, Embedded

SEEDS = range(*map(int, os.environ.get("HIVE_ACID_OPTIMIZER_SEEDS", "0..3").split("..")))
FIRST_DAY = date(1969, 12, 30)
KINDS = ["", "air", "air ", "mail", "rail", "ship", "é", "a kind whose name has more than 32 bytes"]
CODES = ["a", "ab", "abcd", "b", " b"]
# Each column's type, and a function that gives its value from a random generator and the row's number. The older files
# lack `added`. `kind` and `code` get a small dictionary, `name` one that is large in `large`, and `note` gets none.
COLUMNS = {
    "id": ("int", lambda _, row: row),
    "name": ("string", lambda _, row: f"name {row // 8:04}"),
    "ref": ("int", lambda rng, row: rng.randrange(-3, 60 + row)),
    "wide": ("bigint", lambda rng, row: rng.randrange(60 + row)),
    "sparse": ("bigint", lambda _, row: (row // 2 - 20) * 1_000_000_007),
    "day": ("date", lambda rng, row: FIRST_DAY + timedelta(row + rng.randrange(9))),
    "price": ("decimal(9,2)", lambda rng, _: Decimal(rng.randrange(-500, 5000)).scaleb(-2)),
    "ratio": ("double", lambda rng, _: rng.randrange(-8, 40) / 4),
    "flag": ("boolean", lambda rng, _: rng.random() < 0.3),
    "kind": ("string", lambda rng, _: rng.choice(KINDS)),
    "note": ("string", lambda rng, _: f"{rng.getrandbits(32):x}"),
    "code": ("char(4)", lambda rng, _: rng.choice(CODES)),
    "added": ("int", lambda rng, _: rng.randrange(20)),
    "part": ("int", lambda _, row: [0, 7, None][row % 3]),
    "part_day": ("date", lambda _, row: FIRST_DAY + timedelta(row % 2 * 5)),
}
NULLABLE = ["ref", "wide", "day", "price", "ratio", "flag", "kind", "note", "code", "added"]
PARTITION_COLUMNS = ["part", "part_day"]
SMALL_PIECES = "'orc.row.index.stride'='100', 'orc.stripe.size'='30000', 'orc.compress.size'='4096'"
INSERT_ONLY = "'transactional'='true', 'transactional_properties'='insert_only'"
# Each table's rows, and the end of its CREATE TABLE. The first stripe of `large` has more rows than a batch.
TABLES = {
    "large": (12_000, "TBLPROPERTIES ('orc.row.index.stride'='1000', 'orc.compress.size'='4096')"),
    "striped": (2000, f"TBLPROPERTIES ({SMALL_PIECES})"),
    "parted": (900, "PARTITIONED BY (part int, part_day date)"),
    "bucketed": (900, f"CLUSTERED BY (id) INTO 3 BUCKETS TBLPROPERTIES ({SMALL_PIECES})"),
    "acid_v1": (900, None),
    "plain_orc": (900, f"TBLPROPERTIES ({INSERT_ONLY}, {SMALL_PIECES})"),
    "plain_parquet": (600, f"STORED AS PARQUET TBLPROPERTIES ({INSERT_ONLY})"),
    "plain_text": (300, f"STORED AS TEXTFILE TBLPROPERTIES ({INSERT_ONLY})"),
    "tiny": (60, ""),
}
# The tables in whose older files `wide` is an int.
WIDENED = ["striped", "parted", "bucketed", "acid_v1", "plain_orc"]


def make_rows(table):
    """Returns the rows that are inserted into a table. Every other run of 500 rows has no nulls in its data columns."""
    rng = random.Random(table)
    numbers = range(TABLES[table][0])
    columns = {name: [value(rng, row) for row in numbers] for name, (_, value) in COLUMNS.items()}
    for name in NULLABLE:
        for row in rng.sample(numbers, len(numbers) // 12):
            if row // 500 % 2 == 0:
                columns[name][row] = None
    return pa.table(columns)


def declared(table, names):
    """Returns these columns with the types that they have when `table` is created."""
    return ", ".join(f"{name} {'int' if name == 'wide' and table in WIDENED else COLUMNS[name][0]}" for name in names)


class Engines:
    """An embedded warehouse and a DuckDB database that have the same tables."""

    def __init__(self, directory):
        self.site = Embedded(directory / "warehouse")
        self.duckdb = duckdb.connect(config={"threads": 1})
        # With this little memory a plan has one partition, and its scans keep the order of the files.
        self.with_one_partition = self.connect(memory=256 << 20)

    def connect(self, memory):
        return hive_acid.connect(self.site.directory, auto_compaction=False, memory=memory)

    def create(self, table):
        """Creates one of `TABLES`, without the column `added`."""
        layout = TABLES[table][1]
        names = [name for name in COLUMNS if name != "added" and not (table == "parted" and name in PARTITION_COLUMNS)]
        if layout is not None:
            self.site.warehouse.sql(f"CREATE TABLE {table} ({declared(table, names)}) {layout}")
            return
        # Only a table that Hive 2 has written gives an embedded warehouse ACID v1.
        fixture = FIXTURES / "hive-2.3-updates"
        copy = shutil.copytree(fixture / "table", self.site.directory.parent / table)
        flags = (fixture / "flags.txt").read_text().splitlines()
        self.site.command("register", table, copy, *flags, "--clustered-by", "id", "--buckets", "2")
        self.site.warehouse.sql(
            f"""DELETE FROM {table}; ALTER TABLE {table} ADD COLUMNS ({declared(table, names[2:])});
            ALTER TABLE {table} SET TBLPROPERTIES ({SMALL_PIECES})"""
        )

    def fill(self, table):
        """Writes most rows, alters the columns, writes the other rows, and then updates and deletes some."""
        warehouse = self.site.warehouse
        rows = make_rows(table)
        older = rows.slice(0, len(rows) * 5 // 6).drop_columns("added")
        newer = rows.slice(len(older))
        warehouse.table(table).append(older)
        if table in ("striped", "acid_v1"):
            warehouse.sql(f"ALTER TABLE {table} COMPACT 'major'")
        if table in WIDENED:
            warehouse.sql(f"ALTER TABLE {table} CHANGE wide wide bigint")
        warehouse.sql(f"ALTER TABLE {table} ADD COLUMNS (added int)")
        warehouse.table(table).append(newer)

        types = ", ".join(f"{name} {hive_type}" for name, (hive_type, _) in COLUMNS.items())
        self.duckdb.execute(f"CREATE TABLE {table} ({types})")
        for inserted in older, newer:
            self.duckdb.register("inserted", inserted)
            self.duckdb.execute(f"INSERT INTO {table} BY NAME SELECT * FROM inserted")
        if not table.startswith("plain"):
            changes = f"""UPDATE {table} SET ref = id + 1, kind = 'new', added = 3 WHERE id < 700 AND ref < 40;
                DELETE FROM {table} WHERE price < -3.5 OR id BETWEEN 400 AND 650"""
            warehouse.sql(changes)
            self.duckdb.execute(changes)

    def expected(self, query):
        for hive, standard in ("<=>", "IS NOT DISTINCT FROM"), ("LEFT SEMI", "SEMI"), ("LEFT ANTI", "ANTI"):
            query = query.replace(hive, standard)
        return self.duckdb.execute(query).fetchall()

    def check(self, query, warehouse=None, skipped=""):
        found = Counter(run(warehouse or self.site.warehouse, query, skipped))
        expected = Counter(self.expected(query))
        missing = list(expected - found)[:5]
        surplus = list(found - expected)[:5]
        assert not missing and not surplus, f"SET hive-acid.optimizer.skip={skipped}; {query}"


def run(warehouse, query, skipped=""):
    """Returns the rows of `query`, without the optimizer's rules that are `skipped`."""
    rows = pa.table(warehouse.sql(f"SET hive-acid.optimizer.skip={skipped}; {query}"))
    return list(zip(*(column.to_pylist() for column in rows.columns), strict=True))


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    engines = Engines(tmp_path_factory.mktemp("optimizer"))
    for table in TABLES:
        engines.create(table)
        engines.fill(table)
    return engines


def literal(rng, column, rows):
    """Returns a value that `column` may have in a table of this many rows, as SQL."""
    match value := COLUMNS[column][1](rng, rng.randrange(rows)):
        case None:
            return "NULL"
        case date():
            return f"DATE '{value}'"
        case str():
            return f"'{value}'"
    return str(value)


def comparison(rng, rows):
    """Returns a condition on one or two columns. A scan can evaluate all but those that compute or name a partition."""
    column = rng.choice(list(COLUMNS))
    values = [literal(rng, column, rows) for _ in range(4)]
    operator = rng.choice(["=", "<>", "<", "<=", ">", ">=", "<=>"])
    negation = rng.choice(["", "NOT "])
    forms = {
        f"{column} {operator} {values[0]}": 8,
        f"{column} {negation}IN ({', '.join(values)})": 3,
        f"{column} {negation}BETWEEN {values[0]} AND {values[1]}": 2,
        f"{column} IS {negation}NULL": 2,
        f"{rng.choice(['kind', 'note', 'name'])} {negation}LIKE '{rng.choice(['%a%', 'a%', '_ail', '%1'])}'": 2,
        rng.choice(["id {} ref", "kind {} note", "name {} kind", "added {} ref", "wide {} sparse"]).format(operator): 2,
        rng.choice(["flag", "NOT flag", "flag IS TRUE", "flag IS NOT FALSE"]): 1,
        rng.choice(["id % 3 = 1", "length(kind) = 4", "price * 2 > ref"]): 1,
    }
    return rng.choices(list(forms), list(forms.values()))[0]


def condition(rng, rows, depth):
    if depth == 0 or rng.random() < 0.3:
        return comparison(rng, rows)
    first, second, third = (condition(rng, rows, depth - 1) for _ in range(3))
    both = f"({first}) AND ({second})"
    return rng.choice([both, both, f"({first}) OR ({second})", f"NOT ({both})", f"{both} OR ({third}) AND ({first})"])


def with_some_rows(engines, rng, make_query):
    """Returns a random query whose result is not huge, and seldom empty."""
    while True:
        query = make_query()
        [(count,)] = engines.expected(f"SELECT count(*) FROM ({query} LIMIT 20000)")
        if 0 < count < 20_000 or count == 0 and rng.random() < 0.05:
            return query


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("table", TABLES)
def test_random_filters_select_the_same_rows_as_in_duckdb(engines, table, seed):
    rng = random.Random(f"{table} {seed}")

    def make_query():
        where = condition(rng, TABLES[table][0], 2)
        tested = [name for name in COLUMNS if name in where]
        returned = {*rng.sample(list(COLUMNS), 2), *rng.sample(tested, rng.randint(0, len(tested)))}
        return f"SELECT {', '.join(sorted(returned)) if rng.random() < 0.85 else 1} FROM {table} WHERE {where}"

    for warehouse in engines.site.warehouse, engines.with_one_partition:
        engines.check(with_some_rows(engines, rng, make_query), warehouse)


@pytest.mark.parametrize("table", ["large", "striped", "acid_v1"])
def test_each_way_to_evaluate_a_filter_in_a_scan(engines, table):
    for returned, where in [
        ("id, kind", "kind IS NULL OR kind = 'new'"),
        ("code, kind, note", "id > 800 AND price < -3 AND kind < note AND code <> 'ab'"),
        ("count(*)", "added IS NULL AND NOT (kind <=> 'air')"),
        ("added, wide", "wide < 30 AND ref < 500 AND (added = 3 OR flag)"),
        ("id, ref", "ref < 40"),
    ]:
        engines.check(f"SELECT {returned} FROM {table} WHERE {where}")


KEYS = "id, ref, wide, sparse, day, part, part_day"
# The columns that can be joined with each other. A partition column has few values, so it is joined to a unique one.
KEY_PAIRS = [
    *((left, right) for left in ("id", "ref", "wide") for right in ("id", "id", "ref", "wide")),
    *[("sparse", "sparse"), ("day", "day")] * 2,
    *[("id", "part"), ("day", "part_day")],
]


def join_input(rng):
    """Returns a table or a subquery that has the columns `KEYS`."""
    table, other = rng.choices(list(TABLES), [1 if name == "large" else 4 for name in TABLES], k=2)
    where = condition(rng, TABLES[table][0], 1)
    bounds = ", ".join(f"{name} AS {name}" if name == "ref" else f"max({name}) AS {name}" for name in KEYS.split(", "))
    numbered = KEYS.replace("wide", "row_number() OVER (PARTITION BY part ORDER BY id) AS wide")
    forms = {
        table: 6,
        f"(SELECT {KEYS} FROM {table} WHERE {where})": 6,
        f"(SELECT {KEYS} FROM {table} WHERE {where} UNION ALL SELECT {KEYS} FROM {other})": 2,
        f"(SELECT {bounds} FROM {table} GROUP BY ref)": 2,
        f"(SELECT {KEYS} FROM {table} ORDER BY id LIMIT {rng.choice([30, 250])} OFFSET {rng.choice([0, 9])})": 2,
        f"(SELECT {numbered} FROM {table})": 2,
        f"(SELECT {KEYS} FROM {table} WHERE note = 'none')": 1,
    }
    return rng.choices(list(forms), list(forms.values()))[0]


def equality(rng, left, right, operator="="):
    left_key, right_key = rng.choice(KEY_PAIRS)
    return f"{left}.{left_key} {operator} {right}.{right_key}"


def join_condition(rng, earlier, alias):
    """Returns a condition that joins `alias` to the `earlier` inputs. It may close a cycle."""
    first = rng.choice(earlier)
    second = rng.choice(earlier)
    key = equality(rng, first, alias)
    forms = {
        key: 8,
        f"{first}.id = {alias}.id AND {second}.{rng.choice(['id', 'ref'])} = {alias}.id": 2,
        f"{key} AND {equality(rng, second, alias, rng.choice(['=', '<', '<>']))}": 3,
        f"({key} AND {second}.ref < {alias}.id OR {alias}.part = 7 AND {key})": 1,
        f"{first}.ref <=> {alias}.ref": 1,
    }
    return rng.choices(list(forms), list(forms.values()))[0]


def subquery_condition(rng, outer):
    source = f"FROM {join_input(rng)} s"
    correlated = f"{source} WHERE {equality(rng, outer, 's')}"
    outer_key, inner_key = rng.choice(KEY_PAIRS)
    return rng.choice(
        [
            f"{outer}.{outer_key} IN (SELECT s.{inner_key} {source})",
            f"{outer}.ref NOT IN (SELECT s.id {source})",
            f"{rng.choice(['', 'NOT '])}EXISTS (SELECT 1 {correlated})",
            f"({outer}.part = 7 OR EXISTS (SELECT 1 {correlated}))",
            f"{outer}.ref <= (SELECT max(s.wide) {correlated})",
            f"(SELECT count(*) {correlated}) < 2",
        ]
    )


def random_join(rng):
    """Returns a query of 3 to 5 inputs. In half of the queries all joins are inner, so that any order is possible."""
    kinds = rng.choice([["INNER"], ["INNER", "INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"]])
    has_subquery = rng.random() < 0.4
    visible = ["t0"]
    joins = f"{join_input(rng)} t0"
    for number in range(1, rng.randint(3, 5) - has_subquery):
        alias = f"t{number}"
        kind = rng.choice(kinds)
        joins += f" {kind} JOIN {join_input(rng)} {alias} ON {join_condition(rng, visible, alias)}"
        if kind not in ("LEFT SEMI", "LEFT ANTI"):
            visible.append(alias)
    returned = ", ".join(f"{alias}.{rng.choice(['id', 'id', 'ref', 'wide'])} AS of_{alias}" for alias in visible)
    where = f" WHERE {subquery_condition(rng, rng.choice(visible))}" if has_subquery else ""
    return f"SELECT {returned} FROM {joins}{where}"


@pytest.mark.parametrize("seed", SEEDS)
def test_random_joins_give_the_same_rows_as_in_duckdb(engines, seed):
    rng = random.Random(seed)
    settings = [(engines.site.warehouse, "")] * 3 + [(engines.with_one_partition, "")] * 2
    for warehouse, skipped in [*settings, (engines.site.warehouse, "hash_tables")]:
        engines.check(with_some_rows(engines, rng, lambda: random_join(rng)), warehouse, skipped)


FEW = "(SELECT * FROM tiny WHERE flag) few"


@pytest.mark.parametrize(
    "probe",
    [
        "SELECT id AS k, ref AS v FROM striped ORDER BY id DESC LIMIT 1700",
        "SELECT id AS k, row_number() OVER (ORDER BY id DESC) AS v FROM striped",
        "SELECT count(*) AS k, ref AS v FROM striped GROUP BY ref",
        "SELECT ref AS k, count(*) AS v FROM striped GROUP BY ROLLUP (ref, flag)",
        "SELECT id + 1 AS k, ref AS v FROM striped UNION ALL SELECT ref AS k, id AS v FROM acid_v1",
        "SELECT coalesce(b.id, a.id + 1) AS k, a.id AS v FROM striped a LEFT JOIN bucketed b ON a.ref = b.id",
        "SELECT a.id AS k, b.id AS v FROM striped a FULL JOIN bucketed b ON a.ref = b.id",
        "SELECT a.id AS k, a.ref AS v FROM striped a LEFT ANTI JOIN bucketed b ON a.ref = b.id",
        "SELECT a.ref AS k, b.id AS v FROM striped a JOIN parted b ON a.ref <=> b.wide",
    ],
)
def test_a_runtime_filter_changes_no_row_of_the_subquery_below_it(engines, probe):
    engines.check(f"SELECT few.id, k, v FROM {FEW} JOIN ({probe}) probe ON few.id = k")


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"])
def test_a_runtime_filter_keeps_the_unmatched_rows_that_a_join_returns(engines, kind):
    empty = "(SELECT * FROM tiny WHERE note = 'none') few"
    engines.check(f"SELECT few.id FROM {FEW} {kind} JOIN parted p ON few.ref <=> p.part")
    engines.check(f"SELECT p.id FROM plain_orc p {kind} JOIN {FEW} ON few.ref = p.wide")
    engines.check(f"SELECT p.id FROM plain_orc p {kind} JOIN {empty} ON few.ref = p.id")


def test_a_disjunction_can_be_made_of_group_keys_that_share_a_condition(engines):
    keys = ["id > 9 AND flag", "id > 9 AND ref < 30"]
    engines.check(f"SELECT ({keys[0]}) OR ({keys[1]}), count(*) FROM tiny GROUP BY {', '.join(keys)}")


ORDERS = 16_000
LINES_PER_ITEM = 40


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Returns a site in which nearly all bytes are in the column `noise` of `orders` and of `daily`.

    Order n is of day n // 2000, and `daily` has the same rows in a partition for each day. Line n is of order n // 3
    and of item n // 40, so the lines of one item belong to neighbouring orders.
    """
    site = Embedded(tmp_path_factory.mktemp("shop"))
    warehouse = site.warehouse
    noise = pa.array(map(random.Random(1).randbytes, [400] * ORDERS))
    days = [FIRST_DAY + timedelta(order // 2000) for order in range(ORDERS)]
    orders = pa.table({"id": pa.array(range(ORDERS), pa.int32()), "noise": noise, "day": days})
    properties = {"orc.row.index.stride": "500", "orc.compress": "NONE", "orc.dictionary.key.threshold": "0"}
    warehouse.create_table("orders", orders.schema, properties=properties).append(orders)
    warehouse.create_table("daily", orders.schema, partitioned_by=["day"], properties=properties).append(orders)
    lines = range(3 * ORDERS)
    warehouse.create_table("lines", "order_id int, item int").append(
        {"order_id": [line // 3 for line in lines], "item": [line // LINES_PER_ITEM for line in lines]}
    )
    items = range(len(lines) // LINES_PER_ITEM)
    warehouse.create_table("items", "id int, name string, big_id bigint, day date").append(
        {"id": items, "name": [f"item {item}" for item in items], "big_id": items, "day": [FIRST_DAY] * len(items)}
    )
    return site


def check_rule_saves_reads(warehouse, rule, joins, count):
    """Checks that `joins` give `count` rows, and that they read under a third of the bytes with the optimizer's rule."""
    sizes = []
    for skipped in "", rule:
        before = warehouse.bytes_read
        assert run(warehouse, f"SELECT count(o.noise) FROM {joins}", skipped) == [(count,)]
        sizes.append(warehouse.bytes_read - before)
    assert sizes[0] * 3 < sizes[1]


@pytest.mark.parametrize(
    ("joins", "count"),
    [
        ("orders o JOIN items i ON o.id = i.id WHERE i.name = 'item 700'", 1),
        ("orders o JOIN items i ON o.id = i.big_id WHERE i.name = 'item 700'", 1),
        ("items i LEFT JOIN orders o ON o.id = i.id WHERE i.name = 'item 700'", 1),
        ("orders o WHERE o.id IN (SELECT id FROM items)", 1200),
        ("daily o JOIN items i ON o.day = i.day WHERE i.name = 'item 700'", 2000),
    ],
)
def test_a_join_reads_only_the_row_groups_and_partitions_that_its_keys_can_match(shop, joins, count):
    check_rule_saves_reads(shop.warehouse, "runtime_filters", joins, count)


def test_the_most_selective_join_comes_first_wherever_it_is_written(shop):
    # In the written order, `orders` is the smaller side of the first join, so it is read before any key is known.
    joins = "orders o JOIN lines l ON o.id = l.order_id JOIN items i ON l.item = i.id WHERE i.name = 'item 700'"
    check_rule_saves_reads(shop.warehouse, "join_order", joins, LINES_PER_ITEM)


@pytest.mark.parametrize(("kind", "where", "count"), [("INNER", "id % 100 > 0", 3), ("LEFT", "TRUE", ORDERS + 1)])
def test_a_join_without_keys_that_exceeds_the_memory_gives_all_its_rows_or_fails(shop, kind, where, count):
    # DataFusion's nested loop join starts its left side a second time when that side does not fit. Without hash tables,
    # a plan has two partitions even in this little memory.
    warehouse = hive_acid.connect(shop.directory, auto_compaction=False, memory=4 << 20)
    query = f"""SELECT count(o.noise) FROM (SELECT * FROM orders WHERE {where}) o
        {kind} JOIN (SELECT id FROM items WHERE id % 1200 IN (2, 3)) i ON o.id > 0 AND o.id < i.id"""
    with suppress(hive_acid.Error, pa.ArrowInvalid):
        assert run(warehouse, query, "build_on_small_side,hash_tables") == [(count,)]
