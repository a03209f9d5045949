//! Values in the stored form as JSON.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int8Type;
use hive_acid_orc::Type;

use crate::schema::text::print;

pub fn string(text: &[u8], output: &mut Vec<u8>) {
    // Writing a string to a vector cannot fail.
    let _ = serde_json::to_writer(output, &String::from_utf8_lossy(text));
}

pub fn value(array: &ArrayRef, ty: &Type, row: usize, output: &mut Vec<u8>) {
    if array.is_null(row) {
        return output.extend_from_slice(b"null");
    }
    let span = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
    match ty {
        Type::Array(element) => {
            let list = array.as_list::<i32>();
            sequence(*b"[]", span(list.value_offsets()), output, |at, output| {
                value(list.values(), element, at, output)
            });
        }
        Type::Map(key_type, value_type) => {
            sequence(*b"{}", span(array.as_map().value_offsets()), output, |at, output| {
                quoted(array.as_map().keys(), key_type, at, output);
                output.push(b':');
                value(array.as_map().values(), value_type, at, output);
            })
        }
        Type::Struct(members) => object(
            members.iter().map(|member| (member.name.as_str(), &member.ty)).zip(array.as_struct().columns()),
            row,
            output,
        ),
        Type::Union(variants) => {
            let members = array.as_struct().columns();
            let tag = members[0].as_primitive::<Int8Type>().value(row) as usize;
            let name = tag.to_string();
            object(
                variants.iter().zip(&members[1..]).nth(tag).map(|(ty, array)| ((name.as_str(), ty), array)),
                row,
                output,
            );
        }
        Type::Float | Type::Double => {
            let start = output.len();
            print(array, ty, row, output);
            // JSON has no number for NaN or an infinity.
            if !output.last().is_some_and(u8::is_ascii_digit) {
                output.insert(start, b'"');
                output.push(b'"');
            }
        }
        _ if *ty == Type::Boolean || ty.is_integer() => print(array, ty, row, output),
        _ => quoted(array, ty, row, output),
    }
}

/// Names are written in lower case, as Hive has them.
pub fn object<'a>(
    members: impl IntoIterator<Item = ((&'a str, &'a Type), &'a ArrayRef)>,
    row: usize,
    output: &mut Vec<u8>,
) {
    sequence(*b"{}", members, output, |((name, ty), array), output| {
        string(name.to_lowercase().as_bytes(), output);
        output.push(b':');
        value(array, ty, row, output);
    });
}

fn quoted(array: &ArrayRef, ty: &Type, row: usize, output: &mut Vec<u8>) {
    let mut text = Vec::new();
    unquoted(array, ty, row, &mut text);
    string(&text, output);
}

/// A primitive value as Hive prints it, and a nested one as JSON.
pub fn unquoted(array: &ArrayRef, ty: &Type, row: usize, output: &mut Vec<u8>) {
    if ty.is_nested() { value(array, ty, row, output) } else { print(array, ty, row, output) }
}

fn sequence<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    output: &mut Vec<u8>,
    mut each: impl FnMut(T, &mut Vec<u8>),
) {
    output.push(open);
    for (position, item) in items.into_iter().enumerate() {
        if position > 0 {
            output.push(b',');
        }
        each(item, output);
    }
    output.push(close);
}
