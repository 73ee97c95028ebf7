//! Checks a frame against the rows that it was made from, in arithmetic of unlimited precision: each reading
//! is in one item and within its tolerance, and each total is exact up to the block's rounding.

use bigdecimal::{BigDecimal, Zero};
use weir_cdm::frame::{Block, Catalogue, Group, Kind, TimedFrame};
use weir_cdm::policy::{Detail, Policy, Resolution};
use weir_cdm::time::{self, Time};
use weir_relay::Value;

use crate::generate::Row;
use crate::harness::value;

fn big(number: impl ToString) -> BigDecimal {
    number.to_string().parse().unwrap()
}

fn in_units(units: i128, block: &Block) -> BigDecimal {
    big(format!("{units}e{}", block.exponent))
}

/// Panics unless the frame holds exactly `rows`, which are in their order of arrival.
pub fn check(timed: &TimedFrame, catalogue: &Catalogue, policy: &Policy, rows: &[Row]) {
    let floored = |row: &Row| time::floor(row.time, policy.time_step.nanos());
    let mut covered = 0;
    for (group, jitter) in timed.frame.groups.iter().zip(&timed.jitters) {
        let device = &catalogue.dimensions(group.device)[0].1;
        let period = group.period;
        let is_member =
            |row: &&Row| row.device == *device && time::floor(row.time, period.length) == period.start;
        let mut members: Vec<_> =
            rows.iter().filter(|row| !row.fields.is_empty()).filter(is_member).collect();
        members.sort_by_key(|row| floored(row));
        let times: Vec<_> = members.iter().map(|row| floored(row)).collect();
        assert_eq!(group.rows as usize, members.len());
        assert!(group.clock.iter().all(|stamp| stamp.time == times[stamp.row as usize]));
        for pair in group.clock.windows(2) {
            for row in pair[0].row + 1..pair[1].row {
                assert!(jitter.times(pair[0], pair[1], row).contains(&times[row as usize]));
            }
        }
        for block in &group.blocks {
            covered += block.total.count as usize;
            check_block(block, catalogue, policy, &members, &times);
        }
        check_shared_cuts(group);
    }
    // No two blocks share a reading, which decoding has checked.
    assert_eq!(covered, rows.iter().map(|row| row.fields.len()).sum::<usize>());
}

/// Checks one block. `members` are its group's rows in order of time, and `times` their times.
fn check_block(block: &Block, catalogue: &Catalogue, policy: &Policy, members: &[&Row], times: &[Time]) {
    let measure = catalogue.series(block.series).measure;
    let rows: Vec<_> = (0..block.total.count).map(|reading| block.rows.row(reading) as usize).collect();
    let texts =
        rows.iter().map(|&row| &members[row].fields.iter().find(|field| field.0 == measure).unwrap().1);
    // Tolerances apply only to a block that holds nothing but numbers.
    let mut is_measured = true;
    let truths: Vec<_> = texts
        .map(|text| {
            is_measured &= matches!(value(text), Value::Number(_));
            match (value(text), &block.kind) {
                (Value::Text(word), Kind::State(words)) => {
                    big(words.iter().position(|known| known == word).unwrap())
                }
                (Value::Flag(flag), _) => big(u8::from(flag)),
                _ => big(text),
            }
        })
        .collect();
    let configured = policy.tolerance.get(measure).copied().filter(|_| is_measured).unwrap_or_default();
    let tolerance = |at: &BigDecimal| big(configured.absolute).max(big(configured.relative) * at.abs());
    let coarseness = big(policy.coarseness.map_or("1".into(), |factor| factor.to_string()));

    let half_unit = if block.rounded { in_units(5, block) / 10 } else { BigDecimal::zero() };
    let resolution = |truth: &BigDecimal| match policy.resolution_of(measure) {
        Some(Resolution::Unit(unit)) if is_measured => big(unit),
        Some(Resolution::Share(share)) => tolerance(truth) * big(share),
        _ => tolerance(truth) / 1_000_000,
    };
    // Digits may be lost only below the resolution, or beyond the 25th.
    let lost = |truth: &BigDecimal| resolution(truth).max(truth.abs() * big("1e-24"));
    let in_block = |truth: &BigDecimal| {
        truth.with_scale_round((-block.exponent).into(), bigdecimal::RoundingMode::HalfUp)
    };
    assert!(truths.iter().all(|truth| (in_block(truth) - truth).abs() <= lost(truth).min(half_unit.clone())));
    let total = block.total;
    let sum: BigDecimal = truths.iter().sum();
    assert!((in_units(total.sum, block) - sum).abs() <= &half_unit * big(total.count));
    assert!((in_units(total.min, block) - truths.iter().min().unwrap()).abs() <= half_unit);
    assert!((in_units(total.max, block) - truths.iter().max().unwrap()).abs() <= half_unit);

    assert_eq!(block.detail, policy.detail);
    let mut truths = &truths[..];
    let mut rows = &rows[..];
    for (index, item) in block.items.iter().enumerate() {
        let truths = truths.split_off(..item.count as usize).unwrap();
        let rows = rows.split_off(..item.count as usize).unwrap();
        let low = in_units(item.low, block);
        let high = in_units(item.high, block);
        assert!(truths.iter().all(|truth| &low - &half_unit <= *truth && *truth <= &high + &half_unit));
        // The item's decoded value is `scaled / volume`. It is kept as a fraction, so that nothing is
        // divided.
        let (scaled, volume) = match block.detail {
            Detail::Totals => continue,
            Detail::Exact => (in_units(block.item_sums[index], block), big(item.count)),
            Detail::Bounded | Detail::Raw => (&low + &high, big(2)),
        };
        let allowed =
            (big(configured.absolute) * &volume).max(big(configured.relative) * scaled.abs()) * &coarseness;
        let allowed = if low == high { allowed.max(&half_unit * &volume) } else { allowed };
        assert!(
            truths.iter().all(|truth| (truth * &volume - &scaled).abs() <= allowed),
            "{item:?} of {block:?}"
        );
        for threshold in policy.thresholds.get(measure).into_iter().flatten().map(big) {
            let is_state = matches!(block.kind, Kind::State(_));
            assert!(
                is_state || truths.iter().all(|truth| truth.cmp(&threshold) == truths[0].cmp(&threshold))
            );
        }
        let max_gap = policy.max_gap.map_or(i64::MAX, |gap| gap.nanos());
        assert!(rows.windows(2).all(|pair| times[pair[1]] - times[pair[0]] <= max_gap));
    }
}

/// With exact detail, all of a device's items end together. So no item may span a boundary of another series.
fn check_shared_cuts(group: &Group) {
    let exact = || group.blocks.iter().filter(|block| block.detail == Detail::Exact);
    for block in exact() {
        let rows: Vec<_> = block.item_rows().collect();
        for pair in rows.windows(2) {
            let spans = |(first, last): (u32, u32)| first <= pair[0].1 && pair[1].0 <= last;
            assert!(!exact().flat_map(Block::item_rows).any(spans));
        }
    }
}
