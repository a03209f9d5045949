//! Reads Parquet files into the stored form, without losing a digit.
//!
//! The `parquet` crate does the decoding. This module adds what Hive does on top of it: it reads INT96 timestamps over
//! their whole range, and undoes the writer's time zone and calendar. It serves insert-only tables, and files that are
//! loaded.

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, make_array};
use arrow::compute::binary;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use hive_acid_common::{Error, Result, Settings};
use hive_acid_orc::{Calendar, Field, Type, Zone};
use hive_acid_storage::{FileReader, Location, Storage};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::schema::text::{NANOS_PER_DAY, NANOS_PER_SECOND};
use crate::schema::{hive_type, store};
use crate::table::TableSpec;

const BATCH_ROWS: usize = 8192;
const SECONDS_PER_DAY: i64 = 86_400;

/// An open Parquet file, whose footer has been read.
pub struct ParquetFile {
    source: ParquetBytes,
    metadata: ArrowReaderMetadata,
    /// The metadata for a second read with INT96 timestamps in milliseconds, if the file has any. In nanoseconds they
    /// overflow 64 bits, so the second read supplies the high part, and the first the last digits.
    coarse: Option<ArrowReaderMetadata>,
    fields: Vec<Field>,
}

/// How to interpret the dates and timestamps of a file whose metadata does not say how they were written.
pub struct TimeDefaults {
    calendar: Calendar,
    /// The time zone of INT96 timestamps, if the file names none.
    zone: Zone,
    /// Hive's `hive.parquet.timestamp.skip.conversion`. If set, an INT96 that parquet-mr did not write is a wall-clock
    /// time already.
    skips_other_writers: bool,
    /// Hive's `hive.parquet.timestamp.legacy.conversion.enabled`, which applies to a file that names no zone.
    old_zone_rules: bool,
}

impl TimeDefaults {
    /// Returns the defaults for a file that is in no table: UTC and the proleptic Gregorian calendar.
    pub fn utc() -> Result<Self> {
        let zone = Zone::named("UTC")?;
        Ok(Self { calendar: Calendar::Proleptic, zone, skips_other_writers: false, old_zone_rules: false })
    }

    /// Returns the defaults with which the table's Hive reads its files.
    pub fn of_hive(spec: &TableSpec, settings: &Settings) -> Result<Self> {
        let is_on = |key: &str| {
            settings.site.get(key).map_or(!spec.int96_like_hive_3, |value| value.trim().eq_ignore_ascii_case("true"))
        };
        Ok(Self {
            calendar: spec.calendar.unwrap_or_default(),
            zone: settings.hive_zone()?,
            skips_other_writers: is_on("hive.parquet.timestamp.skip.conversion"),
            old_zone_rules: is_on("hive.parquet.timestamp.legacy.conversion.enabled"),
        })
    }
}

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::damaged(format_args!("damaged Parquet file: {error}"))
}

impl ParquetFile {
    pub fn open(storage: &Storage, location: &Location, length: u64) -> Result<Self> {
        let source = ParquetBytes(storage.open(location)?.into_reader(length));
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

    /// Returns the file's columns, with Hive's types and with names in lower case.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn rows(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows().max(0) as u64
    }

    /// Returns a value from the key-value metadata in the file's footer.
    fn property(&self, key: &str) -> Option<&str> {
        self.metadata
            .metadata()
            .file_metadata()
            .key_value_metadata()?
            .iter()
            .find(|pair| pair.key == key)?
            .value
            .as_deref()
    }

    /// Works out how the file's writer has counted time, from the footer or else from the `defaults`.
    ///
    /// Hive stores an INT96 as the instant that its wall-clock time has in the writer's zone. Hive 4 marks its files
    /// with the calendar of their dates, but always counts the days of an INT96 in the hybrid calendar.
    fn time_conversion(&self, defaults: TimeDefaults) -> Result<TimeConversion> {
        let default_calendar = defaults.calendar;
        let proleptic_property = self.property("writer.date.proleptic");
        let named_zone = self.property("writer.time.zone");
        let writer = self.metadata.metadata().file_metadata().created_by().unwrap_or_default();
        let int96 = self.coarse.as_ref().map(|_| -> Result<_> {
            let zone = match named_zone {
                _ if defaults.skips_other_writers && !writer.starts_with("parquet-mr") => Zone::named("UTC")?,
                Some(name) => Zone::named(name)?,
                None => defaults.zone,
            };
            Ok((proleptic_property.map_or(default_calendar, |_| Calendar::Hybrid), zone))
        });
        let dates = proleptic_property.map_or(default_calendar, |is_proleptic| {
            if is_proleptic == "true" { Calendar::Proleptic } else { Calendar::Hybrid }
        });
        Ok(TimeConversion {
            dates,
            int96: int96.transpose()?,
            old_zone_rules: self
                .property("writer.zone.conversion.legacy")
                .map_or(defaults.old_zone_rules && named_zone.is_none(), |legacy| legacy == "true"),
        })
    }

    /// Reads the row groups that start in the byte `range`. `columns` are positions in the file, in rising order. Each
    /// batch has those columns in the stored form, and its number of rows.
    pub fn read(
        &self,
        columns: &[usize],
        range: Range<u64>,
        defaults: TimeDefaults,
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
        let time_conversion = self.time_conversion(defaults)?;
        let mut coarse = self.coarse.as_ref().map(reader).transpose()?;
        Ok(reader(&self.metadata)?.map(move |fine| {
            let fine = fine.map_err(damaged)?;
            let coarse = coarse.as_mut().and_then(Iterator::next).transpose().map_err(damaged)?;
            let column = |(at, array): (usize, &ArrayRef)| {
                let (fine, ty) = store(array)?;
                let coarse = coarse.as_ref().map(|coarse| store(coarse.column(at))).transpose()?;
                time_conversion.correct(&fine, coarse.as_ref().map_or(&fine, |(coarse, _)| coarse), &ty)
            };
            Ok((fine.columns().iter().enumerate().map(column).collect::<Result<_>>()?, fine.num_rows()))
        }))
    }
}

/// Returns the field with every INT96 leaf as a timestamp in milliseconds. `is_int96` yields one answer for each leaf
/// of the schema, in order.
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

/// How a file's writer has counted time, and so how its dates and timestamps must be converted.
struct TimeConversion {
    dates: Calendar,
    /// The calendar and the zone of the INT96 timestamps, if the file has any.
    int96: Option<(Calendar, Zone)>,
    /// Whether the zone's history starts in 1900, as it does in `java.util.TimeZone`.
    old_zone_rules: bool,
}

impl TimeConversion {
    /// Converts dates and timestamps, at any depth, to wall-clock values in the proleptic Gregorian calendar. `fine`
    /// and `coarse` are the same column, read with INT96 in nanoseconds and in milliseconds.
    fn correct(&self, fine: &ArrayRef, coarse: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
        let children: Vec<Type> = match (ty, &self.int96) {
            (Type::Date, _) => {
                let days = fine.as_primitive::<Date32Type>();
                return Ok(Arc::new(days.unary::<_, Date32Type>(|day| self.dates.day_to_proleptic(day.into()) as i32)));
            }
            (Type::Timestamp, Some((calendar, zone))) => {
                let wall_clock = |fine: i128, coarse: i128| {
                    // `fine` may have wrapped around, but its difference from `coarse` is exact.
                    let stored = coarse + i128::from((fine as i64).wrapping_sub(coarse as i64));
                    let (day, nanos) = day_and_nanos(stored);
                    let day = calendar.day_to_proleptic(day);
                    let seconds = day * SECONDS_PER_DAY + nanos / NANOS_PER_SECOND as i64;
                    let offset = if self.old_zone_rules { zone.offset(seconds) } else { zone.offset_at(seconds) };
                    i128::from(day) * NANOS_PER_DAY + i128::from(nanos) + i128::from(offset) * NANOS_PER_SECOND
                };
                let values: Decimal128Array =
                    binary(fine.as_primitive::<Decimal128Type>(), coarse.as_primitive::<Decimal128Type>(), wall_clock)?;
                return Ok(Arc::new(values.with_data_type(fine.data_type().clone())));
            }
            _ if !ty.is_nested() => return Ok(fine.clone()),
            (Type::Map(key, value), _) => {
                vec![Type::Struct(vec![Field::new("key", (**key).clone()), Field::new("value", (**value).clone())])]
            }
            _ => ty.children().into_iter().cloned().collect(),
        };
        let fine = fine.to_data();
        let coarse = coarse.to_data();
        let pairs = fine.child_data().iter().zip(coarse.child_data()).zip(&children);
        let children = pairs.map(|((fine, coarse), ty)| {
            Ok(self.correct(&make_array(fine.clone()), &make_array(coarse.clone()), ty)?.to_data())
        });
        Ok(make_array(fine.clone().into_builder().child_data(children.collect::<Result<_>>()?).build()?))
    }
}

/// Splits nanoseconds since 1970 into the two parts of an INT96: the day since 1970, and the nanoseconds of that day.
pub(super) fn day_and_nanos(timestamp: i128) -> (i64, i64) {
    // Dividing in 128 bits is a library call, and the years from 1678 to 2261 do not need it.
    match i64::try_from(timestamp) {
        Ok(short) => (short.div_euclid(NANOS_PER_DAY as i64), short.rem_euclid(NANOS_PER_DAY as i64)),
        Err(_) => (timestamp.div_euclid(NANOS_PER_DAY) as i64, timestamp.rem_euclid(NANOS_PER_DAY) as i64),
    }
}

/// Lets the `parquet` crate read a file through our storage.
#[derive(Clone)]
pub struct ParquetBytes(pub FileReader);

impl Length for ParquetBytes {
    fn len(&self) -> u64 {
        self.0.range.end
    }
}

impl ChunkReader for ParquetBytes {
    type T = BufReader<FileReader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(
            1024,
            FileReader { file: Arc::clone(&self.0.file), range: start..self.0.range.end },
        ))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.0
            .file
            .read(start..start.saturating_add(length as u64))
            .map_err(|error| ParquetError::External(Box::new(error)))
    }
}
