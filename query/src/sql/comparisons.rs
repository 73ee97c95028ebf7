//! Binds comparisons and LIKE, in which each side may take its type from the other.

use sqlparser::ast;
use weir_cdm::decimal::Decimal;

use super::bind::Binder;
use super::literals::{is_name, like_pattern, parse_time, quoted};
use crate::error::{QueryError, Result, invalid, unsupported};
use crate::expr::{Comparison, Expr, Op};
use crate::value::{Scalar, Type, Value};

/// The longest LIKE pattern where it or the text is computed. A match takes a step for each pair of their characters, and
/// computed text may be long.
const MAX_PATTERN_BYTES: usize = 1000;

impl Binder {
    /// Binds a comparison. A literal takes the type of the other side, and so does a name that has two types.
    pub fn compare(&mut self, left: &ast::Expr, comparison: Comparison, right: &ast::Expr) -> Result<Expr> {
        if matches!(left, ast::Expr::Value(_)) && !matches!(right, ast::Expr::Value(_)) {
            return self.compare(right, comparison.flipped(), left);
        }
        let mut first = self
            .bind(left, quoted(right).filter(|text| text.parse::<Decimal>().is_err()).map(|_| Type::Text))?;
        if first.kind == Type::Text
            && quoted(right).is_some_and(|text| parse_time(text).is_ok())
            && is_name(left)
        {
            first = Some(self.bind(left, None)?).filter(|own| own.kind == Type::Time).unwrap_or(first);
        }
        let second = self.bind(right, Some(first.kind))?;
        if comparison.less != comparison.greater && [first.kind, second.kind].contains(&Type::Text) {
            self.refuse_to_order_by_text(left, right)?;
            self.refuse_to_order_by_text(right, left)?;
        }
        if first.kind != second.kind && is_name(left) {
            first = self.bind(left, Some(second.kind))?;
        }
        if first.kind != second.kind && !(first.kind.is_on_calendar() && second.kind.is_on_calendar()) {
            return invalid(format!(
                "{left} ({}) cannot be compared with {right} ({}); put text and times in single quotes",
                first.kind.name(),
                second.kind.name()
            ));
        }
        Ok(Expr::call(Op::Compare(comparison), vec![first.expr, second.expr]))
    }

    /// Fails if `side` is a number by itself, unless the text that it is compared with is in quotes. A number may
    /// stand for its text in a test of equality, as an id does, but the order of texts is not that of numbers.
    fn refuse_to_order_by_text(&mut self, side: &ast::Expr, text: &ast::Expr) -> Result<()> {
        if quoted(text).is_some() {
            return Ok(());
        }
        let own = self.bind(side, None)?;
        if own.kind != Type::Number || own.expr == Expr::Constant(Value::NULL) {
            return Ok(());
        }
        invalid(format!(
            "{text} (text) cannot be compared with {side} (number) by size, since as text 10 comes before 9; a static \
             table's column is text if any cell is not a number, so correct those cells and import it again, or else \
             compare as text, with a number in single quotes or ::text after a column"
        ))
    }

    pub fn like(
        &mut self,
        text: &ast::Expr,
        pattern: &ast::Expr,
        escape: Option<&ast::Value>,
        ignore_case: bool,
    ) -> Result<Expr> {
        let text = self.bind_as(text, Type::Text)?;
        let is_stored_text =
            matches!(text, Expr::Slot(_)) && self.statement.is_simple && quoted(pattern).is_some();
        let fixed = match self.bind_as(pattern, Type::Text)? {
            Expr::Constant(value) => value.only_scalar(),
            _ => None,
        };
        match fixed {
            Some(Scalar::Text(pattern)) if pattern.len() > MAX_PATTERN_BYTES && !is_stored_text => {
                let remedy = "shorten it, or match it with a column";
                Err(QueryError::Limit { limit: MAX_PATTERN_BYTES, unit: "bytes in a LIKE pattern", remedy })
            }
            Some(Scalar::Text(pattern)) => {
                Ok(Expr::call(Op::Like(like_pattern(&pattern, escape, ignore_case)?), vec![text]))
            }
            Some(_) => Ok(Expr::Constant(Value::NULL)),
            None => unsupported("a LIKE pattern that is not a literal", "write it in single quotes"),
        }
    }
}
