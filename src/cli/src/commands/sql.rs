use std::io::IsTerminal;

use hive_acid::{Error, ErrorKind, Result};
use hive_acid_sql::{Outcome, Session, split_script};

use super::report;
use crate::args::{Sql, misuse};
use crate::context::Context;
use crate::log;
use crate::print::{Printer, off_thread};

pub async fn run(arguments: Sql, context: &Context) -> Result<()> {
    let printer = Printer::new(&arguments.output, None);
    let script = match (arguments.script, arguments.file) {
        (Some(script), _) => script,
        (None, Some(path)) => {
            off_thread(move || std::fs::read_to_string(&path).map_err(|error| Error::from(error).at(path.display())))
                .await?
        }
        (None, None) if std::io::stdin().is_terminal() => {
            misuse("give statements, -f FILE, or a script on standard input")
        }
        (None, None) => off_thread(|| Ok(std::io::read_to_string(std::io::stdin())?)).await?,
    };
    let statements = split_script(&script, &arguments.hivevar)?;
    let warehouse = context.warehouse().await?;
    let mut session =
        Session::new(warehouse.clone()).dry_run(arguments.dry_run).max_affected_rows(arguments.max_affected_rows);

    let mut has_printed = false;
    for statement in &statements {
        let run = async {
            match session.execute(statement).await? {
                Outcome::Rows(_) if has_printed && printer.holds_one_result() => {
                    Err(Error::new(ErrorKind::Invalid, "this format holds only one result"))
                }
                Outcome::Rows(rows) => {
                    has_printed = true;
                    printer.rows(rows.fields, rows.batches).await
                }
                Outcome::Changed(changed) => {
                    report::change(
                        &printer,
                        warehouse,
                        &changed.table,
                        changed.kind,
                        changed.rows,
                        changed.commit.as_ref(),
                    )
                    .await
                }
                Outcome::Compacted(table, done) => report::compactions(&printer, warehouse, &table, &done).await,
                Outcome::Done(summary) => {
                    log::line(summary);
                    Ok(())
                }
                _ => Ok(()),
            }
        };
        run.await.map_err(|error| if statements.len() > 1 { error.context(statement) } else { error })?;
    }
    Ok(())
}
