//! Defines events, the records of full ACID files, and holds them in batches of columns.
//!
//! An event has an operation (insert, update or delete), the row id that it applies to, the write id that made it, and
//! the row's values. The first five fields are called the header here. `scan` produces [`Events`], and `write` and the
//! compactor consume them.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, StructArray};
use arrow::buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use arrow::compute::{FilterBuilder, interleave};
use arrow::datatypes::{Int32Type, Int64Type};
use hive_acid_common::{Error, Result};
use hive_acid_orc::{Field, FileTail, Projection, Type};

use crate::layout::RowId;

/// The values of an event's `operation`.
pub const INSERT: i32 = 0;
pub const UPDATE: i32 = 1;
pub const DELETE: i32 = 2;

/// The key in an ORC footer for the last row id of each stripe.
pub const KEY_INDEX_KEY: &str = "hive.acid.key.index";
/// The key in an ORC footer for the numbers of inserts, updates and deletes.
pub const COUNTS_KEY: &str = "hive.acid.stats";
/// The key in an ORC footer for the ACID version. Only Hive 3 and later write it.
pub const VERSION_KEY: &str = "hive.acid.version";

/// The fields of an event before `row`.
const HEADER: [(&str, Type); 5] = [
    ("operation", Type::Int),
    ("originalTransaction", Type::BigInt),
    ("bucket", Type::Int),
    ("rowId", Type::BigInt),
    ("currentTransaction", Type::BigInt),
];
/// The position of `row` in an event.
pub const ROW: usize = HEADER.len();

/// Returns the schema of a file of events for a table with these columns.
pub fn event_type(columns: &[Field]) -> Type {
    let header = HEADER.into_iter().map(|(name, ty)| Field::new(name, ty));
    Type::Struct(header.chain([Field::new("row", Type::Struct(columns.to_vec()))]).collect())
}

/// Returns the columns in `row`, or `None` if `schema` is not that of a file of events.
pub fn row_columns(schema: &Type) -> Option<&[Field]> {
    let Type::Struct(fields) = schema else { return None };
    let (Field { name, ty: Type::Struct(columns) }, header) = fields.split_last()? else { return None };
    let same = |(field, (name, ty)): (&Field, (&str, Type))| field.name.eq_ignore_ascii_case(name) && field.ty == ty;
    (header.len() == ROW && name.eq_ignore_ascii_case("row") && header.iter().zip(HEADER).all(same)).then_some(columns)
}

/// Returns the projection that reads only the header from a file of events.
pub fn header_projection(schema: &Type) -> Result<Projection> {
    Ok(Projection::new(schema, &[&[0], &[1], &[2], &[3], &[4]])?)
}

/// Whether all values are the same.
pub fn is_uniform<T: PartialEq>(values: &[T]) -> bool {
    values.get(1..).is_none_or(|rest| *rest == values[..rest.len()])
}

/// Returns the numbers of inserts, updates and deletes that a file's footer states, if it has them.
pub fn event_counts(tail: &FileTail) -> Option<[u64; 3]> {
    let counts = str::from_utf8(tail.user_metadata(COUNTS_KEY)?).ok()?.split(',').map(|count| count.parse().ok());
    counts.collect::<Option<Vec<u64>>>()?.try_into().ok()
}

/// Returns one value of a column of row ids. The value must not be null.
pub fn row_id_at(ids: &StructArray, row: usize) -> RowId {
    row_ids(ids)(row)
}

/// Returns a function that does what [`row_id_at`] does, and is faster for many values.
pub fn row_ids(ids: &StructArray) -> impl Fn(usize) -> RowId {
    let [write_ids, rows] = [0, 2].map(|member| ids.column(member).as_primitive::<Int64Type>());
    let buckets = ids.column(1).as_primitive::<Int32Type>();
    move |row| RowId { write_id: write_ids.value(row), bucket: buckets.value(row), row: rows.value(row) }
}

/// A batch of events, with one buffer for each field of the header.
#[derive(Clone, Debug)]
pub struct Events {
    pub operation: ScalarBuffer<i32>,
    /// Hive's `originalTransaction`: the write that inserted the row. With `bucket` and `row`, it forms the row id.
    pub write_id: ScalarBuffer<i64>,
    /// The bucket property, exactly as it is stored.
    pub bucket: ScalarBuffer<i32>,
    /// Hive's `rowId`: the row's number within its write and bucket property.
    pub row: ScalarBuffer<i64>,
    /// Hive's `currentTransaction`: the write that made the event.
    pub current: ScalarBuffer<i64>,
    /// The values of the rows, for the columns that are being read or written.
    pub columns: Vec<ArrayRef>,
}

impl Events {
    /// Makes a batch from the five arrays of the header, and fails if one has a null or the wrong type.
    pub fn new(header: &[ArrayRef], columns: Vec<ArrayRef>) -> Result<Self> {
        let ints = |at: usize| {
            Some(header.get(at)?.as_primitive_opt::<Int32Type>().filter(|a| a.null_count() == 0)?.values().clone())
        };
        let longs = |at: usize| {
            Some(header.get(at)?.as_primitive_opt::<Int64Type>().filter(|a| a.null_count() == 0)?.values().clone())
        };
        let events = || {
            Some(Self {
                operation: ints(0)?,
                write_id: longs(1)?,
                bucket: ints(2)?,
                row: longs(3)?,
                current: longs(4)?,
                columns,
            })
        };
        events().ok_or_else(|| Error::damaged("an event lacks its operation or its row id"))
    }

    /// Makes the insert events of `rows` rows, whose ids count up from `first`.
    pub fn inserts(first: RowId, rows: usize, columns: Vec<ArrayRef>) -> Self {
        let write_id = ScalarBuffer::from(vec![first.write_id; rows]);
        let row = (0..rows as i64).map(|offset| first.row.wrapping_add(offset)).collect();
        Self {
            operation: vec![INSERT; rows].into(),
            current: write_id.clone(),
            write_id,
            bucket: vec![first.bucket; rows].into(),
            row,
            columns,
        }
    }

    /// Makes insert events whose ids are all zero, for a caller that does not use the ids.
    pub fn without_ids(rows: usize, columns: Vec<ArrayRef>) -> Self {
        let zeros = Buffer::from_vec(vec![0_i64; rows]);
        let ints = ScalarBuffer::new(zeros.clone(), 0, rows);
        let longs = ScalarBuffer::new(zeros, 0, rows);
        Self {
            operation: ints.clone(),
            write_id: longs.clone(),
            bucket: ints,
            row: longs.clone(),
            current: longs,
            columns,
        }
    }

    /// Makes the update or delete events with which write `current` changes the rows that have these `ids`.
    pub fn changes(operation: i32, ids: &[RowId], current: i64, columns: Vec<ArrayRef>) -> Self {
        Self {
            operation: vec![operation; ids.len()].into(),
            write_id: ids.iter().map(|id| id.write_id).collect(),
            bucket: ids.iter().map(|id| id.bucket).collect(),
            row: ids.iter().map(|id| id.row).collect(),
            current: vec![current; ids.len()].into(),
            columns,
        }
    }

    pub fn len(&self) -> usize {
        self.operation.len()
    }

    /// Returns the fields before `row` as Arrow arrays.
    pub fn header(&self) -> [ArrayRef; ROW] {
        let ints = |values: &ScalarBuffer<i32>| Arc::new(Int32Array::new(values.clone(), None)) as ArrayRef;
        let longs = |values: &ScalarBuffer<i64>| Arc::new(Int64Array::new(values.clone(), None)) as ArrayRef;
        [ints(&self.operation), longs(&self.write_id), ints(&self.bucket), longs(&self.row), longs(&self.current)]
    }

    /// Returns the row id of one event.
    pub fn key(&self, event: usize) -> RowId {
        RowId { write_id: self.write_id[event], bucket: self.bucket[event], row: self.row[event] }
    }

    /// Returns the write id and the bucket property of the events, if all have the same ones, and their row numbers
    /// rise strictly and are not negative. Callers have a fast path for such a batch.
    pub fn single_group(&self) -> Option<(i64, i32)> {
        let rows = &self.row;
        // The sign bit is set if a row is negative, or is not above the row before it. The differences cannot overflow
        // unless a row is negative.
        let signs =
            rows.iter().zip(rows.get(1..)?).fold(rows[0], |all, (a, b)| all | b | b.wrapping_sub(*a).wrapping_sub(1));
        (signs >= 0 && is_uniform(&self.write_id) && is_uniform(&self.bucket))
            .then(|| (self.write_id[0], self.bucket[0]))
    }

    /// Returns the key by which files of events are sorted: the row id, and then the latest write first.
    pub fn order(&self, event: usize) -> (RowId, Reverse<i64>) {
        (self.key(event), Reverse(self.current[event]))
    }

    /// Keeps the events for whose position `keep` returns true.
    pub fn retain(self, keep: impl FnMut(usize) -> bool) -> Result<Self> {
        let keep = BooleanBuffer::collect_bool(self.len(), keep);
        self.filter(keep)
    }

    pub fn slice(&self, range: std::ops::Range<usize>) -> Result<Self> {
        let each =
            |arrays: &[ArrayRef]| arrays.iter().map(|array| array.slice(range.start, range.len())).collect::<Vec<_>>();
        Self::new(&each(&self.header()), each(&self.columns))
    }

    pub fn filter(self, keep: BooleanBuffer) -> Result<Self> {
        if keep.count_set_bits() == self.len() {
            return Ok(self);
        }
        let filter = FilterBuilder::new(&BooleanArray::new(keep, None)).optimize().build();
        let each = |arrays: &[ArrayRef]| arrays.iter().map(|array| filter.filter(array)).collect::<Result<Vec<_>, _>>();
        Self::new(&each(&self.header())?, each(&self.columns)?)
    }

    /// Makes one batch of events from several. Each pick is the position of a batch, and of an event in it.
    pub fn gather(batches: &[Self], picks: &[(usize, usize)]) -> Result<Self> {
        let arrays: Vec<Vec<ArrayRef>> =
            batches.iter().map(|batch| [&batch.header(), batch.columns.as_slice()].concat()).collect();
        let column = |at: usize| interleave(&arrays.iter().map(|batch| batch[at].as_ref()).collect::<Vec<_>>(), picks);
        let mut header = (0..arrays.first().map_or(0, Vec::len)).map(column).collect::<Result<Vec<_>, _>>()?;
        let columns = header.split_off(ROW.min(header.len()));
        Self::new(&header, columns)
    }
}
