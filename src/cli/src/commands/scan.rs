use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use hive_acid::{Field, Predicate, ROW_ID_COLUMN, Result};
use hive_acid_sql::RowFilter;

use crate::args::Scan;
use crate::context::Context;
use crate::print::Printer;

pub async fn run(arguments: Scan, context: &Context) -> Result<()> {
    let printer = Printer::new(&arguments.output, arguments.file);
    let compile = async |fields: &[Field]| match &arguments.condition {
        Some(condition) => RowFilter::new(condition, fields).await.map(Some).map_err(|error| error.context("--where")),
        None => Ok(None),
    };
    let predicate = |filter: &Option<RowFilter>| {
        filter.as_ref().map_or_else(Predicate::default, |filter| filter.predicate().clone())
    };
    let snapshot = context
        .snapshot(arguments.target, arguments.description, async |fields| Ok(predicate(&compile(fields).await?)))
        .await?;
    let filter = compile(&snapshot.fields()).await?;

    let mut shown = arguments.columns.map_or_else(
        || snapshot.fields().into_iter().map(|field| field.name).collect(),
        |columns| columns.iter().map(|name| name.trim().to_lowercase()).collect::<Vec<_>>(),
    );
    if arguments.row_ids && !shown.iter().any(|name| name == ROW_ID_COLUMN) {
        shown.push(ROW_ID_COLUMN.to_owned());
    }
    let scan = snapshot
        .scan()
        .form(printer.form())
        .prune(predicate(&filter))
        .base_only(arguments.read_optimized)
        .ordered(true);
    let fields = scan.clone().columns(&shown).fields()?;
    let scan = scan.columns(shown.iter().map(String::as_str).chain(filter.iter().flat_map(RowFilter::columns)));

    let positions: Vec<usize> = (0..shown.len()).collect();
    let passing = |rows: RecordBatch| {
        Ok(filter.as_ref().map_or_else(|| Ok(rows.clone()), |filter| filter.apply(&rows))?.project(&positions)?)
    };
    let batches = scan.stream().map(|rows| rows.and_then(passing));
    let limited = stream::try_unfold((batches, arguments.limit.unwrap_or(usize::MAX)), async |(mut batches, left)| {
        let rows = if left == 0 { None } else { batches.try_next().await? };
        Ok(rows.map(|rows| (rows.slice(0, rows.num_rows().min(left)), (batches, left.saturating_sub(rows.num_rows())))))
    });
    printer.rows(fields, limited.boxed()).await?;
    snapshot.close().await
}
