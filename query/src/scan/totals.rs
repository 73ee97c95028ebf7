//! Answers aggregates from *totals*: the count, sum, minimum and maximum that are stored for each series (one
//! measure of one device) in each period of time. The source is asked about many devices at once, and may add up
//! the totals of many periods into one *subtotal*.
//!
//! A total serves only if its whole period lies in the query's window and in one time bucket. For the other,
//! *partial* periods, the finer *items* (successive readings merged into a range of values) are read instead.
//! A `group` here is the number of a group of GROUP BY.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use weir_cdm::frame::Period;
use weir_cdm::time::Time;

use super::Scan;
use super::bucket_cache::BucketCache;
use super::items::inputs;
use super::members::Member;
use super::selector::Selector;
use super::subtotals::{Gathered, InBucket, merged_ranges};
use crate::aggregate::portion::{Portion, Volume};
use crate::aggregate::{Existence, Extent};
use crate::error::Result;
use crate::plan::{Plan, Side};
use crate::scale::{Scale, WideTotal};
use crate::source::{Subject, Subtotal, SubtotalRequest};

/// The most subjects in one request, unless a single device has more.
const SUBJECTS_PER_REQUEST: usize = 4096;

/// The aggregates that totals answer.
struct Totalled<'a> {
    plan: &'a Plan,
    side: &'a Side,
    buckets: BucketCache<'a>,
    /// The slot of each measure, with the aggregates of it.
    of_measures: Vec<(usize, Vec<usize>)>,
    /// The aggregates that read no measure, such as `count(*)`.
    of_rows: Vec<usize>,
}

impl<'a> Totalled<'a> {
    fn new(plan: &'a Plan, side: &'a Side, aggregates: &[usize]) -> Self {
        let of = |measure: Option<usize>| -> Vec<usize> {
            let reads = |index: &usize| plan.bare_measure(&plan.aggregates[*index].argument) == measure;
            aggregates.iter().copied().filter(reads).collect()
        };
        let measures = plan.measures_of(aggregates).into_iter();
        Self {
            plan,
            side,
            buckets: BucketCache::new(side.bucket.as_ref()),
            of_measures: measures.map(|slot| (slot, of(Some(slot)))).collect(),
            of_rows: of(None),
        }
    }

    /// Returns the member's series and then its device, each with the aggregates that its subtotals feed.
    fn subjects(&self, member: &Member) -> impl Iterator<Item = (Subject, &[usize])> {
        let series = self.of_measures.iter().filter_map(move |(slot, aggregates)| {
            Some((Subject::Series(member.series(&self.plan.slots[*slot])?), &aggregates[..]))
        });
        series.chain(member.device.as_ref().map(|device| (Subject::Device(device.id), &self.of_rows[..])))
    }

    /// Returns the bucket of a period that lies wholly in it and in the window, and `None` for a partial period.
    fn bucket_of(&self, period: Period) -> Option<Range<Time>> {
        let window = &self.side.window;
        let bucket = self.buckets.around(period.start);
        (window.start <= period.start && super::end_of(period) <= window.end.min(bucket.end))
            .then_some(bucket)
    }
}

impl<'a> Scan<'a> {
    /// Feeds the listed aggregates with the readings of all the members, and finds the groups that have rows.
    pub(super) fn fold_totals(
        &mut self,
        side: &Side,
        members: &[Member],
        aggregates: &[usize],
    ) -> Result<()> {
        let context = self.context;
        let totalled = Totalled::new(context.plan, side, aggregates);
        let inputs = inputs(context.plan, aggregates.iter().copied());
        // Any bucket may have rows but no reading of the query's measures.
        let needs_all_rows = !totalled.of_rows.is_empty() || side.bucket.is_some();
        for members in members.chunks((SUBJECTS_PER_REQUEST / (totalled.of_measures.len() + 1)).max(1)) {
            let subjects = (members.iter().flat_map(|member| totalled.subjects(member)))
                .map(|(subject, _)| subject)
                .filter(|subject| needs_all_rows || matches!(subject, Subject::Series(_)));
            let mut requests = vec![self.fold_subtotals(&totalled, members, subjects.collect())?];
            if !needs_all_rows {
                let devices = self.devices_of_unseen_groups(side, members);
                requests.push(self.fold_subtotals(&totalled, members, devices)?);
            }
            for member in members {
                let partial = totalled.subjects(member).flat_map(|(subject, _)| {
                    requests.iter().flat_map(move |gathered| gathered.partial(subject)).cloned()
                });
                for times in merged_ranges(partial.collect()) {
                    member.load(side, &mut self.slots);
                    self.fold_items(side, member, times, &inputs, |period| {
                        totalled.bucket_of(period).is_none()
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Returns the devices of the members whose group is not yet known to have rows.
    fn devices_of_unseen_groups(&mut self, side: &Side, members: &[Member]) -> Vec<Subject> {
        let mut devices = Vec::new();
        for member in members {
            member.load(side, &mut self.slots);
            let group = Selector::new(self.context, side).known_group(&self.slots, &self.keys);
            if group.is_none_or(|group| self.accumulators.existence(group) != Existence::Certain) {
                devices.extend(member.device.as_ref().map(|device| Subject::Device(device.id)));
            }
        }
        devices
    }

    /// Asks for the subjects' subtotals, and feeds those of whole periods. The result has the partial periods.
    fn fold_subtotals(
        &mut self,
        totalled: &Totalled<'_>,
        members: &[Member],
        mut subjects: Vec<Subject>,
    ) -> Result<Gathered<'a>> {
        let context = self.context;
        // A device that is joined to several static rows is in several members.
        subjects.sort_unstable();
        subjects.dedup();
        let mut gathered = Gathered::new(subjects.clone(), context.meter);
        if subjects.is_empty() {
            return Ok(gathered);
        }
        let bucket_around = |time| totalled.buckets.around(time);
        let request = SubtotalRequest::new(&subjects, totalled.side.window.clone(), &bucket_around);
        context.visit(
            |visit| context.source.subtotals(&request, visit),
            |subtotal: Subtotal| {
                gathered.add(subtotal, totalled.bucket_of(subtotal.period))?;
                if gathered.is_full() {
                    self.flush(totalled, members, &mut gathered)?;
                }
                Ok(true)
            },
        )?;
        self.flush(totalled, members, &mut gathered)?;
        Ok(gathered)
    }

    /// Feeds the subtotals of whole periods to the groups of every member that has their subject, and drops them.
    fn flush(
        &mut self,
        totalled: &Totalled<'_>,
        members: &[Member],
        gathered: &mut Gathered<'_>,
    ) -> Result<()> {
        gathered.add_up();
        for member in members {
            member.load(totalled.side, &mut self.slots);
            let mut selector = Selector::new(self.context, totalled.side);
            // The member's subjects mostly have the same buckets, and a group is slower to find by its key.
            let mut group_by_bucket = BTreeMap::new();
            for (subject, aggregates) in totalled.subjects(member) {
                for InBucket { bucket, subtotal } in gathered.whole(subject) {
                    self.context.meter.step()?;
                    let group = match group_by_bucket.entry(bucket.start) {
                        Entry::Occupied(known) => *known.get(),
                        Entry::Vacant(new) => *new.insert(selector.group_of_bucket(
                            bucket.clone(),
                            &self.slots,
                            &mut self.keys,
                        )?),
                    };
                    if let Some(group) = group {
                        self.fold_subtotal(group, aggregates, subtotal)?;
                    }
                }
            }
        }
        gathered.drop_whole();
        Ok(())
    }

    fn fold_subtotal(&mut self, group: usize, aggregates: &[usize], subtotal: &Subtotal) -> Result<()> {
        let Subtotal { subject, exponent, rounded, count, sum, min, max, .. } = *subtotal;
        let sure = true;
        self.accumulators.note_rows(group, sure);
        match subject {
            Subject::Series(_) => {
                let total = WideTotal { count, sum, min, max };
                let portion = Portion::of_whole_total(Scale { exponent, rounded }, total);
                aggregates.iter().try_for_each(|index| self.accumulators.add(group, *index, &portion))
            }
            Subject::Device(_) => aggregates.iter().try_for_each(|index| {
                let value = self.context.plan.aggregates[*index].argument.eval(&self.slots).into_owned();
                self.accumulators.feed(group, *index, &Extent::anytime(value), Volume::exactly(count))
            }),
        }
    }
}
