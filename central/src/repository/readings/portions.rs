//! Divides the work of adding up into *portions*, each small enough for one statement. Nothing here does I/O.

use std::ops::Range;

use weir_cdm::time::{DAY, MILLISECOND};
use weir_query::source::SubtotalRequest;

/// A portion is complete once it has this many slots, so it has no more buckets either.
pub(super) const MAX_SLOTS: usize = 10_000;
/// The same for the totals that the server has to look at, which take it a second or two.
const MAX_TOTALS: u64 = 2_000_000;
/// The same for the rows that the statement is expected to return.
const MAX_EXPECTED_ROWS: u64 = 50_000;
/// The length of a subtotal's period has to fit in 64 bits of nanoseconds.
const MAX_BUCKET_LENGTH: i64 = 200 * 365 * DAY;

/// The totals of an hour or a day, or those whose periods start at the same time.
pub(super) struct Slot {
    pub starts_millis: Range<i64>,
    /// The latest end of a period, as far as that is known.
    pub stop_millis: i64,
    /// The number of totals, wanted or not.
    pub totals: u64,
    /// Whether some are too large to be added up in 64 bits.
    pub is_wide: bool,
}

/// Successive slots.
#[derive(Debug, Default)]
pub(super) struct Portion {
    pub starts_millis: Range<i64>,
    /// Where each bucket's first slot starts. Buckets without a slot are left out.
    pub bucket_starts: Vec<i64>,
    /// Where each of those buckets ends, or the window if that ends first.
    pub bucket_stops: Vec<i64>,
    pub totals: u64,
    /// Whether some slot is wide, or does not lie in one bucket and in the window.
    pub has_exceptions: bool,
    slots: usize,
    expected_rows: u64,
}

/// The slots must be sorted.
pub(super) fn divide(slots: &[Slot], subjects: usize, request: &SubtotalRequest<'_>) -> Vec<Portion> {
    let mut portions = Vec::<Portion>::new();
    for slot in slots {
        let mut portion = portions
            .pop_if(|last| !last.is_complete())
            .unwrap_or_else(|| Portion { starts_millis: slot.starts_millis.clone(), ..Portion::default() });
        portion.add(slot, subjects as u64, request);
        portions.push(portion);
    }
    portions
}

impl Portion {
    fn is_complete(&self) -> bool {
        self.slots >= MAX_SLOTS || self.totals >= MAX_TOTALS || self.expected_rows >= MAX_EXPECTED_ROWS
    }

    fn add(&mut self, slot: &Slot, subjects: u64, request: &SubtotalRequest<'_>) {
        let start_millis = slot.starts_millis.start;
        let rows = subjects.min(slot.totals);
        let start = start_millis.checked_mul(MILLISECOND).filter(|start| request.window.contains(start));
        if let Some(start) = start
            && self.bucket_stops.last().is_none_or(|stop| *stop <= start_millis)
        {
            let end = (request.bucket_around)(start).end.min(request.window.end);
            self.bucket_starts.push(start_millis);
            self.bucket_stops.push(end.min(start.saturating_add(MAX_BUCKET_LENGTH)).div_euclid(MILLISECOND));
            self.expected_rows += rows;
        }
        if slot.is_wide || self.bucket_stops.last().is_none_or(|stop| *stop < slot.stop_millis) {
            self.has_exceptions = true;
            self.expected_rows += rows;
        }
        self.starts_millis.end = slot.starts_millis.end;
        self.totals += slot.totals;
        self.slots += 1;
    }
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::{MINUTE, Time, floor};

    use super::*;

    fn slots(minutes: impl IntoIterator<Item = i64>, totals: u64) -> Vec<Slot> {
        let slot = |start| Slot {
            starts_millis: start..start + 1,
            stop_millis: start + 60_000,
            totals,
            is_wide: false,
        };
        minutes.into_iter().map(|minute| slot(minute * 60_000)).collect()
    }

    fn by_ten_minutes(slots: &[Slot], subjects: usize, window: Range<Time>) -> Vec<Portion> {
        let bucket_around = |time| floor(time, 10 * MINUTE)..floor(time, 10 * MINUTE) + 10 * MINUTE;
        divide(slots, subjects, &SubtotalRequest::new(&[], window, &bucket_around))
    }

    #[test]
    fn buckets_cover_only_slots_in_the_window() {
        let portions = by_ten_minutes(&slots([2, 3, 9, 500, 501], 1), 1, 3 * MINUTE..505 * MINUTE);
        let [portion] = &portions[..] else { panic!("{portions:?}") };
        assert_eq!(portion.bucket_starts, [180_000, 30_000_000]);
        assert_eq!(portion.bucket_stops, [600_000, 30_300_000]);
        assert!(portion.has_exceptions);
        assert!(!by_ten_minutes(&slots([3, 9], 1), 1, 3 * MINUTE..DAY)[0].has_exceptions);
    }

    #[test]
    fn each_limit_ends_a_portion() {
        let sizes = |slots: &[Slot], subjects| -> Vec<usize> {
            by_ten_minutes(slots, subjects, 0..99 * DAY).iter().map(|portion| portion.slots).collect()
        };
        assert_eq!(sizes(&slots(0..15_000, 1), 1), [10_000, 5_000]);
        assert_eq!(sizes(&slots(0..50, 100_000), 1), [20, 20, 10]);
        assert_eq!(sizes(&slots(0..30, 20_000), 20_000), [21, 9]);
    }
}
