//! A run of the index of keys, or of a bulk upsert's sort: entries sorted by key, in a temporary file that never
//! changes. Only the first key of each block stays in memory.
//!
//! An entry stores only what differs from the entry before it, and the first entry of a block stores everything. That
//! keeps the file small enough for the kernel to cache, and a look-up to one short read.

use std::cmp::Ordering;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hive_acid_common::{Error, Result};
use integer_encoding::{VarInt, VarIntWriter};
use rustix::fs::{Advice, fadvise};

use crate::layout::RowId;

const SHORTEST_BLOCK: u64 = 1 << 10;
/// How many bytes are written at once, and read at once when all the entries are wanted.
const BUFFER_BYTES: u64 = 64 << 10;
/// The memory that a block takes, besides its first key.
const BLOCK_OVERHEAD: usize = 48;

/// This bit and the next three are set in an entry's first byte for the parts that differ from the entry before it.
const PARTITION: u8 = 1;
const WRITE: u8 = 2;
const BUCKET: u8 = 4;
const RANK: u8 = 8;

/// One row of the table, as the index has it. A bulk upsert also sorts its records as entries.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    pub partition: i64,
    pub id: RowId,
    pub rank: &'a [u8],
}

/// The entry that was last written or read, against which the next one is encoded.
#[derive(Default)]
struct Latest {
    key: Vec<u8>,
    partition: i64,
    id: RowId,
    rank: Vec<u8>,
}

/// A part of the file that can be decoded by itself. All the entries of a key are in one block.
struct Block {
    first_key: Box<[u8]>,
    start: u64,
}

/// A finished run. Its file has no name, and disappears when the run is dropped.
pub struct Run {
    file: File,
    blocks: Vec<Block>,
    length: u64,
}

/// Writes a run to a new temporary file.
pub struct RunWriter {
    output: BufWriter<File>,
    blocks: Vec<Block>,
    length: u64,
    /// The length in bytes at which a block is full.
    block_length: u64,
    memory: usize,
    memory_used: usize,
    latest: Latest,
    encoded: Vec<u8>,
}

/// Encodes `bytes` as the length of the prefix that they share with `latest`, and the rest. They then replace `latest`.
fn write_bytes(output: &mut Vec<u8>, latest: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    let shared = latest.iter().zip(bytes).take_while(|(a, b)| a == b).count();
    write_length(output, shared)?;
    write_length(output, bytes.len() - shared)?;
    output.extend(&bytes[shared..]);
    bytes.clone_into(latest);
    Ok(())
}

/// Encodes a length as a varint. Nearly all have one byte, for which the library's function is slow.
fn write_length(output: &mut Vec<u8>, length: usize) -> Result<()> {
    match length {
        ..0x80 => output.push(length as u8),
        _ => _ = output.write_varint(length)?,
    }
    Ok(())
}

fn read_length(input: &mut &[u8]) -> Option<usize> {
    match input.first()? {
        ..0x80 => input.split_off_first().map(|&length| length.into()),
        _ => read_number(input),
    }
}

fn read_number<T: VarInt>(input: &mut &[u8]) -> Option<T> {
    let (number, length) = T::decode_var(input)?;
    input.split_off(..length).map(|_| number)
}

/// Decodes into `latest` what `write_bytes` has encoded. Returns `None` if the input is cut short.
fn read_bytes(input: &mut &[u8], latest: &mut Vec<u8>) -> Option<()> {
    let shared = read_length(input)?;
    let rest = read_length(input)?;
    latest.truncate(shared);
    input.split_off(..rest).map(|bytes| latest.extend_from_slice(bytes))
}

impl Latest {
    /// Encodes an entry after this one, or in full if it `is_first` in its block. The entry then replaces this one.
    fn write(&mut self, output: &mut Vec<u8>, Entry { key, partition, id, rank }: Entry, is_first: bool) -> Result<()> {
        if is_first {
            *self = Self::default();
        }
        let bit = |bit: u8, differs: bool| if differs || is_first { bit } else { 0 };
        let differences = bit(PARTITION, partition != self.partition)
            | bit(WRITE, id.write_id != self.id.write_id)
            | bit(BUCKET, id.bucket != self.id.bucket)
            | bit(RANK, rank != self.rank);
        output.push(differences);
        write_bytes(output, &mut self.key, key)?;
        for (bit, number) in [(PARTITION, partition), (WRITE, id.write_id), (BUCKET, id.bucket.into())] {
            if differences & bit != 0 {
                output.write_varint(number)?;
            }
        }
        output.write_varint(id.row)?;
        self.partition = partition;
        self.id = id;
        if differences & RANK != 0 { write_bytes(output, &mut self.rank, rank) } else { Ok(()) }
    }

    /// Replaces this entry with the next one of `input`. Returns `None` if the input is malformed.
    fn read(&mut self, input: &mut &[u8]) -> Option<()> {
        let differences = *input.split_off_first()?;
        read_bytes(input, &mut self.key)?;
        let mut number = |bit: u8, old: i64| if differences & bit != 0 { read_number(input) } else { Some(old) };
        self.partition = number(PARTITION, self.partition)?;
        self.id.write_id = number(WRITE, self.id.write_id)?;
        self.id.bucket = number(BUCKET, self.id.bucket.into())?.try_into().ok()?;
        self.id.row = read_number(input)?;
        if differences & RANK != 0 { read_bytes(input, &mut self.rank) } else { Some(()) }
    }
}

impl RunWriter {
    /// Starts a run. Its blocks grow longer as needed, so that their first keys take about `memory` bytes at most.
    pub fn new(memory: usize) -> Result<Self> {
        let output = BufWriter::with_capacity(BUFFER_BYTES as usize, tempfile::tempfile()?);
        Ok(Self {
            output,
            blocks: Vec::new(),
            length: 0,
            block_length: SHORTEST_BLOCK,
            memory,
            memory_used: 0,
            latest: Latest::default(),
            encoded: Vec::new(),
        })
    }

    /// Appends an entry. Entries must come in the order of their keys.
    pub fn add(&mut self, entry: Entry) -> Result<()> {
        let is_full = |block: &Block| self.length - block.start >= self.block_length && entry.key != self.latest.key;
        let is_first = self.blocks.last().is_none_or(is_full);
        if is_first {
            self.start_block(entry.key);
        }
        self.encoded.clear();
        self.latest.write(&mut self.encoded, entry, is_first)?;
        self.length += self.encoded.len() as u64;
        Ok(self.output.write_all(&self.encoded)?)
    }

    /// Starts a block at `key`. If the blocks take too much memory, the existing ones are first joined in pairs.
    fn start_block(&mut self, key: &[u8]) {
        if self.memory_used > self.memory && self.blocks.len() > 1 {
            self.blocks = std::mem::take(&mut self.blocks).into_iter().step_by(2).collect();
            self.memory_used = self.blocks.iter().map(|block| BLOCK_OVERHEAD + block.first_key.len()).sum();
            self.block_length = self.length / self.blocks.len() as u64;
        }
        self.memory_used += BLOCK_OVERHEAD + key.len();
        self.blocks.push(Block { first_key: key.into(), start: self.length });
    }

    pub fn finish(self) -> Result<Run> {
        let file = self.output.into_inner().map_err(std::io::IntoInnerError::into_error)?;
        Ok(Run { file, blocks: self.blocks, length: self.length })
    }
}

impl Run {
    /// Returns the block that would hold `key`, or `None` if the key is below all those of the run.
    fn block_of(&self, key: &[u8]) -> Option<usize> {
        self.blocks.partition_point(|block| *block.first_key <= *key).checked_sub(1)
    }

    /// Returns a block's offset in the file, or the file's length for the block after the last.
    fn start_of(&self, block: usize) -> u64 {
        self.blocks.get(block).map_or(self.length, |block| block.start)
    }

    /// Calls `found` for each entry that has one of `keys`, which must be sorted and distinct.
    pub fn find(&self, keys: &[Vec<u8>], mut found: impl FnMut(Entry)) -> Result<()> {
        let placed: Vec<_> = keys.iter().filter_map(|key| Some((self.block_of(key)?, key.as_slice()))).collect();
        let by_block = || placed.chunk_by(|a, b| a.0 == b.0).map(|keys| (keys[0].0, keys));
        // Announcing all the blocks first lets the kernel fetch at once those that it has not cached.
        for (block, _) in by_block() {
            let length = NonZeroU64::new(self.start_of(block + 1) - self.start_of(block));
            let _ = fadvise(&self.file, self.start_of(block), length, Advice::WillNeed);
        }
        let mut reader = Reader::new(self, 0..0);
        for (block, keys) in by_block() {
            reader.move_to(block..block + 1);
            let mut has_entry = reader.advance()?;
            for &(_, key) in keys {
                while has_entry && reader.entry().key <= key {
                    if reader.entry().key == key {
                        found(reader.entry());
                    }
                    has_entry = reader.advance()?;
                }
            }
        }
        Ok(())
    }

    /// Calls `found` for each entry with a key from `first` to `last`, and for the other entries of the same blocks.
    pub fn around(&self, first: &[u8], last: &[u8], mut found: impl FnMut(Entry)) -> Result<()> {
        let blocks = self.block_of(first).unwrap_or(0)..self.block_of(last).map_or(0, |block| block + 1);
        let mut reader = Reader::new(self, blocks);
        while reader.advance()? {
            found(reader.entry());
        }
        Ok(())
    }
}

/// Decodes the entries of a range of blocks, one at a time.
struct Reader<'a> {
    run: &'a Run,
    /// The blocks that have yet to be read from the file.
    unread: Range<usize>,
    bytes: Vec<u8>,
    position: usize,
    latest: Latest,
}

impl<'a> Reader<'a> {
    fn new(run: &'a Run, blocks: Range<usize>) -> Self {
        Self { run, unread: blocks, bytes: Vec::new(), position: 0, latest: Latest::default() }
    }

    /// Discards what is buffered, and goes on at the start of `blocks`.
    fn move_to(&mut self, blocks: Range<usize>) {
        self.unread = blocks;
        self.position = self.bytes.len();
    }

    fn entry(&self) -> Entry<'_> {
        let Latest { key, partition, id, rank } = &self.latest;
        Entry { key, partition: *partition, id: *id, rank }
    }

    /// Moves to the next entry, and returns whether there is one.
    fn advance(&mut self) -> Result<bool> {
        if self.position == self.bytes.len() {
            if self.unread.is_empty() {
                return Ok(false);
            }
            let start = self.run.start_of(self.unread.start);
            self.unread.find(|&block| self.run.start_of(block + 1) - start >= BUFFER_BYTES);
            self.bytes.resize((self.run.start_of(self.unread.start) - start) as usize, 0);
            self.run.file.read_exact_at(&mut self.bytes, start)?;
            self.position = 0;
        }
        let mut rest = &self.bytes[self.position..];
        self.latest.read(&mut rest).ok_or_else(|| Error::failed("an entry does not read back as it was written"))?;
        self.position = self.bytes.len() - rest.len();
        Ok(true)
    }
}

/// Returns the first eight bytes of a key, padded with zeros. Keys whose prefixes differ are in the same order as those.
pub fn prefix_of(key: &[u8]) -> u64 {
    let padded = || key.iter().chain(&[0; 8]).take(8).fold(0, |prefix: u64, &byte| (prefix << 8) | u64::from(byte));
    key.first_chunk().map_or_else(padded, |first| u64::from_be_bytes(*first))
}

/// An input of a merge. The order is reversed, so that a heap gives the lowest key first.
struct Head<'a> {
    /// The prefix of the reader's current key.
    prefix: u64,
    /// The input's position among the inputs.
    input: usize,
    reader: Box<Reader<'a>>,
}

impl Ord for Head<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.prefix.cmp(&self.prefix).then_with(|| other.reader.latest.key.cmp(&self.reader.latest.key))
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head<'_> {}

/// Calls `visit` with each entry of `inputs` and the position of its input, in the order of the keys.
pub fn visit_in_order(inputs: &[&Run], mut visit: impl FnMut(usize, Entry) -> Result<()>) -> Result<()> {
    let mut heads = BinaryHeap::new();
    for (input, run) in inputs.iter().enumerate() {
        let mut reader = Reader::new(run, 0..run.blocks.len());
        if reader.advance()? {
            heads.push(Head { prefix: prefix_of(&reader.latest.key), input, reader: Box::new(reader) });
        }
    }
    while let Some(mut head) = heads.peek_mut() {
        visit(head.input, head.reader.entry())?;
        if head.reader.advance()? {
            head.prefix = prefix_of(&head.reader.latest.key);
        } else {
            PeekMut::pop(head);
        }
    }
    Ok(())
}

/// Merges `inputs` into one run. `keeps` is given each entry with the position of its input, and decides whether it
/// stays.
pub fn merge(inputs: &[&Run], memory: usize, mut keeps: impl FnMut(usize, Entry) -> bool) -> Result<Run> {
    let mut merged = RunWriter::new(memory)?;
    visit_in_order(inputs, |input, entry| if keeps(input, entry) { merged.add(entry) } else { Ok(()) })?;
    merged.finish()
}
