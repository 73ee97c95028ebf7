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

use super::{ALL_TIME, DerivedRows, Field, Goal, JoinKind, Link, Pass, Plan, Side};
use crate::bucket::Width;
use crate::error::Result;
use crate::expr::{Expr, Op};
use crate::value::{Value, ValueSet};

/// The name and the detail of each step.
pub type Steps = Vec<(&'static str, String)>;

impl Plan {
    /// Returns the name and the detail of each step of a prepared plan, in the order in which the steps are taken.
    /// `explain_input` returns those of a plan that gives the rows of a table.
    pub fn explain(&self, explain_input: &dyn Fn(&Self) -> Result<Steps>) -> Result<Steps> {
        let mut steps = Vec::new();
        for (index, input) in self.inputs.iter().enumerate() {
            let plans = if let DerivedRows::Plans(plans) = &input.rows { &plans[..] } else { &[] };
            for plan in plans {
                steps.extend(explain_input(plan)?);
            }
            steps.push(("take rows", format!("as the table {}", self.aliases[index])));
            steps.push(self.explain_link(index));
        }
        for (index, side) in self.sides.iter().enumerate() {
            steps.extend(self.explain_side(side, index));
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
            ("filter rows", self.list(&self.conditions, " AND ")),
            ("group by", self.list(&self.keys, ", ")),
            ("aggregate", aggregates.collect::<Vec<_>>().join(", ")),
            ("having", self.list(&self.having, "")),
            (
                "fill gaps",
                self.gap_fill.as_ref().map(|gap_fill| show_window(&gap_fill.range)).unwrap_or_default(),
            ),
            (
                "window functions",
                self.windows.iter().map(|call| call.name.as_str()).collect::<Vec<_>>().join(", "),
            ),
            ("distinct on", self.list(&self.distinct_on, ", ")),
            ("order by", order.collect::<Vec<_>>().join(", ")),
            ("offset", if self.offset > 0 { self.offset.to_string() } else { String::new() }),
            ("limit", self.limit.map(|limit| limit.to_string()).unwrap_or_default()),
        ]);
        steps.retain(|(_, detail)| !detail.is_empty());
        Ok(steps)
    }

    fn explain_link(&self, index: usize) -> (&'static str, String) {
        let Link { kind, on } = &self.inputs[index].link;
        let (step, nearest) = match kind {
            _ if index == 0 => return ("filter rows", self.list(on, " AND ")),
            JoinKind::Inner => ("join", None),
            JoinKind::Left => ("left join", None),
            JoinKind::Right => ("right join", None),
            JoinKind::Full => ("full join", None),
            JoinKind::AsOf(nearest) => ("as-of join", Some(nearest)),
        };
        match self.list(on.iter().chain(nearest), " AND ") {
            none if none.is_empty() => (step, "every row with every row".into()),
            conditions => (step, conditions),
        }
    }

    fn explain_side(&self, side: &Side, index: usize) -> Vec<(&'static str, String)> {
        let tables: Vec<_> = side.relations.iter().map(|relation| self.relations[*relation].name()).collect();
        let mut steps =
            vec![("tables", tables.join(", ")), ("filter devices", self.list(&side.device_filter, " AND "))];
        let links = side.relations.iter().map(|relation| &self.links[*relation]);
        steps.extend(links.map(|link| ("left join", self.list(&link.on, " AND "))));
        if side.stream.is_some() {
            steps.push(("window", show_window(&side.window)));
            steps.push(("filter buckets", self.list(side.bucket_filter(), " AND ")));
            for pass in self.passes() {
                let filter =
                    pass.aggregates.first().and_then(|first| self.aggregates[*first].filter.as_ref());
                let prefix =
                    filter.map(|filter| format!("where {}: ", self.show(filter))).unwrap_or_default();
                let reads = self.explain_reads(&pass.sides[index], &pass);
                steps.extend(reads.into_iter().map(|read| ("read", format!("{prefix}{read}"))));
            }
        }
        steps.push(("filter items", self.list(&side.row_filter, " AND ")));
        steps
    }

    /// Returns a description of each way in which a side's stream is read.
    fn explain_reads(&self, side: &Side, pass: &Pass) -> Vec<String> {
        let names = |measures: &[usize]| {
            let measures: Vec<_> = measures.iter().map(|slot| Expr::Slot(*slot)).collect();
            if measures.is_empty() { "rows".into() } else { self.list(&measures, ", ") }
        };
        let items = format!("items of {}", names(&side.measures));
        let mut reads = Vec::new();
        match self.shortcuts(pass) {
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
        for &index in &pass.aggregates {
            if self.aggregates[index].function.has_own_scan() {
                reads.push(format!("{items}, in and around the window, for {}", self.show_aggregate(index)));
            }
        }
        reads
    }

    fn show_goal(&self, goal: Goal) -> String {
        match goal {
            Goal::Extreme(index) | Goal::AnyRow(index) => self.show_aggregate(index),
            Goal::Group => "one row of each group".into(),
            Goal::Limit if self.distinct_on.is_empty() => "the limit".into(),
            Goal::Limit => "one row of each key".into(),
        }
    }

    fn list<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>, joint: &str) -> String {
        exprs.into_iter().map(|expr| self.show(expr)).collect::<Vec<_>>().join(joint)
    }

    fn show_aggregate(&self, index: usize) -> String {
        let aggregate = &self.aggregates[index];
        let filter = aggregate.filter.as_ref().map(|filter| format!(" FILTER (WHERE {})", self.show(filter)));
        format!(
            "{}({}){}",
            aggregate.name,
            self.list(aggregate.arguments(), ", "),
            filter.unwrap_or_default()
        )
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
                    field if self.aliases.len() > 1 && !field.is_computed() => {
                        format!("{}.{}", self.aliases[slot.relation], slot.name)
                    }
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
            Op::Round(place, direction) => format!("{}({}, {})", direction.function_name(), all(), -place),
            Op::Remainder => infix("%"),
            Op::Power => infix("^"),
            Op::Sign => format!("sign({})", all()),
            Op::Exp => format!("exp({})", all()),
            Op::Ln => format!("ln({})", all()),
            Op::Log => format!("log({})", all()),
            Op::WidthBucket => format!("width_bucket({})", all()),
            Op::Greatest => format!("greatest({})", all()),
            Op::Least => format!("least({})", all()),
            Op::Low => format!("low({})", all()),
            Op::High => format!("high({})", all()),
            Op::Declare(_) => all(),
            Op::Extract(field) => format!("extract({} FROM {})", field.name(), all()),
            Op::ToLocal(zone) | Op::FromLocal(zone) => {
                format!("({} AT TIME ZONE '{}')", all(), zone.iana_name().unwrap_or("UTC"))
            }
            Op::AddMonths => format!("add_months({})", all()),
            Op::Text(crate::expr::TextFunction::Matches { regex, .. }) => {
                format!("regexp_like({}, {regex})", all())
            }
            Op::Text(function) => format!("{}({})", function.name(), all()),
            Op::Subquery { index, .. } => format!("subquery {}", index + 1),
            Op::Outer(_) => "a column of the enclosing query".into(),
            Op::Coalesce => format!("coalesce({})", all()),
            Op::Case => format!("case({})", all()),
            Op::Bucket(bucketing) => {
                let width = match bucketing.width {
                    Width::Nanoseconds(width) => Span::from_nanos(width).to_string(),
                    Width::Shifted { width, origin } => {
                        format!("{} from {}", Span::from_nanos(width), rfc3339(origin))
                    }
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
