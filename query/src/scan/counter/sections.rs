//! Arranges a counter's blocks into *sections* that follow one another in time, and divides what a section
//! contributes among the groups of GROUP BY that select its readings. A *block* summarises readings of one
//! period by their total and by *items*, which merge successive readings into a range of values.
//!
//! Blocks overlap in time when readings arrive late. Readings whose order is then unknown share a section.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Range;
use std::rc::Rc;

use weir_cdm::frame::Counter;

use crate::answer::WantedBlock;
use crate::counter::segment::{Band, GatewayTally, ReadingOrder, Segment, Shape, are_steady, falls_within};
use crate::counter::walk::Location;
use crate::counter::{is_near, time_of_row, time_range};
use crate::interval::Interval;
use crate::number::Number;
use crate::source::{StoredBlock, StoredGroup};
use crate::time_bounds::TimeBounds;

/// Successive readings of a block that belong, or may belong, to a group.
#[derive(Clone)]
pub struct SelectedRange {
    pub group: usize,
    pub readings: Range<u32>,
    pub sure: bool,
}

/// A counter's block, with what the query selects of it.
pub struct SelectedBlock {
    block: StoredBlock,
    counter: Counter,
    items: Vec<PlacedItem>,
    /// The selected readings, in rising order.
    shares: Vec<SelectedRange>,
    wanted: Vec<WantedBlock>,
}

/// An item with its place among the readings.
struct PlacedItem {
    readings: Range<u32>,
    start: ReadingOrder,
    end: ReadingOrder,
    low: i128,
    high: i128,
    /// A lower bound on the highest reading of the block up to any reading of this item.
    highest_low: i128,
    /// The matching upper bound.
    highest_high: i128,
}

/// Bounds on a part of an amount.
#[derive(Default)]
struct AmountBounds {
    low: Number,
    high: Number,
}

/// Bounds on the part of an amount that some selected readings make.
struct SelectedAmount {
    low: Number,
    high: Number,
    /// How many separate ranges the readings form.
    ranges: u64,
}

/// Successive items of one block.
struct ItemRange {
    block: Rc<SelectedBlock>,
    items: Range<usize>,
}

/// Readings of a series between which no others lie: one range of items, or several that overlap in time.
pub struct Section {
    parts: Vec<ItemRange>,
    pub segments: Vec<Segment>,
}

/// What a section contributes to one group.
pub struct GroupAmount {
    pub group: usize,
    pub amount: Interval,
    /// Whether the group certainly has a reading of the section.
    pub sure: bool,
    /// How many readings the amount is reckoned from. It is 0 if the group has the whole section.
    pub ends: u64,
}

impl SelectedBlock {
    /// `index` is the block's place among those of its series in the group.
    pub fn new(
        group: &StoredGroup,
        index: usize,
        block: &StoredBlock,
        counter: Counter,
        shares: Vec<SelectedRange>,
        wanted: Vec<WantedBlock>,
    ) -> Self {
        let mut next = 0;
        let mut highest_low = counter.first;
        let mut highest_high = counter.first;
        let order = |reading: u32| {
            let row = block.rows.row(reading);
            ReadingOrder { time: time_of_row(group, row), slice: group.slice, row }
        };
        let mut items = Vec::with_capacity(block.items.len());
        for item in &block.items {
            let readings = next..next + item.count;
            next = readings.end;
            highest_low = highest_low.max(item.low);
            highest_high = highest_high.max(item.high);
            let (start, end) = if block.placed {
                (order(readings.start), order(readings.end - 1))
            } else {
                let times = time_range(group, block);
                let start = ReadingOrder { time: times.first, slice: group.slice, row: index as u32 };
                (start, ReadingOrder { time: times.last, ..start })
            };
            items.push(PlacedItem {
                readings,
                start,
                end,
                low: item.low,
                high: item.high,
                highest_low,
                highest_high,
            });
        }
        Self { block: block.clone(), counter, items, shares, wanted }
    }

    /// Returns about how much memory the block takes until it has been walked.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * size_of_val(&self.items[..]) + size_of_val(&self.shares[..])
    }

    fn number(&self, units: i128) -> Number {
        Number::new(units, self.block.summary.exponent)
    }

    /// Returns whether walking the items one by one could tell more than the totals do.
    fn has_informative_items(&self, is_alone: bool) -> bool {
        let total = &self.block.summary.total;
        let is_plain = is_alone
            && self.shares.iter().all(|share| share.sure && share.group == self.shares[0].group)
            && [0, total.count as usize]
                .contains(&self.shares.iter().map(|share| share.readings.len()).sum())
            && falls_within(&self.block, &self.counter).max == 0
            && is_near(&self.number(total.min), &self.number(total.max));
        !is_plain && self.items.iter().all(|item| item.low == item.high)
    }
}

impl ItemRange {
    fn items(&self) -> &[PlacedItem] {
        &self.block.items[self.items.clone()]
    }

    fn start(&self) -> ReadingOrder {
        self.block.items[self.items.start].start
    }

    fn end(&self) -> ReadingOrder {
        self.block.items[self.items.end - 1].end
    }

    fn readings(&self) -> Range<u32> {
        self.block.items[self.items.start].readings.start..self.block.items[self.items.end - 1].readings.end
    }

    fn bands(&self) -> impl Iterator<Item = Band> {
        self.items().iter().map(|item| Band {
            start: item.start,
            end: item.end,
            low: self.block.number(item.low),
            high: self.block.number(item.high),
        })
    }

    fn segments(&self) -> Vec<Segment> {
        let SelectedBlock { block, counter, .. } = &*self.block;
        let times = TimeBounds { first: self.start().time, last: self.end().time };
        match self.items() {
            [item] if item.low == item.high => {
                let mut tally = GatewayTally::of(block, counter);
                if item.readings.start > 0 {
                    tally.step_before = None;
                    tally.headroom = None;
                }
                vec![Segment::flat(block, item.low, item.readings.len() as u32, times, tally)]
            }
            _ => Segment::of_block(block, counter, times, || are_steady(self.bands().collect())),
        }
    }

    /// Returns the block's selected ranges, clipped to these items.
    fn shares(&self) -> impl Iterator<Item = SelectedRange> {
        let all = &self.block.shares;
        let own = self.readings();
        let from = all.partition_point(|share| share.readings.end <= own.start);
        all[from..].iter().take_while(move |share| share.readings.start < own.end).map(move |share| {
            SelectedRange {
                readings: share.readings.start.max(own.start)..share.readings.end.min(own.end),
                ..*share
            }
        })
    }

    /// Returns bounds on how much of `amount` the readings from `reading` on make.
    fn remaining(&self, amount: &Interval, location: Location, reading: u32) -> AmountBounds {
        let own = self.readings();
        let block = &self.block;
        if reading == own.start {
            return AmountBounds { low: amount.low.clone(), high: amount.high.clone() };
        }
        let is_flat = matches!(self.items(), [item] if item.low == item.high);
        match location {
            _ if reading == own.end || is_flat => Default::default(),
            Location::First => Default::default(),
            Location::Anywhere => AmountBounds { low: Number::ZERO, high: amount.high.clone() },
            Location::NewHighs => {
                let (highest_low, highest_high) = if reading == 1 {
                    (block.counter.first, block.counter.first)
                } else {
                    let item = &block.items[block.items.partition_point(|item| item.readings.end < reading)];
                    (item.highest_low, item.highest_high)
                };
                let to_max = |highest: i128| block.number(block.block.summary.total.max - highest);
                AmountBounds {
                    low: to_max(highest_high).min(amount.low.clone()),
                    high: to_max(highest_low).min(amount.high.clone()),
                }
            }
        }
    }

    /// Returns how much of `amount` the selected readings make.
    fn amount_selected<'s>(
        &self,
        shares: impl Iterator<Item = &'s SelectedRange>,
        amount: &Interval,
        location: Location,
    ) -> SelectedAmount {
        let mut stretches: Vec<Range<u32>> = Vec::new();
        for SelectedRange { readings, .. } in shares {
            match stretches.last_mut() {
                Some(last) if last.end >= readings.start => last.end = readings.end,
                _ => stretches.push(readings.clone()),
            }
        }
        let mut least = Number::ZERO;
        let mut most = Number::ZERO;
        for stretch in &stretches {
            let before = self.remaining(amount, location, stretch.start);
            let after = self.remaining(amount, location, stretch.end);
            least += &(&before.low - &after.high).max(Number::ZERO);
            most += &(&before.high - &after.low);
        }
        SelectedAmount { low: least, high: most.min(amount.high.clone()), ranges: stretches.len() as u64 }
    }
}

/// An iterator over the sections of some blocks, in the order of time.
pub struct Sections(Peekable<std::vec::IntoIter<ItemRange>>);

impl Sections {
    pub fn in_order(blocks: Vec<SelectedBlock>) -> Self {
        let is_alone = blocks.len() == 1;
        let mut parts = Vec::new();
        for block in blocks.into_iter().filter(|block| !block.items.is_empty()).map(Rc::new) {
            let count = block.items.len();
            let size = if block.has_informative_items(is_alone) { 1 } else { count };
            parts.extend(
                (0..count)
                    .step_by(size)
                    .map(|first| ItemRange { block: block.clone(), items: first..first + size }),
            );
        }
        parts.sort_by_key(ItemRange::start);
        Self(parts.into_iter().peekable())
    }
}

impl Iterator for Sections {
    type Item = Section;

    fn next(&mut self) -> Option<Section> {
        let mut parts = vec![self.0.next()?];
        let mut ends_last = 0;
        while let Some(part) = self.0.next_if(|part| part.start() < parts[ends_last].end()) {
            if part.end() > parts[ends_last].end() {
                ends_last = parts.len();
            }
            parts.push(part);
        }
        if let [only] = &parts[..] {
            return Some(Section { segments: only.segments(), parts });
        }
        let segments: Vec<_> = parts.iter().map(ItemRange::segments).collect();
        let segment = Segment::interleaved(
            &segments.iter().flatten().collect::<Vec<_>>(),
            segments[ends_last].last()?,
            are_steady(parts.iter().flat_map(ItemRange::bands).collect()),
            parts.iter().all(|part| part.block.block.placed),
        );
        Some(Section { parts, segments: vec![segment] })
    }
}

impl Section {
    /// Returns whether any group may select a reading of the section.
    pub fn is_selected(&self) -> bool {
        self.parts.iter().any(|part| part.shares().next().is_some())
    }

    /// Returns the blocks whose raw detail would tell more about the section.
    pub fn wanted(&self) -> Vec<WantedBlock> {
        self.parts.iter().flat_map(|part| part.block.wanted.iter().copied()).collect()
    }

    /// Divides an amount that the section's readings make among the groups that select them.
    pub fn divide(&self, amount: &Interval, location: Location) -> Vec<GroupAmount> {
        let mut by_group: BTreeMap<usize, Vec<SelectedRange>> = BTreeMap::new();
        for share in self.parts.iter().flat_map(ItemRange::shares) {
            by_group.entry(share.group).or_default().push(share);
        }
        let readings: usize = self.parts.iter().map(|part| part.readings().len()).sum();
        let of_group = |(group, shares): (usize, Vec<SelectedRange>)| {
            let sure = || shares.iter().filter(|share| share.sure);
            if sure().map(|share| share.readings.len()).sum::<usize>() == readings {
                return GroupAmount { group, amount: amount.clone(), sure: true, ends: 0 };
            }
            let selected = match (&self.parts[..], &self.segments[..]) {
                ([part], [segment]) if part.block.block.placed && segment.shape != Shape::Unknown => {
                    let possible = part.amount_selected(shares.iter(), amount, location);
                    let certain = part.amount_selected(sure(), amount, location);
                    let doubtful: usize =
                        shares.iter().filter(|share| !share.sure).map(|share| share.readings.len()).sum();
                    SelectedAmount {
                        low: certain.low,
                        high: possible.high,
                        ranges: possible.ranges + doubtful as u64,
                    }
                }
                _ => SelectedAmount { low: Number::ZERO, high: amount.high.clone(), ranges: readings as u64 },
            };
            let middle = &(&selected.low + &selected.high) * &Number::HALF;
            let amount = Interval::new(selected.low, middle, selected.high);
            GroupAmount { group, amount, sure: sure().next().is_some(), ends: 2 * selected.ranges }
        };
        by_group.into_iter().map(of_group).collect()
    }
}
