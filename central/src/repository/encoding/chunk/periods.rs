//! The periods of a chunk's groups or blocks, which are the first two columns of its first section.

use weir_cdm::frame::Period;
use weir_cdm::time::SECOND;

use super::section::{Column, Section, Writer};

/// The time from the end of the period before to the start of this one.
const GAP: Column = Column(0);
const LENGTH_CHANGE: Column = Column(1);

const BEFORE_FIRST: Period = Period { start: 0, length: 0 };

pub fn write(periods: impl Iterator<Item = Period>, out: &mut Writer) {
    let mut previous = BEFORE_FIRST;
    for period in periods {
        out.push(GAP, shorten(period.start.wrapping_sub(previous.start).wrapping_sub(previous.length)));
        out.push(LENGTH_CHANGE, shorten(period.length.wrapping_sub(previous.length)));
        previous = period;
    }
}

pub fn read(section: &Section) -> impl ExactSizeIterator<Item = Period> {
    let mut period = BEFORE_FIRST;
    section.column(GAP).iter().zip(section.column(LENGTH_CHANGE)).map(move |(&gap, &change)| {
        period.start = period.start.wrapping_add(period.length).wrapping_add(to_nanos(gap));
        period.length = period.length.wrapping_add(to_nanos(change));
        period
    })
}

/// Returns an even number for whole seconds, which most periods are, and an odd one for any other
/// nanoseconds.
fn shorten(nanos: i64) -> i128 {
    if nanos % SECOND == 0 { i128::from(nanos / SECOND) << 1 } else { i128::from(nanos) << 1 | 1 }
}

fn to_nanos(shortened: i128) -> i64 {
    let number = (shortened >> 1) as i64;
    if shortened & 1 == 0 { number.wrapping_mul(SECOND) } else { number }
}
