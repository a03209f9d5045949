//! How much memory rows will take in a reader. No stripe may hold more than a batch can, since a reader chooses its number
//! of rows by their average size, and the large ones may all lie together.

use arrow::array::{Array, AsArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;

use crate::limits::Room;

/// A stripe ends before its rows pass this.
pub const MOST_IN_A_STRIPE: usize = 1 << 30;
/// A larger row is refused. The rest of a batch's 2 GiB is left for the values outside arrays and maps.
pub const MOST_IN_A_ROW: usize = 7 << 28;

/// The bytes of the strings, and the room for the items of the arrays and maps, in a column of the stored form.
pub fn decoded_size(array: &dyn Array) -> usize {
    let span = |offsets: &OffsetBuffer<i32>| (offsets[0] as usize, (offsets[array.len()] - offsets[0]) as usize);
    let of_items = |items: &dyn Array, (start, count): (usize, usize)| {
        count * Room::VALUE * columns_in(items.data_type()) + decoded_size(&items.slice(start, count))
    };
    match array.data_type() {
        DataType::Binary => span(array.as_binary::<i32>().offsets()).1,
        DataType::List(_) => of_items(array.as_list::<i32>().values(), span(array.as_list::<i32>().offsets())),
        DataType::Map(..) => of_items(array.as_map().entries(), span(array.as_map().offsets())),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|member| decoded_size(member)).sum(),
        _ => 0,
    }
}

/// How many columns have a value for each value of this type.
fn columns_in(ty: &DataType) -> usize {
    match ty {
        DataType::Struct(members) => 1 + members.iter().map(|member| columns_in(member.data_type())).sum::<usize>(),
        _ => 1,
    }
}
