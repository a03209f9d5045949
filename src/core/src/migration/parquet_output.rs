//! Writes a Parquet file to storage. A large row group is written in the background, while the next one is encoded.

use arrow::array::RecordBatch;
use hive_acid_common::{At, Result};
use hive_acid_storage::{Location, Storage};

use crate::format::parquet_writer::HiveParquetWriter;
use crate::format::portable_parquet::PortableParquetWriter;
use crate::write::WriteBehind;

/// Turns rows into the bytes of a Parquet file, with Hive's types or with the standard ones.
pub enum ParquetEncoder {
    Hive(Box<HiveParquetWriter>),
    Portable(Box<PortableParquetWriter<Vec<u8>>>),
}

/// A Parquet file that is being written.
pub struct ParquetOutput {
    encoder: ParquetEncoder,
    output: WriteBehind,
    location: Location,
    written: u64,
}

impl ParquetOutput {
    pub fn create(storage: &Storage, location: Location, encoder: ParquetEncoder) -> Result<Self> {
        let output = WriteBehind::new(storage.create(&location)?);
        Ok(Self { encoder, output, location, written: 0 })
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let bytes = match &mut self.encoder {
            ParquetEncoder::Hive(writer) => writer.write(rows)?,
            ParquetEncoder::Portable(writer) => {
                writer.write(rows).at(&self.location)?;
                std::mem::take(writer.sink())
            }
        };
        // Even an empty append would wait for the background write.
        if bytes.is_empty() {
            return Ok(());
        }
        self.written += bytes.len() as u64;
        self.output.append(vec![bytes]).at(&self.location)
    }

    /// Returns the size of the row groups that have ended.
    pub fn bytes_written(&self) -> u64 {
        self.written
    }

    /// Whether the file has at least about this many `bytes`. The open row group counts only in a portable file.
    pub fn has_reached(&mut self, bytes: u64) -> Result<bool> {
        match &mut self.encoder {
            ParquetEncoder::Hive(_) => Ok(self.written >= bytes),
            ParquetEncoder::Portable(writer) => writer.has_reached(bytes).at(&self.location),
        }
    }

    /// Writes the remaining rows and the footer, and closes the file. Returns the file's length.
    pub fn close(self) -> Result<u64> {
        let Self { encoder, mut output, location, written } = self;
        let bytes = match encoder {
            ParquetEncoder::Hive(writer) => writer.finish()?,
            ParquetEncoder::Portable(writer) => writer.finish().at(&location)?,
        };
        let length = written + bytes.len() as u64;
        output.append(vec![bytes]).at(&location)?;
        output.close().at(&location).map(|()| length)
    }
}
