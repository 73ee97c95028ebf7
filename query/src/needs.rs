//! What a statement needs of the streams that it reads, for whoever steers them.

use std::collections::BTreeMap;

use weir_cdm::alarm::{self, AlarmRule, Limit};
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::policy::Texts;
use weir_cdm::time::{DAY, MINUTE, common_divisor};

use crate::bucket::{Bucketing, Width};
use crate::error::{Result, invalid};
use crate::expr::{Comparison, Expr, Op};
use crate::options::Options;
use crate::plan::{ALL_TIME, Field, Function, Plan, Side};
use crate::source::Source;
use crate::sql::{self, Statement};
use crate::value::Known;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    pub stream: String,
    /// The values that it confines dimensions to, `gateway` among them.
    pub only: BTreeMap<String, Vec<String>>,
    /// Those whose items it reads, even over whole periods.
    pub measures: Vec<String>,
    /// Its buckets of time begin on multiples of this.
    pub bucket: Option<i64>,
    /// The constants that it compares measures with.
    pub thresholds: Vec<(String, Decimal)>,
    /// If it has rows just when a reading passes one of these.
    limits: Option<Vec<(String, Limit)>>,
}

impl Needs {
    /// The same question, as a gateway can ask it of each reading.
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

/// One for each stream that it reads. It looks up names, and reads no readings.
pub fn needs(sql: &str, source: &dyn Source, options: &Options<'_>) -> Result<Vec<Needs>> {
    let Statement::Select(query) = sql::parse(sql, &options.limits)? else { return Ok(Vec::new()) };
    let plan = sql::plan(&query, source, options)?;
    Ok(plan.sides.iter().filter_map(|side| plan.needs_of(side)).collect())
}

/// The terms of a condition that are joined by OR, or else itself.
fn alternatives(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::Call(Op::Or, terms) => terms.iter().flat_map(alternatives).collect(),
        other => vec![other],
    }
}

/// A slot against a constant, turned so that the slot is on the left.
fn comparison(condition: &Expr) -> Option<(usize, Comparison, &Known)> {
    let Expr::Call(Op::Compare(comparison), pair) = condition else { return None };
    match &pair[..] {
        [Expr::Slot(slot), Expr::Constant(value)] => Some((*slot, *comparison, &value.known)),
        [Expr::Constant(value), Expr::Slot(slot)] => Some((*slot, comparison.flipped(), &value.known)),
        _ => None,
    }
}

fn decimal(value: &Known) -> Option<Decimal> {
    let Known::Number(interval) = value else { return None };
    let number = interval.low.to_decimal(Rounding::Down);
    (number == interval.high.to_decimal(Rounding::Up) && number.is_in_range()).then_some(number)
}

impl Plan {
    fn needs_of(&self, side: &Side) -> Option<Needs> {
        let (mut only, mut is_plain) = (BTreeMap::<_, Vec<_>>::new(), true);
        for condition in &side.device_filter {
            match self.confinement(condition) {
                Some((name, values)) => {
                    only.entry(name).or_insert_with(|| values.clone()).retain(|value| values.contains(value))
                }
                None => is_plain = false,
            }
        }
        let mut thresholds = Vec::new();
        side.row_filter.iter().for_each(|condition| self.find_thresholds(condition, &mut thresholds));
        let measures = side.measures.iter().filter(|_| !self.totals_suffice());
        is_plain &= self.relations.len() == 1 && side.window == ALL_TIME;
        Some(Needs {
            stream: side.stream.clone()?,
            only,
            measures: measures.map(|slot| self.slots[*slot].name.clone()).collect(),
            bucket: side.bucket.as_ref().map(|(_, Bucketing { width, zone })| {
                let width = if let Width::Nanoseconds(width) = width { *width } else { DAY };
                // Every zone in use is whole quarters of an hour from UTC.
                if zone.is_some() { common_divisor(width, 15 * MINUTE) } else { width }
            }),
            thresholds,
            limits: self.limits(side).filter(|_| is_plain),
        })
    }

    fn confinement(&self, condition: &Expr) -> Option<(String, Vec<String>)> {
        let terms: Vec<_> = alternatives(condition).into_iter().map(comparison).collect::<Option<_>>()?;
        let dimension = terms.first()?.0;
        let values = terms.iter().map(|term| match term {
            (slot, Comparison::EQUAL, Known::Text(words)) if *slot == dimension => Some(words[0].to_string()),
            _ => None,
        });
        let slot = &self.slots[dimension];
        let values =
            values.collect::<Option<_>>().filter(|_| matches!(slot.field, Field::Gateway | Field::Dimension));
        Some((slot.name.clone(), values?))
    }

    fn find_thresholds(&self, condition: &Expr, found: &mut Vec<(String, Decimal)>) {
        if let Some((slot, _, value)) = comparison(condition).filter(|term| self.slots[term.0].is_measure()) {
            found.extend(decimal(value).map(|value| (self.slots[slot].name.clone(), value)));
        } else if let Expr::Call(_, terms) = condition {
            terms.iter().for_each(|term| self.find_thresholds(term, found));
        }
    }

    fn limits(&self, side: &Side) -> Option<Vec<(String, Limit)>> {
        let (([condition], None) | ([], Some(condition))) = (&side.row_filter[..], &self.having) else {
            return None;
        };
        let limit = |term| {
            let (slot, comparison, value) = comparison(term)?;
            let (way, extreme) = match comparison {
                Comparison::GREATER => (alarm::Comparison::Above, Function::Max),
                Comparison::AT_LEAST => (alarm::Comparison::AtLeast, Function::Max),
                Comparison::LESS => (alarm::Comparison::Below, Function::Min),
                Comparison::AT_MOST => (alarm::Comparison::AtMost, Function::Min),
                _ => return None,
            };
            let measure = match self.slots[slot].field {
                Field::Measure => slot,
                Field::Aggregate(index) if self.aggregates[index].function == extreme => {
                    self.bare_measure(&self.aggregates[index].argument)?
                }
                _ => return None,
            };
            Some((self.slots[measure].name.clone(), Limit(way, decimal(value)?)))
        };
        alternatives(condition).into_iter().map(limit).collect()
    }
}
