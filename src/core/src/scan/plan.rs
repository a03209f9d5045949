//! Plans the splits of one partition.
//!
//! The planner lists the partition, checks that its history is complete, drops the buckets that the predicate rules
//! out, and cuts the remaining files into byte ranges. `api::scan` runs it for each partition of a scan.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use hive_acid_common::{Error, ErrorKind, Result};
use hive_acid_metastore::Partition;
use hive_acid_orc::Type;
use hive_acid_storage::Storage;

use super::current::list_current;
use super::files::PartitionFiles;
use super::insert_only::PlainFile;
use super::listing::Listing;
use super::orc_file::OrcFile;
use super::source::{Deletes, Source};
use super::split::{Plan, ResultColumn, Split, Work};
use crate::layout::bucketing::{bucket_of, hashes};
use crate::layout::names::DirectoryKind;
use crate::layout::select::View;
use crate::predicate::Predicate;
use crate::schema::scalar;
use crate::table::{AcidFormat, TableSpec};

/// The default for the number of bytes of a file that one split covers.
pub const SPLIT_BYTES: u64 = 16 << 20;
/// The most bytes that a split of a local file covers by default.
const MAX_LOCAL_SPLIT_BYTES: u64 = 256 << 20;
/// Buckets are not pruned if the predicate allows more combinations of key values than this, because hashing them all
/// would not pay.
const MAX_BUCKET_KEYS: usize = 4096;

/// Makes the splits of one scan, a partition at a time.
pub struct Planner {
    pub storage: Storage,
    pub plan: Arc<Plan>,
    pub view: View,
    /// Whether to ignore the deltas, and read only each partition's base or original files.
    pub base_only: bool,
    /// Whether each row is taken to be in the bucket that its key hashes to, which allows buckets to be pruned.
    pub trust_buckets: bool,
    /// The largest byte range that one split gets.
    pub split_bytes: u64,
    /// If set, a split of a local ORC file may be larger than `split_bytes`, so that the file has only about this many. Such
    /// a split takes no more memory, and each cut through a stripe has a block of each stream decompressed twice.
    pub splits_per_local_file: Option<u64>,
}

/// Lists a partition for `view`. A partition whose directory is missing is empty, as it is in Hive. A missing directory
/// of an unpartitioned table is an error.
pub fn list_partition(
    storage: &Storage,
    partition: &Partition,
    view: &View,
    acid: Option<AcidFormat>,
) -> Result<Listing> {
    match storage.list_if_there(&partition.location)? {
        Some(entries) => Listing::new(storage, entries, view, acid),
        None if partition.name.is_empty() => {
            Err(Error::new(ErrorKind::NotFound, "the table's directory is missing").at(&partition.location))
        }
        None => {
            tracing::warn!(
                "{}: the directory is missing, so partition {} is empty",
                partition.location,
                partition.name
            );
            Ok(Listing::default())
        }
    }
}

impl Planner {
    /// Lists a partition and returns its splits. The history is checked before and after the files are listed, so that
    /// a cleaner cannot make the scan lose rows unnoticed.
    pub fn splits(&self, partition: &Partition) -> Result<Vec<Split>> {
        let spec = &self.plan.reading.spec;
        let list = if self.view.is_protected() { list_current } else { list_partition };
        let mut listing = list(&self.storage, partition, &self.view, spec.acid)?;
        listing.check_history(&self.storage, &self.view)?;
        if self.base_only {
            listing.directories.retain(|directory| directory.candidate.name.kind == DirectoryKind::Base);
        }
        let splits = self.splits_of(partition, &listing)?;
        listing.check_again(&self.storage, &self.view, &partition.location).map(|()| splits)
    }

    /// Returns the splits for a listing. The caller must check the listing's history, as [`Self::splits`] does.
    pub fn splits_of(&self, partition: &Partition, listing: &Listing) -> Result<Vec<Split>> {
        let work: Vec<Work> = match self.plan.reading.spec.acid {
            Some(AcidFormat::NotTransactional) if let Some(directory) = listing.directories.first() => {
                return Err(Error::unsupported("an ACID directory in a table that is not transactional")
                    .at(&directory.entry.location));
            }
            Some(AcidFormat::InsertOnly | AcidFormat::NotTransactional) => {
                let files = PlainFile::all(&self.storage, listing, &self.view, &partition.format)?;
                files
                    .iter()
                    .flat_map(|file| self.ranges(&file.orc, file.is_orc()).filter_map(|range| file.part(range)))
                    .map(Work::InsertOnly)
                    .collect()
            }
            _ => self
                .sources(listing, self.trust_buckets && partition.has_table_buckets)?
                .into_iter()
                .map(Work::Acid)
                .collect(),
        };
        let name: Arc<str> = partition.name.as_str().into();
        let is_remote = partition.location.is_remote();
        Ok(work
            .into_iter()
            .map(|work| Split { plan: Arc::clone(&self.plan), partition: Arc::clone(&name), work, is_remote })
            .collect())
    }

    /// Cuts a file into byte ranges of equal size.
    fn ranges(&self, file: &OrcFile, is_orc: bool) -> impl Iterator<Item = Range<u64>> + use<> {
        let length = file.length;
        let largest = match self.splits_per_local_file.filter(|_| is_orc && !file.location.is_remote()) {
            Some(splits) => length.div_ceil(splits).min(MAX_LOCAL_SPLIT_BYTES).max(self.split_bytes),
            None => self.split_bytes,
        };
        // Splits of equal size keep all cores busy until the scan ends.
        let size = length.div_ceil(length.div_ceil(largest.max(1)).max(1)).max(1);
        (0..length.div_ceil(size)).map(move |split| split * size..(split + 1).saturating_mul(size))
    }

    /// Returns the sources for a partition of a full ACID table. A bucket with ACID v1 deltas is one source, because
    /// its files must be merged. Every other file is cut into byte ranges.
    fn sources(&self, listing: &Listing, trust_buckets: bool) -> Result<Vec<Source>> {
        let reading = &self.plan.reading;
        let mut files = PartitionFiles::new(&self.storage, listing, reading.spec.acid)?;
        // Buckets are pruned only if the files fit the table's bucketing. After a change of the bucket count, old
        // partitions keep their files, and the rows of plain files may never have been hashed.
        let count = reading.spec.buckets.as_ref().map_or(0, |buckets| buckets.count);
        let is_hashed =
            trust_buckets && files.data.iter().all(|file| file.bucket < count && file.first_plain_row.is_none());
        if let Some(wanted) = wanted_buckets(&reading.spec, &reading.predicate).filter(|_| is_hashed) {
            files.data.retain(|file| wanted.contains(&file.bucket));
        }
        let with_ids = self.plan.outputs.contains(&ResultColumn::RowId);
        if with_ids || !files.deletes.is_empty() || files.acid == AcidFormat::V1 {
            files.number_plain_rows(&self.storage)?;
        }

        let deletes = Deletes::of_buckets(&files, reading.spec.buckets.is_some(), false);
        let mut sources = Vec::new();
        let mut merged = BTreeSet::new();
        for (bucket, bucket_files) in PartitionFiles::by_bucket(&files.data) {
            if files.acid == AcidFormat::V1 && bucket_files.iter().any(|file| file.is_in(DirectoryKind::Delta)) {
                sources.push(Source::Bucket { files: bucket_files, deletes: deletes(bucket), acid: files.acid });
                merged.insert(bucket);
            }
        }
        for file in files.data.iter().filter(|file| !merged.contains(&file.bucket)) {
            sources.extend(self.ranges(&file.orc, true).map(|range| Source::Stripes {
                file: file.clone(),
                range,
                deletes: deletes(file.bucket),
                with_ids,
            }));
        }
        Ok(sources)
    }
}

/// Returns the only buckets that can hold a matching row, if the predicate lists the values of every bucket column.
fn wanted_buckets(spec: &TableSpec, predicate: &Predicate) -> Option<BTreeSet<u32>> {
    let buckets = spec.buckets.as_ref()?;
    let mut keys: Vec<Vec<ArrayRef>> = vec![Vec::new()];
    for column in buckets.key.iter().map(|&column| &spec.columns[column]) {
        // The hash of a decimal depends on its trailing zeros, which another writer may have kept.
        if matches!(column.ty, Type::Decimal { .. }) {
            return None;
        }
        let values =
            predicate.possible_values(&column.name).filter(|values| values.len() * keys.len() <= MAX_BUCKET_KEYS)?;
        let values = values.iter().map(|value| scalar::to_array(value, &column.ty)).collect::<Option<Vec<_>>>()?;
        keys = keys
            .iter()
            .flat_map(|key| values.iter().map(move |value| [key.as_slice(), std::slice::from_ref(value)].concat()))
            .collect();
    }
    let versions = buckets.version.possible_versions();
    let bucket = |key: &[ArrayRef], version| {
        let typed: Vec<_> = key.iter().zip(buckets.key.iter().map(|&column| &spec.columns[column].ty)).collect();
        Some(bucket_of(*hashes(&typed, version).ok()?.first()?, buckets.count))
    };
    keys.iter().flat_map(|key| versions.iter().map(|&version| bucket(key, version))).collect()
}
