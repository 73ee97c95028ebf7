//! Puts a plan into words, for EXPLAIN.
//!
//! A *side* of a plan is one stream with its static tables and filters. It is read from *totals* (each period's
//! count, sum, minimum and maximum) or from the finer *items* (successive readings merged into a range of values).
//! Since merging loses the single readings, a value in a query is a set of possible values. A *slot* is an input
//! of expressions, which they name by its index in the plan: a column, or a group's key or aggregate.

use std::ops::Range;

use weir_cdm::decimal::Decimal;
use weir_cdm::time::{Time, rfc3339};
use weir_cdm::units::Span;

use super::{ALL_TIME, Field, Goal, Plan, Side};
use crate::bucket::Width;
use crate::expr::{Expr, Op};
use crate::value::{Value, ValueSet};

impl Plan {
    /// Returns the name and the detail of each step, in the order in which the steps are taken.
    pub fn explain(&self) -> Vec<(&'static str, String)> {
        let mut steps = Vec::new();
        for side in &self.sides {
            steps.extend(self.explain_side(side));
        }
        if let Some(join) = &self.join {
            let equal =
                join.equal.iter().map(|[left, right]| format!("{} = {}", self.show(left), self.show(right)));
            steps.push(match equal.collect::<Vec<_>>().join(" AND ") {
                none if none.is_empty() => ("nested-loop join", "every device with every device".into()),
                equal => ("hash join", equal),
            });
            let [least, most] =
                [join.lag_nanos.start(), join.lag_nanos.end()].map(|lag_nanos| Decimal::new(*lag_nanos, -9));
            steps.push((
                "join window",
                format!("the second reading from {least} s to {most} s after the first"),
            ));
            steps.push(("filter pairs", self.list(&join.pair_filter, " AND ")));
        }
        let aggregates = (0..self.aggregates.len()).map(|index| self.show_aggregate(index));
        let order =
            self.order.iter().map(|sort| self.show(&sort.expr) + if sort.descending { " DESC" } else { "" });
        steps.extend([
            ("group by", self.list(&self.keys, ", ")),
            ("aggregate", aggregates.collect::<Vec<_>>().join(", ")),
            ("having", self.list(&self.having, "")),
            ("order by", order.collect::<Vec<_>>().join(", ")),
            ("offset", if self.offset > 0 { self.offset.to_string() } else { String::new() }),
            ("limit", self.limit.map(|limit| limit.to_string()).unwrap_or_default()),
        ]);
        steps.retain(|(_, detail)| !detail.is_empty());
        steps
    }

    fn explain_side(&self, side: &Side) -> Vec<(&'static str, String)> {
        let tables: Vec<_> = side.relations.iter().map(|relation| self.relations[*relation].name()).collect();
        let mut steps =
            vec![("tables", tables.join(", ")), ("filter devices", self.list(&side.device_filter, " AND "))];
        if side.stream.is_some() {
            steps.push(("window", show_window(&side.window)));
            steps.extend(self.explain_reads(side).into_iter().map(|read| ("read", read)));
        }
        steps.push(("filter items", self.list(&side.row_filter, " AND ")));
        steps
    }

    /// Returns a description of each way in which a side's stream is read.
    fn explain_reads(&self, side: &Side) -> Vec<String> {
        let names = |measures: &[usize]| {
            let measures: Vec<_> = measures.iter().map(|slot| Expr::Slot(*slot)).collect();
            if measures.is_empty() { "rows".into() } else { self.list(&measures, ", ") }
        };
        let items = format!("items of {}", names(&side.measures));
        let mut reads = Vec::new();
        match self.shortcuts() {
            None => reads.push(items.clone()),
            Some(shortcuts) => {
                reads.extend(shortcuts.totals.map(|aggregates| {
                    let what = names(&self.measures_of(&aggregates));
                    format!("totals of {what}, and items only in periods that the window or a bucket cuts")
                }));
                let searches = [
                    (shortcuts.earliest, "forwards from the earliest"),
                    (shortcuts.latest, "backwards from the latest"),
                ];
                for (goals, direction) in searches.into_iter().filter(|(goals, _)| !goals.is_empty()) {
                    let goals: Vec<_> = goals.into_iter().map(|goal| self.show_goal(goal)).collect();
                    reads.push(format!("{items}, {direction}, as far as needed for {}", goals.join(", ")));
                }
            }
        }
        for (index, aggregate) in self.aggregates.iter().enumerate() {
            if aggregate.function.has_own_scan() {
                reads.push(format!("{items}, in and around the window, for {}", self.show_aggregate(index)));
            }
        }
        reads
    }

    fn show_goal(&self, goal: Goal) -> String {
        match goal {
            Goal::Extreme(index) | Goal::AnyRow(index) => self.show_aggregate(index),
            Goal::Group => "one row of each group".into(),
            Goal::Limit => "the limit".into(),
        }
    }

    fn list<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>, joint: &str) -> String {
        exprs.into_iter().map(|expr| self.show(expr)).collect::<Vec<_>>().join(joint)
    }

    fn show_aggregate(&self, index: usize) -> String {
        let aggregate = &self.aggregates[index];
        format!("{}({})", aggregate.name, self.show(&aggregate.argument))
    }

    /// Returns an expression as SQL-like text, for EXPLAIN and for error messages.
    pub fn show(&self, expr: &Expr) -> String {
        let (op, arguments) = match expr {
            Expr::Constant(value) => return show_constant(value),
            Expr::Slot(slot) => {
                let slot = &self.slots[*slot];
                return match slot.field {
                    Field::Key(index) => self.show(&self.keys[index]),
                    Field::Aggregate(index) => self.show_aggregate(index),
                    _ if self.aliases.len() > 1 => format!("{}.{}", self.aliases[slot.relation], slot.name),
                    _ => slot.name.clone(),
                };
            }
            Expr::Call(op, arguments) => (op, arguments),
        };
        let infix = |symbol: &str| format!("({})", self.list(arguments, &format!(" {symbol} ")));
        let all = || self.list(arguments, ", ");
        match op {
            Op::And => infix("AND"),
            Op::Or => infix("OR"),
            Op::Compare(comparison) => infix(comparison.symbol()),
            Op::Add => infix("+"),
            Op::Subtract => infix("-"),
            Op::Multiply => infix("*"),
            Op::Divide => infix("/"),
            Op::Not => format!("NOT {}", all()),
            Op::IsNull => format!("{} IS NULL", all()),
            Op::Like(pattern) => format!("{} LIKE '{}'", all(), pattern.text),
            Op::Abs => format!("abs({})", all()),
            Op::Root => format!("sqrt({})", all()),
            // `place` is the power of ten to round to, and SQL counts decimals: -2 is `round(x, 2)`.
            Op::Round(place) => format!("round({}, {})", all(), -place),
            Op::Coalesce => format!("coalesce({})", all()),
            Op::Case => format!("case({})", all()),
            Op::Bucket(bucketing) => {
                let width = match bucketing.width {
                    Width::Nanoseconds(width) => Span::from_nanos(width).to_string(),
                    Width::Week => "week".into(),
                    Width::Months(months) => format!("{months} months"),
                };
                let zone = bucketing.zone.as_ref().and_then(|zone| zone.iana_name()).unwrap_or("UTC");
                format!("time_bucket('{width}', {}, '{zone}')", all())
            }
        }
    }
}

/// Shows a constant by `known`, the set of values other than NULL that it may have. A number is an interval,
/// shown by its best estimate, and a boolean is shown by `yes`, which says that it may be true. `Any`, which
/// allows every value, has no spelling in SQL, and is shown as NULL.
fn show_constant(value: &Value) -> String {
    match &value.known {
        ValueSet::Number(interval) => interval.estimate.to_string(),
        ValueSet::Text(words) => format!("'{}'", words.join("' or '")),
        ValueSet::Truth { yes, .. } => yes.to_string(),
        ValueSet::Null | ValueSet::Any => "NULL".into(),
    }
}

fn show_window(window: &Range<Time>) -> String {
    match (window.start == ALL_TIME.start, window.end == ALL_TIME.end) {
        _ if window.is_empty() => "empty".into(),
        (true, true) => "all time".into(),
        (true, false) => format!("before {}", rfc3339(window.end)),
        (false, true) => format!("from {}", rfc3339(window.start)),
        (false, false) => format!("from {} and before {}", rfc3339(window.start), rfc3339(window.end)),
    }
}
