//! The directories that a transaction's statements have written, and how they get their visible names.
//!
//! A delta is renamed into its partition when its statement finishes. An overwritten partition is kept in a hidden
//! directory, which holds the deltas since the overwrite, and becomes one base just before the commit. A base cannot be
//! published earlier: Hive 3 can take an aborted base for the table's contents, and a base hides the later deltas of
//! the same write id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hive_acid_common::{Error, Result, blocking};
use hive_acid_metastore::{AddedFiles, Dialect, Metastore, Partition, TableName, TableWrite};
use hive_acid_storage::{Entry, Location, Scratch, Storage};

use crate::api::Transaction;
use crate::api::snapshot::locate;
use crate::catalog::replication::checksums;
use crate::commit::plain::StagedStatement;
use crate::layout::names::{DirectoryKind, DirectoryName, staging_directory};
use crate::table::{AcidFormat, canonical_partition, file_format, reads_alike, write_options};
use crate::txn::TableView;
use crate::write::{
    Deleted, Effect, Staged, Target, WriteResult, check_appears_whole, check_partition, existing_names, fold, publish,
};

/// What a transaction has written to one table. Dropping this removes the directories.
#[derive(Debug, Default)]
pub(crate) struct Written {
    /// How many statement ids have been taken.
    pub statements: u32,
    /// The partitions that have been written, by their names in the Metastore.
    pub partitions: BTreeMap<String, WrittenPartition>,
    /// How many rows have been inserted into each partition and bucket. In ACID v1, row ids continue from there.
    pub inserted: BTreeMap<Target, u64>,
    /// The row ids that each finished statement has deleted.
    pub deleted: Vec<Arc<Deleted>>,
    /// In a table that is not transactional, the finished statements, whose files stay hidden until the commit.
    pub plain: Vec<StagedStatement>,
}

/// What a transaction has written to one partition.
#[derive(Debug)]
pub(crate) struct WrittenPartition {
    location: Location,
    /// The directories that have their final names. They are removed unless the transaction commits, because the
    /// Metastore may forget an aborted transaction, whose files would then count as committed.
    pub visible: Vec<Scratch>,
    /// The hidden directory that stands in for the partition, if the transaction has overwritten it.
    pub replacement: Option<Scratch>,
    /// The files of a streaming batch that the transaction has appended to. Other transactions have rows in them too,
    /// so they are never removed.
    pub appended: Vec<Location>,
    /// Whether the transaction has deleted rows that it had inserted itself.
    deletes_inserted_rows: bool,
}

/// How much a transaction has written to one table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// The number of partitions written. An unpartitioned table counts as one.
    pub partitions: u64,
    /// The number of files written.
    pub files: u64,
    /// The total size of those files, in bytes.
    pub bytes: u64,
}

/// Lists the directories that the transaction has written in `table`, including hidden replacements, and adds up their
/// files.
pub(crate) async fn footprint(transaction: &Transaction, table: &TableName) -> Result<Footprint> {
    let partitions =
        Vec::from_iter(transaction.written.get(table).iter().flat_map(|written| written.partitions.values()));
    let directories = partitions.iter().flat_map(|partition| partition.visible.iter().chain(&partition.replacement));
    let directories: Vec<Location> = directories.map(|directory| directory.location().clone()).collect();
    let storage = transaction.warehouse.storage.clone();
    let partitions = partitions.len() as u64;
    let list = move |directory: Location| storage.visible_files(storage.list(&directory)?);
    let files =
        blocking::map(directories, transaction.warehouse.storage.execution().listing_threads(), list).await?.concat();
    Ok(Footprint { partitions, files: files.len() as u64, bytes: files.iter().map(|file| file.length).sum() })
}

/// Makes a finished statement's directories part of the transaction.
///
/// The partitions are recorded and the transaction is confirmed before any directory gets a visible name, so that the
/// Metastore cannot forget the write if it aborts. Each partition is then checked for conflicts, and each directory is
/// renamed into its partition, or into the partition's hidden replacement.
pub(crate) async fn add_statement(
    transaction: &mut Transaction,
    write: &TableWrite,
    result: WriteResult,
    deleted: Deleted,
    staging: Scratch,
    overwrites: bool,
) -> Result<()> {
    let table = transaction.txn.table(&write.table)?.clone();
    let partitions = register_partitions(transaction, &table, write, &result.directories, overwrites).await?;
    transaction.txn.confirm().await?;

    // If the rest fails or is cancelled midway, everything that was written to this table is removed, and the
    // transaction stays broken, so that it cannot commit without those rows.
    let was_broken = std::mem::replace(&mut transaction.broken, true);
    let mut written = transaction.written.remove(&write.table).unwrap_or_default();
    let storage = transaction.warehouse.storage.clone();
    let name = write.table.clone();
    let write = write.clone();
    let place = move || {
        let is_v1 = table.spec.acid == Some(AcidFormat::V1);
        let mut replaced = BTreeSet::new();
        for (number, (staged, partition)) in result.directories.iter().zip(partitions).enumerate() {
            let effect = match staged.has_new_rows {
                _ if overwrites => Effect::Replaces,
                true => Effect::Adds,
                false => Effect::Changes,
            };
            check_partition(&storage, &partition.location, &table, write.write_id, effect)?;
            let statements = written.statements;
            let destination = written.partition(partition);
            if overwrites && !table.spec.overwrites_by_deleting && replaced.insert(&staged.partition) {
                let name = staging_directory(write.txn, format_args!("{statements}_partition_{number}"));
                destination.replacement = Some(Scratch::new(&storage, table.definition.directory()?.join(name)));
                // The overwrite also replaces what earlier statements of this transaction wrote here.
                destination.visible.clear();
            }
            let mut deletes = deleted.range((staged.partition.clone(), 0)..=(staged.partition.clone(), u32::MAX));
            destination.deletes_inserted_rows |= !is_v1 && deletes.any(|(_, rows)| rows.has_write(write.write_id));
            match &destination.replacement {
                Some(hidden) => publish(&storage, &staged.location, hidden.location(), staged.name)?.keep(),
                None => {
                    destination.visible.push(publish(&storage, &staged.location, &destination.location, staged.name)?)
                }
            }
        }
        result.inserted.into_iter().for_each(|(target, rows)| *written.inserted.entry(target).or_default() += rows);
        written.deleted.push(Arc::new(deleted));
        drop(staging);
        Ok(written)
    };
    transaction.written.insert(name, blocking::run(place).await?);
    transaction.broken = was_broken;
    Ok(())
}

/// Records the partitions of `staged` as written, creates those that are missing, and returns the partition of each
/// staged directory.
///
/// The record (`add_dynamic_partitions`) is what the Metastore's conflict check, Hive's initiator and the cleanup of
/// aborted writes go by. New rows are refused for a partition whose format or buckets differ from its table's.
pub(crate) async fn register_partitions(
    transaction: &Transaction,
    table: &TableView,
    write: &TableWrite,
    staged: &[Staged],
    overwrites: bool,
) -> Result<Vec<Partition>> {
    let client = &transaction.warehouse.client;
    let definition = &table.definition;
    let mut names = vec![String::new(); staged.len()];
    if definition.is_partitioned() && !staged.is_empty() {
        let write = write.clone();
        let table = table.clone();
        let staged = staged.to_vec();
        let register = move |metastore: &mut dyn Metastore| {
            let existing = metastore.partition_names(&write.table)?;
            let names = existing_names(&table.spec.partition_columns, &existing, &staged, overwrites)?;
            let mut written = Vec::from_iter(names.iter().cloned().collect::<BTreeSet<_>>());
            written.iter().try_for_each(|name| check_locked(&table, name))?;
            if write.is_transactional() {
                metastore.record_partitions(&write, &written)?;
            }
            written.retain(|name| existing.binary_search(name).is_err());
            metastore.add_partitions(&table.definition, &written).map(|()| names)
        };
        names = client.call(register).await?;
    }
    let found =
        locate(client, definition, names.iter().cloned().collect::<BTreeSet<_>>().into_iter().collect()).await?;
    let found: BTreeMap<_, _> = found.iter().map(|partition| (&partition.name, partition)).collect();
    let format = file_format(&definition.format, definition);
    let partition = |(name, staged): (&String, &Staged)| match found.get(name) {
        None => Err(Error::failed(format_args!("the Metastore gave partition {name} another name"))),
        Some(existing)
            if staged.has_new_rows && !(existing.has_table_buckets && reads_alike(&existing.format, &format)) =>
        {
            Err(Error::unsupported(format_args!("adding rows to {name}, whose format or buckets are not its table's,")))
        }
        Some(&existing) => Ok(existing.clone()),
    };
    names.iter().zip(staged).map(partition).collect()
}

/// Fails unless the transaction has locked the partition for its write.
fn check_locked(table: &TableView, partition: &str) -> Result<()> {
    let Some(locked) = table.written.as_ref().filter(|locked| !locked.contains(partition)) else { return Ok(()) };
    let name = &table.definition.name;
    Err(match locked.contains(&canonical_partition(&table.spec.partition_columns, partition)?) {
        true => Error::conflict(format_args!("partition {partition} of {name} was added after the table was locked")),
        false => Error::invalid(format_args!("the transaction did not declare that it writes {partition} of {name}")),
    })
}

impl Written {
    /// Returns the record of a partition, which is created at the first write to it.
    pub fn partition(&mut self, Partition { name, location, .. }: Partition) -> &mut WrittenPartition {
        let visible = Vec::new();
        let appended = Vec::new();
        self.partitions.entry(name).or_insert(WrittenPartition {
            location,
            visible,
            replacement: None,
            appended,
            deletes_inserted_rows: false,
        })
    }

    /// Gives every partition the directories that Hive may see after the commit.
    ///
    /// An overwritten partition becomes one base. Where the transaction has deleted rows that it had inserted, its
    /// deltas become one delta without those rows. Its delete deltas stay, since they may also name older rows.
    pub fn finalize(
        &mut self,
        storage: &Storage,
        table: &TableView,
        write: &TableWrite,
        dialect: &Dialect,
    ) -> Result<()> {
        let options = write_options(&table.definition, &table.spec)?;
        for (number, partition) in self.partitions.values_mut().enumerate() {
            let name = staging_directory(write.txn, format_args!("folded_{number}"));
            let folded = table.definition.directory()?.join(name);
            let fold = |parts| {
                let scratch = Scratch::new(storage, folded.clone());
                fold(storage, parts, &folded, &table.spec, &options).map(|()| scratch)
            };
            if let Some(replacement) = partition.replacement.take() {
                let parts = storage.list(replacement.location())?;
                let whole = match parts.as_slice() {
                    [only] => Scratch::new(storage, only.location.clone()),
                    _ => fold(parts)?,
                };
                check_partition(storage, &partition.location, table, write.write_id, Effect::Replaces)?;
                if dialect.may_read_aborted_base {
                    check_appears_whole(storage, whole.location(), "an overwrite")?;
                }
                partition.visible.push(publish(
                    storage,
                    whole.location(),
                    &partition.location,
                    DirectoryName::base(write.write_id),
                )?);
            } else if partition.deletes_inserted_rows {
                // After a minor compaction of this write alone, Hive 4 would skip its delete events, and show the
                // deleted rows again.
                let is_ours = |entry: &Entry| partition.visible.iter().any(|ours| *ours.location() == entry.location);
                let parts: Vec<Entry> = storage.list(&partition.location)?.into_iter().filter(is_ours).collect();
                let delta_name = |entry: &Entry| {
                    DirectoryName::parse(&entry.name).ok()?.filter(|name| name.kind == DirectoryKind::Delta)
                };
                let Some(first) = parts.iter().find_map(delta_name) else { continue };
                let whole = fold(parts.clone())?;
                parts
                    .iter()
                    .filter(|part| delta_name(part).is_some())
                    .try_for_each(|part| storage.remove(&part.location))?;
                partition.visible.push(publish(storage, whole.location(), &partition.location, first)?);
            }
        }
        Ok(())
    }

    /// Lists the files that the transaction has added to each partition, for the Metastore's listeners.
    pub fn added_files(&self, storage: &Storage, with_checksums: bool) -> Result<Vec<AddedFiles>> {
        let of_partition = |(name, partition): (&String, &WrittenPartition)| {
            let directories: BTreeSet<&Location> = partition.visible.iter().map(Scratch::location).collect();
            let entries =
                directories.iter().map(|directory| storage.list_if_there(directory)).collect::<Result<Vec<_>>>()?;
            let files = storage.visible_files(entries.into_iter().flatten().flatten().collect())?;
            let replaces = directories
                .iter()
                .any(|directory| directory.as_str().rsplit('/').next().is_some_and(|name| name.starts_with("base_")));
            let mut files = Vec::from_iter(files.into_iter().map(|file| file.location));
            // A file that a streaming writer has open has no checksum yet.
            let checksums = if with_checksums { checksums(storage, &files) } else { Vec::new() };
            files.extend(partition.appended.clone());
            Ok(AddedFiles { partition: name.clone(), replaces, files, checksums })
        };
        self.partitions.iter().map(of_partition).collect()
    }
}
