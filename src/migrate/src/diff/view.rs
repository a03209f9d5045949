//! The columns that two tables share, as one of them gives them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use hive_acid::internal::{arrow_schema, batch};
use hive_acid::{Field, Form, Result};

use super::side::Side;
use crate::contents::Piece;
use crate::mapping::Portable;
use crate::partition;

#[derive(Clone)]
pub struct View {
    pub fields: Arc<[Field]>,
    positions: Arc<[usize]>,
    ignores_losses: bool,
}

impl View {
    pub fn new(side: &Side, names: &[String], ignores_losses: bool) -> Self {
        let positions = names.iter().filter_map(|name| side.fields.iter().position(|own| own.name == *name));
        let positions: Arc<[usize]> = positions.collect();
        Self { fields: positions.iter().map(|&at| side.fields[at].clone()).collect(), positions, ignores_losses }
    }

    pub fn of(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let column = |(&at, field): (&usize, &Field)| match self.ignores_losses {
            true => Portable::of(rows.column(at), &field.ty).map(|portable| portable.stored),
            false => Ok(Arc::clone(rows.column(at))),
        };
        let columns = self.positions.iter().zip(self.fields.iter()).map(column).collect::<Result<_>>()?;
        batch(&arrow_schema(&self.fields, Form::Stored), columns, rows.num_rows())
    }

    /// Unless it is `by_partition`, all rows are in one with no name.
    pub fn partitions(&self, side: &Side, by_partition: bool) -> Result<BTreeMap<String, Vec<Piece>>> {
        let (columns, mut partitions) = (&side.partition_columns, BTreeMap::<String, Vec<Piece>>::new());
        for (name, pieces) in &side.partitions {
            let name = match (by_partition, self.ignores_losses) {
                (false, _) => String::new(),
                (true, false) => name.clone(),
                (true, true) => {
                    let values = partition::values(columns, name)?.into_iter().zip(columns);
                    let values = values.map(|(value, field)| Ok(Portable::of(&value, &field.ty)?.stored));
                    partition::name(columns, &values.collect::<Result<Vec<_>>>()?)?
                }
            };
            partitions.entry(name).or_default().extend(pieces.iter().cloned());
        }
        Ok(partitions)
    }
}
