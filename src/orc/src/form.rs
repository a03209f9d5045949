//! This module maps Hive's types to Arrow's, and converts arrays from the stored form to a presented one.
//!
//! Arrow's usual types cannot hold every Hive value. The stored form is exact, so the writer takes it and all rewriting
//! uses it. The presented forms have the types that users of Arrow expect, and can lose detail.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, ListArray, MapArray, StringBuilder, StructArray, TimestampMicrosecondArray,
    TimestampNanosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Decimal128Type, Field as ArrowField, FieldRef, Fields, TimeUnit};

use crate::byte_arrays::as_strings;
use crate::error::{Error, Result};
use crate::limits::MemoryBudget;
use crate::types::{Field, Type};

/// The choice of Arrow types for strings and timestamps, whose usual Arrow types cannot hold every Hive value.
///
/// Hive's timestamps run from year 1 to 9999 in nanoseconds, and its strings need not be UTF-8. In every form a union
/// is a struct of `tag` and one member per variant, `field0` onwards, since Arrow's unions cannot be null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Form {
    /// The exact form. Strings are `Binary`, and a `char` keeps its padding. Timestamps are `Decimal128(38, 9)` seconds
    /// since 1970.
    Stored,
    /// Strings are `Utf8`, with U+FFFD for bad bytes and a `char` without its padding. Timestamps are microseconds.
    #[default]
    Presented,
    /// The same as `Presented`, but timestamps are nanoseconds. One outside the years 1677 to 2262 is an error.
    PresentedNanos,
}

/// The kinds of detail that were lost when values were converted to a presented [`Form`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Losses {
    /// A timestamp had digits below a microsecond.
    pub timestamp_digits: bool,
    /// A string was not valid UTF-8.
    pub invalid_utf8: bool,
}

impl std::ops::BitOrAssign for Losses {
    fn bitor_assign(&mut self, other: Self) {
        self.timestamp_digits |= other.timestamp_digits;
        self.invalid_utf8 |= other.invalid_utf8;
    }
}

const UTC: &str = "+00:00";

impl Field {
    /// Returns the Arrow field for this field in `form`. The Arrow field is always nullable.
    pub fn to_arrow(&self, form: Form) -> ArrowField {
        ArrowField::new(&self.name, self.ty.to_arrow(form), true)
    }
}

impl Type {
    /// Returns the Arrow type that holds values of this type in `form`.
    pub fn to_arrow(&self, form: Form) -> DataType {
        let zone = (*self == Self::Instant).then(|| UTC.into());
        match self {
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::String | Self::Varchar(_) | Self::Char(_) if form != Form::Stored => DataType::Utf8,
            Self::String | Self::Varchar(_) | Self::Char(_) | Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp | Self::Instant => match form {
                Form::Stored => DataType::Decimal128(38, 9),
                Form::Presented => DataType::Timestamp(TimeUnit::Microsecond, zone),
                Form::PresentedNanos => DataType::Timestamp(TimeUnit::Nanosecond, zone),
            },
            Self::Array(element) => DataType::List(list_item(element.to_arrow(form))),
            Self::Map(key, value) => {
                DataType::Map(map_entries(map_fields(key.to_arrow(form), value.to_arrow(form))), false)
            }
            Self::Struct(_) | Self::Union(_) => {
                DataType::Struct(self.members().iter().map(|member| member.to_arrow(form)).collect())
            }
        }
    }

    /// Returns the members of the Arrow struct that holds a struct or a union. Other types have none.
    pub fn members(&self) -> Vec<Field> {
        match self {
            Self::Struct(fields) => fields.clone(),
            Self::Union(variants) => {
                let variants =
                    variants.iter().enumerate().map(|(tag, ty)| Field::new(format!("field{tag}"), ty.clone()));
                std::iter::once(Field::new("tag", Self::TinyInt)).chain(variants).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Builds an array of this nested type around its children: the elements, the keys and values, or the members.
    ///
    /// `offsets` are needed for arrays and maps, and `rows` for a struct with no members.
    pub fn assemble(
        &self,
        children: Vec<ArrayRef>,
        offsets: Option<OffsetBuffer<i32>>,
        nulls: Option<NullBuffer>,
        rows: usize,
    ) -> Result<ArrayRef> {
        Ok(match (self, offsets, children.as_slice()) {
            (Self::Array(_), Some(offsets), [items]) => {
                Arc::new(ListArray::try_new(list_item(items.data_type().clone()), offsets, items.clone(), nulls)?)
            }
            (Self::Map(..), Some(offsets), [keys, values]) => {
                if keys.null_count() > 0 {
                    return Err(Error::Unsupported("a map with a null key".into()));
                }
                let fields = map_fields(keys.data_type().clone(), values.data_type().clone());
                let entries = StructArray::try_new(fields.clone(), children, None)?;
                Arc::new(MapArray::try_new(map_entries(fields), offsets, entries, nulls, false)?)
            }
            (Self::Struct(_) | Self::Union(_), None, _) => {
                let members = self.members().into_iter().zip(&children);
                let fields =
                    members.map(|(member, child)| ArrowField::new(member.name, child.data_type().clone(), true));
                Arc::new(StructArray::try_new_with_length(fields.collect(), children, nulls, rows)?)
            }
            _ => {
                return Err(Error::Invalid(format!(
                    "cannot build an array of {self}: the children or offsets do not match"
                )));
            }
        })
    }
}

/// Returns the range from the first offset to the last, which covers all the bytes or elements of an array.
pub(crate) fn span(offsets: &OffsetBuffer<i32>) -> std::ops::Range<usize> {
    offsets[0] as usize..offsets[offsets.len() - 1] as usize
}

fn list_item(item: DataType) -> FieldRef {
    Arc::new(ArrowField::new_list_field(item, true))
}

fn map_fields(key: DataType, value: DataType) -> Fields {
    vec![ArrowField::new("key", key, false), ArrowField::new("value", value, true)].into()
}

fn map_entries(fields: Fields) -> FieldRef {
    Arc::new(ArrowField::new("entries", DataType::Struct(fields), false))
}

/// Converts an array of `ty` from the stored form to `form`, and records in `losses` any detail that is lost.
pub fn present(stored: &ArrayRef, ty: &Type, form: Form, losses: &mut Losses) -> Result<ArrayRef> {
    if *stored.data_type() != ty.to_arrow(Form::Stored) {
        return Err(Error::Invalid(format!("{} is not the stored form of {ty}", stored.data_type())));
    }
    if *stored.data_type() == ty.to_arrow(form) {
        return Ok(stored.clone());
    }
    let nulls = stored.nulls().cloned();
    let mut child = |array: &ArrayRef, ty: &Type| present(array, ty, form, losses);
    let (children, offsets) = match ty {
        Type::Array(element) => {
            let list = stored.as_list::<i32>();
            (vec![child(list.values(), element)?], Some(list.offsets().clone()))
        }
        Type::Map(key, value) => {
            let map = stored.as_map();
            (vec![child(map.keys(), key)?, child(map.values(), value)?], Some(map.offsets().clone()))
        }
        Type::Struct(_) | Type::Union(_) => {
            let members = stored.as_struct().columns().iter().zip(ty.members());
            (members.map(|(array, member)| child(array, &member.ty)).collect::<Result<_>>()?, None)
        }
        Type::Timestamp | Type::Instant => {
            let nanos = stored.as_primitive::<Decimal128Type>().iter().map(Option::unwrap_or_default);
            let parts = nanos.map(|nanos| (nanos.div_euclid(1_000_000_000), nanos.rem_euclid(1_000_000_000)));
            let parts = parts.map(|(seconds, nanos)| (i64::try_from(seconds).unwrap_or(i64::MAX), nanos as i64));
            return Ok(timestamp_array(present_timestamps(parts, form, losses)?, nulls, ty, form));
        }
        _ => return present_strings(stored.as_binary::<i32>(), ty, losses),
    };
    ty.assemble(children, offsets, nulls, stored.len())
}

/// Converts pairs of seconds and nanoseconds to the time unit of `form`. Fails if a result does not fit in 64 bits.
pub(crate) fn present_timestamps(
    parts: impl Iterator<Item = (i64, i64)>,
    form: Form,
    losses: &mut Losses,
) -> Result<Vec<i64>> {
    let mut overflow = false;
    let mut to_units = |seconds: i64, per_second: i64, fraction: i64| {
        let total = i64::try_from(i128::from(seconds) * i128::from(per_second) + i128::from(fraction));
        overflow |= total.is_err();
        total.unwrap_or_default()
    };
    let (values, limit) = if form == Form::PresentedNanos {
        let values = parts.map(|(seconds, nanos)| to_units(seconds, 1_000_000_000, nanos));
        (values.collect(), "nanoseconds (the years 1677 to 2262)")
    } else {
        let values = parts.inspect(|(_, nanos)| losses.timestamp_digits |= nanos % 1000 != 0);
        (values.map(|(seconds, nanos)| to_units(seconds, 1_000_000, nanos / 1000)).collect(), "microseconds")
    };
    if overflow { Err(Error::Invalid(format!("a timestamp is outside the range of {limit}"))) } else { Ok(values) }
}

/// Builds an array from the values that [`present_timestamps`] returned for the same `form`.
pub(crate) fn timestamp_array(values: Vec<i64>, nulls: Option<NullBuffer>, ty: &Type, form: Form) -> ArrayRef {
    match form {
        Form::PresentedNanos => {
            Arc::new(TimestampNanosecondArray::new(values.into(), nulls).with_data_type(ty.to_arrow(form)))
        }
        _ => Arc::new(TimestampMicrosecondArray::new(values.into(), nulls).with_data_type(ty.to_arrow(form))),
    }
}

/// Converts stored strings to `Utf8`. Invalid bytes become U+FFFD, and a `char` loses its padding.
pub(crate) fn present_strings(stored: &BinaryArray, ty: &Type, losses: &mut Losses) -> Result<ArrayRef> {
    let padded = matches!(ty, Type::Char(_));
    if !padded && let Some(strings) = as_strings(stored) {
        return Ok(Arc::new(strings));
    }
    let mut strings = StringBuilder::with_capacity(stored.len(), 0);
    let mut budget = MemoryBudget::default();
    for value in stored {
        let text = value.map(String::from_utf8_lossy);
        losses.invalid_utf8 |= matches!(text, Some(std::borrow::Cow::Owned(_)));
        // The text can outgrow Arrow's offsets, because a replacement character takes three bytes.
        budget.reserve(text.as_deref().map_or(0, str::len))?;
        strings.append_option(text.as_deref().map(|text| if padded { text.trim_end_matches(' ') } else { text }));
    }
    Ok(Arc::new(strings.finish()))
}
