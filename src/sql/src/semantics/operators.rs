//! Maps each operator of the syntax tree to its implementation in the modules beside this one, or in `functions`.
//! Concatenation, CASE and `coalesce` are implemented here.

use datafusion::functions::string;
use datafusion::logical_expr::{Case, Expr, Operator as Binary, binary_expr};
use hive_acid::{Result, Type};

use super::{Context, Value, choice_type, conjunction, disjunction, exactly};
use crate::functions::{nested, patterns};
use crate::syntax::tree::{Arithmetic, Comparison, Operator};

impl Context {
    /// Applies `operator` to its bound operands.
    pub fn operate(&self, operator: &Operator, mut operands: Vec<Value>) -> Result<Value> {
        let conditions = |operands: Vec<Value>| -> Result<Vec<Expr>> {
            operands.into_iter().map(|operand| Ok(self.boolean(operand)?.expr)).collect()
        };
        let only = |operands: Vec<Value>| exactly(operands).map(|[operand]| operand);
        Ok(match operator {
            Operator::And => Value::condition(conjunction(conditions(operands)?)),
            Operator::Or => Value::condition(disjunction(conditions(operands)?)),
            Operator::Not => Value::condition(Expr::Not(Box::new(self.boolean(only(operands)?)?.expr))),
            Operator::IsNull => Value::condition(only(operands)?.expr.is_null()),
            Operator::Is(true) => Value::condition(self.boolean(only(operands)?)?.expr.is_true()),
            Operator::Is(false) => Value::condition(self.boolean(only(operands)?)?.expr.is_false()),
            Operator::Compare(comparison) => {
                exactly(operands).and_then(|[left, right]| self.compare(*comparison, left, right))?
            }
            Operator::Between => self.between(exactly(operands)?)?,
            Operator::In => {
                let listed = operands.split_off(1);
                self.in_list(only(operands)?, listed)?
            }
            Operator::Like => patterns::like(self, operands)?,
            Operator::Rlike => patterns::rlike(self, operands)?,
            Operator::Arithmetic(operator) => self.arithmetic(*operator, exactly(operands)?)?,
            Operator::Negate => self.negate(only(operands)?)?,
            Operator::Complement => {
                let operand = only(operands)?;
                let all_bits = self.cast(Value::integer(-1), &operand.type_or(Type::Int))?;
                self.arithmetic(Arithmetic::BitwiseXor, [operand, all_bits])?
            }
            Operator::Concatenate => self.concatenate(operands)?,
            Operator::Shift { unit, is_subtracted } => self.shift(exactly(operands)?, *unit, *is_subtracted)?,
            Operator::Case { has_subject } => self.case(*has_subject, operands)?,
            Operator::Cast(ty) => self.cast(only(operands)?, ty)?,
            Operator::Subscript => nested::subscript(self, exactly(operands)?)?,
            Operator::Member(name) => nested::member(self, only(operands)?, name)?,
        })
    }

    /// Concatenates `parts` as strings, in a balanced tree so that many parts need little stack.
    pub fn concatenate(&self, mut parts: Vec<Value>) -> Result<Value> {
        if parts.len() < 2 {
            let part = parts.pop().unwrap_or(Value::text(""));
            if part.ty == Some(Type::Boolean) && self.dialect.concatenates_lower_case_booleans {
                return Ok(self.builtin(string::lower(), [self.string(part)?], Type::String));
            }
            return self.string(part);
        }
        let right = self.concatenate(parts.split_off(parts.len() / 2))?;
        Ok(Value::new(binary_expr(self.concatenate(parts)?.expr, Binary::StringConcat, right.expr), Type::String))
    }

    fn case(&self, has_subject: bool, mut operands: Vec<Value>) -> Result<Value> {
        let otherwise = operands.pop().unwrap_or(Value::null());
        let mut operands = operands.into_iter();
        let subject = if has_subject { operands.next() } else { None };
        let mut branches = Vec::new();
        while let Some((when, result)) = operands.next().zip(operands.next()) {
            let condition = match &subject {
                Some(subject) => self.compare(Comparison::Equal, subject.repeated()?, when)?,
                None => self.boolean(when)?,
            };
            branches.push((condition.expr, result));
        }
        self.choose(branches, otherwise)
    }

    /// Builds a CASE, which gives the value of the first branch whose condition holds, in the common type of all the
    /// values. The other values are not computed for that row.
    pub fn choose(&self, branches: Vec<(Expr, Value)>, otherwise: Value) -> Result<Value> {
        let ty = choice_type(branches.iter().map(|(_, result)| result).chain([&otherwise]))?;
        let otherwise = self.convert(otherwise, ty.as_ref())?;
        if branches.is_empty() {
            return Ok(otherwise);
        }
        let branch = |(condition, result)| Ok((Box::new(condition), Box::new(self.convert(result, ty.as_ref())?.expr)));
        let branches = branches.into_iter().map(branch).collect::<Result<_>>()?;
        Ok(otherwise.with_expr(Expr::Case(Case::new(None, branches, Some(Box::new(otherwise.expr.clone()))))))
    }

    pub fn coalesce(&self, mut values: Vec<Value>) -> Result<Value> {
        let last = values.pop().unwrap_or(Value::null());
        let branch = |value: Value| Ok((value.repeated()?.expr.is_not_null(), value));
        self.choose(values.into_iter().map(branch).collect::<Result<_>>()?, last)
    }
}
