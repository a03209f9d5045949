//! Works out what a table's definition in the Metastore means for its files.
//!
//! The result is a [`TableSpec`], which is all that `scan` and `write` know of a table. A table that cannot be read or
//! written correctly is refused here, before any file is touched. The submodules check new tables and alterations, and
//! convert between the names and the values of partitions.

mod alteration;
mod partitions;
mod properties;

pub use alteration::check_alteration;
use hive_acid_common::{Error, Result};
use hive_acid_metastore::{
    Column, Dialect, FileFormat, POSITIONAL_PROPERTY, REGISTERED_PROPERTY, SortColumn, TableDefinition,
};
use hive_acid_orc::{Calendar, Field};
pub use partitions::{canonical_partition, partition_matches, partition_names, partition_values};
pub use properties::{check_columns, check_new_table, file_format, reads_alike, write_options};
use serde::{Deserialize, Serialize};

use crate::layout::MAX_BUCKET;
use crate::layout::bucketing::{HashVersion, check_key};

/// How a table stores its changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AcidFormat {
    /// The format of Hive 2: deltas hold insert, update and delete events.
    V1,
    /// The format of Hive 2 with `transactional_properties=default`: updates are split as in ACID v2, but the row ids
    /// are those of ACID v1.
    SplitUpdate,
    /// The format of Hive 3 and 4: an update is a delete and an insert, in separate directories.
    V2,
    /// Plain files in deltas and bases. The rows have no ids, and cannot be updated or deleted.
    InsertOnly,
    /// Plain files, without row ids or transactions, as external tables have.
    NotTransactional,
}

impl AcidFormat {
    /// The formats that a directory can be registered with.
    const ALL: [Self; 4] = [Self::V1, Self::SplitUpdate, Self::V2, Self::InsertOnly];

    /// Whether the table's rows have ids, and so can be updated and deleted.
    pub fn has_row_ids(self) -> bool {
        !matches!(self, Self::InsertOnly | Self::NotTransactional)
    }

    /// Whether this is a format of Hive 2, whose row ids have a bare bucket number and no statement id.
    pub(crate) fn is_hive_2(self) -> bool {
        matches!(self, Self::V1 | Self::SplitUpdate)
    }
}

impl std::fmt::Display for AcidFormat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::V1 => "ACID v1",
            Self::SplitUpdate => "ACID v1 with split updates",
            Self::V2 => "ACID v2",
            Self::InsertOnly => "insert-only",
            Self::NotTransactional => "not transactional",
        })
    }
}

/// How the columns of a file are matched with the table's. Names such as `_col0` are always matched by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnMatching {
    /// By position. A renamed column keeps its values.
    Position,
    /// By name. A renamed column reads as null in older files.
    Name,
    /// By name if that finds all of the file's columns or all of the table's, and otherwise by position.
    NameIfComplete,
    /// By name and by position. A read fails unless both find the same column.
    NameAndPosition,
}

/// A table's `CLUSTERED BY … INTO n BUCKETS`, and the hash that goes with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buckets {
    /// The bucket columns, as positions among the table's columns.
    pub key: Vec<usize>,
    pub count: u32,
    pub version: HashVersion,
}

/// A column of `SORTED BY`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortKey {
    /// The column's position among the table's columns.
    pub column: usize,
    pub is_descending: bool,
}

/// Everything that is needed to read and write a table's files. The value can be sent to another process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSpec {
    /// The columns that the files hold.
    pub columns: Vec<Field>,
    pub partition_columns: Vec<Field>,
    pub buckets: Option<Buckets>,
    /// The order of the rows in each new file. It is empty if they can have any order.
    pub order: Vec<SortKey>,
    /// The table's format. `None` if it is unknown, and must be detected from the files of each partition.
    pub acid: Option<AcidFormat>,
    pub matching: ColumnMatching,
    /// Whether `matching` is a guess, because neither the table nor the site's files state it. Before Hive 4, Apache's
    /// builds match by name and HDP's by position, and no call to the Metastore tells how HiveServer2 is set.
    pub is_matching_assumed: bool,
    /// Whether an overwrite deletes the old rows, and writes no base. Hive 2 takes every base for a compacted one, even
    /// if its transaction has aborted. Hive 3 can do so too, or fail on such a base, which matters in an object store,
    /// where a base appears file by file and long before the commit.
    #[serde(default)]
    pub overwrites_by_deleting: bool,
    /// The calendar of files that name none. With `None`, each file gets the calendar of the version of Hive that seems
    /// to have written it.
    pub calendar: Option<Calendar>,
    /// Whether a column whose type has changed is converted by the rules of Hive 2 and 3. See
    /// [`Conversion::Evolution`](crate::Conversion).
    pub evolves_like_hive_3: bool,
    /// Whether Parquet's INT96 timestamps are read with the defaults of Hive 3.1, and not those of 2.3 and 4.
    pub int96_like_hive_3: bool,
    /// Whether dates and timestamps in Avro and RCFile are read and written as Hive 2 does.
    pub has_java_sql_times: bool,
}

impl TableSpec {
    /// Describes a table of which only the columns are known, such as a directory without a Metastore.
    pub fn bare(columns: Vec<Field>, partition_columns: Vec<Field>) -> Self {
        Self {
            columns,
            partition_columns,
            buckets: None,
            order: Vec::new(),
            acid: None,
            matching: ColumnMatching::NameIfComplete,
            calendar: None,
            is_matching_assumed: false,
            overwrites_by_deleting: false,
            evolves_like_hive_3: true,
            int96_like_hive_3: false,
            has_java_sql_times: false,
        }
    }

    /// Describes a table of the Metastore, or fails if its files cannot be read.
    pub fn new(table: &TableDefinition, dialect: &Dialect) -> Result<Self> {
        let fields = |columns: &[Column]| columns.iter().map(Column::field).collect();
        let acid = acid_format(table, dialect)?;
        let sort_key = |sort: &SortColumn| {
            let column = table.columns.iter().position(|column| column.name == sort.name)?;
            Some(SortKey { column, is_descending: sort.is_descending })
        };
        let is_in_object_store = table.location.as_ref().is_some_and(|location| location.is_in_object_store());
        let may_show_half_a_base = is_in_object_store && dialect.may_read_aborted_base;
        let spec = Self {
            overwrites_by_deleting: acid == AcidFormat::V1 || may_show_half_a_base && acid.has_row_ids(),
            buckets: buckets(table, acid)?,
            order: table.sort_columns.iter().filter_map(sort_key).collect(),
            acid: Some(acid),
            ..Self::bare(fields(&table.columns), fields(&table.partition_columns))
        };
        if table.property(REGISTERED_PROPERTY).is_some() {
            return Ok(spec);
        }
        let of_table = table.property(POSITIONAL_PROPERTY).map(|value| value.eq_ignore_ascii_case("true"));
        let stated = of_table.or(dialect.stated_positional_evolution);
        let positional = stated.unwrap_or(dialect.matches_by_position_by_default);
        let proleptic = dialect.assumes_proleptic_calendar || table.is_on("orc.proleptic.gregorian.default");
        Ok(Self {
            matching: if positional { ColumnMatching::Position } else { ColumnMatching::Name },
            calendar: Some(if proleptic { Calendar::Proleptic } else { Calendar::Hybrid }),
            is_matching_assumed: stated.is_none() && !dialect.knows_default_matching,
            evolves_like_hive_3: dialect.evolves_like_hive_3,
            int96_like_hive_3: dialect.int96_like_hive_3,
            has_java_sql_times: dialect.has_java_sql_times,
            ..spec
        })
    }

    /// Returns the columns of a row: those of the files, and then the partition columns.
    pub fn fields(&self) -> Vec<Field> {
        [self.columns.as_slice(), &self.partition_columns].concat()
    }

    /// Fails if two columns have the same name, or if one has the name of the column of row ids.
    pub fn check_names(&self) -> Result<()> {
        let mut names = std::collections::HashSet::from([crate::schema::ROW_ID_COLUMN.to_owned()]);
        match self.fields().into_iter().find(|field| !names.insert(field.name.clone())) {
            Some(field) => Err(Error::invalid(format_args!("there are two columns named {}", field.name))),
            None => Ok(()),
        }
    }

    /// Fails if the table can be read, but cannot be written as Hive would write it.
    pub fn check_writable(&self, table: &TableDefinition) -> Result<()> {
        if let Some(other @ (AcidFormat::SplitUpdate | AcidFormat::NotTransactional)) = self.acid {
            let exception =
                if other == AcidFormat::SplitUpdate { "" } else { " except by an INSERT or LOAD DATA in SQL," };
            return Err(Error::unsupported(format_args!("changing {}, which is {other},{exception}", table.name)));
        }
        check_not_materialized_view(table)?;
        self.check_layout(table)
    }

    /// Fails unless the table is one that is not transactional, and whose directory alone says which rows it has.
    pub fn check_plain(&self, table: &TableDefinition) -> Result<()> {
        let name = &table.name;
        if self.acid != Some(AcidFormat::NotTransactional) {
            return Err(Error::conflict(format_args!("{name} is transactional, so a write to it needs a write id")));
        }
        // Spark describes these tables only in its properties, and Hive's definition of them is a placeholder.
        let provider = table.property("spark.sql.sources.provider").map(str::to_lowercase);
        if let Some(provider) = provider.filter(|provider| !["hive", "orc", "parquet"].contains(&provider.as_str())) {
            return Err(Error::unsupported(format_args!("changing {name}, which Spark stores as {provider},")));
        }
        if table.property("spark.sql.sources.schema.numBuckets").is_some() {
            return Err(Error::unsupported(format_args!("changing {name}, which has Spark's buckets,")));
        }
        check_not_materialized_view(table)
    }

    /// Returns the spec with which rows are written to a table that is not transactional. It has the table's buckets,
    /// which a read ignores because nothing guarantees that such a table's files follow them.
    pub fn for_plain_write(&self, table: &TableDefinition, dialect: &Dialect) -> Result<Self> {
        let same_hash = if dialect.has_write_ids { AcidFormat::InsertOnly } else { AcidFormat::V1 };
        let spec = Self { buckets: buckets(table, same_hash)?, ..self.clone() };
        spec.check_layout(table).map(|()| spec)
    }

    /// Fails if rows cannot be put in the order and in the buckets that the table declares.
    fn check_layout(&self, table: &TableDefinition) -> Result<()> {
        let check = || {
            if !table.sort_columns.is_empty() && self.acid.is_some_and(AcidFormat::has_row_ids) {
                return Err(Error::unsupported("a full ACID table with SORTED BY, which Hive does not write either,"));
            }
            if self.order.len() < table.sort_columns.len()
                || self.order.iter().any(|key| self.columns[key.column].ty.is_nested())
            {
                return Err(Error::invalid("SORTED BY can name only data columns of primitive types"));
            }
            let Some(buckets) = &self.buckets else { return Ok(()) };
            if buckets.count > MAX_BUCKET + 1 {
                return Err(Error::invalid(format_args!("an ACID table has at most {} buckets", MAX_BUCKET + 1)));
            }
            buckets.key.iter().try_for_each(|&column| check_key(&self.columns[column].ty))
        };
        check().map_err(|error| error.context(&table.name))
    }
}

fn check_not_materialized_view(table: &TableDefinition) -> Result<()> {
    match table.is_materialized_view {
        true => Err(Error::invalid(format_args!("{} is a materialized view, which only Hive changes", table.name))),
        false => Ok(()),
    }
}

/// Returns the format that the table's properties give it, or fails if that format or the table's file format is not
/// supported.
fn acid_format(table: &TableDefinition, dialect: &Dialect) -> Result<AcidFormat> {
    let name = &table.name;
    if let Some(registered) = table.property(REGISTERED_PROPERTY) {
        let known = AcidFormat::ALL.into_iter().find(|format| format.to_string() == registered);
        return known.ok_or_else(|| Error::unsupported(format_args!("{name}, registered as {registered},")));
    }
    let acid =
        match (table.property("transactional_properties").map(str::to_lowercase).as_deref(), dialect.has_write_ids) {
            _ if !table.is_on("transactional") => AcidFormat::NotTransactional,
            (Some("insert_only"), true) => AcidFormat::InsertOnly,
            (None | Some("default"), true) => AcidFormat::V2,
            (None | Some("legacy"), false) => AcidFormat::V1,
            (Some("default"), false) => AcidFormat::SplitUpdate,
            (Some(other), _) => {
                return Err(Error::unsupported(format_args!("{name}, with transactional_properties={other},")));
            }
        };
    match &table.format {
        FileFormat::Orc => Ok(acid),
        FileFormat::Other(_)
            if table.property("table_type").is_some_and(|kind| kind.eq_ignore_ascii_case("iceberg")) =>
        {
            Err(Error::unsupported(format_args!("using {name}, an Iceberg table, except in `diff`,")))
        }
        FileFormat::Other(class) => Err(Error::unsupported(format_args!("{name}, stored with {class},"))),
        _ if !acid.has_row_ids() => Ok(acid),
        _ => Err(Error::unsupported(format_args!("{name}, a full ACID table that is not ORC,"))),
    }
}

/// Returns the table's bucketing. That of a table which is not transactional is ignored.
fn buckets(table: &TableDefinition, acid: AcidFormat) -> Result<Option<Buckets>> {
    let Some(bucketing) = table.bucketing.as_ref().filter(|_| acid != AcidFormat::NotTransactional) else {
        return Ok(None);
    };
    if bucketing.count == 0 || bucketing.columns.is_empty() {
        return Err(Error::invalid(format_args!("{} needs at least one bucket and one bucket column", table.name)));
    }
    let position = |key: &String| {
        let position = table.columns.iter().position(|column| column.name.eq_ignore_ascii_case(key));
        position.ok_or_else(|| Error::invalid(format_args!("{} has no column {key} to be clustered by", table.name)))
    };
    let version = match table.property("bucketing_version") {
        _ if acid.is_hive_2() => HashVersion::Hive2,
        None | Some("1" | "-1") => HashVersion::Java,
        Some("2") => HashVersion::Murmur,
        Some(other) => return Err(Error::unsupported(format_args!("{}, with bucketing_version={other},", table.name))),
    };
    Ok(Some(Buckets {
        key: bucketing.columns.iter().map(position).collect::<Result<_>>()?,
        count: bucketing.count,
        version,
    }))
}
