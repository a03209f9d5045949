//! The syntax tree of queries and expressions. It has only what the binder translates, so no clause can be ignored.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use hive_acid::{Error, TableName, Type};

use crate::feeds::FeedCall;

/// The most characters of a statement that an error quotes.
const MOST_QUOTED: usize = 60;

/// Where some words are in a script.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub script: Arc<str>,
    pub bytes: Range<usize>,
    pub line: u64,
}

impl Place {
    /// Adds the line and the words to an error about them. Words that we generated have no place to add.
    pub fn blame(&self, error: Error) -> Error {
        let Some(text) = self.script.get(self.bytes.clone()).filter(|text| !text.is_empty()) else { return error };
        let start: String = text.chars().take(MOST_QUOTED).collect();
        let words = start.split_whitespace().collect::<Vec<_>>().join(" ");
        let rest = if start.len() < text.len() { " …" } else { "" };
        Error::new(error.kind(), format_args!("{error} (line {}: {words}{rest})", self.line))
    }
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub place: Place,
    /// How much stack a walk over the expression takes. The parser limits it.
    pub height: usize,
}

impl Expr {
    /// An expression that is in no script.
    pub fn generated(kind: ExprKind) -> Self {
        Self { kind, place: Place::default(), height: 0 }
    }

    /// A column's name, after that of its table if there is one.
    pub fn column(path: &[&str]) -> Self {
        Self::generated(ExprKind::Name(path.iter().map(|&name| name.to_owned()).collect()))
    }

    pub fn operation(operator: Operator, operands: Vec<Self>) -> Self {
        Self::generated(ExprKind::Operation(operator, operands))
    }

    /// The values of `(a, b)`, or else this one value.
    pub fn into_row(self) -> Vec<Self> {
        if let ExprKind::Row(values) = self.kind { values } else { vec![self] }
    }

    /// The text of a literal other than NULL.
    pub fn literal_text(&self) -> Option<String> {
        match &self.kind {
            ExprKind::Literal(Literal::Number(text) | Literal::String(text) | Literal::Typed(_, text)) => {
                Some(text.clone())
            }
            ExprKind::Literal(Literal::Boolean(value)) => Some(value.to_string()),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Literal),
    /// Names with dots between them: perhaps a database and a table, then a column, then perhaps members of structs.
    Name(Vec<String>),
    Operation(Operator, Vec<Expr>),
    Call(Box<Call>),
    /// `(a, b)`, which can only be compared.
    Row(Vec<Expr>),
    Subquery(Box<Query>),
    Exists(Box<Query>),
    InSubquery(Box<Expr>, Box<Query>),
    /// The word DEFAULT, as a column's new value.
    Default,
}

#[derive(Clone, Debug)]
pub enum Literal {
    Null,
    Boolean(bool),
    /// A number with no suffix, whose digits decide its type.
    Number(String),
    String(String),
    /// `DATE '…'`, `TIMESTAMP '…'`, or a number with a suffix.
    Typed(Type, String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operator {
    /// AND and OR have any number of operands.
    And,
    Or,
    Not,
    IsNull,
    /// IS TRUE or IS FALSE.
    Is(bool),
    Compare(Comparison),
    /// The operands are the tested value and the two bounds.
    Between,
    /// The operands are the tested value and the list.
    In,
    Like,
    Rlike,
    Arithmetic(Arithmetic),
    Negate,
    Complement,
    Concatenate,
    /// The operands are a date or a time, and the number of units that are added or subtracted.
    Shift {
        unit: TimeUnit,
        is_subtracted: bool,
    },
    /// The operands are the subject if there is one, each WHEN with its THEN, and the ELSE.
    Case {
        has_subject: bool,
    },
    Cast(Type),
    Subscript,
    Member(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// `<=>`, for which two nulls are equal.
    NullSafeEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// DIV.
    IntegerDivide,
    Remainder,
    BitwiseAnd,
    BitwiseOr,
    BitwiseXor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Months(i32),
    Seconds(i64),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    /// `count(*)` has none.
    pub arguments: Vec<Expr>,
    pub is_distinct: bool,
    pub ignores_nulls: bool,
    pub window: Option<Window>,
}

impl Call {
    /// The arguments, and the keys of the window.
    pub fn parts(&self) -> impl Iterator<Item = &Expr> {
        let partition_keys = self.window.iter().flat_map(|window| &window.partition_by);
        let sort_keys = self.window.iter().flat_map(|window| &window.order_by).map(|key| &key.value);
        self.arguments.iter().chain(partition_keys).chain(sort_keys)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Window {
    /// The window of the WINDOW clause that supplies the parts which are missing here.
    pub base: Option<String>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub frame: Option<Frame>,
}

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// RANGE, and otherwise ROWS.
    pub is_range: bool,
    /// The bounds are offsets from the current row, negative for PRECEDING. `None` is UNBOUNDED.
    pub start: Option<i64>,
    pub end: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct SortKey {
    pub value: Expr,
    pub is_descending: bool,
    pub nulls_first: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub body: Body,
    pub order_by: Vec<SortKey>,
    pub offset: usize,
    pub limit: Option<usize>,
    /// Every table that the query names, at any depth.
    pub tables: Vec<TableSource>,
    /// As [`Expr::height`].
    pub height: usize,
}

#[derive(Clone, Debug)]
pub enum Body {
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    /// A query in brackets.
    Query(Box<Query>),
    SetOperation(Box<SetOperation>),
}

#[derive(Clone, Debug)]
pub struct SetOperation {
    pub operator: SetOperator,
    pub is_all: bool,
    pub left: Body,
    pub right: Body,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, Default)]
pub struct Select {
    pub is_distinct: bool,
    pub items: Vec<SelectItem>,
    pub from: Option<Source>,
    pub condition: Option<Expr>,
    pub grouping: Option<Grouping>,
    pub having: Option<Expr>,
    pub windows: Vec<(String, Window)>,
    pub qualify: Option<Expr>,
}

#[derive(Clone, Debug)]
pub enum SelectItem {
    /// `*`, or with a table's name `t.*`.
    All(Option<String>, Place),
    /// An expression, and its alias.
    Value(Expr, Option<String>),
}

#[derive(Clone, Debug)]
pub struct Grouping {
    pub keys: Vec<Expr>,
    /// The keys of each grouping set, by their positions. ROLLUP and CUBE are spelled out.
    pub sets: Option<Vec<Vec<usize>>>,
}

/// What follows FROM.
#[derive(Clone, Debug)]
pub enum Source {
    Table(TableSource, Alias),
    /// A subquery, or a query that WITH has named.
    Query(Arc<Query>, Alias),
    Join(Box<Join>),
}

#[derive(Clone, Debug, Default)]
pub struct Alias {
    pub name: Option<String>,
    /// New names for the columns, or none.
    pub columns: Vec<String>,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableSource {
    Table(TableName),
    File(String),
    Changes(FeedCall),
}

impl fmt::Display for TableSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(name) => name.fmt(f),
            Self::File(path) => write!(f, "'{path}'"),
            Self::Changes(call) => call.fmt(f),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub left: Source,
    pub right: Source,
    pub condition: JoinCondition,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    LeftSemi,
    LeftAnti,
}

#[derive(Clone, Debug)]
pub enum JoinCondition {
    None,
    On(Expr),
    Using(Vec<String>),
    Natural,
}
