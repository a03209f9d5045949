//! Tests of tables and files with many columns. Their columns are found through indexes of names, which must give each
//! value to the right column, and the fields of a CSV row have a limit.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, sorted};

/// The binder makes an index only for a plan of more than 32 columns.
const WIDTH: usize = 40;

/// Joins one text for each of these column numbers with commas.
fn listed(columns: impl Iterator<Item = usize>, text: impl Fn(usize) -> String) -> String {
    columns.map(text).collect::<Vec<_>>().join(",")
}

/// Returns a row as `scan` prints it, from the value for each column number.
fn row(value: impl Fn(usize) -> usize) -> Value {
    Value::Object((0..WIDTH).map(|at| (format!("c_{at}"), json!(value(at)))).collect())
}

#[test]
fn each_value_of_a_wide_table_reaches_its_column() {
    let sandbox = Sandbox::new();
    let columns = listed(0..WIDTH, |at| format!("c_{at} int"));
    sandbox.sql(&format!("CREATE TABLE s ({columns}); CREATE TABLE t ({columns})"));
    let header = listed((0..WIDTH).rev(), |at| format!("C {at}"));
    let [first, second] = [100, 200].map(|start| listed((0..WIDTH).rev(), |at| (start + at).to_string()));
    sandbox.write("s.csv", format!("{header}\n{first}\n{second}\n"));
    sandbox.ok(&["load", "s", "s.csv"]);

    let sums = listed(2..WIDTH, |at| format!("c_{at} = t.c_{at} + s.c_{at}"));
    let names = listed((0..WIDTH).rev(), |at| format!("c_{at}"));
    let values = listed(0..WIDTH, |at| format!("s.c_{at}"));
    sandbox.sql(&format!(
        "INSERT INTO t SELECT * FROM s WHERE c_0 = 100;
         UPDATE t SET c_1 = c_39;
         MERGE INTO t USING s ON t.c_0 = s.c_0
         WHEN MATCHED THEN UPDATE SET {sums}
         WHEN NOT MATCHED THEN INSERT ({names}) VALUES ({values})"
    ));
    let updated = row(|at| match at {
        0 => 100,
        1 => 139,
        _ => 2 * (100 + at),
    });
    assert_eq!(sandbox.scan(&["t"]), sorted(vec![updated, row(|at| 239 - at)]));
}

#[test]
fn a_csv_row_may_have_100_000_fields_and_no_more() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (id int, name string)");
    // The blank lines keep the long row out of the sample in which the header is sought.
    let file = |fields: usize| format!("id,name{}1,a{}\n", "\n".repeat(50), ",".repeat(fields - 2));
    sandbox.write("most.csv", file(100_000));
    sandbox.ok(&["load", "t", "most.csv"]);
    sandbox.write("more.csv", file(100_001));
    assert_eq!(
        sandbox.error(&["load", "t", "more.csv", "--rejects", "rejects.jsonl"]),
        "more.csv: line 51: the row has more than 100000 fields, which is the limit"
    );
    assert_eq!(sandbox.scan(&["t"]), [json!({"id": 1, "name": "a"})]);
}
