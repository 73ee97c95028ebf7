//! Bounded items: the path through a grid's bands that is likely to take the fewest bits.
//!
//! Where bands overlap, a reading fits several, and a shortest-path search (Viterbi's) chooses. It
//! counts the times that a cut would add to the frame, so a device's series tend to share their cuts.

use weir_cdm::frame::{Allowance, Grid, Item, bit_length};
use weir_cdm::policy::Tolerance;

use super::{Cadence, Draft, Point};

/// The most bands considered for one reading.
const CHOICES: usize = 6;
// Rough costs in a packed frame. Halving or doubling one moves a frame's size by about 0.1%.
const CUT_BITS: f32 = 0.4;
/// For each doubling of the distance between two levels.
const DISTANCE_BITS: f32 = 1.5;
/// For each degree of overlap, once for the block and once for each change.
const OVERLAP_BITS: f32 = 0.6;
/// A later series may need the same time, so a cut is not charged all of it.
const STAMP_SHARE: f32 = 0.6;

/// How often the readings leave the widest band that holds those before.
pub(super) fn count_moves(draft: &Draft, tolerance: &Tolerance) -> u32 {
    let block = &draft.block;
    let width =
        Allowance::new(tolerance, block.exponent, block.rounded).width(block.total.min, block.total.max);
    let (mut low, mut high, mut moves) = (draft.points[0].units, draft.points[0].units, 0);
    for &Point { units, .. } in &draft.points {
        (low, high) = (low.min(units), high.max(units));
        if high - low > width {
            (low, high, moves) = (units, units, moves + 1);
        }
    }
    moves
}

/// The bands that hold one reading, and from which of the reading before each is best reached.
#[derive(Clone, Copy)]
struct Step {
    lowest: u64,
    from: [u8; CHOICES],
}

#[derive(Default)]
pub(super) struct Planner {
    /// The rows whose times are sent anyway.
    stamped: Vec<bool>,
    stamp_bits: f32,
    steps: Vec<Step>,
    path: Vec<u64>,
    best_path: Vec<u64>,
}

/// The base 2 logarithm of a number from 1 up, to within 0.1.
fn log2(number: f32) -> f32 {
    number.to_bits() as f32 / (1 << 23) as f32 - 127.0
}

impl Planner {
    pub fn cut(&mut self, drafts: &mut [Draft], rows: usize, cadence: &Cadence) {
        self.stamped.clear();
        self.stamped.resize(rows, false);
        self.stamp_bits = cadence.stamp_bits();
        // The busiest series need most times, which the others then have for nothing.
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

    /// Sets the block's overlap, and leaves each reading's level in `best_path`.
    fn choose_grid(&mut self, draft: &mut Draft, moves: u32) -> Option<Grid> {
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
        let (mut least, mut levels) = (self.search(draft, &grid, 0, busyness), grid.levels());
        std::mem::swap(&mut self.path, &mut self.best_path);
        for &overlap in &overlaps[1..] {
            let denser = Grid::new(&draft.block, overlap, false)?;
            if std::mem::replace(&mut levels, denser.levels()) == levels {
                continue;
            }
            let bits = self.search(draft, &denser, overlap, busyness);
            if bits < least {
                (least, grid, draft.block.overlap) = (bits, denser, overlap);
                std::mem::swap(&mut self.path, &mut self.best_path);
            }
        }
        Some(grid)
    }

    /// The bits of the times that a cut before this point would add.
    fn cut_bits(&self, points: &[Point], index: usize) -> f32 {
        let missing = |point: &Point| f32::from(u8::from(!self.stamped[point.row as usize]));
        (missing(&points[index - 1]) + missing(&points[index])) * (self.stamp_bits * STAMP_SHARE + CUT_BITS)
    }

    /// Leaves the cheapest path in `path`, and gives an estimate of its bits.
    fn search(&mut self, draft: &Draft, grid: &Grid, overlap: u8, busyness: f32) -> f32 {
        let Draft { block, points } = draft;
        let change_bits = log2(1.0 / busyness.clamp(0.02, 0.5));
        let (mut costs, mut choices) = ([0.0_f32; CHOICES], 0);
        let mut previous = (None, 0);
        self.steps.clear();
        for (index, point) in points.iter().enumerate() {
            const STAY: [u8; CHOICES] = [0, 1, 2, 3, 4, 5];
            let (last_point, last_lowest) = previous;
            if last_point == Some(point.units) && !point.apart {
                self.steps.push(Step { lowest: last_lowest, from: STAY });
                continue;
            }
            let offset = point.units - block.total.min;
            let place = if block.lattice == 1 { offset as u64 } else { offset as u64 / block.lattice as u64 };
            let holding = grid.holding(place, point.zone);
            let (lowest, count) =
                (*holding.start(), (holding.end() - holding.start() + 1).min(CHOICES as u64) as usize);
            let (mut step, mut next) = (Step { lowest, from: [0; CHOICES] }, [0.0; CHOICES]);
            if index > 0 && (count > 1 || choices > 1) {
                let cut = self.cut_bits(points, index) + change_bits;
                for (choice, level) in (lowest..).take(count).enumerate() {
                    next[choice] = f32::MAX;
                    for (from, last_level) in (last_lowest..).take(choices).enumerate() {
                        let distance = level.abs_diff(last_level);
                        let moving = if distance == 0 {
                            0.0
                        } else {
                            cut + DISTANCE_BITS * log2(distance as i64 as f32)
                        };
                        if costs[from] + moving < next[choice] {
                            (next[choice], step.from[choice]) = (costs[from] + moving, from as u8);
                        }
                    }
                }
            }
            self.steps.push(step);
            (costs, choices, previous) = (next, count, (Some(point.units), lowest));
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

    /// Unlike the search, this knows how many changes there are, and so what each costs.
    fn estimate(&self, points: &[Point], overlap: u8) -> f32 {
        let (mut changes, mut bits) = (0.0, OVERLAP_BITS * f32::from(overlap));
        for (index, pair) in self.path.windows(2).enumerate().filter(|(_, pair)| pair[0] != pair[1]) {
            let distance = bit_length(pair[0].abs_diff(pair[1]).into()) - 1;
            changes += 1.0;
            bits += CUT_BITS
                + OVERLAP_BITS * f32::from(overlap)
                + DISTANCE_BITS * distance as f32
                + self.cut_bits(points, index + 1);
        }
        let gaps = (points.len() - 1) as f32;
        let entropy = |count: f32| if count > 0.0 { count * log2(gaps / count) } else { 0.0 };
        bits + entropy(changes) + entropy(gaps - changes)
    }
}

fn items_on_grid(draft: &mut Draft, grid: &Grid, path: &[u64]) {
    let Draft { block, points } = draft;
    let value = |place: u64| block.total.min + i128::from(place).wrapping_mul(block.lattice);
    let mut current = None;
    for (point, &level) in points.iter().zip(path) {
        match block.items.last_mut().filter(|_| current == Some(level) && !point.apart) {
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

/// For extremes too far apart to number the bands between: each item is as long as it can be.
fn items_off_grid(draft: &mut Draft) {
    let Draft { block, points } = draft;
    let allowance = Allowance::new(&block.tolerance, block.exponent, block.rounded);
    for &Point { units, apart, .. } in points.iter() {
        let wider = |item: &Item| Item {
            count: item.count + 1,
            low: item.low.min(units),
            high: item.high.max(units),
        };
        match block.items.last().map(wider).filter(|item| !apart && allowance.admits(item.low, item.high)) {
            Some(item) => *block.items.last_mut().expect("it was just widened") = item,
            None => block.items.push(Item { count: 1, low: units, high: units }),
        }
    }
}
