//! The type that holds a column of text with nothing lost.

use arrow::array::{Array, BinaryArray};
use hive_acid_orc::Type;

use crate::schema::text::parse_column;

/// The most digits that a `double` is printed with.
const DOUBLE_DIGITS: usize = 17;

pub struct Guess {
    /// The types that all values so far fit, the best first.
    candidates: Vec<Type>,
    has_values: bool,
}

impl Guess {
    pub fn new() -> Self {
        Self {
            candidates: vec![Type::Boolean, Type::BigInt, Type::Double, Type::Date, Type::Timestamp],
            has_values: false,
        }
    }

    pub fn see(&mut self, texts: &BinaryArray) {
        self.has_values |= texts.null_count() < texts.len();
        self.candidates.retain(|ty| {
            texts.iter().flatten().all(|text| looks_like(text.trim_ascii(), ty)) && parse_column(texts, ty).is_ok()
        });
    }

    pub fn ty(&self) -> Type {
        self.candidates.first().filter(|_| self.has_values).cloned().unwrap_or(Type::String)
    }
}

/// Text such as `007` or `+4930123` parses as a number, but is a code.
fn looks_like(text: &[u8], ty: &Type) -> bool {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let is_code = matches!(unsigned, [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    let mantissa = unsigned.iter().take_while(|byte| !b"eE".contains(byte));
    let digits = mantissa.filter(|byte| byte.is_ascii_digit()).skip_while(|&&digit| digit == b'0').count();
    let is_integer = unsigned.iter().all(u8::is_ascii_digit);
    match ty {
        Type::Boolean => text.len() > 1,
        Type::BigInt => !is_code && is_integer,
        Type::Double => !is_code && digits <= if is_integer { f64::DIGITS as usize } else { DOUBLE_DIGITS },
        _ => true,
    }
}
