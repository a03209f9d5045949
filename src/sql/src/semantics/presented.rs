//! Columns as queries see them. A query names the members of structs in any case, while files keep the table's case.

use arrow::array::{ArrayRef, make_array};
use arrow::datatypes::{DataType, Field as ArrowField};
use hive_acid::{Field, Form, Type};

pub fn in_lower_case(ty: &Type) -> Type {
    match ty {
        Type::Array(element) => Type::Array(Box::new(in_lower_case(element))),
        Type::Map(key, value) => Type::Map(key.clone(), Box::new(in_lower_case(value))),
        Type::Struct(members) => Type::Struct(
            members.iter().map(|member| Field::new(member.name.to_lowercase(), in_lower_case(&member.ty))).collect(),
        ),
        Type::Union(variants) => Type::Union(variants.iter().map(in_lower_case).collect()),
        _ => ty.clone(),
    }
}

/// The same values under the member names of `ty`.
pub fn renamed(array: &ArrayRef, ty: &DataType) -> hive_acid::Result<ArrayRef> {
    let members: Vec<&DataType> = match ty {
        _ if array.data_type() == ty => return Ok(array.clone()),
        DataType::Struct(members) => members.iter().map(|member| member.data_type()).collect(),
        DataType::List(item) | DataType::Map(item, _) => vec![item.data_type()],
        _ => Vec::new(),
    };
    let data = array.to_data();
    let children =
        data.child_data().iter().zip(members).map(|(child, ty)| Ok(renamed(&make_array(child.clone()), ty)?.to_data()));
    let children = children.collect::<hive_acid::Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(ty.clone()).child_data(children).build()?))
}

pub fn presented_field(field: &Field) -> ArrowField {
    Field::new(&field.name, in_lower_case(&field.ty)).to_arrow(Form::Presented)
}
