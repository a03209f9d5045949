//! The protobuf messages of an ORC file, with the fields that we use.
//!
//! Statistics stay as bytes until they are asked for, and their strings are bytes too: writers put text that is not
//! UTF-8 there, and that must not make the whole footer unreadable.

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::error::{Error, Result, corrupt};
use crate::limits::MAX_METADATA_ENTRIES;

pub const MAGIC: &[u8] = b"ORC";
/// How the footers of our own files name their writer.
pub const SOFTWARE: &str = "hive-acid";

pub fn decode<M: Message + Default>(bytes: &[u8], what: &str) -> Result<M> {
    if bytes.len() > 2 * MAX_METADATA_ENTRIES
        && entries(bytes).map(|entry| 1 + entries(entry).count()).sum::<usize>() > MAX_METADATA_ENTRIES
    {
        return Err(Error::Unsupported(format!("a {what} of more than {MAX_METADATA_ENTRIES} entries")));
    }
    M::decode(bytes).map_err(|_| corrupt(format!("its {what} cannot be decoded")))
}

/// The fields of a message that are strings or messages. Ours repeat no deeper than in the second level.
fn entries(mut message: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            match decode_key(&mut message).ok()? {
                (_, WireType::LengthDelimited) => {
                    let length = usize::try_from(decode_varint(&mut message).ok()?).ok()?;
                    return message.split_off(..length);
                }
                (tag, kind) => skip_field(kind, tag, &mut message, DecodeContext::default()).ok()?,
            }
        }
    })
}

pub mod type_kind {
    pub const BOOLEAN: u32 = 0;
    pub const BYTE: u32 = 1;
    pub const SHORT: u32 = 2;
    pub const INT: u32 = 3;
    pub const LONG: u32 = 4;
    pub const FLOAT: u32 = 5;
    pub const DOUBLE: u32 = 6;
    pub const STRING: u32 = 7;
    pub const BINARY: u32 = 8;
    pub const TIMESTAMP: u32 = 9;
    pub const LIST: u32 = 10;
    pub const MAP: u32 = 11;
    pub const STRUCT: u32 = 12;
    pub const UNION: u32 = 13;
    pub const DECIMAL: u32 = 14;
    pub const DATE: u32 = 15;
    pub const VARCHAR: u32 = 16;
    pub const CHAR: u32 = 17;
    pub const TIMESTAMP_INSTANT: u32 = 18;
}

pub mod stream_kind {
    pub const PRESENT: u32 = 0;
    pub const DATA: u32 = 1;
    pub const LENGTH: u32 = 2;
    pub const DICTIONARY_DATA: u32 = 3;
    pub const SECONDARY: u32 = 5;
    pub const ROW_INDEX: u32 = 6;
    pub const BLOOM_FILTER: u32 = 7;
    pub const BLOOM_FILTER_UTF8: u32 = 8;
}

pub mod encoding_kind {
    pub const DIRECT: u32 = 0;
    pub const DICTIONARY: u32 = 1;
    pub const DIRECT_V2: u32 = 2;
    pub const DICTIONARY_V2: u32 = 3;
}

pub mod calendar_kind {
    pub const HYBRID: u32 = 1;
    pub const PROLEPTIC: u32 = 2;
}

pub mod writer_id {
    pub const JAVA: u32 = 0;
    /// What readers take for a writer that has no registered id, as ours has none.
    pub const UNREGISTERED: u32 = i32::MAX as u32;
}

#[derive(Clone, PartialEq, Message)]
pub struct PostScript {
    #[prost(uint64, optional, tag = "1")]
    pub footer_length: Option<u64>,
    #[prost(uint32, optional, tag = "2")]
    pub compression: Option<u32>,
    #[prost(uint64, optional, tag = "3")]
    pub block_size: Option<u64>,
    #[prost(uint32, repeated, tag = "4")]
    pub format_version: Vec<u32>,
    #[prost(uint64, optional, tag = "5")]
    pub metadata_length: Option<u64>,
    #[prost(uint32, optional, tag = "6")]
    pub writer_version: Option<u32>,
    #[prost(bytes = "vec", optional, tag = "8000")]
    pub magic: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Footer {
    #[prost(uint64, optional, tag = "1")]
    pub header_length: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    pub content_length: Option<u64>,
    #[prost(message, repeated, tag = "3")]
    pub stripes: Vec<StripeInformation>,
    #[prost(message, repeated, tag = "4")]
    pub types: Vec<Type>,
    #[prost(message, repeated, tag = "5")]
    pub metadata: Vec<UserMetadata>,
    #[prost(uint64, optional, tag = "6")]
    pub rows: Option<u64>,
    #[prost(bytes = "vec", repeated, tag = "7")]
    pub statistics: Vec<Vec<u8>>,
    #[prost(uint32, optional, tag = "8")]
    pub row_index_stride: Option<u32>,
    #[prost(uint32, optional, tag = "9")]
    pub writer: Option<u32>,
    #[prost(bytes = "vec", optional, tag = "10")]
    pub encryption: Option<Vec<u8>>,
    #[prost(uint32, optional, tag = "11")]
    pub calendar: Option<u32>,
    #[prost(bytes = "vec", optional, tag = "12")]
    pub software_version: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StripeInformation {
    #[prost(uint64, optional, tag = "1")]
    pub offset: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    pub index_length: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub data_length: Option<u64>,
    #[prost(uint64, optional, tag = "4")]
    pub footer_length: Option<u64>,
    #[prost(uint64, optional, tag = "5")]
    pub rows: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Type {
    #[prost(uint32, optional, tag = "1")]
    pub kind: Option<u32>,
    #[prost(uint32, repeated, tag = "2")]
    pub children: Vec<u32>,
    #[prost(string, repeated, tag = "3")]
    pub field_names: Vec<String>,
    #[prost(uint32, optional, tag = "4")]
    pub maximum_length: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub precision: Option<u32>,
    #[prost(uint32, optional, tag = "6")]
    pub scale: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UserMetadata {
    #[prost(bytes = "vec", optional, tag = "1")]
    pub name: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(message, repeated, tag = "1")]
    pub stripes: Vec<StripeStatistics>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StripeStatistics {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub columns: Vec<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StripeFooter {
    #[prost(message, repeated, tag = "1")]
    pub streams: Vec<Stream>,
    #[prost(message, repeated, tag = "2")]
    pub encodings: Vec<ColumnEncoding>,
    #[prost(string, optional, tag = "3")]
    pub time_zone: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Stream {
    #[prost(uint32, optional, tag = "1")]
    pub kind: Option<u32>,
    #[prost(uint32, optional, tag = "2")]
    pub column: Option<u32>,
    #[prost(uint64, optional, tag = "3")]
    pub length: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ColumnEncoding {
    #[prost(uint32, optional, tag = "1")]
    pub kind: Option<u32>,
    #[prost(uint32, optional, tag = "2")]
    pub dictionary_size: Option<u32>,
    #[prost(uint32, optional, tag = "3")]
    pub bloom_encoding: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RowIndex {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<RowIndexEntry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RowIndexEntry {
    #[prost(uint64, repeated, tag = "1")]
    pub positions: Vec<u64>,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub statistics: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BloomFilterIndex {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<BloomFilter>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BloomFilter {
    #[prost(uint32, optional, tag = "1")]
    pub hash_functions: Option<u32>,
    #[prost(fixed64, repeated, tag = "2")]
    pub words: Vec<u64>,
    #[prost(bytes = "vec", optional, tag = "3")]
    pub bytes: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ColumnStatistics {
    #[prost(uint64, optional, tag = "1")]
    pub values: Option<u64>,
    #[prost(message, optional, tag = "2")]
    pub integers: Option<IntegerStatistics>,
    #[prost(message, optional, tag = "3")]
    pub doubles: Option<DoubleStatistics>,
    #[prost(message, optional, tag = "4")]
    pub strings: Option<StringStatistics>,
    #[prost(message, optional, tag = "5")]
    pub booleans: Option<BooleanStatistics>,
    #[prost(message, optional, tag = "6")]
    pub decimals: Option<DecimalStatistics>,
    #[prost(message, optional, tag = "7")]
    pub dates: Option<DateStatistics>,
    #[prost(message, optional, tag = "8")]
    pub binaries: Option<BinaryStatistics>,
    #[prost(message, optional, tag = "9")]
    pub timestamps: Option<TimestampStatistics>,
    #[prost(bool, optional, tag = "10")]
    pub has_null: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub struct IntegerStatistics {
    #[prost(sint64, optional, tag = "1")]
    pub minimum: Option<i64>,
    #[prost(sint64, optional, tag = "2")]
    pub maximum: Option<i64>,
    #[prost(sint64, optional, tag = "3")]
    pub sum: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DoubleStatistics {
    #[prost(double, optional, tag = "1")]
    pub minimum: Option<f64>,
    #[prost(double, optional, tag = "2")]
    pub maximum: Option<f64>,
    #[prost(double, optional, tag = "3")]
    pub sum: Option<f64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StringStatistics {
    #[prost(bytes = "vec", optional, tag = "1")]
    pub minimum: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub maximum: Option<Vec<u8>>,
    #[prost(sint64, optional, tag = "3")]
    pub total_length: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BooleanStatistics {
    #[prost(uint64, repeated, tag = "1")]
    pub true_count: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DecimalStatistics {
    #[prost(string, optional, tag = "1")]
    pub minimum: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub maximum: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub sum: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DateStatistics {
    #[prost(sint32, optional, tag = "1")]
    pub minimum: Option<i32>,
    #[prost(sint32, optional, tag = "2")]
    pub maximum: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BinaryStatistics {
    #[prost(sint64, optional, tag = "1")]
    pub total_length: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TimestampStatistics {
    #[prost(sint64, optional, tag = "3")]
    pub minimum_millis: Option<i64>,
    #[prost(sint64, optional, tag = "4")]
    pub maximum_millis: Option<i64>,
}
