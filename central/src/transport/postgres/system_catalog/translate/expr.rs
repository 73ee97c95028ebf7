//! Translates expressions, apart from calls and casts.

use anyhow::{Context, Result, bail, ensure};
use pgwire::api::Type;
use sqlparser::ast::{
    AccessExpr, BinaryOperator, CaseWhen, Expr, Query, Subscript, TrimWhereField, UnaryOperator, Value,
};

use super::super::definitions::BARE_FUNCTIONS;
use super::super::types::{self, Storage};
use super::{Binding, MAX_BINDINGS, Translator, Typed, join_sql, known, name_of, unsupported};

impl Translator {
    pub(super) fn expr(&mut self, expr: &Expr) -> Result<Typed> {
        let value = self.nested(|this| this.value(expr))?;
        self.spend(value.sql.len())?;
        Ok(value)
    }

    pub(super) fn exprs<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn expr_as(&mut self, expr: &Expr, kind: &Type) -> Result<Typed> {
        let value = self.expr(expr)?;
        self.cast(value, kind)
    }

    fn value(&mut self, expr: &Expr) -> Result<Typed> {
        match expr {
            Expr::Identifier(name)
                if name.quote_style.is_none() && BARE_FUNCTIONS.contains(&&*name_of(name)) =>
            {
                self.call(&name_of(name), Vec::new())
            }
            Expr::Identifier(name) => self.column(None, &name_of(name)),
            Expr::CompoundIdentifier(parts) => match parts.as_slice() {
                [.., table, name] => self.column(Some(&name_of(table)), &name_of(name)),
                _ => unsupported(expr),
            },
            Expr::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Expr::Value(literal) => self.literal(&literal.value),
            // The only order of text is that of its bytes.
            Expr::Nested(expr) | Expr::Collate { expr, .. } => self.expr(expr),
            Expr::Cast { expr, data_type, .. } => {
                let kind = types::by_name(&data_type.to_string());
                self.expr_as(expr, &kind.with_context(|| format!("type \"{data_type}\" does not exist"))?)
            }
            Expr::Function(function) => self.function(function),
            Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                let value = self.expr(expr)?;
                Ok(Typed::new(format!("({op} {})", value.sql), value.kind))
            }
            Expr::BinaryOp { left, op, right } => {
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                self.binary(left, &symbol(op), right)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Subquery(query) => {
                let (sql, kind) = self.single_column(query)?;
                Ok(Typed::new(format!("({sql})"), kind))
            }
            Expr::Array(array) => {
                let elements = self.exprs(&array.elem)?;
                let (elements, kind) = self.unify(elements)?;
                let elements: Vec<_> = elements.iter().map(Typed::metered).collect();
                Ok(Typed::new(format!("json_array({})", elements.join(", ")), array_type(&kind)?))
            }
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                let arguments = self.exprs([&**expr, &**from].into_iter().chain(substring_for.as_deref()))?;
                self.call("substring", arguments)
            }
            Expr::Trim { expr, trim_where, trim_what, trim_characters: None } => {
                let arguments = self.exprs([&**expr].into_iter().chain(trim_what.as_deref()))?;
                self.call(trim_function(trim_where.as_ref()), arguments)
            }
            Expr::Position { expr, r#in } => {
                let arguments = self.exprs([&**r#in, &**expr])?;
                self.call("strpos", arguments)
            }
            _ => Ok(boolean(self.predicate(expr)?)),
        }
    }

    fn predicate(&mut self, expr: &Expr) -> Result<String> {
        let not = |negated: &bool| if *negated { "NOT" } else { "" };
        Ok(match expr {
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
                format!("NOT {}", self.expr_as(expr, &Type::BOOL)?.sql)
            }
            Expr::IsNull(expr) | Expr::IsUnknown(expr) => format!("{} IS NULL", self.expr(expr)?.sql),
            Expr::IsNotNull(expr) | Expr::IsNotUnknown(expr) => {
                format!("{} IS NOT NULL", self.expr(expr)?.sql)
            }
            Expr::IsTrue(expr) => format!("{} IS 1", self.expr_as(expr, &Type::BOOL)?.sql),
            Expr::IsNotTrue(expr) => format!("{} IS NOT 1", self.expr_as(expr, &Type::BOOL)?.sql),
            Expr::IsFalse(expr) => format!("{} IS 0", self.expr_as(expr, &Type::BOOL)?.sql),
            Expr::IsNotFalse(expr) => format!("{} IS NOT 0", self.expr_as(expr, &Type::BOOL)?.sql),
            Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
                let values = self.comparable([&**left, &**right])?;
                format!(
                    "{} IS {} {}",
                    values[0].sql,
                    not(&matches!(expr, Expr::IsDistinctFrom(..))),
                    values[1].sql
                )
            }
            Expr::Between { expr, negated, low, high } => {
                let values = self.comparable([&**expr, &**low, &**high])?;
                format!("{} {} BETWEEN {} AND {}", values[0].sql, not(negated), values[1].sql, values[2].sql)
            }
            Expr::InList { expr, list, negated } => {
                let values = self.comparable([&**expr].into_iter().chain(list))?;
                format!("{} {} IN ({})", values[0].sql, not(negated), join_sql(&values[1..]))
            }
            Expr::InSubquery { expr, subquery, negated } => {
                let (rows, kind) = self.single_column(subquery)?;
                let values = vec![self.expr(expr)?, Typed::new("NULL", kind)];
                format!("{} {} IN ({rows})", self.unify(values)?.0[0].sql, not(negated))
            }
            Expr::Exists { subquery, negated } => {
                format!("{} EXISTS ({})", not(negated), self.query(subquery)?.sql)
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let (text, pattern) = (self.expr(text)?, self.expr(pattern)?);
                let escape = escape_char.as_ref().map(|escape| self.literal(escape)).transpose()?;
                let ignores_case = matches!(expr, Expr::ILike { .. });
                format!("{} {}", not(negated), self.like(text, pattern, escape, ignores_case)?)
            }
            Expr::AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, compare_op, right, "1 IN")?
            }
            Expr::AllOp { left, compare_op, right } => {
                self.quantified(left, compare_op, right, "0 NOT IN")?
            }
            _ => return unsupported(expr),
        })
    }

    fn comparable<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Typed>> {
        let values = self.exprs(exprs)?;
        Ok(self.unify(values)?.0)
    }

    fn literal(&mut self, literal: &Value) -> Result<Typed> {
        let (value, kind) = match literal {
            Value::Null => return Ok(Typed::new("NULL", Type::UNKNOWN)),
            Value::Boolean(value) => return Ok(Typed::new(u8::from(*value).to_string(), Type::BOOL)),
            Value::Placeholder(name) => return self.parameter(name),
            Value::Number(digits, _) => match digits.parse::<i64>() {
                Ok(number) => {
                    (number.into(), if i32::try_from(number).is_ok() { Type::INT4 } else { Type::INT8 })
                }
                Err(_) => (digits.parse::<f64>()?.into(), Type::FLOAT8),
            },
            _ => match literal.clone().into_string() {
                Some(text) => (text.into(), Type::UNKNOWN),
                None => return unsupported(literal),
            },
        };
        Ok(Typed::new(self.bind(Binding::Literal(value))?, kind))
    }

    fn parameter(&mut self, name: &str) -> Result<Typed> {
        let number = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok()).unwrap_or(0);
        ensure!((1..=MAX_BINDINGS).contains(&number), "there is no parameter {name}");
        if self.parameter_types.len() < number {
            self.parameter_types.resize(number, Type::UNKNOWN);
        }
        let index = number - 1;
        Ok(Typed { sql: self.bind(Binding::Parameter(index))?, kind: Type::UNKNOWN, parameter: Some(index) })
    }

    fn binary(&mut self, left: Typed, operator: &str, right: Typed) -> Result<Typed> {
        let is_array = |value: &Typed| matches!(types::storage(&value.kind), Storage::Array(_));
        let not = if operator.starts_with('!') { "NOT" } else { "" };
        Ok(match operator {
            "AND" | "OR" => {
                let (left, right) = (self.cast(left, &Type::BOOL)?, self.cast(right, &Type::BOOL)?);
                boolean(format!("{} {operator} {}", left.sql, right.sql))
            }
            "=" | "<>" | "<" | "<=" | ">" | ">=" => {
                let (values, _) = self.unify(vec![left, right])?;
                boolean(format!("{} {operator} {}", values[0].sql, values[1].sql))
            }
            "+" | "-" | "*" | "/" | "%" | "&" | "|" | "<<" | ">>" => {
                let (values, kind) = self.unify(vec![left, right])?;
                if !matches!(types::storage(&kind), Storage::Integer | Storage::Float) {
                    return unsupported(format!("the operator {operator} on {}", kind.name()));
                }
                let (left, mut right) = (&values[0].sql, values[1].sql.clone());
                if matches!(operator, "/" | "%") {
                    right = format!("iif({right} = 0, fail('22012', 'division by zero'), {right})");
                }
                Typed::new(format!("({left} {operator} {right})"), kind)
            }
            "||" if is_array(&left) || is_array(&right) => self.call("array_cat", vec![left, right])?,
            "||" => {
                let (left, right) = (self.cast(left, &Type::TEXT)?, self.cast(right, &Type::TEXT)?);
                Typed::new(format!("meter({} || {})", left.sql, right.sql), Type::TEXT)
            }
            "~" | "~*" | "!~" | "!~*" => {
                let (text, pattern) = (self.cast(left, &Type::TEXT)?, self.cast(right, &Type::TEXT)?);
                let flags = if operator.ends_with('*') { "'(?i)' ||" } else { "" };
                boolean(format!("{not} matches({}, {flags} {})", text.sql, pattern.sql))
            }
            "~~" | "~~*" | "!~~" | "!~~*" => {
                boolean(format!("{not} {}", self.like(left, right, None, operator.ends_with('*'))?))
            }
            "@>" => self.call("arraycontains", vec![left, right])?,
            "<@" => self.call("arraycontains", vec![right, left])?,
            "&&" => self.call("arrayoverlap", vec![left, right])?,
            _ => return unsupported(format!("the operator {operator}")),
        })
    }

    fn like(
        &mut self,
        text: Typed,
        pattern: Typed,
        escape: Option<Typed>,
        ignores_case: bool,
    ) -> Result<String> {
        let fold = if ignores_case { "unicode_lower" } else { "" };
        let (text, pattern) = (self.cast(text, &Type::TEXT)?.sql, self.cast(pattern, &Type::TEXT)?.sql);
        let escape = escape.map_or(r"'\'".to_owned(), |escape| escape.sql);
        Ok(format!("matches({fold}({text}), like_to_regex({fold}({pattern}), {fold}({escape})))"))
    }

    /// Translates ANY or ALL as a test on the results of the comparisons, for which IN has the right rules on NULL.
    fn quantified(
        &mut self,
        left: &Expr,
        operator: &BinaryOperator,
        right: &Expr,
        test: &str,
    ) -> Result<String> {
        let left = self.expr(left)?;
        let mut array = match right {
            Expr::Subquery(query) => self.array_of_rows(query)?,
            _ => self.expr(right)?,
        };
        if array.kind == Type::UNKNOWN {
            array = self.cast(array, &array_type(&known(left.kind.clone()))?)?;
        }
        let alias = self.new_alias();
        let element = Typed::new(format!("{alias}.value"), element_type(&array.kind)?);
        let (comparison, array) = (self.binary(left, &symbol(operator), element)?.sql, array.sql);
        Ok(format!(
            "iif({array} IS NULL, NULL, {test} (SELECT {comparison} FROM json_each({array}) AS {alias}))"
        ))
    }

    fn case(
        &mut self,
        operand: Option<&Expr>,
        branches: &[CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Result<Typed> {
        let tests = branches.iter().map(|branch| &branch.condition);
        let mut sql = String::from("CASE ");
        let mut tests = self.comparable(operand.into_iter().chain(tests))?.into_iter();
        if operand.is_some() {
            sql.extend(tests.next().map(|operand| operand.sql));
        }
        let results = self.exprs(branches.iter().map(|branch| &branch.result).chain(otherwise))?;
        let (results, kind) = self.unify(results)?;
        for result in results {
            sql += &match tests.next() {
                Some(test) => format!(" WHEN {} THEN {}", test.sql, result.sql),
                None => format!(" ELSE {}", result.sql),
            };
        }
        Ok(Typed::new(sql + " END", kind))
    }

    /// Translates subscripts and fields. The parser gives `t.column[1]` as `t` with a field and a subscript.
    fn access(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result<Typed> {
        let (mut value, chain) = match (root, chain) {
            (Expr::Identifier(table), [AccessExpr::Dot(Expr::Identifier(name)), rest @ ..]) => {
                (self.column(Some(&name_of(table)), &name_of(name))?, rest)
            }
            _ => (self.expr(root)?, chain),
        };
        for access in chain {
            value = match access {
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    let index = self.expr_as(index, &Type::INT4)?.sql;
                    let sql = format!("({} ->> iif({index} > 0, {index} - 1, NULL))", value.sql);
                    Typed::new(sql, element_type(&value.kind)?)
                }
                // The only records are those of `_pg_expandarray`: an element `x` and its position `n`.
                AccessExpr::Dot(Expr::Identifier(field)) if value.kind == Type::RECORD => {
                    let index = ["x", "n"].iter().position(|name| *name == name_of(field));
                    let index = index.with_context(|| format!("the record has no field {field}"))?;
                    Typed::new(format!("({} ->> {index})", value.sql), Type::INT4)
                }
                _ => return unsupported(format!("{root}{access}")),
            };
        }
        Ok(value)
    }

    fn single_column(&mut self, query: &Query) -> Result<(String, Type)> {
        let rows = self.query(query)?;
        let [(_, kind)] = rows.columns.as_slice() else { bail!("the subquery must return only one column") };
        Ok((rows.sql, known(kind.clone())))
    }

    pub(super) fn array_of_rows(&mut self, query: &Query) -> Result<Typed> {
        let (rows, kind) = self.single_column(query)?;
        Ok(Typed::new(format!("meter((SELECT json_group_array(c0) FROM ({rows})))"), array_type(&kind)?))
    }
}

fn boolean(sql: String) -> Typed {
    Typed::new(format!("({sql})"), Type::BOOL)
}

/// Returns an operator's symbol, also if it was written as `OPERATOR(pg_catalog.~)`.
fn symbol(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(parts) => parts.last().cloned().unwrap_or_default(),
        _ => operator.to_string(),
    }
}

pub(super) fn trim_function(side: Option<&TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}

pub(super) fn array_type(element: &Type) -> Result<Type> {
    types::array_of(element).map_or_else(|| unsupported(format!("an array of {}", element.name())), Ok)
}

pub(super) fn element_type(array: &Type) -> Result<Type> {
    match types::storage(array) {
        Storage::Array(element) => Ok(element),
        _ => bail!("a value of type {} stands where an array is needed", array.name()),
    }
}
