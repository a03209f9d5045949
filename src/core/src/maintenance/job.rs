//! The compaction of one partition, from taking its snapshot to verifying its output.
//!
//! A [`Survey`] is a partition's listing as a compactor sees it. A [`Job`] turns a survey into one task for each output
//! file, and runs the tasks of `merge` on threads or in other processes. The job's caller, a `Publisher`, then makes
//! the output visible.

use std::collections::HashMap;
use std::sync::Arc;

use hive_acid_common::blocking::{self, CancelOnDrop};
use hive_acid_common::{At, Error, ErrorKind, Result};
use hive_acid_metastore::{CompactionKind, Partition};
use hive_acid_storage::{Scratch, Storage};

use crate::api::{Snapshot, Table};
use crate::distributed::workers::Workers;
use crate::layout::names::{DirectoryName, staging_directory};
use crate::layout::select::{History, View};
use crate::maintenance::compact::{CompactOptions, Compaction};
use crate::maintenance::merge::attempt::{CompactedFile, CompactionOrder};
use crate::maintenance::merge::input::inputs;
use crate::maintenance::merge::verify::Verification;
use crate::maintenance::merge::worker::{CompactionTask, Written, create_output, output_disappeared};
use crate::maintenance::policy::{self, Backlog, DeltaSizes, Output};
use crate::maintenance::publish::{Publisher, publisher};
use crate::maintenance::tiers::without_large_deltas;
use crate::predicate::Predicate;
use crate::scan::current::list_current;
use crate::scan::listing::Listing;
use crate::scan::read::Reading;
use crate::table::{AcidFormat, write_options};
use crate::txn::Purpose;
use crate::write::check_one_file;

/// A partition as a compactor sees it.
#[derive(Clone)]
pub(crate) struct Survey {
    pub partition: Partition,
    /// The compactor's view, which ends below the lowest open write id.
    pub view: Arc<View>,
    /// The partition's directories under `view`. The listing is empty if a base that `view` cannot use may have let a
    /// cleaner remove some of them. In the embedded warehouse, it may lack obsolete directories.
    pub listing: Listing,
    pub backlog: Backlog,
    pub delta_sizes: DeltaSizes,
}

/// How many rows a compaction has written, and how many of them were in stripes that it copied.
#[derive(Clone, Copy)]
pub(crate) struct Counts {
    rows: u64,
    copied_rows: u64,
}

impl Survey {
    /// Lists and measures a partition under the compactor's view that corresponds to the view `reader`.
    pub fn new(storage: &Storage, partition: Partition, reader: &View, acid: Option<AcidFormat>) -> Result<Self> {
        let view = Arc::new(reader.for_compactor());
        // An overwrite above an open write has replaced everything below it, so nothing there is worth compacting.
        let listing =
            Some(list_current(storage, &partition, &view, acid)?).filter(|listing| listing.history == History::Whole);
        let mut listing = listing.unwrap_or_default();
        // The service goes by the age of the base, for which an object store keeps no time.
        let base = listing.base().map(|base| base.entry.name.clone());
        for directory in listing.directories.iter_mut().filter(|directory| Some(&directory.entry.name) == base.as_ref())
        {
            directory.entry.modified = storage.time_of(&directory.entry)?;
        }
        let delta_sizes = policy::delta_sizes(storage, &listing)?;
        let mut backlog = Backlog::measure(storage, &listing, &delta_sizes, &view)?;
        if partition.name.is_empty() && acid.is_some_and(|acid| !acid.is_hive_2()) {
            // All aborted writes of an unpartitioned table count, even those that left no directory. Hive 2 is the
            // exception, since its ids are those of the transactions on all tables.
            backlog.aborted = view.write_ids.aborted().count() as u64;
        }
        Ok(Self { partition, view, listing, backlog, delta_sizes })
    }

    /// Returns the directories that a compaction of this kind would write, or `None` if there is nothing to gain.
    pub fn output(&self, kind: CompactionKind, publisher: &dyn Publisher) -> Option<Output> {
        policy::output(kind, &self.listing, &self.view, !publisher.publishes_by_commit())
    }

    /// Returns the public description of a compaction of this partition. A dry run has no `counts`.
    pub fn describe(&self, kind: CompactionKind, output: &Output, counts: Option<Counts>) -> Compaction {
        let directories = output.directories.iter().map(ToString::to_string).collect();
        let (rows, copied_rows) = counts.map(|counts| (counts.rows, counts.copied_rows)).unzip();
        Compaction {
            partition: self.partition.name.clone(),
            kind,
            directories,
            replaced: output.replaced,
            rows,
            copied_rows,
        }
    }
}

/// Returns the name of each of the snapshot's partitions with its survey, or with the error that listing it gave.
pub(crate) async fn survey_snapshot(snapshot: &Snapshot) -> Result<Vec<(String, Result<Survey>)>> {
    let partitions = snapshot.partitions(&Predicate::default()).await?;
    let snapshot = snapshot.clone();
    let threads = snapshot.storage.execution().listing_threads();
    let survey = move |partition: Partition| {
        Ok((partition.name.clone(), Survey::new(&snapshot.storage, partition, &snapshot.view, snapshot.spec.acid)))
    };
    blocking::map(partitions, threads, survey).await
}

/// The compaction of one partition.
pub(crate) struct Job {
    /// The snapshot whose transaction and locks keep cleaners from removing the inputs.
    pub snapshot: Snapshot,
    pub survey: Survey,
    pub kind: CompactionKind,
    /// What the compaction writes, or `None` if there is nothing to gain.
    pub output: Option<Output>,
}

impl Job {
    /// Opens the compaction's transaction, lists the partition under its locks, and names the output.
    ///
    /// An earlier survey cannot be used, because no lock has protected its directories since it was made. Where the
    /// commit publishes the output, the names end in `_v` and the transaction's id.
    pub async fn start(table: &Table, partition: &str, kind: CompactionKind) -> Result<Self> {
        let publisher = publisher(&table.warehouse);
        let purpose = if publisher.publishes_by_commit() { Purpose::Compaction } else { Purpose::OpenEnded };
        let snapshot = table.snapshot_of(Some(vec![partition.to_owned()]), purpose).await?.for_rewrite();
        let missing = || Error::new(ErrorKind::NotFound, format_args!("{} has no partition {partition}", table.name()));
        let survey = survey_snapshot(&snapshot).await?.pop().ok_or_else(missing)?.1?;
        survey.partition.location.check_unlinked_below(table.definition.directory()?)?;
        let mut output = survey.output(kind, publisher);
        let txn = snapshot.txn_id()?;
        let names = output.iter_mut().flat_map(|output| &mut output.directories);
        names.for_each(|name| name.visibility = publisher.publishes_by_commit().then_some(txn));
        Ok(Self { snapshot, survey, kind, output })
    }

    /// Narrows a minor compaction to the deltas that [`without_large_deltas`] leaves. The output gets no `_v` suffix, so
    /// the compaction must be one that is published by renames.
    pub fn leaving_large_deltas(self, publisher: &dyn Publisher) -> Self {
        let Self { snapshot, survey, kind, .. } = self;
        let survey = without_large_deltas(survey);
        let output = survey.output(kind, publisher);
        Self { snapshot, survey, kind, output }
    }

    /// Writes the output and reads it back. Returns its directories and its row counts.
    ///
    /// Readers skip the directories: each has a hidden name, or a `_v` name whose transaction is still open. Dropping a
    /// directory's `Scratch` removes it, so a compaction that fails leaves nothing behind.
    pub async fn write(&self, output: &Output, options: &CompactOptions) -> Result<(Vec<Scratch>, Counts)> {
        let snapshot = self.snapshot.clone();
        let txn = self.snapshot.txn_id()?;
        let place = |name: &DirectoryName| {
            let name = name.visibility.map_or_else(|| staging_directory(txn, name), |_| name.to_string());
            Scratch::new(&snapshot.storage, self.survey.partition.location.join(name))
        };
        // The threads share the directories, so that a cancelled compaction removes them only after its last thread has
        // stopped writing.
        let directories = Arc::new(Vec::from_iter(output.directories.iter().map(place)));
        let survey = self.survey.clone();
        let kind = self.kind;
        let names = output.directories.clone();
        let shared = Arc::clone(&directories);
        let plan_snapshot = snapshot.clone();
        let tasks = blocking::run(move || plan(&plan_snapshot, survey, kind, &names, &shared)).await?;
        let written = match &options.workers {
            Some(workers) => self.send(tasks, workers, options.verification).await?,
            None => self.run(tasks, &directories, options.verification).await?,
        };
        let rows = written.iter().map(|file| file.tally.rows).sum();
        let counts = Counts { rows, copied_rows: written.iter().map(|file| file.copied_rows).sum() };
        let still_shared = || Error::failed("cannot publish the compaction: a thread is still writing its output");
        Ok((Arc::into_inner(directories).ok_or_else(still_shared)?, counts))
    }

    /// Runs the tasks in other processes.
    ///
    /// A task may be attempted several times, even at once. Each attempt therefore writes to a separate hidden
    /// directory, and only the file of the attempt that is reported is moved into the output.
    async fn send(
        &self,
        tasks: Vec<CompactionTask>,
        workers: &Workers,
        verification: Verification,
    ) -> Result<Vec<Written>> {
        let storage = &self.snapshot.storage;
        let name = staging_directory(self.snapshot.txn_id()?, "attempts");
        let attempts = Scratch::new(storage, self.survey.partition.location.join(name));
        let mut sent = Vec::new();
        for task in tasks {
            let target = task.file();
            let directory = attempts.location().clone();
            let task = CompactionTask { directory, ..task };
            let user = storage.user().map(str::to_owned);
            sent.push(async move {
                let order = CompactionOrder { task, verification, user };
                let file: CompactedFile = workers.run(&order).await?;
                let storage = storage.clone();
                blocking::run(move || storage.rename(&file.location, &target).map(|()| file.written)).await
            });
        }
        // Every task is awaited even if one fails, so that none writes after the directories have been removed.
        futures::future::join_all(sent).await.into_iter().collect()
    }

    /// Runs the tasks on threads of this process, and then verifies each file at the length that a listing gives it.
    ///
    /// The tasks stop between batches if this future is dropped, or if the snapshot has lost its transaction.
    async fn run(
        &self,
        tasks: Vec<CompactionTask>,
        directories: &Arc<Vec<Scratch>>,
        verification: Verification,
    ) -> Result<Vec<Written>> {
        let snapshot = self.snapshot.clone();
        let cancel = CancelOnDrop::default();
        let check_not_dropped = cancel.check();
        let cores = snapshot.storage.execution().cores();
        let checked_snapshot = snapshot.clone();
        let shared = Arc::clone(directories);
        let check_cancelled = Arc::new(move || {
            let _directories = &shared;
            check_not_dropped().and_then(|()| checked_snapshot.check())
        });
        let storage = snapshot.storage.clone();
        let check_while_writing = Arc::clone(&check_cancelled);
        let write = move |task: CompactionTask| Ok((task.write(&storage, &*check_while_writing)?, task));
        let written = blocking::map(tasks, cores, write).await?;

        let storage = snapshot.storage.clone();
        let locations = directories.iter().map(|directory| directory.location().clone()).collect();
        let listed = blocking::map(locations, 1, move |location| storage.list(&location)).await?;
        let lengths: HashMap<_, _> = listed.into_iter().flatten().map(|file| (file.location, file.length)).collect();
        let verify = move |(written, task): (Written, CompactionTask)| {
            let length = lengths.get(&task.file()).ok_or_else(|| output_disappeared(task.file()))?;
            task.verify(&snapshot.storage, *length, written.tally, verification, &*check_cancelled).map(|()| written)
        };
        blocking::map(written, cores, verify).await
    }
}

/// Creates the output's directories, and returns one task for each file that goes into them.
fn plan(
    snapshot: &Snapshot,
    Survey { partition, view, listing, .. }: Survey,
    kind: CompactionKind,
    names: &[DirectoryName],
    directories: &[Scratch],
) -> Result<Vec<CompactionTask>> {
    let Snapshot { storage, spec, .. } = snapshot;
    let options = write_options(snapshot.origin_table()?.1, spec)?;
    let reading = Arc::new(Reading::everything(Arc::clone(spec), view.write_ids.clone()));
    let inputs = inputs(storage, kind, listing, &view, &partition.format, &reading)?;
    // Only a name with a transaction's id hides a directory while its files appear one by one.
    if names.iter().any(|name| name.visibility.is_none()) && !storage.has_atomic_rename(&partition.location)? {
        check_one_file(inputs.len(), "a compaction").at(&partition.location)?;
    }
    let memory = storage.settings().write_memory / storage.execution().cores().min(inputs.len()).max(1);
    let mut tasks = Vec::new();
    for (&name, directory) in names.iter().zip(directories.iter().map(Scratch::location)) {
        create_output(storage, directory, name, spec.acid.unwrap_or(AcidFormat::V2))?;
        tasks.extend(inputs.range((name.kind, 0)..=(name.kind, u32::MAX)).map(|(&(_, bucket), input)| {
            CompactionTask {
                input: input.clone(),
                reading: Arc::clone(&reading),
                format: partition.format.clone(),
                options: options.clone(),
                name,
                directory: directory.clone(),
                bucket,
                memory,
            }
        }));
    }
    Ok(tasks)
}
