use std::sync::Arc;

use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::json;

use crate::sandbox::{Sandbox, files};

fn with_table() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (id int, name string, price decimal(5,2))");
    sandbox
}

#[test]
fn csv_is_read_however_it_was_saved() {
    let expected = [
        json!({"id": 1, "name": "a,\"b\"\nc", "price": "1.50"}),
        json!({"id": 2, "name": "", "price": null}),
        json!({"id": 3, "name": null, "price": null}),
    ];
    for text in [
        "id,name,price\n1,\"a,\"\"b\"\"\nc\",1.5\n2,\"\",\n3,,\\N\n",
        "id,name,price,\n1,\"a,\"\"b\"\"\nc\",1.5,\n  \n2,\"\",,\n3,,,\n",
        "\u{feff}ID; Name ;Price\r\n1;\"a,\"\"b\"\"\nc\";1.50\r\n\r\n2;\"\";\"\"\r\n3;\\N;",
        "\"price\"\t\"id\"\t\"name\"\n\"1.5\"\t\"1.0\"\t\"a,\"\"b\"\"\nc\"\n\t 2 \t\"\"\n\t3\t\n\n",
    ] {
        let sandbox = with_table();
        sandbox.write("t.csv", text);
        sandbox.ok(&["load", "t", "t.csv"]);
        assert_eq!(sandbox.scan(&["t"]), expected, "{text}");

        sandbox.ok(&["scan", "t", "-o", "again.csv"]);
        sandbox.ok(&["load", "t", "again.csv", "--mode", "overwrite"]);
        assert_eq!(sandbox.scan(&["t"]), expected);
    }
}

#[test]
fn a_bad_file_names_its_line_and_loads_nothing() {
    let sandbox = with_table();
    sandbox.write("good.csv", "id,name,price\n1,a,1\n");
    for (bytes, error) in [
        (&b"id,name,price\n1,\"a\nb\",1\nx,b,2\n"[..], "line 4, column id: 'x' is not a valid int"),
        (b"id,name,price\r\n1,a,1\r\n\r\n2,b,1.005\r\n", "line 4, column price: '1.005' is not a valid decimal(5,2)"),
        (b"id,name,price,\n1,a,1,more\n", "line 2: it has 4 fields where 3 are expected"),
        (b"id,name,price\n1,a\n", "line 2: it has 2 fields where 3 are expected"),
        (b"id,price,name\n1,1,\"open\n2,2,b\n", "line 2: a quote is not closed at the end of its field"),
        (
            b"id,name,price\n1,caf\xe9,1\n",
            "line 2, column name: the text is not UTF-8: convert the file, or ask to keep its bytes",
        ),
        (b"id,nmae\n1,a\n", "it names a column 'nmae', but the table has only id, name, price"),
        (b"id,id\n1,2\n", "it has two columns named id"),
        (b"\xff\xfei\0d\0", "it is UTF-16 or binary: save it as CSV in UTF-8"),
        (b"", "it is empty, and has not even a header"),
    ] {
        sandbox.write("bad.csv", bytes);
        assert_eq!(sandbox.error(&["load", "t", "good.csv", "bad.csv"]), format!("bad.csv: {error}"));
    }
    sandbox.write("bad.parquet", "PAR1 cut short");
    assert!(sandbox.error(&["load", "t", "bad.parquet"]).starts_with("bad.parquet: damaged Parquet file"));
    assert_eq!(files(&sandbox.path("w/t")), [""; 0]);
}

#[test]
fn bytes_that_are_not_utf8_can_be_kept() {
    let sandbox = with_table();
    sandbox.write("t.csv", b"1,caf\xe9,\n");
    sandbox.ok(&["load", "t", "t.csv", "--no-header", "--keep-bytes"]);
    sandbox.sql("UPDATE t SET id = 2; ALTER TABLE t COMPACT 'major'");

    assert_eq!(sandbox.scan(&["t"])[0]["name"], "caf\u{fffd}");
    assert_eq!(
        sandbox.command(&["scan", "t", "--format", "csv"]).output().unwrap().stdout,
        b"id,name,price\n2,caf\xe9,\n"
    );
}

#[test]
fn inferred_types_hold_every_value() {
    let (sandbox, filler) = (Sandbox::new(), "1,1,1,true,2020-01-01,2020-01-01,1,\n".repeat(9000));
    sandbox.write("t.csv", format!("n,x,zip,b,day,ts,long,none\n{filler}-2,2.5,007,FALSE,9999-12-31,2020-01-01 00:00:01,12345678901234567890123,\n"));
    sandbox.ok(&["load", "t", "t.csv", "--create"]);

    let types: Vec<String> =
        sandbox.sql("DESCRIBE t").lines().map(|line| line.split(',').nth(1).unwrap().to_owned()).collect();
    assert_eq!(types, ["bigint", "double", "string", "boolean", "date", "timestamp", "string", "string"]);
    assert_eq!(sandbox.sql("SELECT zip, long FROM t WHERE n < 0"), "007,12345678901234567890123");
}

#[test]
fn int96_timestamps_keep_their_year_and_their_nanoseconds() {
    let sandbox = Sandbox::new();
    let schema = Arc::new(parse_message_type("message m { required int96 ts; }").unwrap());
    let mut writer =
        SerializedFileWriter::new(std::fs::File::create(sandbox.path("t.parquet")).unwrap(), schema, Arc::default())
            .unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    // Nanoseconds of the day, and the Julian day number.
    let values = [(1_u64, 1_721_426), (86_399_999_999_999, 5_373_484)]
        .map(|(nanos, day)| Int96::from(vec![nanos as u32, (nanos >> 32) as u32, day]));
    column.typed::<Int96Type>().write_batch(&values, None, None).unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    writer.close().unwrap();

    sandbox.ok(&["load", "t", "t.parquet", "--create"]);

    assert_eq!(
        sandbox.scan(&["t"]),
        [json!({"ts": "0001-01-01 00:00:00.000000001"}), json!({"ts": "9999-12-31 23:59:59.999999999"})]
    );
}
