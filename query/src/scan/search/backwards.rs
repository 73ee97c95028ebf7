//! Reads from the latest rows backwards, though a source can scan only forwards.
//!
//! A member is read in growing steps, from the time at which the source says that its data ends. A step takes the
//! stored groups that *end* within it, so all the rows that are left lie before it, however the groups overlap.
//! The member with the latest unread data goes next, since what it finds may spare the others their steps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use weir_cdm::time::{MINUTE, Time};

use super::Search;
use crate::error::Result;
use crate::scan::members::Member;
use crate::scan::selector::Selector;
use crate::scan::{Scan, end_of};
use crate::source::Subject;

/// The length of the first step, until the length of a period is known.
const FIRST_STEP_NANOS: i64 = MINUTE;
/// How many times longer a step is than the one before, if that met no goal.
const GROWTH: i64 = 4;

/// How far one member has been read. The greatest cursor is the next to move.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    /// The groups that end after this time have been taken, or cannot matter.
    unread_until: Time,
    /// The member's index.
    member: Reverse<usize>,
    /// The groups that start before this time were taken by the forward scan.
    unread_from: Time,
    /// The length of the next step, or `None` before the first.
    step_nanos: Option<i64>,
    /// Whether some time has been skipped on the source's word.
    has_skipped: bool,
}

/// A goal to which a member's unread groups may still matter.
struct Need {
    /// The earliest time that may matter.
    since: Time,
    /// The series without which a group cannot matter.
    required: Vec<i64>,
}

impl Scan<'_> {
    /// `unread_from` has, for each member, the start of the first group that the forward scan left.
    pub(super) fn read_backwards(
        &mut self,
        search: &Search<'_>,
        members: &[Member],
        unread_from: &[Time],
    ) -> Result<()> {
        let context = self.context;
        let window = &search.side.window;
        let mut cursors = BinaryHeap::new();
        for (index, (member, &unread_from)) in members.iter().zip(unread_from).enumerate() {
            context.meter.step()?;
            let may_matter = unread_from < window.end && !search.goals_of(member).is_empty();
            if let Some(device) = member.device.as_ref().filter(|_| may_matter)
                && let Some(unread_until) =
                    context.source.latest_end(Subject::Device(device.id), window.end)?
            {
                context.meter.hold(size_of::<Cursor>())?;
                cursors.push(Cursor {
                    unread_until,
                    member: Reverse(index),
                    unread_from,
                    step_nanos: None,
                    has_skipped: false,
                });
            }
        }
        let mut shortest_period = None;
        while let Some(mut cursor) = cursors.pop() {
            context.meter.step()?;
            let member = &members[cursor.member.0];
            if self.step_back(search, member, &mut cursor, &mut shortest_period)? {
                cursors.push(cursor);
            } else {
                context.meter.release(size_of::<Cursor>());
            }
        }
        Ok(())
    }

    /// Takes a member's next step, and returns whether it may need another. `shortest_period` is the length of the
    /// shortest period of any member so far.
    fn step_back(
        &mut self,
        search: &Search<'_>,
        member: &Member,
        cursor: &mut Cursor,
        shortest_period: &mut Option<i64>,
    ) -> Result<bool> {
        let context = self.context;
        let side = search.side;
        member.load(side, &mut self.slots);
        let mut selector = Selector::new(context, side);
        let needs = self.needs(search, member, cursor, &mut selector);
        let Some(since) = needs.iter().map(|need| need.since).min() else { return Ok(false) };
        let first_step_nanos = shortest_period.unwrap_or(FIRST_STEP_NANOS);
        let step_nanos = cursor.step_nanos.unwrap_or(first_step_nanos);
        let until = cursor.unread_until.min(side.window.end);
        // A source that does not know where its data ends is read in one scan.
        let is_end_known = cursor.unread_until < Time::MAX;
        let from = if is_end_known { since.max(until.saturating_sub(step_nanos)) } else { since };
        let mut longest_period = 0;
        context.visit_groups(side, member, from..until, |view| {
            let period = view.group.period;
            if cursor.unread_from <= period.start && end_of(period) <= cursor.unread_until {
                longest_period = period.length.max(longest_period);
                *shortest_period =
                    Some(shortest_period.map_or(period.length, |known| known.min(period.length)));
                self.take(search, member, view, &mut selector)?;
            }
            Ok(true)
        })?;
        cursor.unread_until = from;

        let left = self.needs(search, member, cursor, &mut selector);
        // Measures may have stopped at many different times, and the search for each begins with a short step.
        let grown =
            if left.len() < needs.len() { first_step_nanos } else { step_nanos.saturating_mul(GROWTH) };
        let step_nanos = grown.max(longest_period);
        cursor.step_nanos = Some(step_nanos);
        let mut latest = None;
        for need in &left {
            let is_within_a_step = need.since >= from.saturating_sub(step_nanos);
            let end = if is_within_a_step { Some(from) } else { self.latest_end_for(member, need, from)? };
            latest = latest.max(end.filter(|end| *end > need.since));
        }
        let Some(latest) = latest else { return Ok(false) };
        // A source may know where a series ends only among its older data, and the steps have grown on the way there.
        // They start short again only once, or data with many gaps would take a step for each.
        if latest < from && !cursor.has_skipped {
            cursor.has_skipped = true;
            cursor.step_nanos = Some(first_step_nanos.max(longest_period));
        }
        cursor.unread_until = latest;
        Ok(true)
    }

    /// Returns the goals to which the member's unread groups may matter.
    fn needs(
        &mut self,
        search: &Search<'_>,
        member: &Member,
        cursor: &Cursor,
        selector: &mut Selector<'_>,
    ) -> Vec<Need> {
        let earliest = search.side.window.start.max(cursor.unread_from);
        let has_row = false;
        let needs = search.goals_of(member).into_iter().filter_map(|own| {
            let since = self.horizon(own.goal, selector, has_row).farthest(Time::MIN)?.max(earliest);
            (since < cursor.unread_until).then_some(Need { since, required: own.required })
        });
        needs.collect()
    }

    /// Of the groups that end by `until`, returns a time by which those that may meet a need have ended. Returns
    /// `None` if there are none.
    fn latest_end_for(&self, member: &Member, need: &Need, until: Time) -> Result<Option<Time>> {
        let device = member.device.iter().filter(|_| need.required.is_empty());
        let subjects = (need.required.iter().map(|series| Subject::Series(*series)))
            .chain(device.map(|device| Subject::Device(device.id)));
        let mut end = until;
        for subject in subjects {
            let Some(own) = self.context.source.latest_end(subject, end)? else { return Ok(None) };
            end = end.min(own);
        }
        Ok(Some(end))
    }
}
