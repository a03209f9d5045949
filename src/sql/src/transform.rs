use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::TryStreamExt;
use hive_acid::internal::arrow_schema;
use hive_acid::{Error, Field, Form, Result, TableName};

use crate::binder::OpenTable;
use crate::planner::Planner;
use crate::provider::AcidTableProvider;
use crate::syntax::parse_query;
use crate::syntax::tree::{Body, Expr, Operator, Query, SelectItem, TableSource};

/// A HiveQL query over one batch at a time, which it knows as the table `source`. Rows keep their order.
#[derive(Clone, Debug)]
pub struct Transform(Box<Query>);

impl Transform {
    /// Parses it. `deletes` names a boolean column of its input that it gives too, as its last. A row in which that is
    /// true may have only a key, so it passes whatever WHERE says.
    pub fn new(sql: &str, deletes: Option<&str>) -> Result<Self> {
        let mut query = parse_query(sql)?;
        match (deletes, &mut query.body) {
            (None, _) => {}
            (Some(name), Body::Select(select)) => {
                let deletes = Expr::column(&[name]);
                select.condition = select
                    .condition
                    .take()
                    .map(|condition| Expr::operation(Operator::Or, vec![deletes.clone(), condition]));
                select.items.push(SelectItem::Value(deletes, Some(format!("{name}_carried"))));
            }
            _ => return Err(Error::unsupported("a transform of records that can delete, other than one SELECT,")),
        }
        Ok(Self(query))
    }

    /// `rows` have these columns, in the stored form. Gives the result's columns, and its rows in the presented form.
    pub async fn apply(&self, fields: &[Field], rows: RecordBatch) -> Result<(Vec<Field>, RecordBatch)> {
        let planner = Planner::of_batch(OpenTable {
            source: TableSource::Table(TableName::new("default", "source")?),
            provider: Arc::new(AcidTableProvider::of_rows(rows, fields.to_vec())),
            partition_columns: Vec::new(),
        });
        let planned = planner.finish(planner.binder().query(&self.0)?)?;
        let batches: Vec<RecordBatch> = planner.run(&planned, None)?.try_collect().await?;
        let rows = concat_batches(&arrow_schema(&planned.fields, Form::Presented), &batches)?;
        Ok((planned.fields, rows))
    }
}
