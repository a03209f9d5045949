//! Tests of `load`: every input format, the ways in which people and spreadsheets save CSV, type inference for
//! `--create`, and `--rejects`. A value must be loaded exactly, or else be reported with its file, line and column.
//! `upsert` covers `--mode upsert`.

use std::io::Write;
use std::sync::Arc;

use flate2::write::GzEncoder;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, files, json_lines, sorted};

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
        (b"id,name,price,\n1,a,1,more\n", "line 2: the row has 4 fields where 3 are expected"),
        (b"id,name,price\n1,a\n", "line 2: the row has 2 fields where 3 are expected"),
        (b"id,price,name\n1,1,\"open\n2,2,b\n", "line 2: a quote is not closed at the end of its field"),
        (
            b"id,name,price\n1,caf\xe9,1\n",
            "line 2, column name: the text is not UTF-8: give its --encoding, such as windows-1252, or --keep-bytes",
        ),
        (b"id,nmae\n1,a\n", "the input names a column 'nmae', but the table has only id, name, price"),
        (b"id,name\n1,\"say \\\"hi\\\"\"\n", "line 2: a quote inside a quoted field must be doubled"),
        (b",name\n0,x\n", "the input names a column '_c0', but the table has only id, name, price"),
        (b"id,Stra\xdfe\n", "the header is not UTF-8: give its --encoding, such as windows-1252"),
        (b"\xff\xfei\0d\0\n\0\0\xd8\n\0", "the file has bytes that are not valid UTF-16LE: check --encoding"),
        (b"id,id\n1,2\n", "the file has two columns named id"),
        (b"i\0d\0", "the file is binary, or UTF-16 with no byte order mark: give --encoding utf-16le or utf-16be"),
        (b"PK\x03\x04", "the file is a workbook or a ZIP archive: save it as CSV"),
        (
            b"id,price\n1,NA\n",
            "line 2, column price: 'NA' is not a valid decimal(5,2): if it stands for no value, give --null 'NA'",
        ),
        (b"{\"id\": 1}\n{\"id\": 1.5}\n", "line 2, column id: '1.5' is not a valid int"),
        (b"", "the file is empty, and has no header"),
    ] {
        sandbox.write("bad.csv", bytes);
        assert_eq!(sandbox.error(&["load", "t", "good.csv", "bad.csv"]), format!("bad.csv: {error}"));
    }
    sandbox.write("bad.parquet", "PAR1 cut short");
    assert!(sandbox.error(&["load", "t", "bad.parquet"]).starts_with("bad.parquet: damaged Parquet file"));
    assert_eq!(files(&sandbox.path("w/t")), [""; 0]);
}

#[test]
fn a_time_that_orc_cannot_store_names_its_line() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (at timestamp)");
    sandbox.write("t.csv", "at\n1969-12-31 23:59:59.0009\n1969-12-31 23:59:59.001\n");
    let error = sandbox.error(&["load", "t", "t.csv"]);
    assert_eq!(error, "t.csv: line 3, column at: ORC cannot store a fraction of the last second of 1969");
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
    let sandbox = Sandbox::new();
    let filler = "1,1,1,true,2020-01-01,2020-01-01,1,\n".repeat(9000);
    sandbox.write(
        "t.csv",
        format!(
            "n,x,zip,b,day,ts,long,none\n{filler}\
             -2,2.5,007,FALSE,9999-12-31,2020-01-01 00:00:01,12345678901234567890123,\n"
        ),
    );
    sandbox.ok(&["load", "t", "t.csv", "--create"]);

    let types: Vec<String> =
        sandbox.sql("DESCRIBE t").lines().map(|line| line.split(',').nth(1).unwrap().to_owned()).collect();
    assert_eq!(types, ["bigint", "double", "string", "boolean", "date", "timestamp", "string", "string"]);
    assert_eq!(sandbox.sql("SELECT zip, long FROM t WHERE n < 0"), "007,12345678901234567890123");
}

#[test]
fn codes_stay_text_and_an_index_with_no_name_is_a_column() {
    let sandbox = Sandbox::new();
    sandbox.write("t.tsv", "\tip\tbatch\tpart\n0\t192.168.100.200\t2024-03-01-01\t12E3\n");
    sandbox.ok(&["load", "t", "t.tsv", "--create"]);
    assert_eq!(
        sandbox.scan(&["t"]),
        [json!({"_c0": 0, "ip": "192.168.100.200", "batch": "2024-03-01-01", "part": "12E3"})]
    );
}

#[test]
fn nothing_is_left_out_in_silence() {
    let sandbox = with_table();
    sandbox.write("t.csv", "name\r\na\r\n\r\nb\r\n");
    assert!(sandbox.run(&["load", "t", "t.csv"]).stderr.contains("were skipped: 1\n"));

    sandbox.ok(&["scan", "t", "-o", "t.arrow"]);
    sandbox.write("twice", std::fs::read(sandbox.path("t.arrow")).unwrap().repeat(2));
    assert!(sandbox.error(&["load", "t", "twice"]).ends_with("give joined files one by one"));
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
    // An INT96 timestamp holds the nanoseconds of the day, followed by the Julian day number.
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

#[test]
fn every_format_loads_from_a_file_or_a_pipe_gzipped_or_not() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t (id int, name string, price decimal(5,2), ts timestamp, a array<struct<x:date>>); \
         CREATE TABLE u LIKE t;
         INSERT INTO t VALUES (1, 'é\\n', 1.5, '2020-01-02 03:04:05.000006', \
         array(named_struct('x', DATE '1500-01-01'))), (2, NULL, NULL, NULL, NULL)",
    );
    let expected = [
        json!({"id": 1, "name": "é\n", "price": "1.50", "ts": "2020-01-02 03:04:05.000006",
            "a": [{"x": "1500-01-01"}]}),
        json!({"id": 2, "name": null, "price": null, "ts": null, "a": null}),
    ];
    for format in ["csv", "jsonl", "parquet", "orc", "arrow"] {
        sandbox.ok(&["scan", "t", "--format", format, "-o", format]);
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&std::fs::read(sandbox.path(format)).unwrap()).unwrap();
        sandbox.write("packed", encoder.finish().unwrap());
        for file in [format, "packed"] {
            sandbox.ok(&["load", "u", file, "--mode", "overwrite"]);
            assert_eq!(sandbox.scan(&["u"]), expected, "{format}");
            sandbox.sql("TRUNCATE TABLE u");
            sandbox.pipe(&mut sandbox.command(&["load", "u"]), &std::fs::read(sandbox.path(file)).unwrap());
            assert_eq!(sandbox.scan(&["u"]), expected, "{format}");
        }
    }
}

#[test]
fn a_spreadsheets_spellings_load_like_clean_ones() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (order_id int, name string, price decimal(7,2), day date)");
    for (bytes, flags) in [
        (utf16("\u{feff}Order ID\tName\tPrice\tDay\r\n1\tZoë\t1234.5\t2024-03-01\r\n2\t\t2\t2024-03-13\r\n"), &[][..]),
        ("Sales 2024;;;\n\nDAY;PRICE;NAME;ORDER_ID\n01.03.2024;1.234,50;Zoë;1\n;;;\n13.03.2024;2,00;;2\n".into(), &[]),
        ("order_id,name,price,day\n1,Zoë,\"1,234.50\",3/1/2024\n2,\\N,2,3/13/2024\n".into(), &[]),
        ("order_id|name|price|day\n1|Zoë|1234.5|1 Mar 2024\n2|n/a|2|March 13, 2024\n".into(), &["--null", "n/a"]),
        (
            "order_id, name, price, day\n1, \"Zoë\", 1234.5, 2024-03-01\n\
             \u{feff}order_id, name, price, day\n2, , 2, 2024-03-13\n"
                .into(),
            &[],
        ),
        ("1;Zoë;1234,5;Mar 1, 2024\n2;;2,0;Wed, Mar 13, 2024\n".into(), &["--no-header"]),
        (b"1,Zo\xeb,1234.5,2024/03/01\n2,,2,20240313\n".into(), &["--no-header", "--encoding", "windows-1252"]),
    ] {
        sandbox.write("t.csv", &bytes);
        sandbox.ok(&[&["load", "t", "t.csv", "--mode", "overwrite"], flags].concat());
        assert_eq!(sandbox.sql("SELECT * FROM t ORDER BY 1"), "1,Zoë,1234.50,2024-03-01\n2,,2.00,2024-03-13");
    }
}

#[test]
fn what_is_ambiguous_names_the_flag_that_settles_it() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (n decimal(9,3), day date)");
    for (text, error, flags, expected) in [
        ("n,day\n1,01/02/2024\n", "column day: '01/02/2024' can be", ["--date-order", "mdy"], "1.000,2024-01-02"),
        ("n;day\n1.234;\n", "column n: '1.234' can be 1.234 or 1234", ["--decimal-mark", "comma"], "1234.000,"),
    ] {
        sandbox.write("t.csv", text);
        let found = sandbox.error(&["load", "t", "t.csv", "--rejects", "bad.jsonl"]);
        assert!(found.starts_with(&format!("t.csv: line 2, {error}")) && found.contains(flags[0]), "{found}");
        sandbox.ok(&["load", "t", "t.csv", "--mode", "overwrite", flags[0], flags[1]]);
        assert_eq!(sandbox.sql("SELECT * FROM t"), expected);
    }
}

/// A file is converted in chunks of 8,192 rows, so the last row here comes after the first rows have been read.
#[test]
fn a_late_value_that_refutes_the_assumed_spelling_fails_the_load() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (n decimal(9,3), day date)");
    for (column, ambiguous, refuting, confirming, flag) in [
        ("n", "1.234", "\"1.234,5\"", "1.5", "--decimal-mark"),
        ("day", "01.03.2024", "03/25/2024", "25.03.2024", "--date-order"),
    ] {
        let start = format!("{column}\n{}", format!("{ambiguous}\n").repeat(8192));
        let load = ["load", "t", "t.csv", "--rejects", "bad.jsonl", "--delimiter", ","];
        sandbox.write("t.csv", format!("{start}{refuting}\n"));
        let found = sandbox.error(&load);
        assert!(found.contains("line 8194") && found.contains(flag), "{found}");
        assert_eq!(sandbox.sql(&format!("SELECT count({column}) FROM t")), "0");

        sandbox.write("t.csv", format!("{start}{confirming}\n{refuting}\n"));
        assert!(sandbox.run(&load).stderr.contains("rejected: 1 row"));
    }
}

#[test]
fn rejects_go_to_a_file_when_asked() {
    let sandbox = with_table();
    sandbox.write("t.csv", "id,name,price\n1,a,1\nx,b,2\n3,c\n4,d,4\n");
    assert!(sandbox.run(&["load", "t", "t.csv", "--rejects", "bad.jsonl"]).stderr.contains("rejected: 2 rows"));

    assert_eq!(sandbox.sql("SELECT id FROM t ORDER BY id"), "1\n4");
    let record = json!({"id": "x", "name": "b", "price": "2"});
    assert_eq!(
        json_lines(&std::fs::read_to_string(sandbox.path("bad.jsonl")).unwrap()),
        [
            json!({"file": "t.csv", "line": 3, "column": "id", "error": "'x' is not a valid int", "record": record}),
            json!({"file": "t.csv", "line": 4, "column": null, "error": "the row has 2 fields where 3 are expected",
                "record": ["3", "c"]}),
        ]
    );
}

#[test]
#[ignore = "needs script, of util-linux: `make test` runs it"]
fn a_terminal_shows_progress() {
    let sandbox = with_table();
    sandbox.write("t.csv", "id\n1\n");
    assert!(sandbox.pipe(&mut sandbox.terminal("load t t.csv"), b"").contains("of 5 B"));
    assert!(!sandbox.run(&["load", "t", "t.csv"]).stderr.contains("of 5 B"));
}

/// The Parquet writer takes a column in runs of about a thousand values, so the rows here, and one long array, span
/// many runs.
#[test]
fn a_parquet_table_keeps_many_nested_rows() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t (id int, name string, de decimal(9,2), a array<struct<x:int,y:string>>) STORED AS PARQUET",
    );
    let row = |id: usize| {
        let items = (0..if id == 7 { 3000 } else { id % 4 }).map(|x| json!({"x": x, "y": format!("{id}")}));
        let name = (id % 3 < 2).then(|| "n".repeat(id % 9));
        let items = (id % 5 < 4).then(|| Vec::from_iter(items));
        json!({"id": id, "name": name, "de": format!("-{id}.25"), "a": items})
    };
    let rows = Vec::from_iter((0..20_000).map(row));
    sandbox.write("rows.jsonl", String::from_iter(rows.iter().map(|row| format!("{row}\n"))));
    sandbox.ok(&["load", "t", "rows.jsonl"]);
    assert!(sandbox.scan(&["t"]) == sorted(rows));
}

#[test]
fn a_bad_element_rejects_only_the_row_that_holds_it() {
    let sandbox = Sandbox::new();
    sandbox
        .sql("CREATE TABLE wide (a array<bigint>, m map<int,bigint>); CREATE TABLE t (a array<int>, m map<int,int>)");
    let rows = [(1, 1), (3_000_000_000_i64, 2), (3, 3), (4, 4_000_000_000_i64), (5, 5)];
    let rows = rows.map(|(element, value)| json!({"a": [element], "m": {"0": value}}));
    sandbox.write("wide.jsonl", String::from_iter(rows.iter().map(|row| format!("{row}\n"))));
    sandbox.ok(&["load", "wide", "wide.jsonl"]);
    sandbox.ok(&["scan", "wide", "-o", "wide.parquet"]);

    assert!(sandbox.error(&["load", "t", "wide.parquet"]).contains("row 2, column a"));
    sandbox.ok(&["load", "t", "wide.parquet", "--rejects", "bad.jsonl"]);
    assert_eq!(sandbox.scan(&["t"]), [0, 2, 4].map(|index| rows[index].clone()));
}

#[test]
fn rows_of_spaces_come_back_from_csv() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE s (a string, b string); CREATE TABLE t LIKE s; INSERT INTO s VALUES (' ', NULL), ('\\t', ' ')",
    );
    sandbox.ok(&["scan", "s", "-o", "s.csv"]);
    sandbox.ok(&["load", "t", "s.csv"]);
    assert_eq!(sandbox.scan(&["t"]), [json!({"a": " ", "b": null}), json!({"a": "\t", "b": " "})]);
}

#[test]
fn a_double_of_very_many_digits_is_rounded() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (d double)");
    sandbox.write("t.csv", format!("d\n0.{}\n", "1".repeat(70_000)));
    sandbox.ok(&["load", "t", "t.csv"]);
    assert_eq!(sandbox.scan(&["t"]), [json!({"d": 1.0 / 9.0})]);
}

#[test]
fn a_union_has_one_tag_of_its_type() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (u uniontype<int,string>)");
    let good = [json!({"u": {"0": 7}}), json!({"u": {"1": "x"}}), json!({"u": {"1": null}}), json!({"u": null})];
    let bad = [json!({"2": 1}), json!({"-1": 1}), json!({"0": 1, "1": "x"}), json!({}), json!({"0": "x"}), json!(7)];
    let rows = good.iter().cloned().chain(bad.iter().map(|value| json!({"u": value})));
    sandbox.write("t.jsonl", String::from_iter(rows.map(|row| format!("{row}\n"))));

    sandbox.ok(&["load", "t", "t.jsonl", "--rejects", "bad.jsonl"]);
    assert_eq!(sandbox.scan(&["t"]), sorted(good.to_vec()));
    assert_eq!(std::fs::read_to_string(sandbox.path("bad.jsonl")).unwrap().lines().count(), bad.len());
}

#[test]
fn a_nested_value_that_cannot_be_stored_is_rejected_with_its_line() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (m map<int,array<struct<at:timestamp>>>)");
    let good = json!({"m": {"1": [{"at": "2020-01-01 00:00:00"}, null], "2": []}});
    let bad =
        [json!({"m": {"1": [], "2": [null, {"at": "1969-12-31 23:59:59.5"}]}}), json!({"m": {"1": [], "01": []}})];
    sandbox.write("t.jsonl", format!("{good}\n{}\n{good}\n{}\n", bad[0], bad[1]));

    sandbox.ok(&["load", "t", "t.jsonl", "--rejects", "bad.jsonl"]);
    assert_eq!(sandbox.scan(&["t"]), [good.clone(), good]);
    let rejects = json_lines(&std::fs::read_to_string(sandbox.path("bad.jsonl")).unwrap());
    assert_eq!(
        Value::from_iter(rejects.iter().map(|reject| json!([reject["line"], reject["error"]]))),
        json!([
            [2, "ORC cannot store a fraction of the last second of 1969"],
            [4, "a map has two keys of the same value"]
        ])
    );
}

#[test]
fn a_directory_and_a_pattern_stand_for_their_visible_files_whatever_their_codecs() {
    let sandbox = Sandbox::new();
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    std::io::Write::write_all(&mut bzip2, b"id\n3\n").unwrap();
    sandbox.write("in/a.csv", "id\n1\n");
    sandbox.write("in/b.csv.zst", zstd::encode_all(&b"id\n2\n"[..], 0).unwrap());
    sandbox.write("in/c.csv.bz2", bzip2.finish().unwrap());
    sandbox.write("in/_SUCCESS", "id\n9\n");
    sandbox.ok(&["load", "t", "in", "--create"]);
    assert_eq!(sandbox.sql("SELECT id FROM t ORDER BY id"), "1\n2\n3");
    assert_eq!(sandbox.sql("SELECT id FROM 'in/*.csv.*' ORDER BY id"), "2\n3");
    assert!(sandbox.error(&["load", "t", "in/*.tsv"]).contains("no file matches"));
    sandbox.write("in/day=1/d.csv", "id\n4\n");
    assert!(sandbox.error(&["load", "t", "in"]).contains("a subdirectory is not read"));
}
