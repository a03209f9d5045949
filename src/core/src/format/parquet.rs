//! Parquet files, read into the stored form with every digit.

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, make_array};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use hive_acid_orc::{Field, Type};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::error::{Error, Result};
use crate::schema::{hive_type, store};
use crate::storage::{FileReader, Location, Storage};

const BATCH_ROWS: usize = 8192;

pub struct ParquetFile {
    source: FileReader,
    metadata: ArrowReaderMetadata,
    /// INT96 timestamps overflow in nanoseconds. So they are also read in milliseconds, and the two are combined.
    coarse: Option<ArrowReaderMetadata>,
    fields: Vec<Field>,
}

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::damaged(format_args!("damaged Parquet file: {error}"))
}

impl ParquetFile {
    pub fn open(storage: &Storage, location: &Location, length: u64) -> Result<Self> {
        let source = storage.open(location)?.into_reader(length);
        let options = || ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = ArrowReaderMetadata::load(&source, options()).map_err(damaged)?;
        let field = |field: &FieldRef| {
            let ty =
                hive_type(field.data_type()).map_err(|error| error.context(format_args!("column {}", field.name())))?;
            Ok(Field::new(field.name().to_lowercase(), ty))
        };
        let fields = metadata.schema().fields().iter().map(field).collect::<Result<_>>()?;

        let mut leaves =
            metadata.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == PhysicalType::INT96);
        let hinted = Schema::new(
            metadata.schema().fields().iter().map(|field| in_milliseconds(field, &mut leaves)).collect::<Vec<_>>(),
        );
        let coarse = (hinted.fields() != metadata.schema().fields()).then(|| {
            ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options().with_schema(Arc::new(hinted)))
        });
        Ok(Self { source, coarse: coarse.transpose().map_err(damaged)?, metadata, fields })
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.metadata
            .metadata()
            .file_metadata()
            .key_value_metadata()?
            .iter()
            .find(|pair| pair.key == key)?
            .value
            .as_deref()
    }

    pub fn has_int96(&self) -> bool {
        self.coarse.is_some()
    }

    /// The columns at these rising positions, and how many rows they have, of the row groups that start in `range`.
    pub fn read(
        &self,
        columns: &[usize],
        range: Range<u64>,
    ) -> Result<impl Iterator<Item = Result<(Vec<ArrayRef>, usize)>> + Send + use<>> {
        let groups = self.metadata.metadata().row_groups().iter().enumerate();
        let start = |group: &parquet::file::metadata::RowGroupMetaData| {
            group.columns().first().map_or(0, |column| column.data_page_offset() as u64)
        };
        if groups.clone().any(|(_, group)| start(group) >= self.source.len()) {
            return Err(damaged("a row group is outside the file"));
        }
        let groups: Vec<usize> =
            groups.filter(|(_, group)| range.contains(&start(group))).map(|(number, _)| number).collect();
        let reader = |metadata: &ArrowReaderMetadata| {
            let mask = ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied());
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.source.clone(), metadata.clone());
            builder
                .with_projection(mask)
                .with_row_groups(groups.clone())
                .with_batch_size(BATCH_ROWS)
                .build()
                .map_err(damaged)
        };
        let mut coarse = self.coarse.as_ref().map(reader).transpose()?;
        Ok(reader(&self.metadata)?.map(move |fine| {
            let (fine, coarse) =
                (fine.map_err(damaged)?, coarse.as_mut().and_then(Iterator::next).transpose().map_err(damaged)?);
            let column = |(at, array): (usize, &ArrayRef)| match (store(array)?, &coarse) {
                ((fine, ty), Some(coarse)) => {
                    combine_timestamps(&fine, &store(coarse.column(at))?.0, &ty, &|fine, coarse| {
                        coarse + i128::from((fine as i64).wrapping_sub(coarse as i64))
                    })
                }
                ((stored, _), None) => Ok(stored),
            };
            Ok((fine.columns().iter().enumerate().map(column).collect::<Result<_>>()?, fine.num_rows()))
        }))
    }
}

/// `is_int96` tells of each leaf in turn.
fn in_milliseconds(field: &FieldRef, is_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let ty = match field.data_type() {
        DataType::List(item) => DataType::List(in_milliseconds(item, is_int96)),
        DataType::Map(entries, sorted) => DataType::Map(in_milliseconds(entries, is_int96), *sorted),
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| in_milliseconds(member, is_int96)).collect())
        }
        _ if is_int96.next() == Some(true) => DataType::Timestamp(TimeUnit::Millisecond, None),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(ty))
}

/// Makes each timestamp, at any depth, from those at its place in two arrays of one shape.
pub fn combine_timestamps(
    first: &ArrayRef,
    second: &ArrayRef,
    ty: &Type,
    combine: &dyn Fn(i128, i128) -> i128,
) -> Result<ArrayRef> {
    if *ty == Type::Timestamp {
        let pairs = first
            .as_primitive::<Decimal128Type>()
            .values()
            .iter()
            .zip(second.as_primitive::<Decimal128Type>().values());
        let values = Decimal128Array::new(
            pairs.map(|(&first, &second)| combine(first, second)).collect(),
            first.nulls().cloned(),
        );
        return Ok(Arc::new(values.with_data_type(first.data_type().clone())));
    }
    let children: Vec<Type> = match ty {
        Type::Map(key, value) => {
            vec![Type::Struct(vec![Field::new("key", (**key).clone()), Field::new("value", (**value).clone())])]
        }
        _ => ty.children().into_iter().cloned().collect(),
    };
    let (first, second) = (first.to_data(), second.to_data());
    let pairs = first.child_data().iter().zip(second.child_data()).zip(&children);
    let children = pairs.map(|((first, second), ty)| {
        Ok(combine_timestamps(&make_array(first.clone()), &make_array(second.clone()), ty, combine)?.to_data())
    });
    Ok(make_array(first.clone().into_builder().child_data(children.collect::<Result<_>>()?).build()?))
}

impl Length for FileReader {
    fn len(&self) -> u64 {
        self.range.end
    }
}

impl ChunkReader for FileReader {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1024, Self { file: Arc::clone(&self.file), range: start..self.range.end }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.file
            .read(start..start.saturating_add(length as u64))
            .map_err(|error| ParquetError::External(Box::new(error)))
    }
}
