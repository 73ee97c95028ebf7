//! Tells the public type of a result's column, which is finer than the engine's own: the engine has one type for
//! all numbers, while a client wants to know which are whole.

use weir_cdm::decimal::Rounding;

use crate::column_type::ColumnType;
use crate::expr::{Expr, Op, TextFunction};
use crate::value::Type;

/// Returns the type of a column that has the values of `expr`. `of_slot` gives the type of each slot that it reads.
pub fn column_type(expr: &Expr, kind: Type, of_slot: &dyn Fn(usize) -> ColumnType) -> ColumnType {
    if kind == Type::Number { number_type(expr, of_slot) } else { kind.into() }
}

fn number_type(expr: &Expr, of_slot: &dyn Fn(usize) -> ColumnType) -> ColumnType {
    let (op, arguments) = match expr {
        Expr::Call(op, arguments) => (op, arguments),
        Expr::Slot(slot) => {
            let is_number = |kind: &ColumnType| matches!(kind, ColumnType::Integer | ColumnType::Decimal);
            return Some(of_slot(*slot)).filter(is_number).unwrap_or(ColumnType::Float);
        }
        Expr::Constant(value) => {
            let number = value.interval().filter(|number| number.is_point()).map(|number| &number.low);
            let is_integer = number.is_some_and(|number| *number == number.to_time(Rounding::Down).into());
            return if is_integer { ColumnType::Integer } else { ColumnType::Float };
        }
    };
    let common = |operands: &mut dyn Iterator<Item = &Expr>| {
        let types: Vec<_> = operands.map(|operand| number_type(operand, of_slot)).collect();
        if types.contains(&ColumnType::Decimal) {
            ColumnType::Decimal
        } else if !types.is_empty() && !types.contains(&ColumnType::Float) {
            ColumnType::Integer
        } else {
            ColumnType::Float
        }
    };
    let is_present = |operand: &&Expr| !matches!(operand, Expr::Constant(value) if value.is_null());
    match op {
        Op::Declare(kind) => *kind,
        Op::WidthBucket | Op::Text(TextFunction::Length | TextFunction::Position) => ColumnType::Integer,
        Op::Extract(field) if field.step().is_some() => ColumnType::Integer,
        Op::Add | Op::Subtract | Op::Multiply | Op::Remainder | Op::Abs | Op::Sign | Op::Round(..) => {
            common(&mut arguments.iter())
        }
        Op::Low | Op::High => common(&mut arguments.iter()),
        Op::Coalesce | Op::Greatest | Op::Least => common(&mut arguments.iter().filter(is_present)),
        Op::Case => common(&mut arguments.chunks(2).filter_map(<[Expr]>::last).filter(is_present)),
        Op::Divide if common(&mut arguments.iter()) == ColumnType::Decimal => ColumnType::Decimal,
        _ => ColumnType::Float,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Value;

    #[test]
    fn whole_numbers_stay_whole_until_they_meet_a_fraction() {
        let of_slot = |slot: usize| [ColumnType::Integer, ColumnType::Float, ColumnType::Decimal][slot];
        let [count, mean, decimal] = [0, 1, 2].map(Expr::Slot);
        let [two, null] = [Value::number(2_i64), Value::NULL].map(Expr::Constant);
        for (op, arguments, expected) in [
            (Op::Multiply, vec![&count, &two], ColumnType::Integer),
            (Op::Divide, vec![&count, &two], ColumnType::Float),
            (Op::Coalesce, vec![&mean, &two], ColumnType::Float),
            (Op::Case, vec![&mean, &count, &null], ColumnType::Integer),
            (Op::Add, vec![&decimal, &count], ColumnType::Decimal),
            (Op::Declare(ColumnType::Integer), vec![&mean], ColumnType::Integer),
        ] {
            let expr = Expr::Call(op, arguments.into_iter().cloned().collect());
            assert_eq!(column_type(&expr, Type::Number, &of_slot), expected, "{expr:?}");
        }
    }
}
