use futures::TryStreamExt;
use hive_acid::format::{InputFile, InputOptions};
use hive_acid::{Column, ErrorKind, Operation, Result, TableDefinition};
use hive_acid_sql::ChangeKind;

use super::report;
use crate::args::{Load, Mode};
use crate::context::Context;
use crate::log;
use crate::print::Printer;

pub async fn run(arguments: Load, context: &Context) -> Result<()> {
    let (printer, warehouse, name) =
        (Printer::new(&arguments.output, None), context.warehouse().await?, &arguments.table);
    let mut options = InputOptions::default();
    (options.delimiter, options.no_header, options.keep_bytes) =
        (arguments.delimiter, arguments.no_header, arguments.keep_bytes);
    let files: Vec<InputFile> = arguments.files.iter().map(|path| InputFile::new(path, &options)).collect();

    let table = match warehouse.table(name).await {
        Err(error) if error.kind() == ErrorKind::NotFound && arguments.create => {
            let columns: Vec<Column> = InputFile::infer_columns(files.clone())
                .await?
                .into_iter()
                .map(|field| Column::new(&field.name, field.ty))
                .collect();
            let listed =
                columns.iter().map(|column| format!("{} {}", column.name, column.ty)).collect::<Vec<_>>().join(", ");
            let table = warehouse.create_table(TableDefinition::new(name.clone(), columns)).await?;
            log::line(format_args!("created table {name} ({listed}) in {warehouse}"));
            table
        }
        found => found?,
    };

    let (operation, kind) = match arguments.mode {
        Mode::Append => (Operation::Insert, ChangeKind::Insert),
        Mode::Overwrite => (Operation::Overwrite, ChangeKind::Overwrite),
    };
    let fields = table.definition().fields();
    let mut transaction = warehouse.transaction().write(name, operation).begin().await?;
    let mut statement = transaction.statement(name).await?;
    for (file, path) in files.into_iter().zip(&arguments.files) {
        let (mut batches, mut warned) = (file.read(fields.clone()), false);
        while let Some(rows) = batches.try_next().await? {
            statement.insert(&rows).await.map_err(|error| error.at(path.display()))?;
            let lacking: Vec<&str> = fields
                .iter()
                .map(|field| field.name.as_str())
                .filter(|name| rows.column_by_name(name).is_none())
                .collect();
            if !lacking.is_empty() && !std::mem::replace(&mut warned, true) {
                tracing::warn!(
                    "{}: it has no column {}, so its rows get null there",
                    path.display(),
                    lacking.join(", ")
                );
            }
        }
    }
    let changes = statement.finish().await?;
    let commit = transaction.commit().await?;
    report::change(&printer, warehouse, name, kind, changes.inserted, Some(&commit)).await
}
