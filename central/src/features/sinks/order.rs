//! Chooses which of a source's slices a sink sends next.
//!
//! A gateway that comes back from an outage sends fresh frames before its backlog. To keep each series in order, a
//! slice is *held* while an earlier position of its run is outstanding, or an earlier run that the gateway still
//! reports. A tombstone ends that wait. So does the sink's `backlog_wait`, after which the gaps are *waived*, and
//! whatever fills them later is sent when it comes.

use std::ops::Range;

use anyhow::Result;
use weir_cdm::control::RunReport;
use weir_cdm::frame::Slice;
use weir_cdm::ranges::Ranges;
use weir_cdm::time::Time;

use crate::database::Reader;
use crate::model::{CoveredSpan, GatewayState, SinkCursor, SourceRow, StoredSlice};
use crate::repository::sinks::{self, RunPositions};
use crate::repository::{coverage, gateways};

/// Which slices to choose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// Oldest first, without those that are held.
    InSequence,
    OldestFirst,
    NewestFirst,
}

/// Slices that are yet to be sent.
pub(super) struct Choice {
    /// The oldest of them is first.
    pub slices: Vec<StoredSlice>,
    /// Whether further slices could be sent at once.
    pub has_more: bool,
    pub has_held: bool,
}

/// What the store has of a source, and what its gateway says is to come.
pub(super) struct Coverage {
    source: i64,
    /// Sorted by run and position.
    spans: Vec<CoveredSpan>,
    lost: Vec<RunPositions>,
    /// The runs in the gateway's last report, newest first.
    reported: Vec<RunReport>,
    /// Whether the gateway may still send, which it does not if it is revoked or stands for imported files.
    pub is_live: bool,
}

/// Returns a slice's half positions, which [`SinkCursor::sent`] explains.
pub(super) fn half_positions(slice: Slice) -> Range<u64> {
    halves(&slice.positions(), slice.last)
}

fn halves(positions: &Range<u64>, ends_run: bool) -> Range<u64> {
    2 * positions.start..positions.end.saturating_mul(2).saturating_sub(ends_run.into())
}

/// Returns the spans of each run, from the oldest run to the newest. Runs have random numbers, and may arrive in any
/// order.
pub(super) fn runs_in_order(spans: &[CoveredSpan]) -> Vec<&[CoveredSpan]> {
    let mut runs: Vec<_> = spans.chunk_by(|one, other| one.run == other.run).collect();
    runs.sort_by_key(|spans| spans[0].watermark);
    runs
}

impl Coverage {
    pub fn read(db: &Reader, source: &SourceRow) -> Result<Self> {
        let gateway = gateways::find(db, &source.gateway)?;
        let is_live = (gateway.as_ref())
            .is_some_and(|gateway| !matches!(gateway.state, GatewayState::Imported | GatewayState::Revoked));
        let streams = gateway.and_then(|gateway| gateway.report).map(|report| report.streams);
        let reported = streams.into_iter().flatten().find(|stream| stream.name == source.stream);
        Ok(Self {
            source: source.id,
            spans: coverage::spans(db, source.id)?,
            lost: sinks::lost_positions(db, source.id)?,
            reported: reported.map(|stream| stream.runs).unwrap_or_default(),
            is_live,
        })
    }

    /// Returns up to `limit` slices that the cursor has not passed.
    pub fn choose(&self, db: &Reader, cursor: &SinkCursor, order: Order, limit: usize) -> Result<Choice> {
        let is_newest_first = order == Order::NewestFirst;
        let mut choice = Choice { slices: Vec::new(), has_more: false, has_held: false };
        let mut stretches = self.unsent(cursor);
        if is_newest_first {
            stretches.reverse();
        }
        'stretches: for (stretch, is_held) in stretches {
            if is_held && order == Order::InSequence {
                choice.has_held = true;
                continue;
            }
            // One more may be a slice that is sent already, and another shows that the limit is reached.
            for stored in sinks::slices_at(db, self.source, &stretch, is_newest_first, limit + 2)? {
                let halves = half_positions(stored.slice);
                let is_sent = cursor.sent.get(&stretch.run).is_some_and(|sent| sent.covers(halves.clone()));
                // An empty slice has no readings. One that ends before the stretch belongs to another, or to none.
                let is_outside = halves.is_empty() || stored.slice.positions().end <= stretch.positions.start;
                if is_sent || is_outside || choice.slices.iter().any(|chosen| chosen.id == stored.id) {
                    continue;
                }
                if choice.slices.len() == limit {
                    choice.has_more = true;
                    break 'stretches;
                }
                choice.slices.push(stored);
            }
        }
        if is_newest_first {
            choice.slices.reverse();
        }
        Ok(choice)
    }

    /// Stops waiting for the gaps that there are now.
    pub fn waive_gaps(&self, cursor: &mut SinkCursor) {
        let stored = self.spans.iter().map(|span| (span.run, span.positions.end));
        for (run, end) in stored.chain(self.reported.iter().map(|&RunReport(run, end, _)| (run, end))) {
            let waived = cursor.waived.entry(run).or_default();
            *waived = end.max(*waived);
        }
    }

    pub fn newest_watermark(&self) -> Option<Time> {
        self.spans.iter().map(|span| span.watermark).max()
    }

    /// Returns a cursor that has passed all that is stored.
    pub fn cursor_at_end(&self) -> SinkCursor {
        let mut cursor = SinkCursor::default();
        for span in &self.spans {
            // A frame may yet take the place of a tombstone.
            for stored in self.without_lost(span.run, halves(&span.positions, span.closed)) {
                cursor.sent.entry(span.run).or_default().insert(stored);
            }
        }
        cursor
    }

    /// Returns the stretches that are stored and not sent, oldest first, each with whether it is held.
    fn unsent(&self, cursor: &SinkCursor) -> Vec<(RunPositions, bool)> {
        let mut stretches = Vec::new();
        for span in runs_in_order(&self.spans).into_iter().flatten() {
            let whole = halves(&span.positions, span.closed);
            let gaps = cursor
                .sent
                .get(&span.run)
                .map_or_else(|| vec![whole.clone()], |sent| sent.gaps(whole.clone()));
            for gap in gaps.into_iter().flat_map(|gap| self.without_lost(span.run, gap)) {
                let positions = gap.start / 2..gap.end.div_ceil(2);
                stretches.push((RunPositions { run: span.run, positions }, self.is_held(span, cursor)));
            }
        }
        stretches
    }

    fn without_lost(&self, run: u32, within: Range<u64>) -> Vec<Range<u64>> {
        let lost = self.lost.iter().filter(|lost| lost.run == run).map(|lost| halves(&lost.positions, false));
        Ranges::from(lost.map(|lost| (lost.start, lost.end)).collect::<Vec<_>>()).gaps(within)
    }

    fn is_held(&self, span: &CoveredSpan, cursor: &SinkCursor) -> bool {
        if !self.is_live {
            return false;
        }
        let follows_gap = span.positions.start > self.unbroken_end(span.run, cursor);
        let is_outstanding = |&RunReport(run, end, _): &RunReport| self.unbroken_end(run, cursor) < end;
        if let Some(index) = self.reported.iter().position(|listed| listed.0 == span.run) {
            return follows_gap || self.reported[index + 1..].iter().any(is_outstanding);
        }
        let Some(&RunReport(newest_run, ..)) = self.reported.first() else { return follows_gap };
        let newest = self.spans.iter().rfind(|other| other.run == newest_run);
        // The gateway will send no more of a run that is older than those which it lists.
        let Some(newest) = newest.filter(|newest| newest.watermark < span.watermark) else { return false };
        // The run is newer than the report, so only the next report can tell where the run before it has ended.
        follows_gap || !(newest.closed || cursor.waived.contains_key(&span.run))
    }

    /// Returns the first position of a run that is neither covered nor waived.
    fn unbroken_end(&self, run: u32, cursor: &SinkCursor) -> u64 {
        let waived = cursor.waived.get(&run).copied().unwrap_or(0);
        let spans = self.spans.iter().filter(|span| span.run == run);
        spans.fold(
            waived,
            |end, span| if span.positions.start <= end { end.max(span.positions.end) } else { end },
        )
    }
}
