//! Turns the rows of the subquery after IN or ANY into a condition. It has the shape of a search tree, so that testing a value
//! takes logarithmic time.

use std::collections::BTreeSet;

use super::row::Row;
use crate::error::Result;
use crate::expr::{Comparison, Expr, Op};
use crate::options::ResourceMeter;
use crate::value::{Scalar, Truth, Value, ValueSet};

/// No more values than this are tried one by one.
const MAX_UNDIVIDED_VALUES: usize = 8;

/// The test for one row, with the least and the greatest that its first value may be.
struct Member {
    ends: [Scalar; 2],
    test: Expr,
}

/// Returns the condition that the operands compare in this way with the values of one of the rows. With several operands
/// the comparison must be equality.
pub fn compares_with_any(
    operands: &[Expr],
    comparison: Comparison,
    rows: Vec<Row>,
    meter: &ResourceMeter<'_>,
) -> Result<Expr> {
    let may_exist = Expr::Constant(Truth { yes: true, no: true, null: false }.into());
    // With the nodes of the tree, a row takes up to two copies of each operand.
    let terms_per_row: usize = operands.iter().map(|operand| 2 * operand.size() + 8).sum();
    let (mut members, mut terms) = (Vec::new(), Vec::new());
    let mut seen = BTreeSet::new();
    for Row { values, certain, .. } in rows {
        meter.step()?;
        let exact: Option<Vec<_>> = values.iter().map(Value::scalars).collect();
        if exact.is_some_and(|exact| !seen.insert((exact, certain))) {
            continue;
        }
        meter.check_room((members.len() + terms.len() + 1) * terms_per_row * size_of::<Expr>())?;
        let ends = ends(&values[0]);
        let tests = operands.iter().zip(values).map(|(operand, value)| compare(operand, comparison, value));
        let test = Expr::call(Op::And, tests.chain((!certain).then(|| may_exist.clone())).collect());
        match ends {
            Some(ends) => members.push(Member { ends, test }),
            None => terms.push(test),
        }
    }
    if members.len() <= MAX_UNDIVIDED_VALUES {
        terms.extend(members.into_iter().map(|member| member.test));
        return Ok(Expr::call(Op::Or, terms));
    }
    members.sort_by(|left, right| left.ends.cmp(&right.ends));
    terms.push(tree(&operands[0], comparison, members).test);
    let any = Expr::call(Op::Or, terms);
    let [operand] = operands else { return Ok(any) };
    // NULL would rule out no branch of the tree.
    let is_null = Expr::call(Op::IsNull, vec![operand.clone()]);
    Ok(Expr::call(Op::Case, vec![is_null, Expr::Constant(Value::NULL), any]))
}

/// Returns `None` unless the value is certainly a number or a text.
fn ends(value: &Value) -> Option<[Scalar; 2]> {
    match &value.known {
        _ if value.nullable => None,
        ValueSet::Number(interval) if interval.low.is_finite() && interval.high.is_finite() => {
            Some([&interval.low, &interval.high].map(|end| Scalar::Number(end.clone())))
        }
        ValueSet::Text(words) => Some([words.first()?, words.last()?].map(|end| Scalar::Text(end.clone()))),
        _ => None,
    }
}

/// Joins sorted members into one, whose test first checks the operand against their ends.
fn tree(operand: &Expr, comparison: Comparison, mut members: Vec<Member>) -> Member {
    if members.len() > MAX_UNDIVIDED_VALUES {
        let later = members.split_off(members.len() / 2);
        members = vec![tree(operand, comparison, members), tree(operand, comparison, later)];
    }
    let least = members[0].ends[0].clone();
    let greatest = members.iter().map(|member| &member.ends[1]).max().unwrap_or(&least).clone();
    let mut tests = Vec::new();
    tests.extend((!comparison.less).then(|| compare(operand, Comparison::AT_LEAST, (&least).into())));
    tests.extend((!comparison.greater).then(|| compare(operand, Comparison::AT_MOST, (&greatest).into())));
    tests.push(Expr::call(Op::Or, members.into_iter().map(|member| member.test).collect()));
    Member { ends: [least, greatest], test: Expr::call(Op::And, tests) }
}

fn compare(operand: &Expr, comparison: Comparison, value: Value) -> Expr {
    Expr::call(Op::Compare(comparison), vec![operand.clone(), Expr::Constant(value)])
}
