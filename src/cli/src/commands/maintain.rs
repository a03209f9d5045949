//! The commands about a table's directories.

use hive_acid::{Bucketing, CleanOptions, CompactOptions, Predicate, Result};

use super::report::{self, numbers, texts};
use crate::args::{Clean, Columns, Compact, Inspect, Register, Target};
use crate::context::{Context, directory};
use crate::log;
use crate::print::Printer;

pub async fn register(arguments: Register, context: &Context) -> Result<()> {
    let (printer, directory) =
        (Printer::new(&arguments.output, None), directory(arguments.directory, arguments.description));
    let columns = arguments.clustered_by.iter().map(|name| name.trim().to_lowercase()).collect();
    let (warehouse, location) = (context.warehouse().await?, directory.location.clone());
    let table = warehouse
        .register(&arguments.table, directory, arguments.buckets.map(|count| Bucketing { columns, count }))
        .await?;
    log::line(format_args!("registered {location} as {} ({}) in {warehouse}", table.name(), table.acid_format()));
    printer
        .report([
            ("table", texts([table.name()])),
            ("location", texts([location])),
            ("format", texts([table.acid_format()])),
        ])
        .await
}

pub async fn compact(arguments: Compact, context: &Context) -> Result<()> {
    let (printer, warehouse) = (Printer::new(&arguments.output, None), context.warehouse().await?);
    let mut options = CompactOptions::default();
    (options.partition, options.dry_run) = (arguments.partition, arguments.dry_run);
    let done = warehouse.table(&arguments.table).await?.compact_major(&options).await?;
    report::compactions(&printer, warehouse, &arguments.table, &done).await
}

pub async fn clean(arguments: Clean, context: &Context) -> Result<()> {
    let (printer, name) = (Printer::new(&arguments.output, None), &arguments.table);
    let mut options = CleanOptions::default();
    (options.retain, options.dry_run) = (arguments.retain, arguments.dry_run);
    let removed = context.warehouse().await?.table(name).await?.clean(&options).await?;
    if removed.is_empty() {
        log::line(format_args!("nothing to clean in {name}"));
    }
    for removal in &removed {
        log::line(format_args!(
            "{} {} ({})",
            if arguments.dry_run { "would remove" } else { "removed" },
            removal.location,
            removal.reason
        ));
    }
    let (locations, reasons) =
        (removed.iter().map(|removal| &removal.location), removed.iter().map(|removal| removal.reason));
    printer
        .report([
            ("table", texts(removed.iter().map(|_| name))),
            ("location", texts(locations)),
            ("reason", texts(reasons)),
        ])
        .await
}

pub async fn inspect(mut arguments: Inspect, context: &Context) -> Result<()> {
    let printer = Printer::new(&arguments.output, None);
    if let Target::Directory(_) = arguments.target {
        // Finding the columns would read files, which may be the damaged ones.
        arguments.description.schema = Some(Columns(Vec::new()));
    }
    let snapshot =
        context.snapshot(arguments.target, arguments.description, async |_| Ok(Predicate::default())).await?;
    let (found, write_ids) = (snapshot.inspect().await?, snapshot.write_ids().clone());
    snapshot.close().await?;
    log::line(format_args!("snapshot {write_ids}"));
    let columns = [
        ("partition", texts(found.iter().map(|directory| &directory.partition))),
        ("name", texts(found.iter().map(|directory| &directory.name))),
        ("state", texts(found.iter().map(|directory| directory.state))),
        ("files", numbers(found.iter().map(|directory| Some(directory.files as i64)))),
        ("bytes", numbers(found.iter().map(|directory| Some(directory.bytes as i64)))),
    ];
    printer.columns(columns).await
}
