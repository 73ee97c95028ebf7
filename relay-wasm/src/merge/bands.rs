//! Merges readings lossily for `detail = "bounded"`: each may be misstated by up to a tolerance, and the aim is
//! the fewest bits in the packed (compressed) *frame*, the message that takes them to the server.
//!
//! A *series* is all the readings of one measure of one device, and a *block* holds some or all of those in one
//! period. Its values are integers (`units`), multiples of ten to the power of its `exponent`, and it is `rounded`
//! if that dropped digits. A [`DraftBlock`] is a block with its readings (`points`), which this module splits
//! into *items*: successive readings that are sent only as a count and a *band* of values that contains them all.
//!
//! A block's *grid* covers its range with bands as wide as the tolerance allows, and a band's number is its
//! *level*. On a grid with an *overlap* of `n`, about `n + 1` bands hold each value, which allows longer items
//! but takes more bits for each level. A shortest-path search (Viterbi's) chooses a level for each reading.
//!
//! A *boundary* is where one item ends and the next begins. It comes at each *change* of level, and wherever
//! `begins_item` forces one, after a long gap in time or at a threshold (a value that no item may straddle).
//! A *row* is the device's readings at one instant, and the frame must carry, or *stamp*, the times of the rows
//! on both sides of a boundary. The search counts that cost, so a device's blocks tend to share their boundaries.

use weir_cdm::frame::{Grid, Item, WidthLimit, bit_length};
use weir_cdm::policy::Tolerance;

use super::{Cadence, DraftBlock, Point};

/// The most bands, of those that hold a reading, that the search considers for it. They are its *choices*.
const MAX_CHOICES: usize = 6;
// Rough costs in a packed frame. Halving or doubling one moves a frame's size by about 0.1%.
/// Charged for each time that a boundary newly stamps (none, one or two), and by `estimate` once more for each
/// change of level.
const BOUNDARY_BITS: f32 = 0.4;
/// For each doubling of the distance between two levels.
const DISTANCE_BITS: f32 = 1.5;
/// Multiplied by the grid's overlap, and charged once for the block and once for each change of level.
const OVERLAP_BITS: f32 = 0.6;
/// The share of the bits of a row's time that a boundary is charged, since a later block may use the same time.
const STAMP_SHARE: f32 = 0.6;

/// Counts *moves*: readings that do not fit into one band together with all those since the previous move.
/// Such a band may lie anywhere, and is as wide as `tolerance` allows throughout the block's range. So moves
/// measure how active the readings are, whereas changes of level depend on the grid and the search.
pub(super) fn count_moves(draft: &DraftBlock, tolerance: &Tolerance) -> u32 {
    let block = &draft.block;
    let width =
        WidthLimit::new(tolerance, block.exponent, block.rounded).width(block.total.min, block.total.max);
    let mut low = draft.points[0].units;
    let mut high = low;
    let mut moves = 0;
    for &Point { units, .. } in &draft.points {
        low = low.min(units);
        high = high.max(units);
        if high - low > width {
            low = units;
            high = units;
            moves += 1;
        }
    }
    moves
}

/// The search's back pointers for one reading.
#[derive(Clone, Copy)]
struct SearchStep {
    /// The lowest level that holds the reading. A choice is an offset from this level.
    lowest: u64,
    /// For each choice, the previous reading's choice from which it is reached most cheaply.
    from: [u8; MAX_CHOICES],
}

/// Chooses the items of one group (a device's blocks of one period) after another, and reuses its buffers.
#[derive(Default)]
pub(super) struct BandPlanner {
    /// For each row, whether a block that was planned earlier already needs its time to be sent.
    stamped: Vec<bool>,
    /// The estimated cost of sending one more row's time.
    stamp_bits: f32,
    steps: Vec<SearchStep>,
    /// The level of each reading, as the last search chose it.
    path: Vec<u64>,
    /// The cheapest path over all the grids that were tried for the block.
    best_path: Vec<u64>,
}

/// Returns the base 2 logarithm of a number from 1 up, to within 0.1, by reading its bits as an integer.
pub(super) const fn log2(number: f32) -> f32 {
    number.to_bits() as f32 / (1 << 23) as f32 - 127.0
}

/// Returns the charge for a change of this many levels. The search asks very often, so short ones are in a table.
#[inline]
fn distance_bits(distance: u64) -> f32 {
    const fn compute(distance: u64) -> f32 {
        DISTANCE_BITS * log2(distance as i64 as f32)
    }
    static SHORT: [f32; 64] = {
        let mut table = [0.0; 64];
        let mut distance = 1;
        while distance < table.len() {
            table[distance] = compute(distance as u64);
            distance += 1;
        }
        table
    };
    if distance < SHORT.len() as u64 { SHORT[distance as usize] } else { compute(distance) }
}

impl BandPlanner {
    /// Gives items to all the blocks of a group that has `rows` rows. `cadence` tells how evenly the rows are
    /// spaced, and so what it costs to stamp one.
    pub fn make_items(&mut self, drafts: &mut [DraftBlock], rows: usize, cadence: &Cadence) {
        self.stamped.clear();
        self.stamped.resize(rows, false);
        self.stamp_bits = cadence.stamp_bits();
        // The most active blocks go first. They need the most times, which the others can then use for free.
        let mut order: Vec<_> =
            drafts.iter_mut().map(|draft| (count_moves(draft, &draft.block.tolerance), draft)).collect();
        order.sort_by_key(|(moves, _)| std::cmp::Reverse(*moves));
        for (moves, draft) in order {
            match self.choose_grid(draft, moves) {
                Some(grid) => items_on_grid(draft, &grid, &self.best_path),
                None => items_off_grid(draft),
            }
            for (first, last) in draft.block.item_rows() {
                self.stamped[first as usize] = true;
                self.stamped[last as usize] = true;
            }
        }
    }

    /// Returns the cheapest grid, sets the block's overlap, and leaves each reading's level in `best_path`.
    /// Returns `None` if the block's range is too wide for a grid.
    fn choose_grid(&mut self, draft: &mut DraftBlock, moves: u32) -> Option<Grid> {
        // Bands are as wide as the tolerance allows. A single-valued grid would have a band for each value.
        let single_valued = false;
        let no_overlap = 0;
        let mut grid = Grid::new(&draft.block, no_overlap, single_valued)?;
        self.best_path.clear();
        if grid.levels() == 1 {
            self.best_path.resize(draft.points.len(), 0);
            return Some(grid);
        }
        let busyness = moves as f32 / draft.points.len() as f32;
        // The more often the readings move, the fewer overlaps are tried, each of which takes a search. The
        // cut-offs affect only speed and size: every grid keeps within the tolerance.
        let overlaps: &[u8] = match busyness {
            _ if busyness > 0.3 => &[0],
            _ if busyness > 0.15 => &[0, 1],
            _ => &[0, 1, 2],
        };
        let mut best_bits = self.search(draft, &grid, no_overlap, busyness);
        let mut levels = grid.levels();
        std::mem::swap(&mut self.path, &mut self.best_path);
        for &overlap in &overlaps[1..] {
            let denser = Grid::new(&draft.block, overlap, single_valued)?;
            // The greater overlap added no bands, so there is nothing new to search.
            if denser.levels() == levels {
                continue;
            }
            levels = denser.levels();
            let bits = self.search(draft, &denser, overlap, busyness);
            if bits < best_bits {
                best_bits = bits;
                grid = denser;
                draft.block.overlap = overlap;
                std::mem::swap(&mut self.path, &mut self.best_path);
            }
        }
        Some(grid)
    }

    /// Returns the charge for the times that a boundary before `points[index]` would add to the frame: those of
    /// the rows on either side of it that are not stamped yet.
    #[inline]
    fn boundary_bits(&self, points: &[Point], index: usize) -> f32 {
        let missing = |point: &Point| if self.stamped[point.row as usize] { 0.0 } else { 1.0 };
        (missing(&points[index - 1]) + missing(&points[index]))
            * (self.stamp_bits * STAMP_SHARE + BOUNDARY_BITS)
    }

    /// Leaves the cheapest path through `grid` in `path`, and returns an estimate of its bits.
    /// `busyness` is the share of the readings that are moves.
    fn search(&mut self, draft: &DraftBlock, grid: &Grid, overlap: u8, busyness: f32) -> f32 {
        let DraftBlock { block, points } = draft;
        // An event of probability p takes log2(1 / p) bits to code. The changes are not known yet, so the share
        // of moves stands in for p. The clamp keeps the price of a change between 1 and about 5.6 bits.
        let change_bits = log2(1.0 / busyness.clamp(0.02, 0.5));
        // The cheapest cost of reaching each of the previous reading's choices, and their number.
        let mut costs = [0.0_f32; MAX_CHOICES];
        let mut choices = 0;
        let mut last_units = None;
        let mut last_lowest = 0;
        self.steps.clear();
        for (index, point) in points.iter().enumerate() {
            const STAY: [u8; MAX_CHOICES] = [0, 1, 2, 3, 4, 5];
            // A repeated value has the same choices, so each path stays on its level at no cost.
            if last_units == Some(point.units) && !point.begins_item {
                self.steps.push(SearchStep { lowest: last_lowest, from: STAY });
                continue;
            }
            // The lattice is a step that divides all differences between the block's values, and a place counts
            // such steps from the minimum. The zone says between which thresholds, or on which, the reading
            // lies. The place alone may not tell, as rounding can put a reading on a threshold.
            let offset = point.units - block.total.min;
            let place = if block.lattice == 1 { offset as u64 } else { offset as u64 / block.lattice as u64 };
            let holding = grid.holding(place, point.zone);
            let lowest = *holding.start();
            let count = (holding.end() - holding.start() + 1).min(MAX_CHOICES as u64) as usize;
            let mut step = SearchStep { lowest, from: [0; MAX_CHOICES] };
            let mut next = [0.0; MAX_CHOICES];
            // Otherwise the costs start from zero: this is the first reading, or it and the previous one have
            // one choice each, so that all paths share the cost so far. Only differences between costs matter
            // here, since `estimate` prices the chosen path afresh.
            if index > 0 && (count > 1 || choices > 1) {
                let change_cost = self.boundary_bits(points, index) + change_bits;
                for (choice, level) in (lowest..).take(count).enumerate() {
                    let (mut cheapest, mut cheapest_from) = (f32::MAX, 0);
                    for (from, cost) in (0..).zip(&costs[..choices]) {
                        let distance = level.abs_diff(last_lowest + u64::from(from));
                        let moving = if distance == 0 { 0.0 } else { change_cost + distance_bits(distance) };
                        if cost + moving < cheapest {
                            (cheapest, cheapest_from) = (cost + moving, from);
                        }
                    }
                    next[choice] = cheapest;
                    step.from[choice] = cheapest_from;
                }
            }
            self.steps.push(step);
            costs = next;
            choices = count;
            last_units = Some(point.units);
            last_lowest = lowest;
        }
        // Follow the back pointers from the last reading's cheapest choice.
        let mut choice =
            (0..choices).min_by(|&left, &right| costs[left].total_cmp(&costs[right])).unwrap_or(0);
        self.path.clear();
        self.path.extend(self.steps.iter().rev().map(|step| {
            let level = step.lowest + choice as u64;
            choice = step.from[choice].into();
            level
        }));
        self.path.reverse();
        self.estimate(points, overlap)
    }

    /// Returns the estimated bits of `path`. Unlike the search, this knows how many changes of level there
    /// are, and so what each costs.
    fn estimate(&self, points: &[Point], overlap: u8) -> f32 {
        let mut changes = 0.0;
        let mut bits = OVERLAP_BITS * f32::from(overlap);
        for (index, pair) in self.path.windows(2).enumerate().filter(|(_, pair)| pair[0] != pair[1]) {
            let distance = bit_length(pair[0].abs_diff(pair[1]).into()) - 1;
            changes += 1.0;
            bits += BOUNDARY_BITS
                + OVERLAP_BITS * f32::from(overlap)
                + DISTANCE_BITS * distance as f32
                + self.boundary_bits(points, index + 1);
        }
        // Add the bits that say, for each pair of successive readings, whether the level changes between them.
        let gaps = (points.len() - 1) as f32;
        let entropy = |count: f32| if count > 0.0 { count * log2(gaps / count) } else { 0.0 };
        bits + entropy(changes) + entropy(gaps - changes)
    }
}

/// Makes an item of each stretch of successive points that `path` puts on one level. A point that is marked
/// `begins_item` starts a new one even on the same level.
fn items_on_grid(draft: &mut DraftBlock, grid: &Grid, path: &[u64]) {
    let DraftBlock { block, points } = draft;
    let value = |place: u64| block.total.min + i128::from(place).wrapping_mul(block.lattice);
    let mut current = None;
    for (point, &level) in points.iter().zip(path) {
        match block.items.last_mut().filter(|_| current == Some(level) && !point.begins_item) {
            Some(item) => item.count += 1,
            None => {
                let (low, high) = grid.band(level);
                block.items.push(Item { count: 1, low: value(low), high: value(high) });
            }
        }
        current = Some(level);
    }
    if block.items.len() == 1 {
        block.overlap = 0;
    }
}

/// Makes each item as long as the tolerance allows. This serves blocks whose range is too wide for a grid.
fn items_off_grid(draft: &mut DraftBlock) {
    let DraftBlock { block, points } = draft;
    let allowance = WidthLimit::new(&block.tolerance, block.exponent, block.rounded);
    for &Point { units, begins_item, .. } in points.iter() {
        let wider = |item: &Item| Item {
            count: item.count + 1,
            low: item.low.min(units),
            high: item.high.max(units),
        };
        match block
            .items
            .last()
            .map(wider)
            .filter(|item| !begins_item && allowance.admits(item.low, item.high))
        {
            Some(item) => *block.items.last_mut().expect("it was just widened") = item,
            None => block.items.push(Item { count: 1, low: units, high: units }),
        }
    }
}
