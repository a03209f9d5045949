//! Statements that change rows.

use datafusion::sql::sqlparser::ast::{Expr, Query};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use hive_acid::{Result, TableName};

use super::Input;
use crate::error::from_parser;

#[derive(Debug)]
pub struct Insert {
    pub table: TableName,
    pub overwrite: bool,
    /// A column with no value is dynamic.
    pub partition: Vec<(String, Option<String>)>,
    pub columns: Option<Vec<String>>,
    pub source: Box<Query>,
}

/// An UPDATE, or with no assignments a DELETE.
#[derive(Debug)]
pub struct Modify {
    pub table: TableName,
    pub alias: Option<String>,
    pub assignments: Vec<(String, Expr)>,
    pub condition: Option<Expr>,
}

impl Input<'_> {
    pub(super) fn insert(&mut self) -> Result<Insert> {
        let overwrite = self.take("OVERWRITE TABLE");
        if !overwrite && !self.take("INTO TABLE") && !self.take("INTO") {
            return self.expected("INTO or OVERWRITE TABLE");
        }
        let (table, partition) = (self.table()?, self.partition()?);
        let lists_columns = self.parser.peek_token_ref().token == Token::LParen && !self.starts_query(0);
        let columns = lists_columns.then(|| self.parenthesized(Self::name)).transpose()?;
        Ok(Insert { table, overwrite, partition, columns, source: self.parser.parse_query().map_err(from_parser)? })
    }

    pub(super) fn modify(&mut self, assigns: bool) -> Result<Modify> {
        let table = self.table()?;
        let is_alias = |token: &Token| matches!(token, Token::Word(word) if word.keyword == Keyword::NoKeyword);
        let alias =
            (self.take("AS") || is_alias(&self.parser.peek_token_ref().token)).then(|| self.name()).transpose()?;
        let mut assignments = Vec::new();
        if assigns {
            self.require("SET")?;
            assignments =
                self.list(|input| Ok((input.name()?, input.require("=").and_then(|()| input.expression())?)))?;
        }
        Ok(Modify { table, alias, assignments, condition: self.take("WHERE").then(|| self.expression()).transpose()? })
    }
}
