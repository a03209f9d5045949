//! From text to statements. `sqlparser` cuts the text into tokens, and the grammar is here: a clause that we do not
//! translate has no place in the tree, so it is an error and is never ignored.

mod call;
mod create;
mod ddl;
mod dml;
mod expression;
mod from;
mod input;
mod query;
mod script;
mod show;
pub mod tree;

pub use create::{CreateTable, Origin, ROW_FORMAT};
pub use ddl::{Alter, Ddl, PartitionTest};
pub use dml::{Dml, DmlKind, Insert, Merge, MergeAction};
use hive_acid::{Error, Result};
use input::Input;
pub use script::{ScriptStatement, ends_statement, quoted, split_script};
pub use show::Show;
use tree::{Expr, Place, Query, TableSource};

use crate::engine::rules::SkippedRules;

/// `SET` takes these, so that scripts for Beeline run. None of them changes a result.
const IDLE_SETTINGS: [&str; 13] = [
    "hive.exec.dynamic.partition",
    "hive.exec.max.",
    "hive.exec.parallel",
    "hive.exec.reducers.",
    "hive.execution.engine",
    "hive.enforce.",
    "hive.merge.",
    "hive.support.concurrency",
    "hive.txn.manager",
    "hive.vectorized.",
    "mapred.",
    "mapreduce.",
    "tez.",
];

/// Partition columns. One with no value is dynamic.
pub type PartitionSpec = Vec<(String, Option<String>)>;

#[derive(Debug)]
pub enum Statement {
    Query(Box<Query>),
    Dml(Box<Dml>),
    Ddl(Ddl),
    Show(Show),
    Explain(Box<Statement>),
    Use(String),
    Set(String),
    SkipRules(SkippedRules),
    Begin,
    Commit,
    Rollback,
}

impl Input<'_> {
    fn setting(&mut self) -> Result<Statement> {
        let mut text = String::new();
        while !self.is_at_end() {
            text += &self.advance().to_string();
        }
        match text.split_once('=').unwrap_or((&text, "")) {
            ("hive-acid.optimizer.skip", rules) => SkippedRules::parse(rules).map(Statement::SkipRules),
            (key, _) if IDLE_SETTINGS.iter().any(|prefix| key.starts_with(prefix)) => {
                Ok(Statement::Set(key.to_owned()))
            }
            (key, _) => Err(Error::unsupported(format_args!("SET {key}"))),
        }
    }

    fn statement(&mut self) -> Result<Statement> {
        Ok(if let Some(dml) = self.dml()? {
            Statement::Dml(Box::new(dml))
        } else if self.starts_query() {
            Statement::Query(self.query()?)
        } else if let Some(ddl) = self.ddl()? {
            Statement::Ddl(ddl)
        } else if let Some(show) = self.show()? {
            Statement::Show(show)
        } else if self.take("EXPLAIN") {
            if self.take("EXPLAIN") {
                return Err(Error::unsupported("explaining an EXPLAIN"));
            }
            Statement::Explain(Box::new(self.statement()?))
        } else if self.take("USE") {
            Statement::Use(self.name()?)
        } else if self.take("SET") {
            self.setting()?
        } else if ["START TRANSACTION", "BEGIN TRANSACTION", "BEGIN"].into_iter().any(|words| self.take(words)) {
            Statement::Begin
        } else if self.take("COMMIT WORK") || self.take("COMMIT") {
            Statement::Commit
        } else if self.take("ROLLBACK WORK") || self.take("ROLLBACK") {
            Statement::Rollback
        } else {
            let mut words = Vec::new();
            while words.len() < 2 && !self.is_at_end() {
                words.push(self.advance().to_string());
            }
            return Err(Error::unsupported(format_args!("a statement that starts with '{}'", words.join(" "))));
        })
    }
}

pub fn parse(statement: &ScriptStatement, database: &str) -> Result<Statement> {
    let mut input = Input::new(statement, database);
    let parsed = input.statement()?;
    input.end(parsed)
}

/// Parses every statement of a script, so that a script which could never finish is refused before it changes anything.
///
/// This finds errors of syntax, the statements, clauses and functions that are not supported, and a BEGIN that has no end.
/// The check reads no table, so it cannot find a wrong name or type.
pub fn check_script(statements: &[ScriptStatement]) -> Result<()> {
    let mut is_in_transaction = false;
    for statement in statements {
        let located = |error: Error| if statements.len() > 1 { error.context(statement) } else { error };
        match parse(statement, "default").map_err(located)? {
            Statement::Begin if is_in_transaction => return Err(located(Error::invalid(NESTED_TRANSACTION))),
            Statement::Ddl(_) if is_in_transaction => return Err(located(Error::unsupported(DDL_IN_TRANSACTION))),
            Statement::Commit | Statement::Rollback if !is_in_transaction => {
                return Err(located(Error::invalid(NO_TRANSACTION)));
            }
            Statement::Begin => is_in_transaction = true,
            Statement::Commit | Statement::Rollback => is_in_transaction = false,
            _ => {}
        }
    }
    if is_in_transaction { Err(Error::invalid("BEGIN has no COMMIT, so the script was not run")) } else { Ok(()) }
}

pub const NO_TRANSACTION: &str = "no transaction is open";
pub const NESTED_TRANSACTION: &str = "a transaction is open already";
pub const DDL_IN_TRANSACTION: &str = "inside a transaction, a statement that no rollback would undo";

fn parse_part<T>(text: &str, part: impl FnOnce(&mut Input) -> Result<T>) -> Result<T> {
    let [statement] = split_script(text, &[])?
        .try_into()
        .map_err(|_| Error::invalid(format_args!("'{text}' is not one expression")))?;
    let mut input = Input::new(&statement, "default");
    let parsed = part(&mut input)?;
    input.end(parsed)
}

pub fn parse_expression(text: &str) -> Result<Expr> {
    parse_part(text, |input| input.expression())
}

pub fn parse_query(text: &str) -> Result<Box<Query>> {
    parse_part(text, |input| input.query())
}

/// `name` in backticks.
pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
