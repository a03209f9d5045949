//! From text to statements. Queries and expressions are `sqlparser`'s; the rest is parsed here, so that a clause that
//! we do not know is an error and is never ignored.

mod ddl;
mod dml;
mod script;

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, Value};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
pub use dml::{Insert, Modify};
use hive_acid::{Result, TableDefinition, TableName};
pub use script::{ScriptStatement, split_script};

use crate::error::{from_parser, invalid, unsupported};

#[derive(Debug)]
pub enum Statement {
    Query(Box<Query>),
    Insert(Insert),
    Modify(Box<Modify>),
    CreateTable { table: Box<TableDefinition>, if_not_exists: bool },
    DropTable { table: TableName, if_exists: bool },
    CreateDatabase { name: String, if_not_exists: bool },
    Compact { table: TableName, partition: Vec<(String, Option<String>)> },
    Use(String),
    ShowDatabases,
    ShowTables(Option<String>),
    Describe(TableName),
}

#[derive(Debug)]
struct HiveQl;

impl Dialect for HiveQl {
    /// `sqlparser` keeps much that Hive has for its generic dialect.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`'
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_bang_not_operator(&self) -> bool {
        true
    }

    fn supports_limit_comma(&self) -> bool {
        true
    }

    fn supports_select_wildcard_except(&self) -> bool {
        true
    }

    /// `^` binds tighter than `*`, and `||` less tightly than `+`.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            Token::Caret => Some(Ok(self.prec_value(Precedence::MulDivModOp) + 1)),
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::PlusMinus) - 1)),
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        let op = datafusion::sql::sqlparser::ast::BinaryOperator::MyIntegerDivide;
        parser.parse_keyword(Keyword::DIV).then(|| {
            Ok(Expr::BinaryOp { left: Box::new(left.clone()), op, right: Box::new(parser.parse_subexpr(precedence)?) })
        })
    }
}

/// A parser that gives our errors.
struct Input<'a> {
    parser: Parser<'a>,
    database: &'a str,
}

impl<'a> Input<'a> {
    fn new(statement: &ScriptStatement, database: &'a str) -> Self {
        Self { parser: Parser::new(&HiveQl).with_tokens_with_locations(statement.tokens.clone()), database }
    }

    /// Takes these words if they all come next.
    fn take(&mut self, words: &str) -> bool {
        let matches = |(ahead, word): (usize, &str)| match &self.parser.peek_nth_token_ref(ahead).token {
            Token::Word(found) => found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word),
            other => other.to_string() == word,
        };
        let found = words.split(' ').enumerate().all(matches);
        if found {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        found
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        self.parser.expected_ref(what, self.parser.peek_token_ref()).map_err(from_parser)
    }

    fn require(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { self.expected(words) }
    }

    fn name(&mut self) -> Result<String> {
        match self.parser.peek_token().token {
            Token::Word(word) => {
                self.parser.advance_token();
                Ok(word.value.to_lowercase())
            }
            _ => self.expected("a name"),
        }
    }

    fn table(&mut self) -> Result<TableName> {
        let first = self.name()?;
        if self.take(".") { TableName::new(&first, &self.name()?) } else { TableName::new(self.database, &first) }
    }

    fn string(&mut self) -> Result<String> {
        match self.parser.peek_token().token {
            Token::SingleQuotedString(text) => {
                self.parser.advance_token();
                Ok(text)
            }
            _ => self.expected("a string"),
        }
    }

    fn expression(&mut self) -> Result<Expr> {
        self.parser.parse_expr().map_err(from_parser)
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.require("(")?;
        let items = self.list(item)?;
        self.require(")").map(|()| items)
    }

    /// `PARTITION (a = 1, b)`, if it comes next.
    fn partition(&mut self) -> Result<Vec<(String, Option<String>)>> {
        let pair = |input: &mut Self| {
            let column = input.name()?;
            let value = input.take("=").then(|| input.expression()).transpose()?;
            let text = |value: Expr| {
                literal_text(&value)
                    .ok_or_else(|| invalid(format_args!("partition column {column} needs a literal, not {value}")))
            };
            Ok((column.clone(), value.map(text).transpose()?))
        };
        if self.take("PARTITION") { self.parenthesized(pair) } else { Ok(Vec::new()) }
    }

    fn end<T>(&self, parsed: T) -> Result<T> {
        if self.parser.peek_token_ref().token == Token::EOF {
            Ok(parsed)
        } else {
            self.expected("the end of the statement")
        }
    }

    fn starts_query(&self, ahead: usize) -> bool {
        match &self.parser.peek_nth_token_ref(ahead).token {
            Token::LParen => self.starts_query(ahead + 1),
            Token::Word(word) => matches!(word.keyword, Keyword::SELECT | Keyword::WITH | Keyword::VALUES),
            _ => false,
        }
    }

    fn statement(&mut self) -> Result<Statement> {
        Ok(if self.starts_query(0) {
            Statement::Query(self.parser.parse_query().map_err(from_parser)?)
        } else if self.take("INSERT") {
            Statement::Insert(self.insert()?)
        } else if self.take("UPDATE") {
            Statement::Modify(Box::new(self.modify(true)?))
        } else if self.take("DELETE FROM") {
            Statement::Modify(Box::new(self.modify(false)?))
        } else if let Some(statement) = self.definition()? {
            statement
        } else {
            let [first, second] = self
                .parser
                .peek_tokens()
                .map(|token| if token == Token::EOF { String::new() } else { token.to_string() });
            return Err(unsupported(format_args!(
                "a statement that starts with '{}'",
                format!("{first} {second}").trim()
            )));
        })
    }
}

pub fn parse(statement: &ScriptStatement, database: &str) -> Result<Statement> {
    statement.check_depth()?;
    let mut input = Input::new(statement, database);
    let parsed = input.statement()?;
    input.end(parsed)
}

fn parse_part<T>(text: &str, part: impl FnOnce(&mut Input) -> Result<T>) -> Result<T> {
    let [statement] =
        split_script(text, &[])?.try_into().map_err(|_| invalid(format_args!("'{text}' is not one expression")))?;
    statement.check_depth()?;
    let mut input = Input::new(&statement, "");
    let parsed = part(&mut input)?;
    input.end(parsed)
}

pub fn parse_expression(text: &str) -> Result<Expr> {
    parse_part(text, |input| input.expression())
}

pub fn parse_query(text: &str) -> Result<Box<Query>> {
    parse_part(text, |input| input.parser.parse_query().map_err(from_parser))
}

pub fn identifier(name: &str) -> Ident {
    Ident::with_quote('`', name)
}

/// The text of a string, a number, a boolean, or a `DATE` or `TIMESTAMP` literal.
pub fn literal_text(expr: &Expr) -> Option<String> {
    use datafusion::sql::sqlparser::ast::UnaryOperator::Minus;
    match expr {
        Expr::Value(value) => match &value.value {
            Value::SingleQuotedString(text) | Value::Number(text, _) => Some(text.clone()),
            Value::Boolean(value) => Some(value.to_string()),
            _ => None,
        },
        Expr::TypedString(typed) => typed.value.clone().into_string(),
        Expr::UnaryOp { op: Minus, expr }
            if let Expr::Value(value) = expr.as_ref()
                && let Value::Number(text, _) = &value.value =>
        {
            Some(format!("-{text}"))
        }
        _ => None,
    }
}
