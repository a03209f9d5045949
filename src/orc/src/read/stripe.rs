//! This module parses a stripe's footer, which gives the location of each stream and the encoding of each column
//! ("Stripe Footer" in the specification). `index` and `selection` add the methods of [`Stripe`] that choose rows.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use prost::Message;

use super::fetched::Fetched;
use super::tail::{FileTail, StripeInfo};
use crate::error::{Error, Result, corrupt};
use crate::limits::MAX_METADATA;
use crate::proto::{
    encoding_kind, {self},
};

/// A stripe whose footer has been read.
#[derive(Clone, Debug)]
pub struct Stripe {
    pub(crate) tail: Arc<FileTail>,
    /// The stripe's position among the stripes of its file.
    pub(crate) number: usize,
    pub(crate) info: StripeInfo,
    layout: Arc<Layout>,
}

/// The contents of a stripe's footer.
#[derive(Debug)]
struct Layout {
    /// The range of each stream in the file, by column id and stream kind.
    streams: HashMap<(u32, u32), Range<u64>>,
    encodings: Vec<proto::ColumnEncoding>,
    time_zone: Option<String>,
}

/// The encoding of one column in a stripe.
#[derive(Clone, Copy)]
pub(super) struct Encoding {
    /// Whether the column's integers use version 2 of run-length encoding.
    pub rle_v2: bool,
    /// The number of entries in the column's dictionary, or `None` if the encoding is direct.
    pub dictionary_size: Option<usize>,
}

impl Stripe {
    /// Parses the footer of stripe number `index`, from the bytes at its [`StripeInfo::footer_range`].
    pub fn parse(tail: &Arc<FileTail>, index: usize, fetched: &Fetched) -> Result<Self> {
        let info =
            tail.stripes().get(index).ok_or_else(|| Error::Invalid(format!("the file has no stripe {index}")))?;
        let footer: proto::StripeFooter = read_message(tail, fetched, &info.footer_range, "stripe footer")?;

        let mut streams = HashMap::with_capacity(footer.streams.len());
        let mut start = info.range.start;
        for stream in &footer.streams {
            let end = start.saturating_add(stream.length());
            if end > info.footer_range.start {
                return Err(corrupt(format!("the streams of stripe {index} are longer than the stripe")));
            }
            streams.insert((stream.column(), stream.kind()), start..end);
            start = end;
        }
        let time_zone = footer.time_zone.filter(|zone| !zone.is_empty());
        let layout = Arc::new(Layout { streams, encodings: footer.encodings, time_zone });
        Ok(Self { tail: Arc::clone(tail), number: index, info: info.clone(), layout })
    }

    /// Returns the range of a stream in the file, if the stripe has that stream.
    pub(crate) fn stream(&self, column: u32, kind: u32) -> Option<Range<u64>> {
        self.layout.streams.get(&(column, kind)).cloned()
    }

    /// Returns the name of the writer's time zone, if the stripe records one.
    pub(crate) fn time_zone(&self) -> Option<&str> {
        self.layout.time_zone.as_deref()
    }

    pub(super) fn encoding(&self, column: u32) -> Result<Encoding> {
        let raw = self.layout.encodings.get(column as usize);
        let raw = raw.ok_or_else(|| corrupt(format!("a stripe has no encoding for column {column}")))?;
        let size = Some(raw.dictionary_size() as usize);
        let (rle_v2, dictionary_size) = match raw.kind() {
            encoding_kind::DIRECT => (false, None),
            encoding_kind::DIRECT_V2 => (true, None),
            encoding_kind::DICTIONARY => (false, size),
            encoding_kind::DICTIONARY_V2 => (true, size),
            other => return Err(Error::Unsupported(format!("ORC column encoding number {other}"))),
        };
        Ok(Encoding { rle_v2, dictionary_size })
    }
}

/// Decompresses and decodes the protobuf message at `range`. `what` names the message in errors.
pub(super) fn read_message<M: Message + Default>(
    tail: &FileTail,
    fetched: &Fetched,
    range: &Range<u64>,
    what: &str,
) -> Result<M> {
    proto::decode(&tail.codec.decompress_all(&fetched.get(range)?, MAX_METADATA, what)?, what)
}
