//! Infers the columns of a new table from input files, for `load --create` and for a stream's new fields. A column of
//! text gets the first of `boolean`, `bigint`, `double`, `date`, `timestamp` and `string` that holds all its values
//! with nothing lost. A typed file's columns keep their declared types.

use std::collections::HashMap;

use arrow::array::{AsArray, BinaryArray};
use hive_acid::schema::parse_column;
use hive_acid_common::{Error, Result};
use hive_acid_orc::{Field, Type};

use super::column_names::plain_name;
use super::json_lines::{items, members, texts};
use super::spelling::{Convention, Spelling, is_ambiguity};
use super::{Contents, DecimalMark, Encoding, InputOptions};

/// The most digits that a `double` is printed with.
const DOUBLE_DIGITS: usize = 17;
/// The deepest nesting of inferred arrays and structs. JSON below that depth stays text.
const DEEPEST: usize = 16;

/// The columns, or the members of a struct, that have been seen so far, in the order of their first appearance.
#[derive(Default)]
pub struct Columns {
    guesses: Vec<(String, Guess)>,
    /// The position in `guesses` of each name, without its underscores.
    positions: HashMap<String, usize>,
}

/// What the values seen so far tell about a column's type.
#[derive(Default)]
enum Guess {
    /// No value has been seen.
    #[default]
    Unknown,
    /// The types that all the values fit, the preferred one first. If none is left, the column is a string.
    Primitive(Vec<Type>),
    Array(Box<Guess>),
    Struct(Columns),
    /// The type that a Parquet, ORC or Arrow file declares.
    Declared(Type),
}

impl Columns {
    /// Narrows the guesses by the values of one input. If the input declares its types, only its first chunk is read.
    pub fn observe(&mut self, contents: Contents, options: &InputOptions) -> Result<()> {
        let mut spelling = Spelling::new(options, contents.delimiter);
        // In JSON and in comma-separated text, "1,2" is more often a list than a number.
        if options.decimal_mark.is_none() && matches!(contents.delimiter, None | Some(b',')) {
            spelling.mark = Convention::Known(DecimalMark::Point);
        }
        for chunk in contents.chunks {
            let chunk = chunk?;
            let mut is_declared = false;
            if let Some(bad) = chunk.malformed.first().filter(|_| chunk.columns.is_empty() && self.guesses.is_empty()) {
                return Err(Error::invalid(format_args!("line {}: {}", bad.place, bad.cause)));
            }
            for (position, column) in chunk.columns.iter().enumerate() {
                let guess = self.column(&column.name, position);
                match &column.encoding {
                    Encoding::Text => guess.observe_texts(column.values.as_binary(), &spelling, &|_| true),
                    Encoding::Json => {
                        guess.observe_json(column.values.as_binary::<i32>().iter().flatten().collect(), &spelling, 0)
                    }
                    Encoding::Typed(ty) => {
                        if matches!(guess, Guess::Unknown) {
                            *guess = Guess::Declared(ty.clone());
                        }
                        is_declared = true;
                    }
                }
            }
            if is_declared {
                break;
            }
        }
        Ok(())
    }

    /// Returns the guess for a column, and adds the column if it is new. Names that differ only in case or punctuation
    /// are one column.
    fn column(&mut self, name: &str, position: usize) -> &mut Guess {
        let name = Some(plain_name(name)).filter(|name| !name.is_empty()).unwrap_or_else(|| format!("_c{position}"));
        let at = *self.positions.entry(name.replace('_', "")).or_insert(self.guesses.len());
        if at == self.guesses.len() {
            self.guesses.push((name, Guess::Unknown));
        }
        &mut self.guesses[at].1
    }

    /// Returns the columns with the types that have been inferred.
    pub fn fields(&self) -> Vec<Field> {
        self.guesses.iter().map(|(name, guess)| Field::new(name, guess.ty())).collect()
    }
}

impl Guess {
    /// Drops the candidate types that one of `texts` does not fit, and those that `allows` refuses.
    fn observe_texts(&mut self, texts: &BinaryArray, spelling: &Spelling, allows: &dyn Fn(&Type) -> bool) {
        let values: Vec<_> =
            texts.iter().flatten().map(String::from_utf8_lossy).filter(|text| !text.trim().is_empty()).collect();
        match self {
            _ if values.is_empty() => return,
            Self::Unknown => {
                *self = Self::Primitive(vec![Type::Boolean, Type::BigInt, Type::Double, Type::Date, Type::Timestamp])
            }
            Self::Array(_) | Self::Struct(_) => *self = Self::Primitive(Vec::new()),
            _ => {}
        }
        let Self::Primitive(candidates) = self else { return };
        candidates.retain(|ty| {
            let mut spelling = spelling.clone();
            spelling.learn(texts, ty);
            let respelled = values.iter().map(|text| match spelling.respell(text.trim(), ty) {
                Ok(plain) => looks_like(text.trim(), &plain, ty).then(|| Some(plain.into_owned())),
                // An ambiguous value fits under either reading, and the load will ask which is meant.
                Err(cause) => (is_ambiguity(&cause) && *ty != Type::BigInt).then_some(None),
            });
            allows(ty)
                && respelled.collect::<Option<BinaryArray>>().is_some_and(|plain| parse_column(&plain, ty).is_ok())
        });
    }

    /// Narrows the guess by JSON values that are nested `depth` deep.
    fn observe_json(&mut self, mut values: Vec<&[u8]>, spelling: &Spelling, depth: usize) {
        values.retain(|json| *json != b"null");
        let all_start = |first: u8| depth < DEEPEST && values.iter().all(|json| json.first() == Some(&first));
        match self {
            _ if values.is_empty() => return,
            Self::Unknown if all_start(b'[') => *self = Self::Array(Box::default()),
            Self::Unknown if all_start(b'{') => *self = Self::Struct(Columns::default()),
            _ => {}
        }
        match self {
            Self::Array(item) if all_start(b'[') => {
                item.observe_json(values.iter().filter_map(|json| items(json)).flatten().collect(), spelling, depth + 1)
            }
            Self::Struct(columns) if all_start(b'{') => {
                for (position, (key, json)) in
                    values.iter().filter_map(|json| members(json).ok()).flat_map(|pairs| pairs.into_iter().enumerate())
                {
                    columns.column(&key, position).observe_json(vec![json], spelling, depth + 1);
                }
            }
            _ => {
                // A JSON string is never taken for a number or a boolean.
                let has_strings = values.iter().any(|json| json.starts_with(b"\""));
                let allows = |ty: &Type| !has_strings || matches!(ty, Type::Date | Type::Timestamp);
                let texts = texts(&values.into_iter().map(Some).collect::<Vec<_>>());
                let mut spelling = spelling.clone();
                spelling.mark = Convention::Known(DecimalMark::Point);
                texts.iter().for_each(|texts| self.observe_texts(texts, &spelling, &allows));
            }
        }
    }

    fn ty(&self) -> Type {
        match self {
            Self::Primitive(candidates) => candidates.first().cloned().unwrap_or(Type::String),
            Self::Array(item) => Type::Array(Box::new(item.ty())),
            Self::Struct(columns) if !columns.guesses.is_empty() => Type::Struct(columns.fields()),
            Self::Declared(ty) => ty.clone(),
            _ => Type::String,
        }
    }
}

/// Whether a value that may parse as `ty` is also meant as one. Text such as `007`, `12E3`, `+4930123` or `030 123 456`
/// parses as a number, but is a code. `plain` is `text` in Hive's spelling.
fn looks_like(text: &str, plain: &str, ty: &Type) -> bool {
    let unsigned = plain.trim_start_matches('-');
    let is_integer = unsigned.bytes().all(|byte| byte.is_ascii_digit());
    let is_address = text.parse::<std::net::Ipv4Addr>().is_ok();
    let is_code = matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..])
        || is_address
        || !is_integer && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'E')
        || is_integer && (text.starts_with('+') || text.contains(' '));
    let mantissa = unsigned.bytes().take_while(|byte| !b"eE".contains(byte));
    let digits = mantissa.filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0').count();
    match ty {
        Type::Boolean => text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"),
        Type::BigInt => !is_code && is_integer,
        Type::Double => !is_code && digits <= if is_integer { f64::DIGITS as usize } else { DOUBLE_DIGITS },
        Type::Date => !text.contains(':') && !text.bytes().all(|byte| byte.is_ascii_digit()),
        _ => text.contains(':') || !plain.contains(' ') && !text.bytes().all(|byte| byte.is_ascii_digit()),
    }
}
