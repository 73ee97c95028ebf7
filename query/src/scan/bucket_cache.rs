//! Finds the bucket around a time quickly, for a scan that asks about many periods.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use weir_cdm::time::Time;

use crate::plan::TimeBuckets;

/// Remembers the buckets that it has found, as those of a zone or of months are slow to work out.
pub struct BucketCache<'a> {
    /// `None` puts all time in one bucket.
    bucketing: Option<&'a TimeBuckets>,
    /// The start and the end of the bucket that was returned last.
    current: Cell<(Time, Time)>,
    end_by_start: RefCell<BTreeMap<Time, Time>>,
}

impl<'a> BucketCache<'a> {
    const MAX_BUCKETS: usize = 16_384;

    pub fn new(bucketing: Option<&'a TimeBuckets>) -> Self {
        Self { bucketing, current: Cell::new((0, 0)), end_by_start: RefCell::default() }
    }

    /// Returns what [`TimeBuckets::around`] does.
    pub fn around(&self, time: Time) -> Range<Time> {
        let Some(bucketing) = self.bucketing else { return Time::MIN..Time::MAX };
        let (start, end) = self.current.get();
        if (start..end).contains(&time) {
            return start..end;
        }
        let mut known = self.end_by_start.borrow_mut();
        let bucket = match known.range(..=time).next_back() {
            Some((&start, &end)) if time < end => start..end,
            _ => {
                if known.len() == Self::MAX_BUCKETS {
                    known.clear();
                }
                let bucket = bucketing.around(time);
                known.insert(bucket.start, bucket.end);
                bucket
            }
        };
        self.current.set((bucket.start, bucket.end));
        bucket
    }
}
