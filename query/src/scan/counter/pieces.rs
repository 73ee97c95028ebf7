//! Cuts a counter's blocks into pieces that follow one another in time, and divides what a piece
//! contributes among the groups that select its readings.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Range;
use std::rc::Rc;

use weir_cdm::frame::Counter;

use crate::answer::Wanted;
use crate::counter::span::{Band, Order, Shape, Span, Tally, are_steady, falls_within};
use crate::counter::walk::Location;
use crate::counter::{is_near, time_of_row, time_range};
use crate::interval::Interval;
use crate::number::Number;
use crate::source::{Block, Group};

/// Successive readings of a block that belong, or may belong, to a group.
#[derive(Clone)]
pub struct Share {
    pub group: usize,
    pub readings: Range<u32>,
    pub sure: bool,
}

/// A counter's block, with what the query selects of it.
pub struct SelectedBlock {
    block: Block,
    counter: Counter,
    items: Vec<PlacedItem>,
    /// By rising reading.
    shares: Vec<Share>,
    wanted: Vec<Wanted>,
}

/// An item with its place among the readings.
struct PlacedItem {
    readings: Range<u32>,
    start: Order,
    end: Order,
    low: i128,
    high: i128,
    /// Bounds on the highest reading of the block up to any reading of this item.
    highest: (i128, i128),
}

/// Successive items of one block.
struct Part {
    block: Rc<SelectedBlock>,
    items: Range<usize>,
}

/// Readings of a series between which no others lie: one part, or several that overlap in time.
pub struct Piece {
    parts: Vec<Part>,
    pub spans: Vec<Span>,
}

/// What a piece contributes to one group.
pub struct GroupAmount {
    pub group: usize,
    pub amount: Interval,
    /// The group certainly has a reading of the piece.
    pub sure: bool,
    /// How many readings the amount is reckoned from. It is 0 if the group has the whole piece.
    pub ends: u64,
}

impl SelectedBlock {
    /// `index` is the block's place among those of its series in the group.
    pub fn new(
        group: &Group,
        index: usize,
        block: &Block,
        counter: Counter,
        shares: Vec<Share>,
        wanted: Vec<Wanted>,
    ) -> Self {
        let (mut next, mut highest) = (0, (counter.first, counter.first));
        let order = |reading: u32| {
            let row = block.rows.row(reading);
            (time_of_row(group, row), group.slice, row)
        };
        let mut items = Vec::with_capacity(block.items.len());
        for item in &block.items {
            let readings = next..next + item.count;
            next = readings.end;
            highest = (highest.0.max(item.low), highest.1.max(item.high));
            let (start, end) = if block.placed {
                (order(readings.start), order(readings.end - 1))
            } else {
                let (first, last) = time_range(group, block);
                ((first, group.slice, index as u32), (last, group.slice, index as u32))
            };
            items.push(PlacedItem { readings, start, end, low: item.low, high: item.high, highest });
        }
        Self { block: block.clone(), counter, items, shares, wanted }
    }

    /// Returns about how much memory it takes until it has been walked.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * size_of_val(&self.items[..]) + size_of_val(&self.shares[..])
    }

    fn number(&self, units: i128) -> Number {
        Number::new(units, self.block.summary.exponent)
    }

    /// Returns whether walking the items one by one could tell more than the totals do.
    fn has_telling_items(&self, is_alone: bool) -> bool {
        let total = &self.block.summary.total;
        let is_plain = is_alone
            && self.shares.iter().all(|share| share.sure && share.group == self.shares[0].group)
            && [0, total.count as usize]
                .contains(&self.shares.iter().map(|share| share.readings.len()).sum())
            && falls_within(&self.block, &self.counter).1 == 0
            && is_near(&self.number(total.min), &self.number(total.max));
        !is_plain && self.items.iter().all(|item| item.low == item.high)
    }
}

impl Part {
    fn items(&self) -> &[PlacedItem] {
        &self.block.items[self.items.clone()]
    }

    fn start(&self) -> Order {
        self.block.items[self.items.start].start
    }

    fn end(&self) -> Order {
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

    fn spans(&self) -> Vec<Span> {
        let SelectedBlock { block, counter, .. } = &*self.block;
        let times = (self.start().0, self.end().0);
        match self.items() {
            [item] if item.low == item.high => {
                let mut tally = Tally::of(block, counter);
                if item.readings.start > 0 {
                    (tally.step_before, tally.headroom) = (None, None);
                }
                vec![Span::flat(block, item.low, item.readings.len() as u32, times, tally)]
            }
            _ => Span::of_block(block, counter, times, || are_steady(self.bands().collect())),
        }
    }

    /// Returns the shares of its own readings.
    fn shares(&self) -> impl Iterator<Item = Share> {
        let (all, own) = (&self.block.shares, self.readings());
        let from = all.partition_point(|share| share.readings.end <= own.start);
        all[from..].iter().take_while(move |share| share.readings.start < own.end).map(move |share| Share {
            readings: share.readings.start.max(own.start)..share.readings.end.min(own.end),
            ..*share
        })
    }

    /// Returns bounds on how much of `amount` the readings from `reading` on make.
    fn remaining(&self, amount: &Interval, location: Location, reading: u32) -> (Number, Number) {
        let (own, block) = (self.readings(), &self.block);
        if reading == own.start {
            return (amount.low.clone(), amount.high.clone());
        }
        let is_flat = matches!(self.items(), [item] if item.low == item.high);
        match location {
            _ if reading == own.end || is_flat => Default::default(),
            Location::First => Default::default(),
            Location::Anywhere => (Number::ZERO, amount.high.clone()),
            Location::NewHighs => {
                let highest = match reading {
                    1 => (block.counter.first, block.counter.first),
                    _ => block.items[block.items.partition_point(|item| item.readings.end < reading)].highest,
                };
                let to_max = |highest: i128| block.number(block.block.summary.total.max - highest);
                (to_max(highest.1).min(amount.low.clone()), to_max(highest.0).min(amount.high.clone()))
            }
        }
    }

    /// Returns bounds on how much of `amount` some shares make, and the number of stretches that they form.
    fn made_by<'s>(
        &self,
        shares: impl Iterator<Item = &'s Share>,
        amount: &Interval,
        location: Location,
    ) -> (Number, Number, u64) {
        let mut stretches: Vec<Range<u32>> = Vec::new();
        for Share { readings, .. } in shares {
            match stretches.last_mut() {
                Some(last) if last.end >= readings.start => last.end = readings.end,
                _ => stretches.push(readings.clone()),
            }
        }
        let (mut least, mut most) = (Number::ZERO, Number::ZERO);
        for stretch in &stretches {
            let before = self.remaining(amount, location, stretch.start);
            let after = self.remaining(amount, location, stretch.end);
            least += &(&before.0 - &after.1).max(Number::ZERO);
            most += &(&before.1 - &after.0);
        }
        (least, most.min(amount.high.clone()), stretches.len() as u64)
    }
}

/// The pieces of some blocks, in the order of time.
pub struct Pieces(Peekable<std::vec::IntoIter<Part>>);

impl Pieces {
    pub fn in_order(blocks: Vec<SelectedBlock>) -> Self {
        let (is_alone, mut parts) = (blocks.len() == 1, Vec::new());
        for block in blocks.into_iter().filter(|block| !block.items.is_empty()).map(Rc::new) {
            let count = block.items.len();
            let size = if block.has_telling_items(is_alone) { 1 } else { count };
            parts.extend(
                (0..count)
                    .step_by(size)
                    .map(|first| Part { block: block.clone(), items: first..first + size }),
            );
        }
        parts.sort_by_key(Part::start);
        Self(parts.into_iter().peekable())
    }
}

impl Iterator for Pieces {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        let (mut parts, mut ends_last) = (vec![self.0.next()?], 0);
        while let Some(part) = self.0.next_if(|part| part.start() < parts[ends_last].end()) {
            if part.end() > parts[ends_last].end() {
                ends_last = parts.len();
            }
            parts.push(part);
        }
        if let [only] = &parts[..] {
            return Some(Piece { spans: only.spans(), parts });
        }
        let spans: Vec<_> = parts.iter().map(Part::spans).collect();
        let span = Span::interleaved(
            &spans.iter().flatten().collect::<Vec<_>>(),
            spans[ends_last].last()?,
            are_steady(parts.iter().flat_map(Part::bands).collect()),
            parts.iter().all(|part| part.block.block.placed),
        );
        Some(Piece { parts, spans: vec![span] })
    }
}

impl Piece {
    pub fn is_selected(&self) -> bool {
        self.parts.iter().any(|part| part.shares().next().is_some())
    }

    /// Returns the blocks whose raw detail would tell more about the piece.
    pub fn wanted(&self) -> Vec<Wanted> {
        self.parts.iter().flat_map(|part| part.block.wanted.iter().copied()).collect()
    }

    /// Divides an amount that the piece's readings make among the groups that select them.
    pub fn divide(&self, amount: &Interval, location: Location) -> Vec<GroupAmount> {
        let mut by_group: BTreeMap<usize, Vec<Share>> = BTreeMap::new();
        for share in self.parts.iter().flat_map(Part::shares) {
            by_group.entry(share.group).or_default().push(share);
        }
        let readings: usize = self.parts.iter().map(|part| part.readings().len()).sum();
        let of_group = |(group, shares): (usize, Vec<Share>)| {
            let sure = || shares.iter().filter(|share| share.sure);
            if sure().map(|share| share.readings.len()).sum::<usize>() == readings {
                return GroupAmount { group, amount: amount.clone(), sure: true, ends: 0 };
            }
            let (least, most, stretches) = match (&self.parts[..], &self.spans[..]) {
                ([part], [span]) if part.block.block.placed && span.shape != Shape::Unknown => {
                    let (_, most, stretches) = part.made_by(shares.iter(), amount, location);
                    let doubtful: usize =
                        shares.iter().filter(|share| !share.sure).map(|share| share.readings.len()).sum();
                    (part.made_by(sure(), amount, location).0, most, stretches + doubtful as u64)
                }
                _ => (Number::ZERO, amount.high.clone(), readings as u64),
            };
            let middle = &(&least + &most) * &Number::HALF;
            let amount = Interval::new(least, middle, most);
            GroupAmount { group, amount, sure: sure().next().is_some(), ends: 2 * stretches }
        };
        by_group.into_iter().map(of_group).collect()
    }
}
