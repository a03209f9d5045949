//! Decodes the wanted columns of one ORC file, in the table's types and for the rows that meet the scan's conditions.
//!
//! `file_read` says which rows of a batch are visible. The columns that the conditions test are decoded for all rows,
//! and the other columns only for the visible rows that pass.

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use hive_acid_common::Result;
use hive_acid_orc::{Field, Projection, Type};

use super::conditions::{Conditions, among, kept_values};
use super::read::Reading;
use super::stripes::{FileColumn, Projections, Pruning, Readers};

/// How the columns that a scan reads are found in one file.
pub struct FileColumns {
    /// The path of the struct that holds the table's columns.
    prefix: &'static [usize],
    /// For each of the table's columns, its position in the file.
    positions: Vec<Option<usize>>,
    /// For each wanted column, its position and its type in the file. `None` for a column that the file lacks.
    sources: Vec<Option<(usize, Type)>>,
    /// Whether a wanted column has another type in the file. All columns are then decoded in the stored form, and
    /// converted and tested afterwards.
    converts: bool,
    /// Whether the reading's conditions are applied.
    filters: bool,
    /// The positions in the file of the columns that are decoded first, in ascending order.
    tested: Vec<usize>,
    /// The positions of the other wanted columns, in ascending order.
    others: Vec<usize>,
}

impl FileColumns {
    /// Matches the table's columns with the `fields` that a file has in the struct at `prefix`.
    pub fn new(fields: &[Field], prefix: &'static [usize], reading: &Reading, filters: bool) -> Result<Self> {
        let positions = reading.positions_in(fields)?;
        let source = |&column: &usize| positions[column].map(|at| (at, fields[at].ty.clone()));
        let sources: Vec<_> = reading.columns.iter().map(source).collect();
        let converts = sources
            .iter()
            .zip(&reading.columns)
            .any(|(source, &column)| source.as_ref().is_some_and(|(_, ty)| *ty != reading.spec.columns[column].ty));
        let conditions = reading.conditions.as_ref().filter(|_| filters);
        let is_tested = conditions.filter(|_| !converts).map(|conditions| conditions.tested(sources.len()));
        let in_file = |wanted: bool| {
            let chosen = |column: usize| is_tested.as_ref().is_some_and(|is_tested| is_tested[column]) == wanted;
            let sources = sources.iter().enumerate().filter(|(column, _)| chosen(*column));
            let mut in_file: Vec<usize> = sources.filter_map(|(_, source)| Some(source.as_ref()?.0)).collect();
            in_file.sort_unstable();
            in_file.dedup();
            in_file
        };
        let [tested, others] = [true, false].map(in_file);
        Ok(Self { prefix, positions, sources, converts, filters: conditions.is_some(), tested, others })
    }

    pub fn converts(&self) -> bool {
        self.converts
    }

    pub fn filters(&self) -> bool {
        self.filters
    }

    fn path(&self, position: usize) -> Vec<usize> {
        [self.prefix, &[position]].concat()
    }

    /// Returns the columns of the reading's predicate whose ORC statistics can be used. That is so only if the file's
    /// type sorts as the table's type does.
    pub fn with_statistics(&self, fields: &[Field], reading: &Reading) -> Vec<(String, FileColumn)> {
        let usable = |(column, position): (&Field, &Option<usize>)| {
            let same_order = |ty: &Type| *ty == column.ty || ty.is_integer() && column.ty.is_integer();
            let found = match *position {
                None => FileColumn::Absent,
                Some(at) if same_order(&fields[at].ty) && !column.ty.is_nested() => FileColumn::Path(self.path(at)),
                Some(_) => return None,
            };
            Some((column.name.clone(), found))
        };
        let columns = reading.spec.columns.iter().zip(&self.positions);
        columns.filter(|(column, _)| reading.predicate.names(&column.name)).filter_map(usable).collect()
    }

    /// Returns the projections with which a file of this schema is read.
    pub fn projections(&self, schema: &Type, pruning: &Pruning) -> Result<Projections> {
        let project = |positions: &[usize], more: Vec<&[usize]>| {
            let paths: Vec<Vec<usize>> = positions.iter().map(|&position| self.path(position)).collect();
            Projection::new(schema, &paths.iter().map(Vec::as_slice).chain(more).collect::<Vec<_>>())
        };
        let pruned = pruning.paths().map(|(_, path)| path).collect();
        Ok(Projections {
            rows: project(&self.others, Vec::new())?,
            tested: (!self.tested.is_empty()).then(|| project(&self.tested, Vec::new())).transpose()?,
            indexed: project(&[self.tested.as_slice(), &self.others].concat(), pruned)?,
        })
    }

    /// Returns the table's columns in a decoded batch.
    fn members<'a>(&self, rows: &'a RecordBatch) -> &'a [ArrayRef] {
        match rows.columns() {
            [row] if !self.prefix.is_empty() => row.as_struct().columns(),
            plain => plain,
        }
    }

    /// Decodes a row for each bit of `visible`. Returns the columns of the visible rows that meet the conditions, and
    /// the mask of those rows.
    pub fn decode(
        &self,
        readers: &mut Readers,
        visible: BooleanBuffer,
        reading: &Reading,
    ) -> Result<(Vec<ArrayRef>, BooleanBuffer)> {
        match reading.conditions.as_ref().filter(|_| self.filters) {
            None => Ok((self.decode_all(readers, &visible, reading)?, visible)),
            Some(conditions) if !self.converts => self.decode_tested_first(readers, visible, conditions, reading),
            Some(conditions) => {
                // A conversion can fail, so it must not see the rows that are not visible.
                let columns = self.decode_all(readers, &visible, reading)?;
                let all = BooleanBuffer::new_set(visible.count_set_bits());
                let passing = conditions.narrow(all, |column| columns[column].clone())?;
                Ok((kept_values(&columns[..conditions.returned], &passing)?, among(&visible, &passing)))
            }
        }
    }

    /// Decodes every wanted column for the `kept` rows.
    fn decode_all(&self, readers: &mut Readers, kept: &BooleanBuffer, reading: &Reading) -> Result<Vec<ArrayRef>> {
        let mut batch = readers.rows.read(kept)?;
        let decoded = self.members(&batch.rows);
        let column = |(source, &column): (&Option<(usize, Type)>, &usize)| {
            let column = &reading.spec.columns[column];
            let Some((position, file_type)) = source else {
                return Ok(new_null_array(&column.ty.to_arrow(reading.form), batch.rows.num_rows()));
            };
            let values = &decoded[self.others.partition_point(|other| other < position)];
            if self.converts { reading.adapt(values, file_type, column, &mut batch.losses) } else { Ok(values.clone()) }
        };
        let columns = self.sources.iter().zip(&reading.columns).map(column).collect::<Result<_>>()?;
        reading.report(batch.losses);
        Ok(columns)
    }

    /// Decodes the tested columns, applies the conditions, and decodes the other columns for the rows that are left.
    fn decode_tested_first(
        &self,
        readers: &mut Readers,
        visible: BooleanBuffer,
        conditions: &Conditions,
        reading: &Reading,
    ) -> Result<(Vec<ArrayRef>, BooleanBuffer)> {
        let count = visible.len();
        let tested = readers.tested.as_mut().map(|tested| tested.read(&BooleanBuffer::new_set(count))).transpose()?;
        let find = |column: usize, positions: &[usize], rows: &RecordBatch| {
            let at = positions.binary_search(&self.sources[column].as_ref()?.0).ok()?;
            Some(self.members(rows)[at].clone())
        };
        let find_tested = |column: usize| find(column, &self.tested, &tested.as_ref()?.rows);
        let nulls = |column: usize, count: usize| {
            new_null_array(&reading.spec.columns[reading.columns[column]].ty.to_arrow(reading.form), count)
        };
        let kept = conditions.narrow(visible, |column| find_tested(column).unwrap_or_else(|| nulls(column, count)))?;

        let others = readers.rows.read(&kept)?;
        let returned_tested: Vec<ArrayRef> = (0..conditions.returned).filter_map(find_tested).collect();
        let mut returned_tested = kept_values(&returned_tested, &kept)?.into_iter();
        let column = |column: usize| {
            let found = match find_tested(column) {
                Some(_) => returned_tested.next(),
                None => find(column, &self.others, &others.rows),
            };
            found.unwrap_or_else(|| nulls(column, others.rows.num_rows()))
        };
        let columns = (0..conditions.returned).map(column).collect();
        tested.iter().chain([&others]).for_each(|batch| reading.report(batch.losses));
        Ok((columns, kept))
    }
}
