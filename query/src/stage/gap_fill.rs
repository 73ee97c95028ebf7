//! Adds a row for each bucket of `time_bucket_gapfill` that has none. Its aggregates are NULL, until `locf` or
//! `interpolate` completes them as window functions.

use std::collections::{BTreeMap, BTreeSet};

use weir_cdm::decimal::Rounding;
use weir_cdm::time::Time;

use super::row::Row;
use crate::error::Result;
use crate::options::ResourceMeter;
use crate::plan::{ALL_TIME, Field, GapFill, Plan};
use crate::value::{Scalar, Truth, Value};

/// Returns the groups with those that were missing, in the order of their keys. The new rows are counted as held, and
/// `complete` is called on the slots of each.
pub fn fill(
    plan: &Plan,
    gap_fill: &GapFill,
    groups: Vec<Row>,
    meter: &ResourceMeter<'_>,
    mut complete: impl FnMut(&mut [Value]) -> Result<()>,
) -> Result<Vec<Row>> {
    let key_of = |row: &Row, slots: &[usize]| -> Vec<Scalar> {
        slots.iter().map(|slot| row.values[*slot].only_scalar().unwrap_or(Scalar::Null)).collect()
    };
    let start_of = |row: &Row| Some(row.values[gap_fill.bucket].interval()?.low.to_time(Rounding::Down));
    let starts = bucket_starts(gap_fill, &groups.iter().filter_map(start_of).collect(), meter)?;
    // At an open end, the buckets beyond the outermost certain group are filled only if some group there exists.
    let certain_groups = groups.iter().filter(|row| row.certain);
    let certain_starts = bucket_starts(gap_fill, &certain_groups.filter_map(start_of).collect(), meter)?;
    let mut all_series = BTreeMap::<Vec<Scalar>, Vec<Row>>::new();
    if gap_fill.series.is_empty() {
        all_series.insert(Vec::new(), Vec::new());
    }
    for row in groups {
        all_series.entry(key_of(&row, &gap_fill.series)).or_default().push(row);
    }
    meter.check_rows(all_series.len().saturating_mul(starts.len()))?;

    let mut rows = Vec::new();
    for (key, series) in all_series {
        let certain = key.is_empty() || series.iter().any(|row| row.certain);
        let present: BTreeSet<_> = series.iter().filter_map(start_of).collect();
        for mut row in series {
            // A group that may be empty has a row either way, which may be one that is added.
            let may_be_added = !row.certain && start_of(&row).is_some_and(|start| starts.contains(&start));
            if !row.certain {
                let aggregates =
                    row.values.iter_mut().zip(&plan.slots).filter(|(_, slot)| slot.is_aggregate());
                aggregates.for_each(|(value, _)| value.nullable = true);
                row.certain = certain && start_of(&row).is_some_and(|start| certain_starts.contains(&start));
            }
            row.filled |= may_be_added;
            row.values[gap_fill.filled] = Truth { yes: may_be_added, no: true, null: false }.into();
            rows.push(row);
        }
        for start in starts.difference(&present) {
            meter.step()?;
            let mut slots = vec![Value::NULL; plan.slots.len()];
            for (slot, part) in gap_fill.series.iter().zip(&key) {
                slots[*slot] = part.into();
            }
            slots[gap_fill.bucket] = Value::number(*start);
            slots[gap_fill.filled] = Truth::of(true).into();
            complete(&mut slots)?;
            let filled = true;
            let row = Row::new(slots, certain && certain_starts.contains(start), filled);
            meter.hold(row.bytes())?;
            rows.push(row);
        }
    }
    let slot_of_key = |key| plan.slots.iter().position(|slot| slot.field == Field::Key(key));
    let key_slots: Vec<_> = (0..plan.keys.len()).filter_map(slot_of_key).collect();
    rows.sort_by_cached_key(|row| key_of(row, &key_slots));
    Ok(rows)
}

/// Returns the start of each bucket that is to have a row, given those that have one in some series.
fn bucket_starts(
    gap_fill: &GapFill,
    present: &BTreeSet<Time>,
    meter: &ResourceMeter<'_>,
) -> Result<BTreeSet<Time>> {
    let range = &gap_fill.range;
    let first = if range.start > ALL_TIME.start { Some(range.start) } else { present.first().copied() };
    let last = if range.end < ALL_TIME.end { range.end.checked_sub(1) } else { present.last().copied() };
    let mut starts = BTreeSet::new();
    if let Some((mut time, last)) = first.zip(last) {
        while time <= last {
            meter.step()?;
            meter.check_rows(starts.len() + 1)?;
            let bucket = gap_fill.bucketing.around(time);
            starts.insert(bucket.start);
            time = bucket.end;
        }
    }
    Ok(starts)
}
