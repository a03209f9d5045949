use arrow::array::RecordBatch;
use hive_acid::internal::TableOutline;
use hive_acid::{Field, Predicate, ROW_ID_COLUMN, Result, Scan};

use crate::RowFilter;

/// Some columns of the rows that meet a condition, from a [`Scan`] in any form.
#[derive(Debug)]
pub struct Selection {
    shown: Vec<String>,
    filter: Option<RowFilter>,
}

impl Selection {
    /// With no `columns`, the selection has all those of the table.
    pub fn new(
        table: &TableOutline,
        columns: Option<&[String]>,
        row_ids: bool,
        condition: Option<&str>,
    ) -> Result<Self> {
        let mut shown: Vec<String> = match columns {
            Some(names) => names.iter().map(|name| name.trim().to_lowercase()).collect(),
            None => table.fields.iter().map(|field| field.name.clone()).collect(),
        };
        if row_ids && !shown.iter().any(|name| name == ROW_ID_COLUMN) {
            shown.push(ROW_ID_COLUMN.to_owned());
        }
        let filter = condition.map(|condition| RowFilter::of_table(condition, table)).transpose()?;
        Ok(Self { shown, filter })
    }

    /// What a snapshot can be limited to.
    pub fn scope(&self) -> Predicate {
        self.filter.as_ref().map_or_else(Predicate::default, |filter| filter.predicate().clone())
    }

    /// The columns of the result.
    pub fn fields(&self, scan: &Scan) -> Result<Vec<Field>> {
        scan.clone().columns(&self.shown).fields()
    }

    /// The scan whose batches [`Self::apply`] takes.
    pub fn narrow(&self, scan: Scan) -> Scan {
        let tested = self.filter.iter().flat_map(RowFilter::columns);
        scan.prune(self.scope()).columns(self.shown.iter().map(String::as_str).chain(tested))
    }

    /// The wanted columns of the rows that pass.
    pub fn apply(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let Some(filter) = &self.filter else { return Ok(rows) };
        Ok(filter.apply(&rows)?.project(&Vec::from_iter(0..self.shown.len()))?)
    }
}
