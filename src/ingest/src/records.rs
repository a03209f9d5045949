//! Converts JSON objects that arrive one by one, as the records of a stream do. They go through the same code as the
//! lines of a JSON Lines file, but the caller decides what happens to bad objects and to keys that have no column.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use hive_acid_common::Result;
use hive_acid_orc::Field;

use super::destination::ChunkConverter;
use super::infer::Columns;
use super::rejects::BadRowSink;
use super::{Chunk, Contents, Destination, InputOptions, json_lines};

/// Converts batches of JSON objects to rows of a [`Destination`], to which columns can be added between batches.
pub struct JsonRecords {
    converter: ChunkConverter,
    options: InputOptions,
}

/// A batch of JSON objects, split into their members.
pub struct Objects(Chunk);

/// A key that names no column, and that has a value other than null in some object.
pub struct UnknownKey {
    /// The key, as the objects spell it.
    pub key: String,
    /// The position of the first object in which the key has such a value.
    pub position: usize,
    /// A column whose name and type are inferred from the key and its values.
    pub field: Field,
}

impl Objects {
    /// Splits each JSON text into its members. A text that is not a valid object is reported later, by
    /// [`JsonRecords::shape`].
    pub fn parse<'a>(objects: impl Iterator<Item = &'a [u8]>) -> Self {
        Self(json_lines::chunk((0..).zip(objects)))
    }
}

impl JsonRecords {
    /// Creates a converter for `destination`. Its warnings name `source` as the origin of the objects.
    pub fn new(destination: Destination, options: &InputOptions, source: &str) -> Self {
        let sink = BadRowSink { file: source.to_owned(), unit: "record", rejects: None };
        Self { converter: ChunkConverter::new(destination, options, None, sink), options: options.clone() }
    }

    /// Returns the columns of the rows.
    pub fn fields(&self) -> &[Field] {
        &self.converter.destination.fields
    }

    /// Adds a column after the existing ones.
    pub fn add_field(&mut self, field: Field) {
        self.converter.add_field(field);
    }

    /// Sets the defaults of the named columns, and keeps those of the others. A default such as the current time must
    /// be evaluated again while a stream runs.
    pub fn renew_defaults(&mut self, defaults: impl IntoIterator<Item = (String, ArrayRef)>) {
        self.converter.destination.defaults.extend(defaults);
    }

    /// Whether a key names one of the columns, whatever its case and punctuation.
    pub fn knows(&self, key: &str) -> bool {
        self.converter.names.find(key).is_some()
    }

    /// Returns the keys of these objects that name no column and have a value other than null.
    pub fn unknown_keys(&self, Objects(chunk): &Objects) -> Result<Vec<UnknownKey>> {
        let mut unknown = Vec::new();
        for column in chunk.columns.iter().filter(|column| !self.knows(&column.name)) {
            let has_value = |json: Option<&[u8]>| json.is_some_and(|json| json != b"null");
            let Some(row) = column.values.as_binary::<i32>().iter().position(has_value) else { continue };
            let alone = Chunk { columns: vec![column.clone()], ..Chunk::default() };
            let mut guess = Columns::default();
            let chunks = Box::new(std::iter::once(Ok(alone)));
            guess.observe(Contents { chunks, unit: "record", delimiter: None }, &self.options)?;
            let position = chunk.places[row] as usize;
            unknown.extend(guess.fields().pop().map(|field| UnknownKey { key: column.name.clone(), position, field }));
        }
        Ok(unknown)
    }

    /// Converts the objects, ignoring keys that name no column. Returns the rows of the good objects in the stored
    /// form, and the position and the error message of each bad one.
    pub fn shape(&mut self, Objects(mut chunk): Objects) -> Result<(RecordBatch, Vec<(usize, String)>)> {
        chunk.columns.retain(|column| self.knows(&column.name));
        let (rows, bad) = self.converter.separate_rows(chunk, true)?;
        let fault = |row: super::BadRow| {
            (row.place as usize, row.column.map_or(String::new(), |name| format!("column {name}: ")) + &row.cause)
        };
        Ok((rows, bad.into_iter().map(fault).collect()))
    }
}
