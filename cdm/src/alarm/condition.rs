//! An alarm's condition: comparisons of a device's measures, states and dimensions, joined by AND and OR.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Comparison, Limit};
use crate::decimal::{Decimal, Rounding};

/// A condition such as `flow < 5 AND state = 'running'`. It is parsed from text and serialised as that text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Condition {
    pub(super) text: String,
    pub(super) root: Node,
}

/// A value that a condition compares. A boolean is the number 1 or 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scalar {
    /// A measure's number.
    #[serde(rename = "n")]
    Number(Decimal),
    /// A state, or a dimension's value.
    #[serde(rename = "t")]
    Text(String),
}

/// A part of a condition. The parser has moved each NOT into the tests below it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Node {
    All(Vec<Node>),
    Any(Vec<Node>),
    Test(Test),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Test {
    pub name: String,
    pub operator: Operator,
    pub other: Operand,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Operand {
    Name(String),
    Constant(Scalar),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Equal,
    NotEqual,
    Order(Comparison),
}

impl Condition {
    /// The longest text of a condition.
    pub const MAX_BYTES: usize = 1_000;

    /// Returns the text as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns each name that the condition reads, once.
    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for Test { name, other, .. } in self.root.tests() {
            let other = if let Operand::Name(other) = other { Some(other) } else { None };
            for name in [name].into_iter().chain(other) {
                if !names.contains(&name.as_str()) {
                    names.push(name.as_str());
                }
            }
        }
        names
    }

    /// Returns whether the condition reads a measure. Names are compared without regard to case, as in SQL.
    pub fn reads(&self, measure: &str) -> bool {
        self.names().iter().any(|name| name.eq_ignore_ascii_case(measure))
    }

    /// Returns each number that the condition compares with, and the name that it is compared to.
    pub fn constants(&self) -> Vec<(&str, Decimal)> {
        let constants = self.root.tests().into_iter().filter_map(|test| match test.other {
            Operand::Constant(Scalar::Number(number)) => Some((test.name.as_str(), number)),
            _ => None,
        });
        constants.collect()
    }

    /// Returns the measure and its limit, if the condition is no more than that.
    pub fn as_limit(&self) -> Option<(&str, Limit)> {
        match &self.root {
            Node::Test(Test {
                name,
                operator: Operator::Order(comparison),
                other: Operand::Constant(Scalar::Number(number)),
            }) => Some((name, Limit(*comparison, *number))),
            _ => None,
        }
    }

    /// Returns whether the condition holds. A comparison of a name that has no value does not.
    ///
    /// `margin` is given a name and the number that it is compared with. An order such as `<` also holds if the value
    /// misses by less than that margin, which is how hysteresis keeps an alarm raised.
    pub fn holds(
        &self,
        value_of: &dyn Fn(&str) -> Option<Scalar>,
        margin: &dyn Fn(&str, Decimal) -> Decimal,
    ) -> bool {
        self.root.holds(value_of, margin)
    }
}

impl Node {
    fn tests(&self) -> Vec<&Test> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::tests).collect(),
            Self::Test(test) => vec![test],
        }
    }

    fn holds(
        &self,
        value_of: &dyn Fn(&str) -> Option<Scalar>,
        margin: &dyn Fn(&str, Decimal) -> Decimal,
    ) -> bool {
        let Test { name, operator, other } = match self {
            Self::All(parts) => return parts.iter().all(|part| part.holds(value_of, margin)),
            Self::Any(parts) => return parts.iter().any(|part| part.holds(value_of, margin)),
            Self::Test(test) => test,
        };
        let other = match other {
            Operand::Name(other) => value_of(other),
            Operand::Constant(constant) => Some(constant.clone()),
        };
        let (Some(value), Some(other)) = (value_of(name), other) else { return false };
        match (operator, value.as_number().zip(other.as_number())) {
            (Operator::Equal, _) => value.equals(&other),
            (Operator::NotEqual, _) => !value.equals(&other),
            (Operator::Order(comparison), Some((value, limit))) => {
                Limit(*comparison, limit).is_passed_or_within(value, margin(name, limit))
            }
            (Operator::Order(_), None) => false,
        }
    }

    pub fn negated(self) -> Self {
        let negate = |parts: Vec<Self>| parts.into_iter().map(Self::negated).collect();
        match self {
            Self::All(parts) => Self::Any(negate(parts)),
            Self::Any(parts) => Self::All(negate(parts)),
            Self::Test(test) => Self::Test(Test { operator: test.operator.negated(), ..test }),
        }
    }
}

impl Operator {
    fn negated(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Order(Comparison::Above) => Self::Order(Comparison::AtMost),
            Self::Order(Comparison::AtLeast) => Self::Order(Comparison::Below),
            Self::Order(Comparison::Below) => Self::Order(Comparison::AtLeast),
            Self::Order(Comparison::AtMost) => Self::Order(Comparison::Above),
        }
    }

    /// Returns the operator that means the same with its operands exchanged.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Equal | Self::NotEqual => self,
            Self::Order(Comparison::Above) => Self::Order(Comparison::Below),
            Self::Order(Comparison::AtLeast) => Self::Order(Comparison::AtMost),
            Self::Order(Comparison::Below) => Self::Order(Comparison::Above),
            Self::Order(Comparison::AtMost) => Self::Order(Comparison::AtLeast),
        }
    }
}

impl Scalar {
    /// A policy decides whether `"3"` is a number or a state, and a condition works with either.
    fn as_number(&self) -> Option<Decimal> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) if text == "true" => Some(Decimal::ONE),
            Self::Text(text) if text == "false" => Some(Decimal::ZERO),
            Self::Text(text) => text.parse().ok(),
        }
    }

    fn equals(&self, other: &Self) -> bool {
        if let (Self::Text(text), Self::Text(other)) = (self, other) {
            return text == other;
        }
        self.as_number()
            .zip(other.as_number())
            .is_some_and(|(left, right)| left.cmp(&right) == Ordering::Equal)
    }
}

impl Limit {
    /// Returns whether `value` passes the limit, or misses it by less than `margin`.
    pub fn is_passed_or_within(self, value: Decimal, margin: Decimal) -> bool {
        self.is_passed_by(value) || !is_apart(value, self.1, margin)
    }
}

/// Returns whether two numbers differ by at least `by`. This is exact unless their digits span too many places.
fn is_apart(left: Decimal, right: Decimal, by: Decimal) -> bool {
    let exponent = left.exponent().min(right.exponent()).min(by.exponent());
    let units = |number: Decimal| number.to_units(exponent, Rounding::Nearest);
    let exactly = || Some(units(left)?.abs_diff(units(right)?) >= units(by)?.unsigned_abs());
    exactly().unwrap_or_else(|| (left.to_f64() - right.to_f64()).abs() >= by.to_f64())
}

impl fmt::Display for Scalar {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Text(text) => out.write_str(text),
        }
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(text: &str, margin: i64) -> bool {
        let value_of = |name: &str| match name {
            "flow" => Some(Scalar::Number(Decimal::from(4_i64))),
            "E.Power" | "on" => Some(Scalar::Number(Decimal::ONE)),
            "state" => Some(Scalar::Text("it's running".into())),
            "code" => Some(Scalar::Text("07".into())),
            _ => None,
        };
        text.parse::<Condition>().unwrap().holds(&value_of, &|_, _| Decimal::from(margin))
    }

    #[test]
    fn conditions_mean_what_they_do_in_sql() {
        for (text, expected) in [
            ("flow < 5 AND state = 'it''s running'", true),
            ("flow > 5 and on or 3.5 < flow", true),
            ("flow > 5 AND (on OR 3.5 < flow)", false),
            ("NOT (flow >= 4.5 OR on = false)", true),
            ("flow BETWEEN -1e1 AND 4 AND E.Power = TRUE", true),
            ("flow NOT BETWEEN 4 AND 5", false),
            ("state NOT IN ('fault', 'halt') AND \"E.Power\" IN (0, 1)", true),
            ("flow > on", true),
            ("code = 7 AND code <> '7'", true),
            ("state > 1", false),
            ("absent != 1", false),
            ("NOT absent = 1", false),
        ] {
            assert_eq!(holds(text, 0), expected, "{text}");
        }
    }

    #[test]
    fn a_margin_widens_orders_and_not_equalities() {
        assert!(holds("flow < 3", 2));
        assert!(!holds("flow < 3", 1));
        assert!(!holds("flow = 3", 2));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("", "ends too soon"),
            ("flow <", "ends too soon"),
            ("flow * 2 > 5", "\"*\""),
            ("avg(flow) > 5", "function"),
            ("state = 'fault", "not closed"),
            ("1 < 2", "two constants"),
            ("state < 'b'", "= or <>"),
            ("flow > 5 flow", "\"flow\""),
            ("flow > 5m", "not a number"),
            ("flow = NULL", "NULL"),
            ("time > 5", "time"),
            (&format!("{}a{}", "(".repeat(40), ")".repeat(40)), "nested"),
            (&"a".repeat(1_001), "1000 bytes"),
        ] {
            let error = text.parse::<Condition>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
