//! What commands that write say afterwards.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use hive_acid::{Commit, Compaction, Result, TableName, Warehouse};
use hive_acid_sql::ChangeKind;

use crate::log::{self, count};
use crate::print::Printer;

pub fn texts(values: impl IntoIterator<Item = impl ToString>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>()))
}

pub fn numbers(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values))
}

/// A dry run has no commit.
pub async fn change(
    printer: &Printer,
    warehouse: &Warehouse,
    table: &TableName,
    kind: ChangeKind,
    rows: u64,
    commit: Option<&Commit>,
) -> Result<()> {
    let (verb, done, joint) = match kind {
        ChangeKind::Overwrite => ("overwrite", "wrote", "over"),
        ChangeKind::Update => ("update", "updated", "of"),
        ChangeKind::Delete => ("delete", "deleted", "from"),
        _ => ("insert", "inserted", "into"),
    };
    let what = format!("{} {joint} {table} in {warehouse}", count(rows, "row"));
    let (txn, write_id) = commit.map_or((None, None), |commit| (commit.txn, commit.write_ids.get(table).copied()));
    match write_id {
        Some(write_id) => log::line(format_args!("{done} {what} (write id {write_id})")),
        None => log::line(format_args!("would {} {what}", verb.trim_start_matches("over"))),
    }
    let rows = numbers([Some(rows as i64)]);
    let result = [
        ("table", texts([table])),
        ("operation", texts([verb])),
        ("rows", rows),
        ("txn", numbers([txn])),
        ("write_id", numbers([write_id])),
    ];
    // The change stands, and an exit status that said otherwise would get it repeated.
    if let Err(error) = printer.report(result).await {
        tracing::warn!("the counts were not printed: {error}");
    }
    Ok(())
}

pub async fn compactions(
    printer: &Printer,
    warehouse: &Warehouse,
    table: &TableName,
    done: &[Compaction],
) -> Result<()> {
    if done.is_empty() {
        log::line(format_args!("nothing to compact in {table}"));
    }
    for Compaction { partition, output, rows, .. } in done {
        let what =
            format!("{table}{}{partition} in {warehouse} into {output}", if partition.is_empty() { "" } else { "/" });
        log::line(rows.map_or_else(
            || format!("would compact {what}"),
            |rows| format!("compacted {what} ({})", count(rows, "row")),
        ));
    }
    let result = [
        ("table", texts(done.iter().map(|_| table))),
        ("partition", texts(done.iter().map(|compaction| &compaction.partition))),
        ("output", texts(done.iter().map(|compaction| &compaction.output))),
        ("replaced", numbers(done.iter().map(|compaction| Some(compaction.replaced as i64)))),
        ("rows", numbers(done.iter().map(|compaction| compaction.rows.map(|rows| rows as i64)))),
    ];
    printer.report(result).await
}
