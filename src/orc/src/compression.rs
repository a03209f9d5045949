//! This module compresses and decompresses the chunks that make up an ORC file's streams and metadata.
//!
//! A chunk is a three-byte header followed by at most one block of data. The header holds the chunk's length and a
//! flag, `isOriginal`, which says that the block is stored uncompressed. See "Compression" in the specification.

use std::cell::RefCell;
use std::str::FromStr;

use crate::deflate::deflate;
use crate::error::{Error, Result, corrupt};

/// The length of a chunk's header in bytes.
pub(crate) const CHUNK_HEADER: usize = 3;
/// The limit on the block size, which follows from the 23 bits that a header has for a length.
pub(crate) const MAX_BLOCK_SIZE: usize = 1 << 23;
const ZSTD_LEVEL: i32 = 3;

/// The compression codec of a file. The discriminants are those of ORC's `CompressionKind`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Compression {
    None = 0,
    #[default]
    Zlib = 1,
    Snappy = 2,
    /// LZO can be read, but not written.
    Lzo = 3,
    Lz4 = 4,
    Zstd = 5,
    /// Brotli can be read, but not written.
    Brotli = 6,
}

const ALL: [Compression; 7] = [
    Compression::None,
    Compression::Zlib,
    Compression::Snappy,
    Compression::Lzo,
    Compression::Lz4,
    Compression::Zstd,
    Compression::Brotli,
];

impl Compression {
    pub(crate) fn from_code(code: u32) -> Result<Self> {
        ALL.get(code as usize).copied().ok_or_else(|| Error::Unsupported(format!("ORC compression number {code}")))
    }
}

impl FromStr for Compression {
    type Err = Error;

    /// Parses a value of the table property `orc.compress`, in any case.
    fn from_str(name: &str) -> Result<Self> {
        ALL.into_iter()
            .find(|codec| format!("{codec:?}").eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| Error::Unsupported(format!("ORC compression '{name}'")))
    }
}

thread_local! {
    static INFLATER: RefCell<libdeflater::Decompressor> = RefCell::default();
    static ZSTD_DECODER: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
    static ZSTD_ENCODER: RefCell<zstd::zstd_safe::CCtx<'static>> = RefCell::default();
    /// Blocks are compressed into this buffer, because a new one would first have to be filled with zeros.
    static COMPRESSED: RefCell<Vec<u8>> = RefCell::default();
}

/// The compression settings of a file, as its postscript records them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Codec {
    pub kind: Compression,
    /// The maximum size of a chunk's data once it is decompressed.
    pub block_size: usize,
}

impl Codec {
    pub fn is_compressed(self) -> bool {
        self.kind != Compression::None
    }

    /// Returns the length of the first chunk of `source` with its header, or `None` if the header is cut short.
    pub fn chunk_length(source: &[u8]) -> Option<usize> {
        let &[low, middle, high] = source.first_chunk()?;
        Some(CHUNK_HEADER + (u32::from_le_bytes([low, middle, high, 0]) >> 1) as usize)
    }

    /// Decompresses the first chunk of `source` into `buffer` at the offset `at`, and grows `buffer` if necessary.
    ///
    /// Returns the numbers of bytes consumed and produced, or `None` if `source` does not hold a whole chunk.
    pub fn decompress_chunk(self, source: &[u8], buffer: &mut Vec<u8>, at: usize) -> Result<Option<(usize, usize)>> {
        let Some(chunk) = Self::chunk_length(source).and_then(|end| source.get(CHUNK_HEADER..end)) else {
            return Ok(None);
        };
        let is_original = source[0] & 1 == 1;

        let capacity = if is_original { chunk.len() } else { self.max_decompressed_size(chunk) };
        if buffer.len() < at + capacity {
            buffer.resize(at + capacity, 0);
        }
        let output = &mut buffer[at..at + capacity];
        let produced = match self.kind {
            Compression::Zlib if !is_original => {
                INFLATER.with_borrow_mut(|zlib| zlib.deflate_decompress(chunk, output).ok())
            }
            Compression::Snappy if !is_original => snap::raw::Decoder::new().decompress(chunk, output).ok(),
            Compression::Lzo if !is_original => lzokay::decompress::decompress(chunk, output).ok(),
            Compression::Lz4 if !is_original => lz4_flex::block::decompress_into(chunk, output).ok(),
            Compression::Zstd if !is_original => {
                ZSTD_DECODER.with_borrow_mut(|zstd| zstd.decompress_to_buffer(chunk, output).ok())
            }
            Compression::Brotli if !is_original => {
                let mut unfilled = &mut *output;
                let outcome = brotli_decompressor::BrotliDecompress(&mut &*chunk, &mut unfilled);
                outcome.ok().map(|()| capacity - unfilled.len())
            }
            _ => {
                output.copy_from_slice(chunk);
                Some(capacity)
            }
        };
        let produced = produced.ok_or_else(|| corrupt(format!("a {:?} block cannot be decompressed", self.kind)))?;
        Ok(Some((CHUNK_HEADER + chunk.len(), produced)))
    }

    /// Returns an upper bound on the decompressed size of `chunk`. Without a tight bound, each of the many tiny streams
    /// of a small file would take a whole block of memory.
    fn max_decompressed_size(self, chunk: &[u8]) -> usize {
        const DEFLATE_BEST_RATIO: usize = 1032;
        let bound = match self.kind {
            Compression::Zstd => {
                zstd::zstd_safe::get_frame_content_size(chunk).ok().flatten().map(|size| size as usize)
            }
            Compression::Snappy => snap::raw::decompress_len(chunk).ok(),
            Compression::Brotli => None,
            _ => Some((chunk.len() + 1) * DEFLATE_BEST_RATIO),
        };
        bound.map_or(self.block_size, |bound| bound.min(self.block_size))
    }

    /// Decompresses all chunks of a footer or an index, and fails beyond `limit` bytes. `what` names the data in
    /// errors.
    pub fn decompress_all(self, mut source: &[u8], limit: usize, what: &str) -> Result<Vec<u8>> {
        if !self.is_compressed() {
            return Ok(source.to_vec());
        }
        let mut buffer = Vec::new();
        let mut length = 0;
        while !source.is_empty() {
            let (used, produced) = self
                .decompress_chunk(source, &mut buffer, length)?
                .ok_or_else(|| corrupt(format!("its {what} is cut short")))?;
            source = &source[used..];
            length += produced;
            if length > limit {
                return Err(Error::Unsupported(format!("a {what} of more than {} MiB", limit >> 20)));
            }
        }
        buffer.truncate(length);
        Ok(buffer)
    }

    /// Appends `data` to `output` as chunks. A block that does not shrink is stored as it is.
    pub fn compress(self, data: &[u8], output: &mut Vec<u8>) {
        if !self.is_compressed() {
            return output.extend_from_slice(data);
        }
        for block in data.chunks(self.block_size) {
            COMPRESSED.with_borrow_mut(|buffer| {
                let smaller = self.compress_block(block, buffer).filter(|compressed| compressed.len() < block.len());
                let stored = smaller.unwrap_or(block);
                let header = stored.len() << 1 | usize::from(smaller.is_none());
                output.reserve(CHUNK_HEADER + stored.len());
                output.extend_from_slice(&header.to_le_bytes()[..CHUNK_HEADER]);
                output.extend_from_slice(stored);
            });
        }
    }

    /// Compresses one block into the start of `buffer`, which may have any length and contents.
    fn compress_block<'a>(self, block: &[u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        // Snappy's worst case is the largest of all the codecs.
        let room = snap::raw::max_compress_len(block.len()) + 64;
        if buffer.len() < room {
            buffer.resize(room, 0);
        }
        let destination = &mut buffer[..room];
        let length = match self.kind {
            Compression::Zlib => deflate(block, destination),
            Compression::Snappy => snap::raw::Encoder::new().compress(block, destination).ok(),
            Compression::Lz4 => lz4_flex::block::compress_into(block, destination).ok(),
            Compression::Zstd => {
                ZSTD_ENCODER.with_borrow_mut(|zstd| zstd.compress(destination, block, ZSTD_LEVEL).ok())
            }
            Compression::None | Compression::Lzo | Compression::Brotli => None,
        };
        buffer.get(..length?)
    }
}
