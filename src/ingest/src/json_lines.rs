//! Reads JSON Lines into chunks, and converts JSON values to a column's type, including the nested values in CSV
//! fields. Each value stays JSON text until its column's type is known, so that no number loses a digit.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::io::{BufRead, Read};
use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, BinaryArray, BinaryBuilder, Int8Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use hive_acid::schema::{BadValue, excerpt, parse_column};
use hive_acid_common::{Error, OptionName, Result};
use hive_acid_orc::{Field, Type};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::column_names::ColumnNames;
use super::delimited::{BATCH_BYTES, BATCH_ROWS};
use super::rejects::BadRow;
use super::source::Text;
use super::spelling::Spelling;
use super::{Chunk, Contents, Encoding, RawColumn, flat_json};

const LONGEST_LINE: u64 = 256 << 20;

/// The key of an object's member, and the JSON text of its value.
type Member<'a> = (Cow<'a, str>, &'a [u8]);

/// An object's key, which is borrowed from the input unless it has an escape.
#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Replaces the contents of `found` with the members of a JSON object. Duplicate keys are not detected here.
fn split_object<'a>(json: &'a [u8], found: &mut Vec<Member<'a>>) -> Result<(), String> {
    struct Pairs<'a, 'b>(&'b mut Vec<Member<'a>>);
    impl<'a> Visitor<'a> for Pairs<'a, '_> {
        type Value = ();

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
            while let Some((Key(key), value)) = map.next_entry::<Key, &RawValue>()? {
                self.0.push((key, value.get().as_bytes()));
            }
            Ok(())
        }
    }
    found.clear();
    let text = str::from_utf8(json)
        .map_err(|_| format!("the text is not UTF-8: give its {}, such as windows-1252", OptionName("encoding")))?;
    if flat_json::split_object(text, |key, value| found.push((key.into(), value))).is_some() {
        return Ok(());
    }
    found.clear();
    let mut input = serde_json::Deserializer::from_str(text);
    input.deserialize_map(Pairs(found)).and_then(|()| input.end()).map_err(|error| {
        let rest = excerpt(json.get(error.column().saturating_sub(1)..).unwrap_or_default());
        format!("the text is not a JSON object: {}: '{rest}'", error.to_string().replace("at line 1 column", "at byte"))
    })
}

/// Fails if a key occurs twice.
fn check_distinct(members: &[Member]) -> Result<(), String> {
    let mut seen = HashSet::new();
    members
        .iter()
        .find(|(key, _)| !seen.insert(key))
        .map_or(Ok(()), |(key, _)| Err(format!("the object has the key '{key}' twice")))
}

/// Returns the members of a JSON object in their order, each as its key and the JSON text of its value. Fails with a
/// message if the text is not an object, or has a key twice.
pub fn members(json: &[u8]) -> Result<Vec<(String, &[u8])>, String> {
    let mut found = Vec::new();
    split_object(json, &mut found).and_then(|()| check_distinct(&found))?;
    Ok(found.into_iter().map(|(key, value)| (key.into_owned(), value)).collect())
}

/// Returns the JSON text of each item of an array, or `None` if the text is not an array.
pub fn items(json: &[u8]) -> Option<Vec<&[u8]>> {
    Some(serde_json::from_slice::<Vec<&RawValue>>(json).ok()?.into_iter().map(|item| item.get().as_bytes()).collect())
}

/// Reads JSON Lines in chunks, skipping blank lines.
pub fn read(mut text: Text) -> Contents {
    let mut number = 0;
    let mut next = move || -> Result<Option<Chunk>> {
        let mut lines = Vec::new();
        let mut bytes = 0;
        while lines.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            let mut line = Vec::new();
            number += 1;
            match text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? {
                0 => break,
                length if length as u64 == LONGEST_LINE => {
                    return Err(Error::invalid(format_args!("line {number} is too long")));
                }
                length => bytes += length,
            }
            lines.extend((!line.trim_ascii().is_empty()).then_some((number, line)));
        }
        Ok((!lines.is_empty()).then(|| chunk(lines.iter().map(|(number, line)| (*number, line.as_slice())))))
    };
    Contents { chunks: Box::new(std::iter::from_fn(move || next().transpose())), unit: "line", delimiter: None }
}

/// Builds a chunk, with a column for each key, from objects and their places. Invalid objects become its malformed
/// rows.
pub(super) fn chunk<'a>(lines: impl Iterator<Item = (u64, &'a [u8])>) -> Chunk {
    let mut chunk = Chunk::default();
    let mut positions = HashMap::new();
    let mut found = Vec::new();
    let mut columns: Vec<(Cow<str>, BinaryBuilder)> = Vec::new();
    for (place, line) in lines {
        // Files that were concatenated keep their byte order marks, so any line can start with one.
        let object = split_object(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii(), &mut found);
        // Most objects have the keys of the first object in the same order, and need no look-up by name.
        let is_usual =
            found.len() <= columns.len() && found.iter().zip(&columns).all(|(member, usual)| member.0 == usual.0);
        if let Err(cause) = object.and_then(|()| if is_usual { Ok(()) } else { check_distinct(&found) }) {
            let record = serde_json::Value::from(String::from_utf8_lossy(line.trim_ascii())).to_string();
            chunk.malformed.push(BadRow { place, column: None, cause, record });
            continue;
        }
        for (mut position, (key, value)) in found.drain(..).enumerate() {
            if !is_usual {
                position = *positions.entry(key).or_insert_with_key(|key| {
                    columns.push((key.clone(), BinaryBuilder::with_capacity(0, 0)));
                    columns.len() - 1
                });
            }
            pad_with_nulls(&mut columns[position].1, chunk.places.len()).append_value(value);
        }
        chunk.places.push(place);
    }
    for (name, mut values) in columns {
        let values = Arc::new(pad_with_nulls(&mut values, chunk.places.len()).finish());
        chunk.columns.push(RawColumn { name: name.into_owned(), encoding: Encoding::Json, values });
    }
    chunk
}

/// Pads a column with nulls up to `rows`, for the objects that lacked its key.
fn pad_with_nulls(values: &mut BinaryBuilder, rows: usize) -> &mut BinaryBuilder {
    if values.len() < rows {
        values.append_nulls(rows - values.len());
    }
    values
}

/// Returns the unescaped contents of each JSON string, and the JSON text of every other value. JSON's `null` becomes
/// null.
pub fn texts(values: &[Option<&[u8]>]) -> Result<BinaryArray, BadValue> {
    let mut texts = BinaryBuilder::with_capacity(values.len(), values.iter().flatten().map(|json| json.len()).sum());
    for (row, json) in values.iter().enumerate() {
        match json.filter(|json| *json != b"null") {
            Some([b'"', plain @ .., b'"']) if flat_json::plain_length(plain) == plain.len() => {
                texts.append_value(plain)
            }
            Some(json @ [b'"', ..]) => texts
                .append_value(serde_json::from_slice::<String>(json).map_err(|error| BadValue::in_row(row, error))?),
            other => texts.append_option(other),
        }
    }
    Ok(texts.finish())
}

/// Returns the contents of each JSON string, and null for every other value. Only strings can show a file's decimal
/// mark, because a JSON number has a fixed spelling.
pub fn strings(values: &[Option<&[u8]>]) -> Result<BinaryArray, BadValue> {
    texts(&values.iter().map(|json| json.filter(|json| json.starts_with(b"\""))).collect::<Vec<_>>())
}

/// Converts JSON texts to the stored form of `ty`. A map or a struct is a JSON object, and a union is `{"TAG": value}`.
pub fn column(values: &[Option<&[u8]>], ty: &Type, spelling: &Spelling) -> Result<ArrayRef, BadValue> {
    if !ty.is_nested() {
        let is_string = |row: usize| values[row].is_some_and(|json| json.starts_with(b"\""));
        return spelling.parse(&texts(values)?, ty, &is_string);
    }
    let values: Vec<_> = values.iter().map(|json| json.filter(|json| *json != b"null" && !json.is_empty())).collect();
    let invalid = |row: usize| {
        BadValue::in_row(row, format_args!("'{}' is not a valid {ty}", excerpt(values[row].unwrap_or_default())))
    };
    let pairs = |(row, json): (usize, &Option<_>)| match (*json, ty) {
        (None, _) => Ok(Vec::new()),
        (Some(json), Type::Array(_)) => {
            Ok(items(json).ok_or_else(|| invalid(row))?.into_iter().map(|item| (String::new(), item)).collect())
        }
        (Some(json), _) => members(json).map_err(|_| invalid(row)),
    };
    let rows: Vec<Vec<(String, &[u8])>> = values.iter().enumerate().map(pairs).collect::<Result<_, BadValue>>()?;
    let offsets = OffsetBuffer::<i32>::from_lengths(rows.iter().map(Vec::len));
    let in_parent_row = |bad: BadValue| BadValue {
        row: bad.row.map(|item| offsets.partition_point(|&start| start as usize <= item) - 1),
        ..bad
    };
    let all = |ty| {
        column(&rows.iter().flatten().map(|pair| Some(pair.1)).collect::<Vec<_>>(), ty, spelling).map_err(in_parent_row)
    };
    let children = match ty {
        Type::Array(item) => vec![all(item)?],
        Type::Map(key, value) => {
            let keys: BinaryArray = rows.iter().flatten().map(|pair| Some(&pair.0)).collect();
            vec![parse_column(&keys, key).map_err(in_parent_row)?, all(value)?]
        }
        Type::Struct(fields) => {
            let mut cells = vec![vec![None; rows.len()]; fields.len()];
            // The order is reversed, so that the first of two members with the same name stays in the map.
            let in_lower_case: HashMap<String, usize> =
                fields.iter().enumerate().rev().map(|(at, field)| (field.name.to_ascii_lowercase(), at)).collect();
            let names = LazyCell::new(|| ColumnNames::new(fields));
            for (row, (key, json)) in
                rows.iter().enumerate().flat_map(|(row, pairs)| pairs.iter().map(move |pair| (row, pair)))
            {
                let exact = in_lower_case.get(&key.to_ascii_lowercase()).copied();
                let free = exact.or_else(|| names.find(key)).filter(|&member| cells[member][row].is_none());
                cells[free.ok_or_else(|| invalid(row))?][row] = Some(*json);
            }
            let member = |(cells, field): (&Vec<_>, &Field)| column(cells, &field.ty, spelling);
            cells.iter().zip(fields).map(member).collect::<Result<_, _>>()?
        }
        Type::Union(variants) => {
            let mut tags = vec![None; rows.len()];
            let mut cells = vec![vec![None; rows.len()]; variants.len()];
            for row in (0..rows.len()).filter(|&row| values[row].is_some()) {
                let [(tag, json)] = &rows[row][..] else { return Err(invalid(row)) };
                let tag = tag.parse::<i8>().map_err(|_| invalid(row))?;
                usize::try_from(tag).ok().and_then(|tag| cells.get_mut(tag)).ok_or_else(|| invalid(row))?[row] =
                    Some(*json);
                tags[row] = Some(tag);
            }
            let variants = cells.iter().zip(variants).map(|(cells, ty)| column(cells, ty, spelling));
            std::iter::once(Ok(Arc::new(Int8Array::from(tags)) as ArrayRef))
                .chain(variants)
                .collect::<Result<_, _>>()?
        }
        _ => return Err(Error::unsupported(format_args!("reading {ty} from text")).into()),
    };
    let nulls = Some(NullBuffer::from_iter(values.iter().map(Option::is_some)));
    Ok(ty.assemble(
        children,
        matches!(ty, Type::Array(_) | Type::Map(..)).then_some(offsets.clone()),
        nulls,
        values.len(),
    )?)
}
