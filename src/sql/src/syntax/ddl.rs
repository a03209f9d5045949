//! Statements about tables and databases.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use hive_acid::{Bucketing, Column, Error, Result, TableDefinition, Type};

use super::{Input, Statement};
use crate::error::{from_parser, invalid, unsupported};

impl Input<'_> {
    pub(super) fn definition(&mut self) -> Result<Option<Statement>> {
        Ok(Some(if self.take("CREATE TABLE") || self.take("CREATE TRANSACTIONAL TABLE") {
            Statement::CreateTable {
                if_not_exists: self.take("IF NOT EXISTS"),
                table: Box::new(self.table_definition()?),
            }
        } else if self.take("DROP TABLE") {
            Statement::DropTable { if_exists: self.take("IF EXISTS"), table: self.table()? }
        } else if self.take("CREATE DATABASE") || self.take("CREATE SCHEMA") {
            Statement::CreateDatabase { if_not_exists: self.take("IF NOT EXISTS"), name: self.name()? }
        } else if self.take("ALTER TABLE") {
            self.compaction()?
        } else if self.take("USE") {
            Statement::Use(self.name()?)
        } else if self.take("SHOW DATABASES") || self.take("SHOW SCHEMAS") {
            Statement::ShowDatabases
        } else if self.take("SHOW TABLES") {
            Statement::ShowTables((self.take("IN") || self.take("FROM")).then(|| self.name()).transpose()?)
        } else if self.take("DESCRIBE") || self.take("DESC") {
            Statement::Describe(self.table()?)
        } else {
            return Ok(None);
        }))
    }

    fn compaction(&mut self) -> Result<Statement> {
        let (table, partition) = (self.table()?, self.partition()?);
        if !self.take("COMPACT") {
            return Err(unsupported("an ALTER TABLE other than COMPACT"));
        }
        let kind = self.string()?;
        if !kind.eq_ignore_ascii_case("major") {
            return Err(unsupported(format_args!("COMPACT '{kind}'")));
        }
        self.take("AND WAIT");
        Ok(Statement::Compact { table, partition })
    }

    fn table_definition(&mut self) -> Result<TableDefinition> {
        let mut table = TableDefinition::new(self.table()?, self.parenthesized(Self::column)?);
        if self.take("COMMENT") {
            table.properties.insert("comment".to_owned(), self.string()?);
        }
        if self.take("PARTITIONED BY") {
            table.partition_columns = self.parenthesized(Self::column)?;
        }
        if self.take("CLUSTERED BY") {
            let columns = self.parenthesized(Self::name)?;
            self.require("INTO")?;
            let count = self.parser.parse_literal_uint().map_err(from_parser)?;
            self.require("BUCKETS")?;
            table.bucketing = Some(Bucketing { columns, count: count.try_into().unwrap_or(u32::MAX) });
        }
        if self.take("STORED AS") && !self.take("ORC") {
            return Err(unsupported(format_args!("creating a table STORED AS {}", self.parser.peek_token())));
        }
        if self.take("LOCATION") {
            table.location = Some(self.string()?.parse()?);
        }
        if self.take("TBLPROPERTIES") {
            table.properties.extend(
                self.parenthesized(|input| Ok((input.string()?, input.require("=").and_then(|()| input.string())?)))?,
            );
        }
        Ok(table)
    }

    fn column(&mut self) -> Result<Column> {
        let name = self.name()?;
        let (mut words, mut depth) = (Vec::new(), 0);
        loop {
            let token = self.parser.peek_token().token;
            match &token {
                Token::EOF => break,
                Token::Comma | Token::RParen if depth <= 0 => break,
                Token::Word(word) if depth <= 0 && word.keyword == Keyword::COMMENT => break,
                Token::Word(word)
                    if depth <= 0
                        && matches!(
                            word.keyword,
                            Keyword::NOT | Keyword::DEFAULT | Keyword::PRIMARY | Keyword::CHECK
                        ) =>
                {
                    return Err(unsupported(format_args!("a constraint on column {name}")));
                }
                Token::LParen | Token::Lt => depth += 1,
                Token::RParen | Token::Gt => depth -= 1,
                Token::ShiftRight => depth -= 2,
                _ => {}
            }
            words.push(token.to_string());
            self.parser.advance_token();
        }
        if words.is_empty() {
            return Err(invalid(format_args!("column {name} needs a type")));
        }
        let ty = words
            .join(" ")
            .parse::<Type>()
            .map_err(|error| Error::from(error).context(format_args!("column {name}")))?;
        let mut column = Column::new(&name, ty);
        column.comment = self.take("COMMENT").then(|| self.string()).transpose()?;
        Ok(column)
    }
}
