//! Counts the pairs of rows from two [`Progression`]s that meet a join's conditions on time, without visiting the
//! rows. A pair's *lag* is its second row's time less its first row's.

use std::ops::RangeInclusive;

use super::timed_rows::Progression;
use crate::aggregate::portion::Volume;

/// Returns how many pairs have a lag within `lag`, and at least one row at or after `start`. The estimate puts
/// each row in the middle of its bounds.
pub fn count(one: Progression, other: Progression, lag: &RangeInclusive<i128>, start: i128) -> Volume {
    // Counts the pairs whose earliest times are from `least` to `most` apart, but not those of two rows that are
    // both before `start` if each is so many halves of its width later than its earliest time.
    let pairs = |least: i128, most: i128, halves: i128| {
        let early =
            |rows: Progression| Progression { count: rows.below(start - rows.width * halves / 2), ..rows };
        lagging(one, other, least, most) - lagging(early(one), early(other), least, most)
    };
    let (least, most) = (*lag.start(), *lag.end());
    let sure = pairs(least + one.width, most - other.width, 0);
    if one.width == 0 && other.width == 0 {
        return Volume::exactly(sure);
    }
    let possible = pairs(least - other.width, most + one.width, 2);
    let shift = (one.width - other.width) / 2;
    let likely = pairs(least + shift, most + shift, 1).clamp(sure, possible);
    Volume { sure, maybe: possible - sure, expected: (likely - sure) as f64 }
}

/// Returns the number of pairs whose earliest times are from `least` to `most` apart.
fn lagging(one: Progression, other: Progression, least: i128, most: i128) -> i128 {
    if least > most || one.count == 0 || other.count == 0 {
        return 0;
    }
    lagging_at_most(one, other, most) - lagging_at_most(one, other, least - 1)
}

fn lagging_at_most(one: Progression, other: Progression, most: i128) -> i128 {
    // A row of `one` pairs with the rows of `other` that are at most its `reach` after the first of them.
    let reach = Progression { first: one.first + most - other.first, ..one };
    let with_none = reach.below(0);
    let with_some = reach.below(other.step * (other.count - 1)) - with_none;
    let with_all = one.count - with_none - with_some;
    let beyond_first = floor_sum(with_some, reach.first + with_none * reach.step, reach.step, other.step);
    with_some + beyond_first + with_all * other.count
}

impl Progression {
    /// Returns the number of rows whose earliest time is below `limit`.
    fn below(self, limit: i128) -> i128 {
        match limit - self.first {
            ..=0 => 0,
            room if room > self.step * (self.count - 1) => self.count,
            room => (room - 1) / self.step + 1,
        }
    }
}

/// Returns the sum of `(first + n × step) / divisor`, each rounded down, for `n` from 0 up to but not including
/// `count`. No term may be negative.
///
/// The sum counts the points of a grid that lie under a line. Once the whole quotients are taken out, the same
/// points are counted along the other axis, which swaps `step` and `divisor` as Euclid's algorithm does.
fn floor_sum(count: i128, first: i128, step: i128, divisor: i128) -> i128 {
    if count == 0 {
        return 0;
    }
    let whole = first / divisor * count + step / divisor * (count * (count - 1) / 2);
    let step = step % divisor;
    let top = first % divisor + step * count;
    whole + floor_sum(top / divisor, top % divisor, divisor, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_agree_with_trying_every_pair() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let [one, other] = [(); 2].map(|()| Progression {
                first: random.i128(-30..30),
                step: random.i128(0..9),
                count: random.i128(1..12),
                width: random.i128(-4..6).max(0),
            });
            let least = random.i128(-40..40);
            let lag = least..=least + random.i128(0..30);
            let start = random.i128(-60..60);
            let earliest = |rows: Progression| (0..rows.count).map(move |row| rows.first + row * rows.step);
            let (mut sure, mut possible) = (0, 0);
            for (left, right) in
                earliest(one).flat_map(|left| earliest(other).map(move |right| (left, right)))
            {
                let (shortest, longest) = (right - left - one.width, right + other.width - left);
                if lag.contains(&shortest) && lag.contains(&longest) && left.max(right) >= start {
                    sure += 1;
                }
                let latest = (left + one.width).max(right + other.width);
                if shortest <= *lag.end() && longest >= *lag.start() && latest >= start {
                    possible += 1;
                }
            }
            let volume = count(one, other, &lag, start);
            assert_eq!((volume.sure, volume.most()), (sure, possible), "{one:?} {other:?} {lag:?} {start}");
        }
    }
}
