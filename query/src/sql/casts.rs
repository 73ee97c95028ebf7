//! Binds casts, and literals that name their type.

use sqlparser::ast::{self, CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};
use weir_cdm::time::DAY;

use super::bind::Binder;
use super::scalars::number;
use super::text_functions::{as_text, text_call};
use super::time_functions::{truncated, type_of_fixed_date};
use super::typed::TypedExpr;
use crate::bucket::Width;
use crate::column_type::ColumnType;
use crate::error::{Result, invalid, unsupported};
use crate::expr::calendar::TimeField;
use crate::expr::{Comparison, Expr, Op, TextFunction};
use crate::rounding::Direction;
use crate::value::{Type, Value};

/// What a cast converts to.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    Plain(Type),
    /// A number of this type of column, which is rounded to `decimals` if they are given.
    Number {
        column: ColumnType,
        decimals: Option<i32>,
    },
    /// Text of at most this many characters.
    ShortText(u64),
    /// `TIMESTAMP` without a zone.
    Timestamp,
}

fn target_of(data_type: &DataType) -> Result<Target> {
    use DataType as Sql;
    Ok(match data_type {
        Sql::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => Target::Plain(Type::Time),
        Sql::Timestamp(None, _) | Sql::Datetime(None) => Target::Timestamp,
        Sql::Date => Target::Plain(Type::Date),
        Sql::Time(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => Target::Plain(Type::TimeOfDay),
        Sql::Interval { fields: None, precision: None } => Target::Plain(Type::Duration),
        Sql::Text | Sql::Varchar(None) | Sql::CharacterVarying(None) => Target::Plain(Type::Text),
        Sql::Varchar(Some(CharacterLength::IntegerLength { length, .. }))
        | Sql::CharacterVarying(Some(CharacterLength::IntegerLength { length, .. })) => {
            Target::ShortText(*length)
        }
        Sql::Boolean | Sql::Bool => Target::Plain(Type::Boolean),
        Sql::Numeric(digits) | Sql::Decimal(digits) | Sql::Dec(digits) => {
            let decimals = match digits {
                ExactNumberInfo::None => None,
                ExactNumberInfo::Precision(_) => Some(0),
                ExactNumberInfo::PrecisionAndScale(_, scale) => Some((*scale).clamp(-1000, 1000) as i32),
            };
            Target::Number { column: ColumnType::Decimal, decimals }
        }
        Sql::Float(_) | Sql::Float4 | Sql::Float8 | Sql::Real | Sql::DoublePrecision => {
            Target::Number { column: ColumnType::Float, decimals: None }
        }
        _ if is_integer(data_type) => Target::Number { column: ColumnType::Integer, decimals: Some(0) },
        _ => {
            return unsupported(
                format!("the type {data_type}"),
                "use INTEGER, NUMERIC, FLOAT8, TEXT, TIMESTAMPTZ, TIMESTAMP, DATE, TIME, INTERVAL or BOOLEAN",
            );
        }
    })
}

pub fn is_integer(data_type: &DataType) -> bool {
    use DataType as Sql;
    matches!(
        data_type,
        Sql::SmallInt(None)
            | Sql::Int(None)
            | Sql::Integer(None)
            | Sql::BigInt(None)
            | Sql::Int2(None)
            | Sql::Int4(None)
            | Sql::Int8(None)
    )
}

impl Binder {
    pub(super) fn cast(
        &mut self,
        source: &ast::Expr,
        to: &DataType,
        wanted: Option<Type>,
    ) -> Result<TypedExpr> {
        let is_literal = matches!(source, ast::Expr::Value(_));
        let (expr, kind) = match target_of(to)? {
            Target::Plain(Type::Text) => (as_text(self.bind_for_text(source)?), Type::Text),
            Target::ShortText(length) => {
                let operands = vec![as_text(self.bind_for_text(source)?), number(i128::from(length))];
                return Ok(text_call(TextFunction::Left, operands));
            }
            Target::Plain(Type::Date) if is_literal => {
                (self.convert(source, Type::Date)?.0, type_of_fixed_date(wanted))
            }
            Target::Plain(kind) => (self.convert(source, kind)?.0, kind),
            Target::Timestamp if wanted == Some(Type::LocalTime) => {
                (self.convert(source, Type::LocalTime)?.0, Type::LocalTime)
            }
            Target::Timestamp => match self.convert(source, Type::Time)? {
                (expr, Type::LocalTime | Type::Date) => (expr, Type::LocalTime),
                (expr, _) => (expr, Type::Time),
            },
            Target::Number { column, decimals } => {
                let (mut expr, _) = self.convert(source, Type::Number)?;
                if let Some(decimals) = decimals {
                    expr = Expr::call(Op::Round(-decimals, Direction::Nearest), vec![expr]);
                }
                (self.declared(expr, column, wanted), Type::Number)
            }
        };
        Ok(TypedExpr { expr, kind })
    }

    /// Marks a number with the type of its column. A mark would hide a measure or a constant from the planner, so
    /// it is left out where it cannot matter to a client.
    fn declared(&self, expr: Expr, column: ColumnType, wanted: Option<Type>) -> Expr {
        let is_selected = self.no_aggregates_in.is_none() && self.aliases.is_empty();
        let is_whole_column = is_selected && self.is_outermost() && wanted.is_none();
        let is_of_aggregate = is_selected && expr.reads(&mut |slot| self.scope.slots[slot].is_aggregate());
        if is_whole_column || is_of_aggregate {
            Expr::Call(Op::Declare(column), vec![expr])
        } else if column == ColumnType::Integer {
            Expr::call(Op::Declare(column), vec![expr])
        } else {
            expr
        }
    }

    /// Converts an expression to a type other than text, and also returns the type that it had.
    fn convert(&mut self, source: &ast::Expr, to: Type) -> Result<(Expr, Type)> {
        // A literal is read as the type itself. A date within a longer expression keeps its time of day.
        let is_literal = matches!(source, ast::Expr::Value(_));
        let hint = if !is_literal && matches!(to, Type::Date | Type::TimeOfDay | Type::LocalTime) {
            Type::Time
        } else {
            to
        };
        let TypedExpr { expr, kind: from } = self.bind(source, Some(hint))?;
        let converted = match (from, to) {
            _ if from == to => expr,
            (Type::Text, _) => {
                let was_text = matches!(&expr, Expr::Constant(value) if !value.is_null());
                let parsed = text_call(TextFunction::Parse(to), vec![expr]).expr;
                if was_text && parsed == Expr::Constant(Value::NULL) {
                    let remedy = match to {
                        Type::Duration => {
                            " with a fixed length; for months, write as in 2 * INTERVAL '1 month'"
                        }
                        _ => "",
                    };
                    return invalid(format!("{source} does not spell a value of type {}{remedy}", to.name()));
                }
                parsed
            }
            (Type::Time | Type::LocalTime, Type::Date) => truncated(expr, Width::Nanoseconds(DAY)),
            (Type::Time | Type::LocalTime | Type::Duration, Type::TimeOfDay) => {
                Expr::call(Op::Extract(TimeField::TimeOfDay), vec![expr])
            }
            (Type::TimeOfDay, Type::Duration) => expr,
            _ if from.is_on_calendar() && to.is_on_calendar() => expr,
            (Type::Number, Type::Boolean) => {
                Expr::call(Op::Compare(Comparison::UNEQUAL), vec![expr, number(0_i64)])
            }
            (Type::Boolean, Type::Number) => self.bind_as(source, to)?,
            _ => {
                return invalid(format!(
                    "{source} is of type {}, which cannot be cast to {}; extract(epoch FROM ...) and to_timestamp convert between times and numbers",
                    from.name(),
                    to.name()
                ));
            }
        };
        Ok((converted, from))
    }
}
