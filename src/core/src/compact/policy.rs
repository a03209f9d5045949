//! Whether a partition is compacted, and into what.

use crate::layout::names::DirectoryKind;
use crate::layout::select::{State, View};
use crate::scan::listing::Listing;

/// The write id that names the new base, unless there is nothing to gain. `view` is a compactor's.
pub fn major_compaction(listing: &Listing, view: &View) -> Option<i64> {
    let has_deltas = listing.live().any(|(directory, _)| directory.candidate.name.kind != DirectoryKind::Base);
    let has_originals =
        listing.base().is_none() && listing.originals.iter().any(|entry| entry.is_directory || entry.length > 0);
    // Hive forgets an aborted write only once a base covers it.
    let covered = listing.directories.iter().filter(|directory| match directory.state {
        State::Live { .. } => true,
        State::Aborted => {
            directory.candidate.name.kind != DirectoryKind::Base
                && directory.candidate.name.max <= view.write_ids.high_watermark()
        }
        State::Obsolete | State::Unseen => false,
    });
    let highest = covered.map(|directory| directory.candidate.name.max).max().unwrap_or(i64::MIN);
    // The base would hide the rest of a streaming batch that it cuts through, or count the first part twice.
    let cuts_a_delta = listing.directories.iter().any(|directory| {
        directory.state == State::Unseen
            && directory.candidate.name.min <= highest
            && highest < directory.candidate.name.max
    });
    ((has_deltas || has_originals) && !cuts_a_delta).then_some(highest)
}
