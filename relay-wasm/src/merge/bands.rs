//! Splits blocks into items for `detail = "bounded"`, aiming at the fewest bits in a packed frame.
//!
//! A block's grid covers its range of values with bands as wide as the tolerance allows. A band's number is
//! its level, and an item is a run of readings in one band. Where bands overlap, a reading fits several,
//! and a shortest-path search (Viterbi's) chooses among them. The frame must carry the times of the rows on
//! both sides of a boundary between items. The search counts that cost, so a device's series tend to
//! share their boundaries.

use weir_cdm::frame::{Grid, Item, WidthLimit, bit_length};
use weir_cdm::policy::Tolerance;

use super::{Cadence, DraftBlock, Point};

/// The most bands considered for one reading.
const MAX_CHOICES: usize = 6;
// Rough costs in a packed frame. Halving or doubling one moves a frame's size by about 0.1%.
/// For each boundary between items.
const BOUNDARY_BITS: f32 = 0.4;
/// For each doubling of the distance between two levels.
const DISTANCE_BITS: f32 = 1.5;
/// For each degree of overlap, once for the block and once for each change.
const OVERLAP_BITS: f32 = 0.6;
/// The share of a row's time that a boundary is charged for, since a later series may need the same time.
const STAMP_SHARE: f32 = 0.6;

/// Returns how often a reading does not fit into one band of the greatest width with the readings since
/// the last such move. This measures how active a series is, whichever items are chosen.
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

/// Chooses the items of one group after another, and reuses its buffers.
#[derive(Default)]
pub(super) struct BandPlanner {
    /// For each row, whether an earlier block already needs its time to be sent.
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
fn log2(number: f32) -> f32 {
    number.to_bits() as f32 / (1 << 23) as f32 - 127.0
}

impl BandPlanner {
    /// Gives items to all the blocks of a group that has `rows` rows.
    pub fn make_items(&mut self, drafts: &mut [DraftBlock], rows: usize, cadence: &Cadence) {
        self.stamped.clear();
        self.stamped.resize(rows, false);
        self.stamp_bits = cadence.stamp_bits();
        // The most active series go first. They need the most times, which the others can then use for free.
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
        let mut grid = Grid::new(&draft.block, 0, false)?;
        self.best_path.clear();
        if grid.levels() == 1 {
            self.best_path.resize(draft.points.len(), 0);
            return Some(grid);
        }
        let busyness = moves as f32 / draft.points.len() as f32;
        let overlaps: &[u8] = match busyness {
            _ if busyness > 0.3 => &[0],
            _ if busyness > 0.15 => &[0, 1],
            _ => &[0, 1, 2],
        };
        let mut best_bits = self.search(draft, &grid, 0, busyness);
        let mut levels = grid.levels();
        std::mem::swap(&mut self.path, &mut self.best_path);
        for &overlap in &overlaps[1..] {
            let denser = Grid::new(&draft.block, overlap, false)?;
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

    /// Returns the bits of the times that a boundary before `points[index]` would add to the frame.
    fn boundary_bits(&self, points: &[Point], index: usize) -> f32 {
        let missing = |point: &Point| if self.stamped[point.row as usize] { 0.0 } else { 1.0 };
        (missing(&points[index - 1]) + missing(&points[index]))
            * (self.stamp_bits * STAMP_SHARE + BOUNDARY_BITS)
    }

    /// Leaves the cheapest path through `grid` in `path`, and returns an estimate of its bits.
    /// `busyness` is the share of the readings that are moves.
    fn search(&mut self, draft: &DraftBlock, grid: &Grid, overlap: u8, busyness: f32) -> f32 {
        let DraftBlock { block, points } = draft;
        let change_bits = log2(1.0 / busyness.clamp(0.02, 0.5));
        // The cheapest cost of reaching each of the previous reading's choices, and their number.
        let mut costs = [0.0_f32; MAX_CHOICES];
        let mut choices = 0;
        let mut last_units = None;
        let mut last_lowest = 0;
        self.steps.clear();
        for (index, point) in points.iter().enumerate() {
            const STAY: [u8; MAX_CHOICES] = [0, 1, 2, 3, 4, 5];
            if last_units == Some(point.units) && !point.begins_item {
                self.steps.push(SearchStep { lowest: last_lowest, from: STAY });
                continue;
            }
            let offset = point.units - block.total.min;
            let place = if block.lattice == 1 { offset as u64 } else { offset as u64 / block.lattice as u64 };
            let holding = grid.holding(place, point.zone);
            let lowest = *holding.start();
            let count = (holding.end() - holding.start() + 1).min(MAX_CHOICES as u64) as usize;
            let mut step = SearchStep { lowest, from: [0; MAX_CHOICES] };
            let mut next = [0.0; MAX_CHOICES];
            if index > 0 && (count > 1 || choices > 1) {
                let change_cost = self.boundary_bits(points, index) + change_bits;
                for (choice, level) in (lowest..).take(count).enumerate() {
                    next[choice] = f32::MAX;
                    for (from, last_level) in (last_lowest..).take(choices).enumerate() {
                        let distance = level.abs_diff(last_level);
                        let moving = if distance == 0 {
                            0.0
                        } else {
                            change_cost + DISTANCE_BITS * log2(distance as i64 as f32)
                        };
                        if costs[from] + moving < next[choice] {
                            next[choice] = costs[from] + moving;
                            step.from[choice] = from as u8;
                        }
                    }
                }
            }
            self.steps.push(step);
            costs = next;
            choices = count;
            last_units = Some(point.units);
            last_lowest = lowest;
        }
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
        let gaps = (points.len() - 1) as f32;
        let entropy = |count: f32| if count > 0.0 { count * log2(gaps / count) } else { 0.0 };
        bits + entropy(changes) + entropy(gaps - changes)
    }
}

/// Makes an item of each run of points that `path` puts on one level.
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
