"""Tests of `dataset` and `lazy_frame`, into which pyarrow, DuckDB and Polars push their filters and columns.

The judge of each result is the same engine on the same rows in memory.
"""

import operator
import pickle
import random
from datetime import date, datetime
from decimal import Decimal
from functools import reduce

import duckdb
import hive_acid
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest
from judges import Embedded, check_fixture, eventually

NAN = float("nan")
NOON = datetime(2024, 3, 1, 12)
TEXTS = ["", "a", "a ", "it's", "\\", "${x}", "' OR 1=1 --", "a\n;\0%_", "é", "\uffff", "😀"]
# Each column's Hive type, its values, and the constants with which it is compared besides those.
COLUMNS = {
    "tiny": ("tinyint", [-128, 0, 127], [128, 0.5]),
    "big": ("bigint", [-(2**63), 2**53 + 1, 2**63 - 1], [2**53, 2.0**53]),
    "real": ("double", [NAN, -0.0, 1.5, float("inf")], [0]),
    "price": ("decimal(5,2)", [Decimal("-1.50"), Decimal("0.01"), Decimal(100)], [100, Decimal("0.014"), 1000]),
    "wide": ("decimal(38,0)", [Decimal(10**38 - 1), Decimal(1)], []),
    "flag": ("boolean", [True, False], []),
    "text": ("string", TEXTS, []),
    "padded": ("char(3)", ["a", "a\t", "ab"], ["a ", "a  ", "abcd"]),
    "short": ("varchar(2)", ["a", "a ", "ab"], ["abc"]),
    "day": ("date", [date(1, 1, 1), date(1969, 12, 31), date(2024, 3, 1)], [NOON, date(9999, 12, 31)]),
    "moment": ("timestamp", [datetime(1969, 12, 31, 23, 59, 58, 999999), NOON], [NOON.date(), datetime.max]),
    "part": ("string", ["a", "b"], ["__HIVE_DEFAULT_PARTITION__"]),
}
OPERATORS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def listed(rows):
    """Returns rows in a form that has no order, and in which NaN equals itself."""
    return sorted(map(repr, rows))


def create_with(site, column):
    """Returns a table with a null and the values of one of `COLUMNS`, and the constants to compare them with."""
    hive_type, values, others = COLUMNS[column]
    table = site.create("t", f"id int, {column} {hive_type}", partitioned_by=["part"] if column == "part" else [])
    # The first row has a file to itself, so that statistics can rule out either file.
    for ids in [0], range(1, len(values) + 1):
        rows = [{"id": n, column: [*values, None][n]} for n in ids]
        table.append(pa.Table.from_pylist(rows, table.schema))
    return table, values + others


def filters(column, constants, is_in):
    """Yields filters on `column`, which is an expression of pyarrow or of Polars."""
    for constant in constants:
        yield from (column == constant, column < constant, ~(column <= constant))
    yield from (column.is_null(), ~column.is_null())
    yield from (is_in(constants[:2]), ~is_in(constants[:2]), is_in([constants[0], None]))


def check_arrow(dataset, rows, condition, columns=None):
    try:
        expected = ds.dataset(rows).to_table(columns, condition)
    except pa.ArrowException:
        return False
    found = dataset.to_table(columns, condition)
    assert (found.schema, listed(found.to_pylist())) == (expected.schema, listed(expected.to_pylist())), condition
    return True


def check_polars(frame, rows, condition):
    try:
        expected = pl.DataFrame(rows).lazy().filter(condition).select("id").collect()
    except pl.exceptions.PolarsError:
        return False
    assert listed(frame.filter(condition).select("id").collect().rows()) == listed(expected.rows()), condition
    return True


@pytest.mark.parametrize("column", COLUMNS)
def test_a_comparison_selects_the_same_rows_as_in_memory(site, column):
    table, constants = create_with(site, column)
    with table.snapshot() as snapshot:
        rows = snapshot.scan().to_arrow()
        dataset = snapshot.dataset()
        frame = snapshot.lazy_frame()
        field = ds.field(column)
        checked = [check_arrow(dataset, rows, test, ["id"]) for test in filters(field, constants, field.isin)]
        col = pl.col(column)
        checked += [check_polars(frame, rows, test) for test in filters(col, constants, col.is_in)]
    # An engine may refuse a constant of another type.
    assert sum(checked) > len(checked) * 0.7


@pytest.fixture
def mixed(site):
    """Returns a table with the values of all `COLUMNS`, and with a struct."""
    schema = ", ".join(f"{name} {hive_type}" for name, (hive_type, _, _) in COLUMNS.items())
    table = site.create("t", f"id int, pair struct<x:int>, {schema}", partitioned_by=["part"])
    choose = random.Random(1).choice
    rows = [
        {"id": n, "pair": choose([None, {"x": n % 3}])}
        | {name: choose([*values, None]) for name, (_, values, _) in COLUMNS.items()}
        for n in range(60)
    ]
    table.append(pa.Table.from_pylist(rows, table.schema))
    table.delete("id = 7")
    return table


def test_duckdb_gets_the_same_rows_as_from_memory(mixed):
    connection = duckdb.connect()
    connection.register("pushed", mixed.dataset())
    connection.register("plain", mixed.scan().to_arrow())
    conditions = [
        *("id = 7", "id IN (1, 7, 50)", "tiny NOT IN (0, 127)", "id < 5 OR id > 55", "id BETWEEN 3 AND 9 AND flag"),
        *("real > 1", "real = 'NaN'", "price = 0.01", "price > 0.005", "wide > 1", "big = 9007199254740993"),
        *("text = 'it''s'", "text > 'é'", "text LIKE 'a%'", "padded < 'a '", "part IS NULL", "part <> 'a'"),
        *("day < '1970-01-01'", "day < 'infinity'", "moment = '2024-03-01 12:00:00'", "pair.x = 1", "tiny::text = '0'"),
    ]
    queries = [f"SELECT id, price FROM {{0}} WHERE {condition}" for condition in conditions]
    queries += ["SELECT count(*) FROM {0}", "SELECT a.id, b.text FROM {0} a JOIN {0} b ON a.id = b.tiny WHERE a.id < 9"]
    for query in queries:
        pushed, plain = (listed(connection.sql(query.format(name)).fetchall()) for name in ("pushed", "plain"))
        assert pushed == plain, query


def combined(column, choose, depth):
    """Returns a random filter of AND, OR and NOT, with leaves that can be pushed down and leaves that cannot."""
    if depth == 0:
        leaves = [column("id") < 30, column("tiny") == 0, column("flag"), column("part") == "a", column("real") > 1]
        return choose([*leaves, column("text").is_null(), column("tiny") < column("id")])
    joined = choose([operator.and_, operator.or_])(*(combined(column, choose, depth - 1) for _ in range(2)))
    return choose([joined, ~joined])


def test_combined_filters_select_the_same_rows_as_in_memory(mixed):
    rows = mixed.scan().to_arrow()
    dataset = mixed.dataset()
    frame = mixed.lazy_frame()
    choose = random.Random(2).choice
    for depth in [2, 3] * 3:
        assert check_arrow(dataset, rows, combined(ds.field, choose, depth), ["id"])
        assert check_polars(frame, rows, combined(pl.col, choose, depth))


@pytest.mark.parametrize("engine", ["pyarrow", "polars"])
def test_each_operator_and_long_filters_select_the_same_rows_as_in_memory(site, engine):
    table = site.create("t", "id int")
    table.append({"id": [*range(9), None]})
    rows = table.scan().to_arrow()
    column, constant, check, source = {
        "pyarrow": (ds.field("id"), pc.scalar(4), check_arrow, table.dataset()),
        "polars": (pl.col("id"), pl.lit(4), check_polars, table.lazy_frame()),
    }[engine]
    for compare in OPERATORS:
        for condition in compare(column, constant), ~compare(column, constant), compare(constant, column):
            assert check(source, rows, condition)
    for length in 200, 201:
        assert check(source, rows, reduce(operator.or_, [column == 2 * n for n in reversed(range(length))]))
    assert check(source, rows, reduce(lambda inner, n: (inner | (column == n)) & (column > 1), range(60), column < 0))


def test_polars_functions_select_the_same_rows_as_in_memory(mixed):
    rows = mixed.scan().to_arrow()
    frame = mixed.lazy_frame()
    for closed in "both", "left", "right", "none":
        assert check_polars(frame, rows, pl.col("id").is_between(3, 9, closed))
    assert check_polars(frame, rows, pl.col("tiny").is_in([0, None], nulls_equal=True))
    assert check_polars(frame, rows, (pl.col("id") & 1) == 1)


def test_a_dataset_takes_the_arguments_of_any_other(mixed):
    rows = mixed.scan().to_arrow()
    dataset = mixed.dataset()
    small = ds.field("id") < 9
    conditions = [ds.field(0) == 3, ds.field("pair", "x") == 1, pc.scalar(9) > ds.field("id"), pc.scalar(True)]
    conditions += [
        ds.field("real").is_null(nan_is_null=True),
        ds.field("id").isin([]),
        ds.field("id") == pc.scalar(None),
    ]
    flag_or_null = pc.if_else(small, ds.field("flag"), pa.scalar(None, pa.bool_()))
    for condition in *conditions, flag_or_null, ~flag_or_null, flag_or_null.is_null():
        assert check_arrow(dataset, rows, condition, ["text"])
    for columns in None, [], ["text", "id", "text"], {"twice": ds.field("id") * 2, "x": ds.field("pair", "x")}:
        assert check_arrow(dataset, rows, small, columns)
    assert (dataset.count_rows(), dataset.count_rows(small), dataset.filter(small).count_rows()) == (59, 8, 8)
    assert dataset.filter(small).to_table(["id"], ds.field("id") > 7).to_pylist() == [{"id": 8}]
    assert len(dataset.head(40)) == 40
    assert max(map(len, dataset.to_batches(batch_size=4))) == 4
    with pytest.raises(pa.ArrowInvalid, match="missing"):
        dataset.scanner(filter=ds.field("missing") == 1)


def test_a_limit_in_polars_keeps_its_place_before_or_after_the_filter(site):
    table = site.create("t", "id int")
    table.append({"id": range(20_000)})
    frame = table.lazy_frame()
    for engine in "in-memory", "streaming":
        assert frame.head(10_000).filter(pl.col("id") > 9_997).collect(engine=engine).rows() == [(9_998,), (9_999,)]
        assert frame.filter(pl.col("id") > 9_997).head(1).collect(engine=engine).rows() == [(9_998,)]
        assert frame.sort("id", descending=True).head(1).collect(engine=engine).rows() == [(19_999,)]
        assert frame.select(pl.len()).collect(engine=engine).item() == 20_000


def test_a_timestamp_is_compared_as_the_engine_sees_it(site):
    table = site.create("t", "id int, moment timestamp")
    for nanoseconds in 1_000_000_999, -1_000_000_001:
        table.append({"id": [1], "moment": pa.array([nanoseconds], pa.timestamp("ns"))})
    for nanoseconds in False, True:
        rows = table.scan(nanoseconds=nanoseconds).to_arrow()
        dataset = table.dataset(nanoseconds=nanoseconds)
        for value in rows["moment"]:
            for compare in OPERATORS:
                assert check_arrow(dataset, rows, compare(ds.field("moment"), value))


def test_the_fixtures_have_hives_rows(site):
    for name, folder in site.fixtures():
        table = site.warehouse.table(name)
        check_fixture(table.dataset().to_table().to_pylist(), folder)
        assert listed(table.lazy_frame().collect().rows()) == listed(pl.DataFrame(table.scan().to_arrow()).rows())


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    """Returns a warehouse with a table of 60 row groups in one file, in the order of every column but `noise`."""
    warehouse = Embedded(tmp_path_factory.mktemp("orders")).warehouse
    schema = "id bigint, name string, price decimal(12,0), day date, moment timestamp, noise binary"
    table = warehouse.create_table(
        "orders", schema, properties={"orc.row.index.stride": "1000", "orc.compress": "NONE"}
    )
    ids = pa.array(range(100_000, 160_000), pa.int32())
    noise = pa.array(map(random.Random(3).randbytes, [60] * len(ids)))
    # The rows are an hour apart, because the statistics of timestamps are read with a margin for time zones.
    moments = pc.multiply(ids.cast(pa.int64()), 3600 * 10**6).cast(pa.timestamp("us"))
    columns = [ids, ids.cast(pa.string()), ids.cast(pa.decimal128(12, 0)), ids.cast(pa.date32()), moments, noise]
    table.append(pa.table(columns, table.schema.names))
    table.delete("id = 100001")
    return warehouse


def measured(warehouse, query):
    """Returns the result of `query`, and the bytes that it has read."""
    before = warehouse.bytes_read
    return query(), warehouse.bytes_read - before


def test_a_point_query_reads_under_5_percent_of_the_bytes(orders):
    table = orders.table("orders")
    rows, all_bytes = measured(orders, table.scan().to_arrow)
    [row] = rows.slice(23_456, 1).to_pylist()
    dataset = table.dataset()
    frame = table.lazy_frame()
    for name in "id", "name", "price", "day", "moment":
        value = row[name]
        queries = [
            lambda: dataset.to_table(filter=ds.field(name) == value).to_pylist(),  # noqa: B023
            lambda: frame.filter(pl.col(name) == value).collect().to_dicts(),  # noqa: B023
            lambda: pa.table(duckdb.from_arrow(dataset).filter(f"{name} = '{value}'")).to_pylist(),  # noqa: B023
        ]
        for query in queries:
            found, size = measured(orders, query)
            assert found == [row] and size < all_bytes * 0.05, (name, queries.index(query))
    for query in (
        lambda: dataset.count_rows(ds.field("id").isin([5, row["id"]])),
        lambda: len(duckdb.from_arrow(dataset).filter(f"id IN (5, {row['id']})").fetchall()),
        lambda: len(frame.filter(pl.col("id").is_in([5, row["id"]])).collect()),
        lambda: len(frame.filter(pl.col("id").is_between(row["id"], row["id"])).collect()),
    ):
        found, size = measured(orders, query)
        assert found == 1 and size < all_bytes * 0.05


def test_only_the_columns_of_a_query_are_read(orders):
    table = orders.table("orders")
    _, column_bytes = measured(orders, table.scan("id").to_arrow)
    for query in (
        lambda: pc.max(table.dataset().to_table(["id"])["id"]).as_py(),
        lambda: table.lazy_frame().select(pl.max("id")).collect().item(),
        lambda: duckdb.from_arrow(table.dataset()).max("id").fetchall()[0][0],
    ):
        assert measured(orders, query) == (159_999, column_bytes)


def locks(site):
    return [row for row in site.sql("SHOW LOCKS") if site.database in str(row)]


def test_a_scan_holds_one_snapshot_from_its_first_batch_until_it_is_dropped(site):
    table = site.create("t", "id int")
    table.append({"id": range(30_000)})
    dataset = table.dataset()
    reader = dataset.scanner().to_reader()
    eventually(lambda: not locks(site))
    first = reader.read_next_batch()
    assert len(first) < 30_000 and locks(site)
    table.delete("id >= 20000")
    assert len(first) + len(reader.read_all()) == 30_000
    assert dataset.count_rows() == 20_000

    reader = dataset.scanner().to_reader()
    reader.read_next_batch()
    del reader
    assert len(dataset.head(1)) == 1
    # Nothing calls Polars after this line, since that would free a source that Polars has dropped.
    table.lazy_frame().filter(pl.col("id") > 0).head(1).collect()
    connection = duckdb.connect()
    assert len(connection.sql("SELECT * FROM dataset LIMIT 1").fetchall()) == 1
    with pytest.raises(pa.ArrowInvalid, match="divide by zero") as kept_with_its_traceback:
        dataset.to_table(filter=pc.scalar(1) / ds.field("id") > 0)
    eventually(lambda: not locks(site), seconds=20)
    del kept_with_its_traceback


def test_the_scans_of_a_snapshot_see_the_same_rows_until_it_is_closed(site):
    table = site.create("t", "id int")
    write_id = table.append({"id": [1]}).write_id
    with table.snapshot() as snapshot:
        dataset = snapshot.dataset()
        frame = snapshot.lazy_frame()
        table.append({"id": [2]})
        assert duckdb.sql("SELECT * FROM dataset a, dataset b").fetchall() == [(1, 1)]
        assert frame.collect().rows() == table.lazy_frame(at=write_id).collect().rows() == [(1,)]
        assert table.dataset(at=write_id).count_rows() == 1
    with pytest.raises(hive_acid.Error, match="has ended"):
        dataset.to_table()


def test_a_column_whose_type_has_changed_is_refused(site):
    table = site.create("t", "id int")
    dataset = table.dataset()
    site.sql("ALTER TABLE t CHANGE id id bigint")
    with pytest.raises(hive_acid.InvalidInputError, match="type of a column has changed"):
        dataset.to_table()


def test_an_old_polars_is_refused(site, monkeypatch):
    monkeypatch.setattr(pl, "__version__", "1.20.0")
    with pytest.raises(hive_acid.UnsupportedError, match="Polars 1.35 or later"):
        site.create("t", "id int").lazy_frame()


def test_what_needs_arrows_native_dataset_is_refused(site):
    table = site.create("t", "id int")
    table.append({"id": [1]})
    dataset = table.dataset()
    other = ds.dataset(table.scan().to_arrow())
    for use in (
        lambda: ds.Scanner.from_dataset(dataset),
        lambda: ds.dataset([dataset, other]),
        lambda: other.join(dataset, "id"),
        lambda: dataset.join(other, "id"),
        lambda: dataset.sort_by("id"),
        lambda: dataset.take([0]),
        lambda: dataset.to_table(["__filename"]),
        lambda: pickle.dumps(dataset),
        dataset.get_fragments,
    ):
        with pytest.raises(hive_acid.UnsupportedError, match="the dataset of"):
            use()
    with pytest.raises((hive_acid.UnsupportedError, pa.ArrowInvalid)):
        ds.UnionDataset(dataset.schema, [dataset]).to_table()
