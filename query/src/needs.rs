//! Works out what a statement needs of each stream (table of readings) that it reads. Central, the server, uses
//! that to choose how finely gateways report, and to turn a query into alarm rules that a gateway can check.
//!
//! Gateways summarise each period's readings as a *total* (count, sum, minimum and maximum) and as *items*
//! (successive readings merged into a range of values). A statement that totals can answer needs no items.

use std::collections::BTreeMap;

use weir_cdm::alarm::{self, AlarmRule, Limit};
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::policy::Texts;
use weir_cdm::time::{DAY, MINUTE, common_divisor};

use crate::bucket::{Bucketing, Width};
use crate::error::{Result, invalid};
use crate::expr::{Comparison, Expr, Op};
use crate::options::Options;
use crate::plan::{ALL_TIME, DerivedRows, Field, Function, Plan, Side};
use crate::source::DataSource;
use crate::sql::{self, BoundStatement};
use crate::value::ValueSet;

/// What a statement needs of one stream.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    /// The stream's name.
    pub stream: String,
    /// The values to which the statement confines each dimension, `gateway` included. A dimension that is not
    /// listed may have any value.
    pub only: BTreeMap<String, Vec<String>>,
    /// The measures whose items are read even over whole periods. It is empty if totals answer the statement.
    pub measures: Vec<String>,
    /// If the statement groups by time, a length in nanoseconds on whose multiples all its buckets begin.
    pub bucket: Option<i64>,
    /// Each measure that the statement compares with a constant, and that constant.
    pub thresholds: Vec<(String, Decimal)>,
    /// Limits on measures, such that the statement has rows exactly when a reading passes one. `None` if the
    /// statement is not of that form.
    limits: Option<Vec<(String, Limit)>>,
}

impl Needs {
    /// Returns rules named `name` with which a gateway checks the statement's condition on each reading.
    /// Fails if the condition is more than a comparison of measures with constants.
    pub fn alarm_rules(&self, name: &str) -> Result<Vec<AlarmRule>> {
        let Some(limits) = &self.limits else {
            return invalid(
                "a gateway watches an alarm reading by reading, so it has one stream and one condition such as \
                 WHERE flow > 130 OR flow < 10, or HAVING max(flow) > 130; dimensions may be confined with = or IN",
            );
        };
        let devices = self.only.iter().filter(|(dimension, _)| *dimension != "gateway");
        let only: BTreeMap<_, _> =
            devices.map(|(name, values)| (name.clone(), Texts(values.clone()))).collect();
        let rule = |(measure, limit): &(String, Limit)| AlarmRule {
            only: only.clone(),
            ..AlarmRule::on(name, measure, *limit)
        };
        Ok(limits.iter().map(rule).collect())
    }
}

/// Returns what a statement needs of each stream that it reads, or an empty list unless it is a `SELECT`.
/// Names are looked up in the source, but no readings are read.
pub fn needs(sql: &str, source: &dyn DataSource, options: &Options<'_>) -> Result<Vec<Needs>> {
    let Some(BoundStatement { plan, subqueries, is_simple, .. }) = sql::bind_select(sql, source, options)?
    else {
        return Ok(Vec::new());
    };
    let mut all = Vec::new();
    let mut pending: Vec<_> = subqueries.into_iter().map(|subquery| subquery.plan).chain([plan]).collect();
    while let Some(mut plan) = pending.pop() {
        plan.prepare(options.window.clone())?;
        let own = plan.sides.iter().filter_map(|side| plan.needs_of(side));
        all.extend(own.map(|needs| Needs { limits: needs.limits.filter(|_| is_simple), ..needs }));
        for input in plan.inputs.into_iter().rev() {
            if let DerivedRows::Plans(plans) = input.rows {
                pending.extend(plans.into_iter().rev());
            }
        }
    }
    Ok(all)
}

/// Returns a length on whose multiples all the buckets begin.
fn alignment(Bucketing { width, zone }: &Bucketing) -> i64 {
    let width = match *width {
        Width::Nanoseconds(width) => width,
        Width::Shifted { width, origin } => common_divisor(width, origin),
        Width::Week | Width::Months(_) => DAY,
    };
    // Every zone in use is whole quarters of an hour from UTC.
    if zone.is_some() { common_divisor(width, 15 * MINUTE) } else { width }
}

/// Returns the terms of a condition that are joined by OR, or else the condition alone.
fn alternatives(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::Call(Op::Or, terms) => terms.iter().flat_map(alternatives).collect(),
        other => vec![other],
    }
}

/// A condition of the form `slot <comparison> constant`.
struct SlotComparison<'a> {
    slot: usize,
    comparison: Comparison,
    constant: &'a ValueSet,
}

/// Returns the condition with its slot on the left, or `None` unless it compares a slot with a constant.
fn slot_comparison(condition: &Expr) -> Option<SlotComparison<'_>> {
    let Expr::Call(Op::Compare(comparison), pair) = condition else { return None };
    match [pair[0].undeclared(), pair[1].undeclared()] {
        [Expr::Slot(slot), Expr::Constant(value)] => {
            Some(SlotComparison { slot: *slot, comparison: *comparison, constant: &value.known })
        }
        [Expr::Constant(value), Expr::Slot(slot)] => {
            Some(SlotComparison { slot: *slot, comparison: comparison.flipped(), constant: &value.known })
        }
        _ => None,
    }
}

/// Returns a constant as a [`Decimal`], or `None` if no `Decimal` equals it.
fn decimal(value: &ValueSet) -> Option<Decimal> {
    let ValueSet::Number(interval) = value else { return None };
    let number = interval.low.to_decimal(Rounding::Down);
    (number == interval.high.to_decimal(Rounding::Up) && number.is_in_range()).then_some(number)
}

impl Plan {
    /// Returns `None` for a side that has only static tables.
    fn needs_of(&self, side: &Side) -> Option<Needs> {
        let mut only = BTreeMap::<_, Vec<_>>::new();
        let mut is_plain = true;
        for condition in &side.device_filter {
            match self.confinement(condition) {
                Some((name, values)) => {
                    only.entry(name).or_insert_with(|| values.clone()).retain(|value| values.contains(value))
                }
                None => is_plain = false,
            }
        }
        let mut thresholds = Vec::new();
        let passes = self.passes();
        let sides = passes.iter().flat_map(|pass| &pass.sides).filter(|own| own.relations == side.relations);
        let mut conditions: Vec<&Expr> = Vec::new();
        for condition in sides.clone().flat_map(|own| &own.row_filter) {
            if !conditions.contains(&condition) {
                conditions.push(condition);
            }
        }
        for condition in conditions {
            self.find_thresholds(condition, &mut thresholds);
        }
        let measures = side.measures.iter().filter(|_| !self.totals_suffice());
        is_plain &= self.relations.len() == 1 && side.window == ALL_TIME && side.bucket_filter().is_empty();
        Some(Needs {
            stream: side.stream.clone()?,
            only,
            measures: measures.map(|slot| self.slots[*slot].name.clone()).collect(),
            bucket: sides
                .flat_map(|own| &own.bucket)
                .flat_map(|buckets| &buckets.bucketings)
                .map(alignment)
                .reduce(common_divisor),
            thresholds,
            limits: self.limits(side).filter(|_| is_plain),
        })
    }

    /// Returns the dimension and its allowed values, if the condition is `dimension = 'text'` or an OR of
    /// such.
    fn confinement(&self, condition: &Expr) -> Option<(String, Vec<String>)> {
        let terms: Vec<_> =
            alternatives(condition).into_iter().map(slot_comparison).collect::<Option<_>>()?;
        let dimension = terms.first()?.slot;
        let values = terms.iter().map(|term| match term {
            SlotComparison { slot, comparison: Comparison::EQUAL, constant: ValueSet::Text(words) }
                if *slot == dimension =>
            {
                Some(words[0].to_string())
            }
            _ => None,
        });
        let slot = &self.slots[dimension];
        let values =
            values.collect::<Option<_>>().filter(|_| matches!(slot.field, Field::Gateway | Field::Dimension));
        Some((slot.name.clone(), values?))
    }

    fn find_thresholds(&self, condition: &Expr, found: &mut Vec<(String, Decimal)>) {
        if let Some(term) = slot_comparison(condition)
            && self.slots[term.slot].is_measure()
        {
            found.extend(decimal(term.constant).map(|value| (self.slots[term.slot].name.clone(), value)));
        } else if let Expr::Call(_, terms) = condition {
            for term in terms {
                self.find_thresholds(term, found);
            }
        }
    }

    /// Returns the alarm limits that equal the query's only condition, whether that is in WHERE or in HAVING.
    fn limits(&self, side: &Side) -> Option<Vec<(String, Limit)>> {
        let condition = match (&side.row_filter[..], &self.having) {
            ([condition], None) | ([], Some(condition)) => condition,
            _ => return None,
        };
        let limit = |term| {
            let SlotComparison { slot, comparison, constant: value } = slot_comparison(term)?;
            let (way, extreme) = match comparison {
                Comparison::GREATER => (alarm::Comparison::Above, Function::Max),
                Comparison::AT_LEAST => (alarm::Comparison::AtLeast, Function::Max),
                Comparison::LESS => (alarm::Comparison::Below, Function::Min),
                Comparison::AT_MOST => (alarm::Comparison::AtMost, Function::Min),
                _ => return None,
            };
            let measure = match self.slots[slot].field {
                Field::Measure => slot,
                Field::Aggregate(index)
                    if self.aggregates[index].function == extreme
                        && self.aggregates[index].filter.is_none() =>
                {
                    self.bare_measure(&self.aggregates[index].argument)?
                }
                _ => return None,
            };
            Some((self.slots[measure].name.clone(), Limit(way, decimal(value)?)))
        };
        alternatives(condition).into_iter().map(limit).collect()
    }
}
