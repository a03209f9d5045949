//! Finds the files that a snapshot reads in one partition of a full ACID table.
//!
//! Given the live directories of a [`Listing`], this module applies Hive's rules for file names, task attempts and the
//! files of streaming writers, and numbers the rows of files that store no row ids. `scan::plan` cuts the files into
//! splits.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use hive_acid_common::{Error, Result};
use hive_acid_storage::{Entry, Storage};

use super::listing::{Directory, Listing};
use super::orc_file::OrcFile;
use crate::layout::names::{DirectoryKind, DirectoryName, FLUSH_LENGTH_SUFFIX, FileName};
use crate::layout::{MAX_BUCKET, MAX_STATEMENT, RowId, bucket_property, is_plain_bucket};
use crate::table::AcidFormat;

/// An ORC file to read. It holds either events, or plain rows, as an original file or a file of LOAD DATA does.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct DataFile {
    pub orc: Arc<OrcFile>,
    /// The base or the delta that holds the file. `None` for an original file.
    pub directory: Option<DirectoryName>,
    /// Events up to this write id are skipped, because a base or an earlier delta has them already.
    pub after: i64,
    /// The bucket number in the file's name.
    pub bucket: u32,
    /// The id of the file's first row, if the file's name allows it to hold plain rows.
    pub first_plain_row: Option<RowId>,
}

impl DataFile {
    /// Whether the file is in a directory of this kind. An original file counts as part of a base.
    pub fn is_in(&self, kind: DirectoryKind) -> bool {
        self.directory.map_or(DirectoryKind::Base, |name| name.kind) == kind
    }
}

/// The files that a snapshot reads in one partition.
#[derive(Debug)]
pub struct PartitionFiles {
    /// The table's format, or the one that the files show if the table's is unknown.
    pub acid: AcidFormat,
    /// The original files or those of the base, and then those of the deltas, in the order of their directories.
    pub data: Vec<DataFile>,
    /// The files of the delete deltas.
    pub deletes: Vec<DataFile>,
}

impl PartitionFiles {
    /// Lists the files of the live directories, and the original files if no base has replaced them. If `acid` is
    /// `None`, the format is detected from the events.
    pub fn new(storage: &Storage, listing: &Listing, acid: Option<AcidFormat>) -> Result<Self> {
        let mut files = Vec::new();
        if listing.base().is_none() {
            for entry in storage.visible_files(listing.originals.clone())?.into_iter().filter(|entry| entry.length > 0)
            {
                files.push(plain_file(entry, None)?);
            }
        }
        for (directory, after) in listing.live() {
            files.extend(
                files_in(storage, directory, acid.is_some())?.into_iter().map(|file| DataFile { after, ..file }),
            );
        }
        let (deletes, mut data): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.is_in(DirectoryKind::DeleteDelta));
        let acid = match acid {
            Some(acid) => acid,
            None => detect(storage, &data, &deletes)?.unwrap_or(AcidFormat::V2),
        };
        if let Some(file) = deletes.first().filter(|_| acid == AcidFormat::V1) {
            return Err(Error::damaged("an ACID v1 table cannot have a delete delta").at(&file.orc.location));
        }
        if acid.is_hive_2() {
            for file in &mut data {
                file.first_plain_row.iter_mut().for_each(|first| first.bucket = file.bucket as i32);
            }
        }
        Ok(Self { acid, data, deletes })
    }

    /// Numbers plain rows as Hive does: within a directory and a bucket, the ids continue from one file to the next.
    /// This reads the row counts from the files' footers.
    pub fn number_plain_rows(&mut self, storage: &Storage) -> Result<()> {
        let mut previous: HashMap<_, (Arc<OrcFile>, i64)> = HashMap::new();
        for file in &mut self.data {
            let Some(first) = &mut file.first_plain_row else { continue };
            if let Some((earlier, earlier_first_row)) = previous.get(&(file.directory, file.bucket)) {
                first.row = earlier_first_row.saturating_add(earlier.tail(&mut earlier.open(storage))?.rows() as i64);
            }
            previous.insert((file.directory, file.bucket), (Arc::clone(&file.orc), first.row));
        }
        Ok(())
    }

    /// Groups files by their bucket number, and keeps their order.
    pub fn by_bucket(files: &[DataFile]) -> BTreeMap<u32, Vec<DataFile>> {
        let mut buckets: BTreeMap<u32, Vec<DataFile>> = BTreeMap::new();
        files.iter().for_each(|file| buckets.entry(file.bucket).or_default().push(file.clone()));
        buckets
    }
}

/// Describes a file of plain rows. Their ids come from the names of the file and of its directory.
fn plain_file(entry: Entry, directory: Option<DirectoryName>) -> Result<DataFile> {
    let (write_id, statement) = directory.map_or((0, 0), |name| (name.max, name.statement.unwrap_or(0)));
    let bucket = match FileName::parse(&entry.name) {
        Some(FileName::Plain { bucket }) if bucket <= MAX_BUCKET && statement <= MAX_STATEMENT => bucket,
        _ => {
            return Err(Error::damaged("Hive gives no file of a full ACID table such a name, so its rows have no ids")
                .at(&entry.location));
        }
    };
    let first = RowId { write_id, bucket: bucket_property(bucket, statement), row: 0 };
    let orc = Arc::new(OrcFile::new(entry.location, entry.length));
    Ok(DataFile { orc, directory, after: i64::MIN, bucket, first_plain_row: Some(first) })
}

/// Lists the files of one live directory. Of several task attempts for a bucket, only the last counts.
///
/// A file with an unknown name in a delta is skipped, as Hive skips it, but only if the table is known to be full ACID.
/// In any other table that file may hold the rows of an insert-only table, so it is an error.
fn files_in(storage: &Storage, directory: &Directory, is_full_acid: bool) -> Result<Vec<DataFile>> {
    let name = directory.candidate.name;
    let entries = storage.visible_files(storage.list(&directory.entry.location)?)?;
    let mut files = Vec::new();
    let mut attempts = BTreeMap::new();
    for entry in entries.iter().filter(|entry| !entry.name.ends_with(FLUSH_LENGTH_SUFFIX)) {
        match FileName::parse(&entry.name) {
            Some(FileName::Events { bucket, attempt }) => drop(attempts.insert((bucket, attempt), entry)),
            _ if entry.length == 0 => {}
            None if is_full_acid && name.kind != DirectoryKind::Base => {
                tracing::warn!("{}: skipped, as Hive skips a file of this name", entry.location)
            }
            _ => files.push(plain_file(entry.clone(), Some(name))?),
        }
    }
    let last_attempts: BTreeMap<u32, &Entry> =
        attempts.into_iter().map(|((bucket, _), entry)| (bucket, entry)).collect();
    for (bucket, entry) in last_attempts {
        let length = readable_length(storage, entry, &entries, directory)?;
        if length > 0 {
            let orc = Arc::new(OrcFile::new(entry.location.clone(), length));
            files.push(DataFile { orc, directory: Some(name), after: i64::MIN, bucket, first_plain_row: None });
        }
    }
    Ok(files)
}

/// Returns the length up to which a file of events can be read.
///
/// A streaming writer appends its file's length to a `_flush_length` side file after each footer, and removes the side
/// file when it closes the file. While the side file exists, the last length in it counts.
fn readable_length(storage: &Storage, file: &Entry, siblings: &[Entry], directory: &Directory) -> Result<u64> {
    let side_name = format!("{}{FLUSH_LENGTH_SUFFIX}", file.name);
    let Some(side) = siblings.iter().find(|entry| entry.name == side_name) else { return Ok(file.length) };
    // The NameNode reports a length of 0 for the side file until the writer closes it, or dies and has its lease
    // recovered.
    let may_be_open = side.length == 0 || directory.has_open_write;
    match if may_be_open { storage.read_flushed(side) } else { storage.read_all(side) } {
        Ok(lengths) => {
            let length = lengths.as_chunks::<8>().0.last().map_or(0, |length| u64::from_be_bytes(*length));
            // A listing can lag behind an open file, so a greater length may be right. Reading the last byte proves it,
            // and keeps a false length from being cut into splits.
            if length > file.length {
                let last = storage.open(&file.location).and_then(|file| file.read(length - 1..length));
                last.map_err(|error| error.context(format_args!("by {side_name}")))?;
            }
            Ok(length)
        }
        Err(error) if error.kind() == crate::ErrorKind::NotFound => {
            // The writer has closed the file and removed the side file since the listing.
            let closed = storage.list(&directory.entry.location)?.into_iter().find(|entry| entry.name == file.name);
            closed.map(|entry| entry.length).ok_or(error)
        }
        Err(error) => Err(error),
    }
}

/// Returns the ACID format that the events show, or `None` if there are no events. Hive 2 writes bare bucket numbers,
/// and later versions pack the bucket number together with a statement id.
pub fn detect(storage: &Storage, data: &[DataFile], deletes: &[DataFile]) -> Result<Option<AcidFormat>> {
    let hive_2 = if deletes.is_empty() { AcidFormat::V1 } else { AcidFormat::SplitUpdate };
    let has_originals = data.iter().any(|file| file.directory.is_none());
    let mut found = None;
    let mut examined_directory = None;
    for file in deletes.iter().chain(data).filter(|file| file.directory.is_some()) {
        // One file is enough to tell the format of its directory. The exception is a delete delta beside original
        // files: a delete of an original row decides, and only some of the files may have one.
        if examined_directory == file.directory && !(has_originals && file.is_in(DirectoryKind::DeleteDelta)) {
            continue;
        }
        let Some(key) = file.orc.first_key(storage)? else { continue };
        let format = if is_plain_bucket(key.bucket) { hive_2 } else { AcidFormat::V2 };
        if has_originals && key.write_id == 0 || !has_originals && format == AcidFormat::V2 {
            return Ok(Some(format));
        }
        found = found.filter(|found| *found == AcidFormat::V2).or(Some(format));
        examined_directory = file.directory;
    }
    Ok(found)
}
