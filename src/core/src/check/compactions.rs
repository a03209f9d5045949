//! Checks that a compaction's output has the rows and deletes of the directories that it replaces.
//!
//! Hive's compactor can lose rows and report success, and cleaning would then remove their only copy. While the inputs
//! are still there, their row ids can be compared with those of the output. `check` reports a difference, our cleaner
//! keeps the inputs, and `repair` sets the output aside.

use std::sync::Arc;

use hive_acid_common::{ErrorKind, Result, unless_missing};
use hive_acid_metastore::{Partition, ValidIds};
use hive_acid_storage::{Entry, Storage};

use crate::changes::is_overwrite;
use crate::events::DELETE;
use crate::layout::names::{DirectoryKind, DirectoryName, FileName, name_before_cleaning};
use crate::layout::select::{State, View};
use crate::row_set::RowSet;
use crate::scan::file_read::FileRead;
use crate::scan::files::PartitionFiles;
use crate::scan::insert_only::PlainFile;
use crate::scan::listing::{Directory, Listing};
use crate::scan::read::Reading;
use crate::table::{AcidFormat, TableSpec};

/// A compaction whose output differs from its inputs.
#[derive(Clone, Debug)]
pub struct LossyCompaction {
    /// The compaction's base, or one of its delta and delete delta.
    pub output: Entry,
    name: DirectoryName,
    /// What is wrong with the output, as a sentence.
    pub detail: String,
}

/// Compares the compactions of one partition with their inputs.
pub struct CompactionAudit<'a> {
    storage: &'a Storage,
    partition: &'a Partition,
    view: &'a View,
    spec: &'a Arc<TableSpec>,
    /// The committed directories, live or obsolete, from the last overwrite on.
    directories: Vec<&'a Directory>,
    /// The directories that may be a compaction's output. A streaming writer's delta has such a name too, but no
    /// inputs.
    outputs: Vec<&'a Directory>,
    /// The original files, if they are known to be inputs.
    originals: &'a [Entry],
    /// Whether there are original files that are not known to be inputs: a base hides them, but their rows may have
    /// been replaced before it was written.
    has_other_originals: bool,
}

/// The row ids in some directories.
#[derive(Default)]
struct Contents {
    /// The rows that have an insert or an update event.
    written: RowSet,
    /// The rows that have a delete event.
    deleted: RowSet,
    /// The number of rows in an insert-only table, whose rows have no ids and can only be counted.
    plain_rows: u64,
    /// The name of a directory that may have more deletes, but is damaged.
    unread_deletes: Option<String>,
}

impl Contents {
    /// Returns the rows that were written and not deleted.
    fn live(&self) -> RowSet {
        self.written.without(&self.deleted)
    }
}

fn name_of(directory: &Directory) -> DirectoryName {
    directory.candidate.name
}

fn is_base(name: DirectoryName) -> bool {
    name.kind == DirectoryKind::Base
}

/// Whether two directories are the halves of one minor compaction, or the outputs of a compaction that ran twice.
fn is_same_compaction(left: DirectoryName, right: DirectoryName) -> bool {
    (is_base(left), left.write_ids(), left.statement) == (is_base(right), right.write_ids(), right.statement)
}

/// Whether `other` is an input of `output`, judging by their names. A base can only be the input of another base.
fn replaces(output: DirectoryName, other: DirectoryName) -> bool {
    let is_within = other.max <= output.max && (is_base(output) || !is_base(other) && output.min <= other.min);
    is_within && !is_same_compaction(output, other)
}

impl<'a> CompactionAudit<'a> {
    /// Picks from `listing` the compactions to compare, and the directories that can be their inputs.
    ///
    /// Everything before the last overwrite is left out, because an overwrite drops the earlier rows on purpose.
    pub fn new(
        storage: &'a Storage,
        partition: &'a Partition,
        listing: &'a Listing,
        view: &'a View,
        spec: &'a Arc<TableSpec>,
    ) -> Result<Self> {
        let is_committed = |directory: &&Directory| matches!(directory.state, State::Live { .. } | State::Obsolete);
        let mut directories = Vec::from_iter(listing.directories.iter().filter(is_committed));
        // What our cleaner has marked may lack files, and counts as if it had been renamed.
        let marked = listing.marked_names();
        directories
            .retain(|directory| directory.state != State::Obsolete || !marked.contains(directory.entry.name.as_str()));
        let mut outputs = Vec::new();
        let mut last_overwrite = None;
        for &directory in directories.iter().filter(|_| listing.has_obsolete()) {
            let name = name_of(directory);
            if is_base(name) && unless_missing(is_overwrite(storage, spec, directory))? == Some(true) {
                last_overwrite = last_overwrite.max(Some(name.max));
            } else if name.statement.is_none() && name.max <= view.write_ids.settled() {
                outputs.push(directory);
            }
        }
        // A base that an interrupted run of our cleaner has hidden may have been that of an overwrite.
        let hidden = Vec::from_iter(listing.hidden.iter().filter_map(|entry| name_before_cleaning(&entry.name)));
        let hidden_names = hidden.iter().filter_map(|name| DirectoryName::parse(name).ok()?);
        let hidden_bases = hidden_names.filter(|&name| is_base(name) && !view.write_ids.is_aborted(name.max));
        let start = hidden_bases.map(|base| base.max).chain(last_overwrite).max();

        let is_later = |directory: &&Directory| start.is_none_or(|write| name_of(directory).max > write);
        outputs.retain(is_later);
        directories.retain(|directory| {
            is_later(directory) || is_base(name_of(directory)) && Some(name_of(directory).max) == start
        });
        // Original files can outlast the overwrite or the deletes that replaced their rows: our cleaner removes them
        // last, and leaves those whose names it does not know.
        let is_removable = |entry: &Entry| entry.is_directory || FileName::parse(&entry.name).is_some();
        let are_inputs = start.is_none() && hidden.is_empty() && listing.originals.iter().all(is_removable);
        let originals = if are_inputs { listing.originals.as_slice() } else { &[] };
        let has_other_originals = !are_inputs && !listing.originals.is_empty();
        Ok(Self { storage, partition, view, spec, directories, outputs, originals, has_other_originals })
    }

    /// Returns each compaction whose inputs are still there, and have rows or deletes that its output lacks.
    pub fn lossy(&self) -> Result<Vec<LossyCompaction>> {
        let mut compared: Vec<DirectoryName> = Vec::new();
        let mut found = Vec::new();
        for output in &self.outputs {
            let name = name_of(output);
            if compared.iter().any(|&other| is_same_compaction(name, other) && name.visibility == other.visibility) {
                continue;
            }
            compared.push(name);
            if let Some(detail) = self.compare(output)? {
                found.push(LossyCompaction { output: output.entry.clone(), name, detail });
            }
        }
        Ok(found)
    }

    /// Returns the directories to set aside so that readers take the inputs of the `lossy` compactions: their outputs,
    /// and the later outputs that were made from those.
    ///
    /// Returns `None` if one of those directories has a row or a delete that is in no other, which would then be lost.
    pub fn to_set_aside(&self, lossy: &[LossyCompaction]) -> Result<Option<Vec<Entry>>> {
        let is_lossy_or_derived = |directory: &Directory| {
            let name = name_of(directory);
            self.outputs.iter().any(|output| name_of(output) == name)
                && lossy.iter().any(|bad| is_same_compaction(name, bad.name) || replaces(name, bad.name))
        };
        let (suspect, sound): (Vec<&Directory>, Vec<&Directory>) =
            self.directories.iter().partition(|directory| is_lossy_or_derived(directory));
        let last = self.view.write_ids.settled();
        let now = self.contents(&self.directories, self.originals.to_vec(), 0, last)?;
        let after = self.contents(&sound, self.originals.to_vec(), 0, last)?;
        let has_base = |directories: &[&Directory]| directories.iter().any(|directory| is_base(name_of(directory)));
        let uncovers_other_originals = self.has_other_originals && has_base(&suspect) && !has_base(&sound);
        // A rebalance fails this test too, as it must, since later deletes name the row ids that it assigned.
        let is_whole = now.live().without(&after.written).is_empty()
            && after.live().without(&now.deleted).len() == after.live().len()
            && now.plain_rows <= after.plain_rows
            && !uncovers_other_originals;
        Ok(is_whole.then(|| suspect.into_iter().map(|directory| directory.entry.clone()).collect()))
    }

    /// Whether the rows of `output` may rightly have other ids than they had in its inputs.
    ///
    /// A rebalance gives rows new ids. Only Hive 4 has it, and only for a table without buckets. Hive's versions also
    /// differ in the ids that they give the rows of original files.
    fn may_renumber(&self, output: DirectoryName, originals: &[Entry]) -> bool {
        is_base(output) && (output.visibility.is_some() && self.spec.buckets.is_none() || !originals.is_empty())
    }

    /// Returns what `output` lacks, as a sentence. Returns `None` if it lacks nothing, or has no inputs left to
    /// compare.
    fn compare(&self, output: &Directory) -> Result<Option<String>> {
        let name = name_of(output);
        let among = |wanted: &dyn Fn(DirectoryName) -> bool| {
            Vec::from_iter(self.directories.iter().copied().filter(|directory| wanted(name_of(directory))))
        };
        let inputs = among(&|other| replaces(name, other));
        let mut originals = Vec::new();
        if is_base(name) && !self.originals.is_empty() {
            // A file that another tool put there after the compaction was not an input.
            let compacted_at = self.storage.time_of(&output.entry)?;
            originals.extend(self.originals.iter().filter(|entry| entry.modified <= compacted_at).cloned());
        }
        if inputs.is_empty() && originals.is_empty() {
            return Ok(None);
        }
        // A minor compaction leaves out the writes that the base before it holds.
        let earlier_bases = among(&|other| !is_base(name) && is_base(other) && other.max < name.max);
        let floor = earlier_bases.into_iter().map(|base| name_of(base).max).fold(0, i64::max);

        let may_renumber = self.may_renumber(name, &originals);
        let before = match self.contents(&inputs, originals.clone(), floor, name.max) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.intact_contents(&inputs, originals, floor, name.max)
            }
            other => other,
        };
        // Inputs that Hive's cleaner is removing are no copy to go back to.
        let Some(before) = unless_missing(before)? else { return Ok(None) };
        let halves = among(&|other| is_same_compaction(name, other) && name.visibility == other.visibility);
        match self.contents(&halves, Vec::new(), floor, name.max) {
            Ok(after) => Ok(difference(&before, &after, is_base(name), may_renumber)),
            Err(error) if error.kind() == ErrorKind::Damaged => {
                Ok(Some(format!("this output cannot be read: {error}")))
            }
            // A cleaner has removed this output, because a later one replaces it.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns the [`Self::contents`] of the inputs that are not damaged. They may be the only copy of their rows, so
    /// the output must still have those.
    fn intact_contents(&self, inputs: &[&Directory], originals: Vec<Entry>, floor: i64, last: i64) -> Result<Contents> {
        let is_damage = |read: &Result<Contents>| read.as_ref().is_err_and(|error| error.kind() == ErrorKind::Damaged);
        let (damaged, mut intact): (Vec<&Directory>, Vec<&Directory>) =
            inputs.iter().partition(|&&input| is_damage(&self.contents(&[input], Vec::new(), floor, last)));
        let may_have_deletes = |input: &&&Directory| match name_of(input).kind {
            DirectoryKind::Base => false,
            DirectoryKind::Delta => self.spec.acid.is_none_or(|acid| acid == AcidFormat::V1),
            DirectoryKind::DeleteDelta => true,
        };
        let unread_deletes = damaged.iter().find(may_have_deletes).map(|input| input.entry.name.clone());
        // A damaged base may be an overwrite's, so what it has replaced does not count.
        let base = damaged.iter().map(|input| name_of(input)).filter(|&name| is_base(name)).map(|name| name.max).max();
        intact.retain(|input| base.is_none_or(|base| name_of(input).max > base));
        let with_originals = self.contents(&intact, if base.is_none() { originals } else { Vec::new() }, floor, last);
        let contents =
            if is_damage(&with_originals) { self.contents(&intact, Vec::new(), floor, last) } else { with_originals };
        Ok(Contents { unread_deletes, ..contents? })
    }

    /// Returns the row ids that a reader would find of the writes above `floor` and up to `last`, if the partition had
    /// only these directories and original files.
    fn contents(&self, directories: &[&Directory], originals: Vec<Entry>, floor: i64, last: i64) -> Result<Contents> {
        let view = View::reader(self.view.write_ids.intersect(&ValidIds::new(last, [], [])), self.view.txns.clone());
        let directories = directories.iter().map(|&directory| directory.clone()).collect();
        let listing = Listing { directories, originals, ..Listing::default() }.seen_by(&view);
        let reading = Arc::new(Reading::everything(Arc::clone(self.spec), view.write_ids.clone()).keys_only());
        let mut contents = Contents::default();
        if !self.spec.acid.is_none_or(AcidFormat::has_row_ids) {
            for file in PlainFile::all(self.storage, &listing, &view, &self.partition.format)? {
                for rows in file.rows(self.storage, &reading)? {
                    contents.plain_rows += rows?.len() as u64;
                }
            }
            return Ok(contents);
        }
        let mut files = PartitionFiles::new(self.storage, &listing, self.spec.acid)?;
        files.number_plain_rows(self.storage)?;
        for mut file in files.data.into_iter().chain(files.deletes) {
            if floor > 0 {
                file.after = file.after.max(floor);
            }
            for events in FileRead::whole(file).events(self.storage, &reading)? {
                let events = events?;
                let operations = events.operation.clone();
                contents.deleted.insert_all(&events.clone().retain(|event| operations[event] == DELETE)?);
                contents.written.insert_all(&events.retain(|event| operations[event] != DELETE)?);
            }
        }
        Ok(contents)
    }
}

/// Describes the rows and deletes that `inputs` have and `output` lacks, or returns `None` if there are none.
///
/// An output may have more than its inputs, since a cleaner may have removed some of those. With `may_renumber`, rows
/// whose ids differ are compared only by their number.
fn difference(inputs: &Contents, output: &Contents, is_major: bool, may_renumber: bool) -> Option<String> {
    let rows_before = inputs.live();
    let rows_after = output.live();
    let mut lost = rows_before.without(&output.written).len() + inputs.plain_rows.saturating_sub(output.plain_rows);
    let mut revived = rows_after.len() - rows_after.without(&inputs.deleted).len();
    if may_renumber && lost > 0 {
        lost = rows_before.len().saturating_sub(rows_after.len());
        revived = 0;
    }
    if !is_major {
        // A minor compaction must also keep the deletes of rows that are not in its inputs, but in the base or in
        // earlier deltas.
        revived += inputs.deleted.without(&inputs.written).without(&output.deleted).len();
    }
    let faults = [(lost, "rows"), (revived, "deletes")].into_iter().filter(|(count, _)| *count > 0);
    let faults = Vec::from_iter(faults.map(|(count, what)| format!("{count} of the {what}")));
    let doubt = inputs.unread_deletes.as_ref().filter(|_| revived == 0).map(|input| {
        format!(
            ", unless the damaged input {input} deletes them (restore that input, or remove all the inputs yourself \
             if the table's rows are right)"
        )
    });
    (!faults.is_empty()).then(|| {
        let faults = faults.join(" and ");
        format!("this compaction's output lacks {faults} that its inputs have{}", doubt.unwrap_or_default())
    })
}
