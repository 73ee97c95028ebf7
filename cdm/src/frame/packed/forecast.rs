//! Where a block's next level is likely to be, by two accounts.
//!
//! One is a heavy-tailed bell around a linear prediction from the series' own past and from how the
//! measures before it moved in the same row. The other is a histogram of the levels so far, which
//! also knows that the lowest and the highest level must each come up.

use super::block::Expected;
use super::numbers::{bits, class};
use super::predictor::key;

const BINS: usize = 32;
/// The weight that the histogram starts with, spread evenly.
const EVEN_WEIGHT: f64 = 6.0;

/// A boundary between levels, with each account's weight below it.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub at: u64,
    below: [f64; 2],
}

/// A least-squares slope through the origin, shrunk while it could be chance.
#[derive(Clone, Copy, Default)]
struct Slope {
    input: f64,
    squares: f64,
    products: f64,
    squared_products: f64,
}

impl Slope {
    fn predict(&self) -> f64 {
        if self.input == 0.0 {
            return 0.0;
        }
        let strength = self.products * self.products;
        self.input * self.products * strength
            / (self.squares * (strength + 2.0 * self.squared_products) + 1e-9)
    }

    fn learn(&mut self, output: f64) {
        let product = self.input * output;
        self.squares += self.input * self.input;
        self.products += product;
        self.squared_products += product * product;
    }
}

pub(super) struct Forecast {
    pub id: u32,
    pub measure: u32,
    pub activity: u32,
    pub overlap: u32,
    /// A class of the number of levels.
    pub size: u32,
    pub level: u64,
    /// The level before this one.
    pub before: u64,
    /// The readings in this level so far, and in the one before.
    pub run: u32,
    pub last_run: u32,
    /// This level is the one from before the last.
    pub returned: bool,
    /// For the decision to leave a level, and for the choice of the next.
    pub trust: [[f32; 2]; 2],
    /// How far the two series before this one have moved since it last did.
    pub pulls: [f32; 2],
    levels: u64,
    left: u32,
    seen: u32,
    /// The share of recent readings that changed level, out of 256.
    changes: u32,
    /// The directions of the last changes, the latest in the lowest bit.
    directions: u32,
    extremes_seen: [bool; 2],
    mean: f64,
    slopes: [Slope; 4],
    predictions: [f64; 4],
    scale: f64,
    centre: f64,
    bins_per_level: f64,
    /// The weight of the readings so far that are below each bin.
    histogram: [f32; BINS + 2],
    aimed: Option<Aim>,
}

/// What is worked out once for each reading.
#[derive(Clone, Copy)]
struct Aim {
    sharpness: f64,
    extreme_weight: f64,
    marks: [Mark; 4],
}

/// The natural logarithm to within 0.005, from the bits of the number.
fn log(number: f64) -> f32 {
    let raw = (number as f32).to_bits();
    let fraction = f32::from_bits((raw & 0x007F_FFFF) | 0x3F80_0000) - 1.0;
    (((raw >> 23) as i32 - 127) as f32 + fraction * (1.346 - 0.346 * fraction)) * std::f32::consts::LN_2
}

impl Forecast {
    pub fn new(levels: u64, readings: u32, overlap: u8, expected: &Expected) -> Self {
        let activity = u32::from(expected.habit.activity);
        let span = levels as f64;
        Self {
            id: key([expected.habit.series, expected.measure, levels as u32]),
            measure: expected.measure,
            activity,
            overlap: overlap.into(),
            size: if levels < 5 { levels.saturating_sub(2) as u32 } else { bits(levels).min(8) },
            level: 0,
            before: u64::MAX,
            run: 0,
            last_run: 0,
            returned: false,
            trust: [[0.0; 2]; 2],
            pulls: [0.0; 2],
            levels,
            left: readings,
            seen: 0,
            changes: [40, 10, 16, 28, 56, 110, 170, 220][activity as usize],
            directions: 0,
            extremes_seen: [false; 2],
            mean: 0.0,
            slopes: [Slope::default(); 4],
            predictions: [0.0; 4],
            scale: span * if activity >= 6 { 0.25 } else { 0.5 / f64::from(readings).sqrt() },
            centre: span / 2.0,
            bins_per_level: (BINS as f64 / span).min(1.0),
            histogram: [0.0; BINS + 2],
            aimed: None,
        }
    }

    pub fn busyness(&self) -> u32 {
        [0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5, 6, 6, 7][(self.changes as usize / 16).min(15)]
    }

    pub fn maturity(&self) -> u32 {
        key([bits(self.seen).min(6) / 2, self.size.min(5)])
    }

    /// Which extremes have yet to come up.
    pub fn unseen(&self) -> u32 {
        u32::from(!self.extremes_seen[0]) + 2 * u32::from(!self.extremes_seen[1])
    }

    /// How many readings are left for each level that has to be crossed to reach the unseen extremes.
    pub fn urgency(&self) -> u32 {
        let down = if self.extremes_seen[0] { 0 } else { self.level };
        let up = if self.extremes_seen[1] { 0 } else { self.levels - 1 - self.level };
        match down + up {
            0 => 0,
            _ if self.left <= self.unseen().count_ones() => 1,
            distance => {
                2 + bits(self.left).saturating_sub(bits(distance >> self.overlap.min(1)).min(4)).min(7)
            }
        }
    }

    pub fn edge(&self) -> u32 {
        u32::from(self.level == 0) + 2 * u32::from(self.level == self.levels - 1)
    }

    /// The way and size of the last change, from 0 to 6, with 3 for none.
    pub fn last_move(&self) -> u32 {
        if self.before == u64::MAX {
            return 3;
        }
        let size = bits(self.level.abs_diff(self.before)) as i32;
        class(if self.level > self.before { size } else { -size }, 3)
    }

    pub fn trend(&self) -> u32 {
        self.directions & 0x3F
    }

    /// Whether the next level up or down is likely enough to be asked about by itself.
    pub fn is_narrow(&self) -> bool {
        self.scale < 2.5
    }

    /// Whether the levels between two marks are about equally likely.
    pub fn is_flat(&self, low: &Mark, high: &Mark) -> bool {
        let (from, to) = (low.at as i64 as f64, high.at as i64 as f64);
        let distance = (from - self.centre).max(self.centre - to).max(0.0);
        let holds_unseen =
            (low.at == 0 && !self.extremes_seen[0]) || (high.at == self.levels && !self.extremes_seen[1]);
        !holds_unseen && self.levels > 16 && 2.5 * ((high.at - low.at) as i64 as f64) < self.scale + distance
    }

    /// Takes in how the series before this one moved in the next row. Older moves fade.
    pub fn pull(&mut self, moves: [f32; 2]) {
        for (pull, moved) in self.pulls.iter_mut().zip(moves) {
            *pull = moved + if pull.abs() > 0.2 { 0.85 * *pull } else { 0.0 };
        }
    }

    /// The size of the nearer series' pull, as a context.
    pub fn pull_size(&self) -> u32 {
        bits((2.0 * self.pulls[0].abs()) as u32).min(5)
    }

    /// Works out the forecast for the next reading, unless that is done.
    pub fn aim(&mut self) {
        if self.aimed.is_some() {
            return;
        }
        let mut width = self.levels as i64 as f64;
        if self.seen > 0 {
            let level = self.level as i64 as f64;
            let last = if self.run == 1 && self.before != u64::MAX {
                level - self.before as i64 as f64
            } else {
                0.0
            };
            let inputs = [self.mean - level, last, self.pulls[0].into(), self.pulls[1].into()];
            let mut centre = level + 0.5;
            for ((slope, prediction), input) in self.slopes.iter_mut().zip(&mut self.predictions).zip(inputs)
            {
                slope.input = input;
                *prediction = slope.predict();
                centre += *prediction;
            }
            self.centre = centre.clamp(0.5, width - 0.5);
            width = 1.2 * self.scale + 0.3;
        }
        let spare = f64::from(self.left.saturating_sub(self.unseen().count_ones())) + 0.02;
        let extreme_weight = if self.unseen() == 0 {
            0.0
        } else {
            (f64::from(self.histogram[BINS + 1]) + EVEN_WEIGHT) / spare
        };
        let mut aim = Aim { sharpness: 1.0 / width, extreme_weight, marks: [Mark::default(); 4] };
        for (index, at) in [0, self.level, self.level + 1, self.levels].into_iter().enumerate() {
            aim.marks[index] = self.mark_for(&aim, at);
        }
        self.aimed = Some(aim);
    }

    fn current(&self) -> &Aim {
        self.aimed.as_ref().expect("a forecast is aimed before it is read")
    }

    pub fn mark(&self, at: u64) -> Mark {
        self.mark_for(self.current(), at)
    }

    #[inline]
    fn mark_for(&self, aim: &Aim, at: u64) -> Mark {
        let place = at as i64 as f64;
        // Student's t with two degrees of freedom has a closed form.
        let deviation = (place - self.centre) * aim.sharpness;
        let bell = deviation / (1.0 + deviation * deviation).sqrt();
        let bin = place * self.bins_per_level;
        let whole = (bin as i32 as usize).min(BINS);
        let (under, over) = (f64::from(self.histogram[whole]), f64::from(self.histogram[whole + 1]));
        let extremes = u8::from(at > 0 && !self.extremes_seen[0])
            + u8::from(at == self.levels && !self.extremes_seen[1]);
        let even = bin * EVEN_WEIGHT / self.levels.min(BINS as u64) as i32 as f64;
        let counted = under
            + (over - under) * (bin - whole as i32 as f64)
            + even
            + f64::from(extremes) * aim.extreme_weight;
        Mark { at, below: [bell, counted] }
    }

    /// The marks around all levels.
    pub fn ends(&self) -> [Mark; 2] {
        [self.current().marks[0], self.current().marks[3]]
    }

    /// The marks around the present level.
    pub fn sides(&self) -> [Mark; 2] {
        [self.current().marks[1], self.current().marks[2]]
    }

    /// Each account's log odds of one span of levels against another.
    #[inline]
    pub fn odds(yes: (&Mark, &Mark), no: (&Mark, &Mark)) -> [f32; 2] {
        let weight = |(low, high): (&Mark, &Mark), account: usize| {
            (high.below[account] - low.below[account]).abs() + 1e-12
        };
        let odds = |account| log(weight(yes, account) / weight(no, account)).clamp(-8.0, 8.0);
        [odds(0), odds(1)]
    }

    /// Each account's log odds of leaving the present level.
    pub fn leaving(&self) -> [f32; 2] {
        let [bottom, below, above, top] = self.current().marks;
        let others = Mark {
            at: 0,
            below: [0, 1].map(|account| top.below[account] - above.below[account] + below.below[account]),
        };
        Self::odds((&bottom, &others), (&below, &above))
    }

    /// Takes in a reading's level, and says by how many levels it moved.
    pub fn advance(&mut self, level: u64) -> f32 {
        let place = level as i64 as f64;
        let moved = if self.seen == 0 { 0.0 } else { place - self.level as i64 as f64 };
        if self.aimed.take().is_some() {
            if self.seen > 0 {
                let mut unexplained = moved;
                for (slope, prediction) in self.slopes.iter_mut().zip(self.predictions) {
                    slope.learn(unexplained);
                    unexplained -= prediction;
                }
                let rate = (1.0 / f64::from(self.seen + 2)).max(0.2);
                self.scale += ((place + 0.5 - self.centre).abs() - self.scale) * rate;
            }
            self.mean += (place - self.mean) * (1.0 / f64::from(self.seen + 1)).max(0.1);
            let bin = (((place + 0.5) * self.bins_per_level) as i32).min(BINS as i32 - 1);
            for (index, below) in (0..).zip(&mut self.histogram) {
                *below += if index > bin { 1.0 } else { 0.0 };
            }
        }
        let changed = self.seen > 0 && level != self.level;
        self.changes = self.changes - self.changes.div_ceil(8) + 32 * u32::from(changed);
        if changed {
            self.directions = (self.directions << 2) | (1 + u32::from(level > self.level));
            self.pulls = [0.0; 2];
            self.returned = level == self.before;
            (self.before, self.last_run, self.run) = (self.level, self.run, 0);
        }
        self.extremes_seen[0] |= level == 0;
        self.extremes_seen[1] |= level == self.levels - 1;
        (self.level, self.run, self.seen, self.left) = (level, self.run + 1, self.seen + 1, self.left - 1);
        moved as f32
    }
}
