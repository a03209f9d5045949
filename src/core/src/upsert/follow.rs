//! Keeps the index of keys equal to a table that anyone may write to and compact.
//!
//! The index learns only from committed files, even about this process's writes, so an abort needs no undoing. Before
//! each look-up, the new deltas and delete deltas of the partitions are applied. A compaction keeps the row ids, so it
//! needs no change to the index. If a compaction may have absorbed writes that were not applied, the partition's
//! checksum is compared with the index's, and the partition is read again if they differ.

use std::collections::HashMap;

use hive_acid_common::blocking::each_item;
use hive_acid_common::{ErrorKind, Result};
use hive_acid_metastore::{Partition, ValidIds};

use super::index::{KeyIndex, digest};
use super::{Keys, Pending};
use crate::changes::{ReadDirectories, Window};
use crate::events::{DELETE, Events};
use crate::layout::names::{DirectoryKind, DirectoryName};
use crate::scan::current::list_current;
use crate::scan::files::PartitionFiles;
use crate::scan::listing::Listing;
use crate::scan::plan::Planner;
use crate::table::AcidFormat;

/// A partition is dropped from the index once this many look-ups in a row have not needed it.
const IDLE_ROUNDS: u64 = 1000;

/// The state of a partition as the index has it.
struct Followed {
    /// The number under which the index holds the partition's rows.
    number: i64,
    /// The writes that have been applied.
    write_ids: ValidIds,
    /// The directories that were live when the index last caught up.
    read_directories: ReadDirectories,
    base: Option<DirectoryName>,
    /// The look-up that last needed the partition.
    round: u64,
}

/// An index of keys, and how far it has followed each partition.
pub struct Follower {
    index: KeyIndex,
    keys: Keys,
    partitions: HashMap<String, Followed>,
    /// The last partition number that was given out. Numbers are never reused.
    last_number: i64,
    /// How many look-ups there have been.
    round: u64,
}

impl Follower {
    pub fn new(keys: Keys, memory: usize) -> Self {
        Self { index: KeyIndex::new(memory), keys, partitions: HashMap::new(), last_number: 0, round: 0 }
    }

    /// Brings the index up to date for `partitions`, and shows `pending` the rows that its keys have there.
    ///
    /// `planner` must read the key columns and the row ids, of committed writes only. After an error the index may be
    /// updated in part, so the follower must be dropped.
    pub fn look_up(&mut self, planner: &Planner, partitions: &[Partition], pending: &mut Pending) -> Result<()> {
        self.round += 1;
        let mut names = HashMap::new();
        for partition in partitions {
            let followed = self.catch_up(planner, partition)?;
            names.insert(followed.number, partition.name.as_str());
            self.partitions.insert(partition.name.clone(), followed);
        }
        for (_, idle) in self.partitions.extract_if(|_, followed| followed.round + IDLE_ROUNDS < self.round) {
            self.index.clear(idle.number);
        }
        self.index.find(&pending.keys(), |row| {
            names.get(&row.partition).into_iter().for_each(|name| pending.observe_row(row.key, row.rank, name, row.id))
        })
    }

    /// Brings one partition up to the planner's snapshot. It reads no file if nothing has changed, only the new deltas
    /// if those account for the change, and otherwise the whole partition.
    fn catch_up(&mut self, planner: &Planner, partition: &Partition) -> Result<Followed> {
        let Planner { storage, view, .. } = planner;
        let acid = planner.plan.reading.spec.acid;
        let listing = list_current(storage, partition, view, acid)?;
        listing.check_history(storage, view)?;
        let write_ids = view.write_ids.clone();
        let round = self.round;
        let base = listing.base().map(|base| base.candidate.name);
        let known = match self.partitions.remove(&partition.name) {
            Some(known)
                if known.read_directories.is_live_in(&listing)
                    && known.base == base
                    && Window::new(&known.write_ids, &write_ids).directories(&listing, view).next().is_none()
                    && (base.is_some() || listing.originals.is_empty() || !known.read_directories.is_empty()) =>
            {
                return Ok(Followed { write_ids, round, ..known });
            }
            known => known,
        };
        let read_directories = ReadDirectories::of(&PartitionFiles::new(storage, &listing, acid)?);
        if let Some(known) = known {
            match self.apply_new_deltas(planner, partition, &listing, (&known, &read_directories)) {
                Ok(true) => return Ok(Followed { write_ids, read_directories, base, round, ..known }),
                // A missing file is no failure: a cleaner may be removing the deltas that a compaction has replaced.
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => self.index.clear(known.number),
            }
        }
        self.last_number += 1;
        self.put(planner, partition, &listing, self.last_number, |_| true)?;
        Ok(Followed { number: self.last_number, write_ids, read_directories, base, round })
    }

    /// Applies the deltas and delete deltas that have committed since `known`, and returns whether the index then
    /// matches the partition. The checksums are compared only if a new base or a lost directory leaves that in doubt.
    fn apply_new_deltas(
        &mut self,
        planner: &Planner,
        partition: &Partition,
        listing: &Listing,
        (known, read_directories): (&Followed, &ReadDirectories),
    ) -> Result<bool> {
        let Planner { storage, view, .. } = planner;
        let spec = &planner.plan.reading.spec;
        let window = Window::new(&known.write_ids, &view.write_ids);
        let directories =
            window.directories(listing, view).filter(|directory| directory.candidate.name.kind != DirectoryKind::Base);
        let deltas = Listing { directories: directories.cloned().collect(), ..Listing::default() }.seen_by(view);
        self.put(planner, partition, &deltas, known.number, |write| window.has(write))?;

        let is_v1 = spec.acid == Some(AcidFormat::V1);
        for (directory, _) in
            deltas.live().filter(|(delta, _)| is_v1 || delta.candidate.name.kind != DirectoryKind::Delta)
        {
            for events in window.keys_in(storage, spec, directory)? {
                let events = events?;
                // Hive 2 ignores a delete event that is older than its row.
                let is_delete = |&at: &usize| {
                    events.operation[at] == DELETE && !(is_v1 && events.current[at] < events.write_id[at])
                };
                (0..events.len()).filter(is_delete).for_each(|at| self.index.remove(known.number, events.key(at)));
            }
        }

        // A new base can hide writes that were not applied. A base of Hive 4 can also come from a rebalance, the only
        // compaction that gives rows other ids.
        let new_base = listing.base().map(|base| base.candidate.name).filter(|base| Some(*base) != known.base);
        let is_doubtful = new_base.is_some_and(|base| window.reaches(&base) || base.visibility.is_some());
        if !is_doubtful
            && !known.read_directories.is_empty()
            && known.read_directories.first_lost(listing, read_directories).is_none()
        {
            return Ok(true);
        }
        let mut sum = 0_u64;
        let mut key = Vec::new();
        for batch in rows(planner, partition, listing)? {
            let (events, rows) = batch?;
            let encoded = self.keys.encode(&rows)?;
            for event in 0..events.len() {
                encoded.key(event, &mut key);
                sum = sum.wrapping_add(digest(events.key(event), &key, encoded.rank(event)));
            }
        }
        Ok(sum == self.index.checksum(known.number)?)
    }

    /// Adds to the index those live rows of `listing` whose write ids are `wanted`.
    fn put(
        &mut self,
        planner: &Planner,
        partition: &Partition,
        listing: &Listing,
        number: i64,
        wanted: impl Fn(i64) -> bool,
    ) -> Result<()> {
        rows(planner, partition, listing)?.try_for_each(|batch| {
            let (events, rows) = batch?;
            self.index.put(number, &events, &self.keys.encode(&rows)?, |event| wanted(events.current[event]))
        })
    }
}

/// Reads the live rows of `listing`. Each batch comes with its events, which hold the row ids.
fn rows(
    planner: &Planner,
    partition: &Partition,
    listing: &Listing,
) -> Result<impl Iterator<Item = Result<(Events, arrow::array::RecordBatch)>>> {
    let splits = planner.splits_of(partition, listing)?.into_iter();
    Ok(each_item(splits.map(|split| split.events_and_rows(&planner.storage)), Iterator::next))
}
