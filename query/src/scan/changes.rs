//! Feeds `changes`, which counts the selected readings that differ from the previous reading of their series.
//!
//! The series is cut into *segments* of readings that share bounds on their value, and those are walked in the order
//! of time, from the last reading before the window. Late readings make stored groups overlap, and retention forgets
//! the order of a group's readings. Segments whose order is unknown are taken together, and bounded by how many
//! readings have each value.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use weir_cdm::time::Time;

use super::group_view::{GroupView, MeasureColumn, Place};
use super::members::Member;
use super::selector::{RowRun, Selector};
use super::timed_rows::TimedRows;
use super::{Scan, end_of, hull};
use crate::aggregate::Extent;
use crate::aggregate::portion::{Portion, Position, Volume};
use crate::answer::WantedBlock;
use crate::error::Result;
use crate::expr::{Comparison, Expr, Op};
use crate::interval::Interval;
use crate::plan::Side;
use crate::time_bounds::TimeBounds;
use crate::value::{Truth, Value};

/// Readings of one stored group: successive rows of one item, or else all of them, in an unknown order.
#[derive(Clone)]
struct Segment {
    /// The number of the stored group in the scan.
    source: usize,
    /// The rows, which all have a reading, or `None` if the readings' order is unknown.
    timed: Option<TimedRows>,
    earliest: Position,
    latest: Position,
    /// Bounds on values, each with the number of readings that it holds.
    values: Vec<(Value, i128)>,
    shares: Vec<Share>,
    /// The stored blocks whose raw readings could narrow the answer.
    blocks: Rc<[WantedBlock]>,
}

/// Readings of a segment that belong, or may belong, to a group of GROUP BY.
#[derive(Clone)]
struct Share {
    group: usize,
    /// The rows, if the segment has known rows.
    rows: Range<u32>,
    volume: Volume,
}

/// The state of one aggregate's walk over one series.
struct Walk {
    aggregate: usize,
    window_start: Time,
    /// The possible values of the last reading so far. It is NULL before the first.
    previous: Value,
    previous_blocks: Vec<WantedBlock>,
    /// A time at or before the last reading before the window.
    depends_from: Time,
    has_selected: bool,
}

fn differs(one: &Value, other: &Value) -> Truth {
    let pair = vec![Expr::Constant(one.clone()), Expr::Constant(other.clone())];
    Expr::call(Op::Compare(Comparison::UNEQUAL), pair).eval(&[]).truth()
}

fn from_to(least: i128, most: i128) -> Volume {
    Volume { sure: least, maybe: most - least, expected: (most - least) as f64 / 2.0 }
}

impl Segment {
    /// Returns a segment for each row if the rows have times of their own, and otherwise this one.
    fn into_rows(self) -> Vec<Self> {
        let Some(timed) = self.timed.as_ref().filter(|timed| timed.spacing.is_some()) else {
            return vec![self];
        };
        let of_row = |row: u32| {
            let timed = timed.part(row..row + 1);
            let shares = self.shares.iter().filter(|share| share.rows.contains(&row)).map(|share| Share {
                group: share.group,
                rows: row..row + 1,
                volume: Volume::exactly(1).doubted_if(share.volume.sure == 0),
            });
            Self {
                source: self.source,
                earliest: Position { time: timed.times.first, ..self.earliest },
                latest: Position { time: timed.times.last, ..self.latest },
                timed: Some(timed),
                values: vec![(self.values[0].0.clone(), 1)],
                shares: shares.collect(),
                blocks: self.blocks.clone(),
            }
        };
        timed.rows.clone().map(of_row).collect()
    }
}

/// Sorts segments, and divides them into the shortest lists that certainly follow one another.
fn overlapping(mut segments: Vec<Segment>) -> Vec<Vec<Segment>> {
    segments.sort_by_key(|segment| segment.earliest);
    let mut lists: Vec<Vec<Segment>> = Vec::new();
    let mut end = None;
    for segment in segments {
        let overlaps = Some(segment.earliest) <= end;
        end = end.max(Some(segment.latest));
        match lists.last_mut().filter(|_| overlaps) {
            Some(list) => list.push(segment),
            None => lists.push(vec![segment]),
        }
    }
    lists
}

/// Returns whether the segments' readings have a known order, because they are rows of one stored group.
fn are_ordered(segments: &[Segment]) -> bool {
    segments.iter().all(|segment| segment.timed.is_some() && segment.source == segments[0].source)
}

/// Returns the segments of a stored group's column. `runs` are the rows that the query selects.
fn segments(
    view: &GroupView<'_>,
    column: &MeasureColumn<'_>,
    runs: &[RowRun],
    source: usize,
    blocks: Rc<[WantedBlock]>,
) -> Vec<Segment> {
    let stretches = std::iter::successors(Some(view.stretch(0).timed), |timed| {
        (timed.rows.end < view.group.rows).then(|| view.stretch(timed.rows.end).timed)
    });
    let share = |run: &RowRun| Some(Share { group: run.group?, rows: run.rows.clone(), volume: run.volume });
    let is_scattered = column.place(0) == Place::Scattered;
    let for_comparison = false;
    if !is_scattered && column.blocks.iter().all(|block| block.placed) {
        let mut runs = runs.iter().peekable();
        let segment = |timed: TimedRows| {
            let own = std::iter::from_fn(|| runs.next_if(|run| run.rows.start < timed.rows.end));
            let shares = own.filter_map(share).collect();
            let Place::In { block, item } = column.place(timed.rows.start) else { return None };
            let values = vec![(column.blocks[block].value(item, for_comparison), timed.rows.len() as i128)];
            let (earliest, latest) = view.positions(&timed.rows, timed.times);
            Some(Segment {
                source,
                timed: Some(timed),
                earliest,
                latest,
                values,
                shares,
                blocks: blocks.clone(),
            })
        };
        return stretches.filter_map(segment).collect();
    }
    let values: Vec<_> = (column.blocks.iter())
        .map(|block| (block.value(None, for_comparison), i128::from(block.summary.total.count)))
        .collect();
    let count: i128 = values.iter().map(|(_, count)| count).sum();
    let mut selected = BTreeMap::<_, Volume>::new();
    for share in runs.iter().filter(|run| column.place(run.rows.start) != Place::Absent).filter_map(share) {
        *selected.entry(share.group).or_default() += share.volume;
    }
    // Scattered readings may be in any rows, so each row that is left out may take one with it.
    let rows = if is_scattered { view.group.rows.into() } else { count };
    let shares = selected.into_iter().map(|(group, volume)| Share {
        group,
        rows: 0..0,
        volume: from_to((count - (rows - volume.sure)).max(0), volume.most().min(count)),
    });
    let times =
        stretches.map(|timed| timed.times).reduce(TimeBounds::hull).expect("there is a first stretch");
    let (earliest, latest) = view.positions(&(0..view.group.rows), times);
    vec![Segment { source, timed: None, earliest, latest, values, shares: shares.collect(), blocks }]
}

impl Scan<'_> {
    /// Feeds one aggregate with the changes of one member's series.
    pub(super) fn fold_changes(&mut self, side: &Side, member: &Member, aggregate: usize) -> Result<()> {
        let context = self.context;
        let plan = context.plan;
        let Some(slot) = plan.bare_measure(&plan.aggregates[aggregate].argument) else { return Ok(()) };
        let (Some(device), Some(series)) = (&member.device, member.series(&plan.slots[slot])) else {
            return Ok(());
        };
        let from = context.start_with_reading_before(series, side.window.start, Some(i64::MAX))?;
        let mut walk = Walk {
            aggregate,
            window_start: side.window.start,
            previous: Value::NULL,
            previous_blocks: Vec::new(),
            depends_from: Time::MIN,
            has_selected: false,
        };
        let mut selector = Selector::new(context, side);
        // The segments of the periods that later stored groups may still overlap.
        let mut waiting = Vec::new();
        let mut waiting_until = Time::MIN;
        let mut source = 0;
        context.visit_groups(side, member, from..side.window.end, |view| {
            let Some(column) = view.column(slot).filter(|column| !column.blocks.is_empty()) else {
                return Ok(true);
            };
            if view.group.period.start >= waiting_until {
                self.walk_segments(&mut walk, std::mem::take(&mut waiting))?;
            }
            waiting_until = waiting_until.max(end_of(view.group.period));
            let with_times = false;
            let blocks = match context.options.within {
                Some(_) => view.wanted(&[&side.deciding[..], &[slot]].concat(), with_times).into(),
                None => Rc::default(),
            };
            let runs = selector.runs(view, &mut self.slots, &mut self.keys)?;
            source += 1;
            waiting.extend(segments(view, column, &runs, source, blocks));
            context.meter.check_room(2 * size_of_val(&waiting[..]))?;
            Ok(true)
        })?;
        self.walk_segments(&mut walk, waiting)?;
        if walk.has_selected {
            let widened = self.counter_windows.entry(device.gateway.clone()).or_insert(side.window.clone());
            *widened = hull(widened, &(walk.depends_from..side.window.end));
        }
        Ok(())
    }

    /// Counts the changes in segments that no later segment overlaps.
    fn walk_segments(&mut self, walk: &mut Walk, segments: Vec<Segment>) -> Result<()> {
        for list in overlapping(segments) {
            let lists = if are_ordered(&list) {
                vec![list]
            } else {
                // The times of single rows may still tell their order.
                let rows =
                    list.iter().filter_map(|segment| segment.timed.as_ref()).map(|timed| timed.rows.len());
                self.context.meter.check_room(rows.sum::<usize>() * 2 * size_of::<Segment>())?;
                overlapping(list.into_iter().flat_map(Segment::into_rows).collect())
            };
            for mut list in lists {
                self.context.meter.step()?;
                for segment in &list {
                    walk.has_selected |= !segment.shares.is_empty();
                    if segment.latest.time < walk.window_start {
                        walk.depends_from = walk.depends_from.max(segment.earliest.time);
                    }
                }
                if are_ordered(&list) {
                    list.sort_by_key(|segment| segment.timed.as_ref().map(|timed| timed.rows.start));
                    list.iter().try_for_each(|segment| self.count_ordered(walk, segment))?;
                } else {
                    self.count_unordered(walk, &list)?;
                }
            }
        }
        Ok(())
    }

    /// Counts the changes in successive rows of one item.
    fn count_ordered(&mut self, walk: &mut Walk, segment: &Segment) -> Result<()> {
        let value = &segment.values[0].0;
        let first_row = segment.timed.as_ref().map(|timed| timed.rows.start);
        let at_first = differs(&walk.previous, value);
        walk.previous_blocks.extend(segment.blocks.iter());
        for Share { group, rows, volume } in &segment.shares {
            let has_first = Some(rows.start) == first_row;
            let later = if value.is_settled() { 0 } else { rows.len() as i128 - i128::from(has_first) };
            let least = i128::from(has_first && at_first.is_certain() && volume.sure > 0);
            self.add_changes(walk, *group, from_to(least, later + i128::from(has_first && at_first.yes)))?;
        }
        walk.previous = value.clone();
        walk.previous_blocks = segment.blocks.to_vec();
        Ok(())
    }

    /// Bounds the changes among readings that may have come in any order.
    fn count_unordered(&mut self, walk: &mut Walk, segments: &[Segment]) -> Result<()> {
        let values = || segments.iter().flat_map(|segment| &segment.values);
        let count: i128 = values().map(|(_, count)| count).sum();
        let Some(any) = values().map(|(value, _)| value.clone()).reduce(|any, value| any.either(&value))
        else {
            return Ok(());
        };
        let mut counts = BTreeMap::<_, i128>::new();
        for (value, count) in values().filter(|(value, _)| value.is_settled()) {
            *counts.entry(value.scalars()).or_default() += count;
        }
        // Every value but the first to appear makes a change. A reading without the commonest value makes at most
        // two: its own, and that of the reading after it.
        let at_first = differs(&walk.previous, &any);
        let least = (counts.len() as i128 - 1).max(0) + i128::from(at_first.is_certain());
        let uncommon = count - counts.values().max().unwrap_or(&0);
        let most = (count - 1).min(2 * uncommon) + i128::from(at_first.yes);
        let mut selected = BTreeMap::<_, Volume>::new();
        for share in segments.iter().flat_map(|segment| &segment.shares) {
            *selected.entry(share.group).or_default() += share.volume;
        }
        let mut blocks: Vec<_> = segments.iter().flat_map(|segment| segment.blocks.iter().copied()).collect();
        blocks.sort_unstable();
        blocks.dedup();
        walk.previous_blocks.extend(&blocks);
        for (group, volume) in selected {
            let left_out = count - volume.sure;
            self.add_changes(walk, group, from_to((least - left_out).max(0), most.min(volume.most())))?;
        }
        walk.previous = any;
        walk.previous_blocks = blocks;
        Ok(())
    }

    /// Adds changes to a group. The walk's `previous_blocks` must include those of the readings that are counted.
    fn add_changes(&mut self, walk: &Walk, group: usize, changes: Volume) -> Result<()> {
        if changes.maybe > 0 {
            let extent = Extent::anytime(Value::ANY);
            self.accumulators.record_doubt(group, walk.aggregate, &walk.previous_blocks, &extent)?;
        }
        self.accumulators.add(group, walk.aggregate, &Portion::of(Interval::default(), changes))
    }
}
