//! Predicts the *level* of the next reading in a *block*, which is one series (one measure of one device) in
//! one period. The block's range is covered by bands as wide as its tolerance allows, and a reading is sent
//! only as its band's number, the level.
//!
//! There are two models, whose log odds the coder mixes. The first is a Student's t distribution around a
//! linear prediction, from the series' own past and from how its *neighbours*, the two series coded before it,
//! moved at the same time. The second is a histogram of the levels so far, which also knows that the lowest and
//! the highest level must each occur.

use super::history::LevelWeights;
use super::numbers::{bits, bucket};
use super::predictor::hash;
use super::state::{BlockPrediction, Past};
use super::statistics::{log, rate};

/// The most bins that the histogram spreads the levels over.
const BINS: usize = 32;
/// The weight that the histogram starts with, spread evenly.
const UNIFORM_WEIGHT: f64 = 6.0;

/// A boundary between levels, with the unnormalised cumulative distribution of each model there.
#[derive(Clone, Copy, Default)]
pub(super) struct CdfPoint {
    /// The first level above the boundary.
    pub at: u64,
    /// The weight below the boundary, by the t distribution and by the histogram.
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

/// The state of both models over one block. Most of its methods return contexts for the coder.
pub(super) struct LevelPredictor {
    /// A hash of the series and the number of levels, as a context.
    pub id: u32,
    pub measure: u32,
    /// The series hint's activity, from 0 to 7.
    pub activity: u32,
    pub overlap: u32,
    /// The number of levels, bucketed.
    pub size: u32,
    /// The current level.
    pub level: u64,
    /// The level before the current one, or `u64::MAX` if there has been none.
    pub before: u64,
    /// The number of readings in the current level so far.
    pub run: u32,
    /// The number of readings in the level before.
    pub last_run: u32,
    /// Whether the last change went back to the level that the change before it had left.
    pub returned: bool,
    /// The mixer's weights for the two models: for leaving a level, for choosing the next, and for choosing the
    /// first after an earlier block.
    pub mixer_weights: [[f32; 2]; 3],
    /// Whether the predictor goes on from the series' earlier blocks in a chain.
    pub is_resumed: bool,
    /// How far the two series before this one have moved since this one last did, with decay.
    pub neighbour_moves: [f32; 2],
    levels: u64,
    /// The number of readings still to come.
    left: u32,
    seen: u32,
    /// The share of recent readings that changed level, out of 256.
    changes: u32,
    /// The directions of the last changes, two bits each and the latest lowest: 1 for down, 2 for up.
    directions: u32,
    /// Whether the lowest and the highest level have occurred.
    extremes_seen: [bool; 2],
    /// A moving average of the level.
    mean: f64,
    /// Regressions of the next move on the distance to `mean`, the last move and the neighbours' moves.
    slopes: [Slope; 4],
    predictions: [f64; 4],
    /// A moving average of the prediction's absolute error, in levels.
    scale: f64,
    /// The predicted level, which is the centre of the t distribution.
    centre: f64,
    bins_per_level: f64,
    /// The weight of the readings so far that are below each bin.
    histogram: [f32; BINS + 2],
    /// `None` until [`LevelPredictor::prepare`] is called for the next reading.
    distribution: Option<Distribution>,
}

/// The parameters of both models for one reading.
#[derive(Clone, Copy)]
struct Distribution {
    /// One over the width of the t distribution.
    sharpness: f64,
    /// The weight that the histogram adds for each extreme that has yet to occur.
    extreme_weight: f64,
    /// The points at the bottom, below and above the current level, and at the top.
    points: [CdfPoint; 4],
}

impl LevelPredictor {
    pub fn new(levels: u64, readings: u32, overlap: u8, expected: &BlockPrediction) -> Self {
        let activity = u32::from(expected.hint.activity);
        let span = levels as f64;
        Self {
            id: hash([expected.hint.series, expected.measure, levels as u32]),
            measure: expected.measure,
            activity,
            overlap: overlap.into(),
            size: if levels < 5 { levels.saturating_sub(2) as u32 } else { bits(levels).min(8) },
            level: 0,
            before: u64::MAX,
            run: 0,
            last_run: 0,
            returned: false,
            mixer_weights: [[0.0; 2]; 3],
            is_resumed: false,
            neighbour_moves: [0.0; 2],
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
            distribution: None,
        }
    }

    /// Goes on from a series' past. The levels cover the plain numbers from `low` to `high`.
    pub fn resume(&mut self, past: &Past, [low, high]: [f64; 2]) {
        const FADING: f64 = 0.9;
        let LevelWeights { mixer, slopes } = past.measure.levels;
        self.mixer_weights = mixer;
        for (slope, sums) in self.slopes.iter_mut().zip(slopes) {
            [slope.squares, slope.products, slope.squared_products] = sums.map(|sum| sum * FADING);
            slope.squared_products *= FADING;
        }
        let span = self.levels as f64;
        let levels_per_one = span / (high - low);
        if past.series.blocks > 0 {
            self.is_resumed = true;
            self.centre = ((past.series.last - low) * levels_per_one).max(0.5).min(span - 0.5);
        }
        if let Some(changes) = past.series.changes {
            self.changes = self.changes.midpoint(changes.into());
            let own = (past.series.reading_error * levels_per_one).min(span / 2.0);
            self.scale += (own - self.scale) * 0.7;
        }
    }

    /// Keeps what was learned for the series' next block.
    pub fn suspend(&self, past: &mut Past, [low, high]: [f64; 2]) {
        let slopes = self.slopes.map(|slope| [slope.squares, slope.products, slope.squared_products]);
        past.measure.levels = LevelWeights { mixer: self.mixer_weights, slopes };
        past.series.changes = Some(self.changes.min(255) as u8);
        past.series.reading_error = self.scale * (high - low) / self.levels as f64;
    }

    /// Returns how often the level has changed lately, from 0 to 7.
    pub fn change_rate(&self) -> u32 {
        [0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5, 6, 6, 7][(self.changes as usize / 16).min(15)]
    }

    /// Returns a context for how much the models have seen, and over how many levels.
    pub fn history_context(&self) -> u32 {
        hash([bits(self.seen).min(6) / 2, self.size.min(5)])
    }

    /// Returns the extremes that have yet to occur: bit 0 for the lowest level, and bit 1 for the
    /// highest.
    pub fn unseen_extremes(&self) -> u32 {
        u32::from(!self.extremes_seen[0]) + 2 * u32::from(!self.extremes_seen[1])
    }

    /// Returns, bucketed, how many readings are left for each level that must be crossed to reach the
    /// unseen extremes. It is 0 if there is none to cross.
    pub fn readings_per_distance(&self) -> u32 {
        let down = if self.extremes_seen[0] { 0 } else { self.level };
        let up = if self.extremes_seen[1] { 0 } else { self.levels - 1 - self.level };
        match down + up {
            0 => 0,
            _ if self.left <= self.unseen_extremes().count_ones() => 1,
            distance => {
                2 + bits(self.left).saturating_sub(bits(distance >> self.overlap.min(1)).min(4)).min(7)
            }
        }
    }

    /// Returns bit 0 if the current level is the lowest, and bit 1 if it is the highest.
    pub fn edge(&self) -> u32 {
        u32::from(self.level == 0) + 2 * u32::from(self.level == self.levels - 1)
    }

    /// Returns the direction and size of the last change, from 0 to 6, with 3 for none.
    pub fn last_move(&self) -> u32 {
        if self.before == u64::MAX {
            return 3;
        }
        let size = bits(self.level.abs_diff(self.before)) as i32;
        bucket(if self.level > self.before { size } else { -size }, 3)
    }

    /// Returns the directions of the last three changes.
    pub fn trend(&self) -> u32 {
        self.directions & 0x3F
    }

    /// Returns whether the nearest levels are likely enough to be coded one by one.
    pub fn is_narrow(&self) -> bool {
        self.scale < 2.5
    }

    /// Returns whether the levels between two points are about equally likely.
    pub fn is_flat(&self, low: &CdfPoint, high: &CdfPoint) -> bool {
        let from = low.at as i64 as f64;
        let to = high.at as i64 as f64;
        let distance = (from - self.centre).max(self.centre - to).max(0.0);
        let holds_unseen =
            (low.at == 0 && !self.extremes_seen[0]) || (high.at == self.levels && !self.extremes_seen[1]);
        !holds_unseen && self.levels > 16 && 2.5 * ((high.at - low.at) as i64 as f64) < self.scale + distance
    }

    /// Adds how the two series before this one moved in the next row. Older moves decay.
    pub fn add_neighbour_moves(&mut self, moves: [f32; 2]) {
        for (moved_so_far, moved) in self.neighbour_moves.iter_mut().zip(moves) {
            *moved_so_far = moved + if moved_so_far.abs() > 0.2 { 0.85 * *moved_so_far } else { 0.0 };
        }
    }

    /// Returns the bucketed size of the nearer neighbour's move.
    pub fn neighbour_move_size(&self) -> u32 {
        bits((2.0 * self.neighbour_moves[0].abs()) as u32).min(5)
    }

    /// Computes the distribution for the next reading, unless that has been done.
    pub fn prepare(&mut self) {
        if self.distribution.is_some() {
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
            let inputs =
                [self.mean - level, last, self.neighbour_moves[0].into(), self.neighbour_moves[1].into()];
            let mut centre = level + 0.5;
            for ((slope, prediction), input) in self.slopes.iter_mut().zip(&mut self.predictions).zip(inputs)
            {
                slope.input = input;
                *prediction = slope.predict();
                centre += *prediction;
            }
            self.centre = centre.clamp(0.5, width - 0.5);
            width = 1.2 * self.scale + 0.3;
        } else if self.is_resumed {
            width = 1.2 * self.scale + 0.5;
        }
        let spare = f64::from(self.left.saturating_sub(self.unseen_extremes().count_ones())) + 0.02;
        let extreme_weight = if self.unseen_extremes() == 0 {
            0.0
        } else {
            (f64::from(self.histogram[BINS + 1]) + UNIFORM_WEIGHT) / spare
        };
        let mut distribution =
            Distribution { sharpness: 1.0 / width, extreme_weight, points: [CdfPoint::default(); 4] };
        for (index, at) in [0, self.level, self.level + 1, self.levels].into_iter().enumerate() {
            distribution.points[index] = self.point_in(&distribution, at);
        }
        self.distribution = Some(distribution);
    }

    fn current(&self) -> &Distribution {
        self.distribution.as_ref().expect("the distribution is prepared before it is read")
    }

    /// Returns the point just below level `at`. Panics unless [`LevelPredictor::prepare`] was called.
    pub fn point(&self, at: u64) -> CdfPoint {
        self.point_in(self.current(), at)
    }

    #[inline]
    fn point_in(&self, distribution: &Distribution, at: u64) -> CdfPoint {
        let place = at as i64 as f64;
        // Student's t with two degrees of freedom has a closed form.
        let deviation = (place - self.centre) * distribution.sharpness;
        let student_t = deviation / (1.0 + deviation * deviation).sqrt();
        let bin = place * self.bins_per_level;
        let whole = (bin as i32 as usize).min(BINS);
        let under = f64::from(self.histogram[whole]);
        let over = f64::from(self.histogram[whole + 1]);
        let extremes = u8::from(at > 0 && !self.extremes_seen[0])
            + u8::from(at == self.levels && !self.extremes_seen[1]);
        let even = bin * UNIFORM_WEIGHT / self.levels.min(BINS as u64) as i32 as f64;
        let counted = under
            + (over - under) * (bin - whole as i32 as f64)
            + even
            + f64::from(extremes) * distribution.extreme_weight;
        CdfPoint { at, below: [student_t, counted] }
    }

    /// Returns the points below and above all levels.
    pub fn ends(&self) -> [CdfPoint; 2] {
        [self.current().points[0], self.current().points[3]]
    }

    /// Returns the boundaries just below and just above the current level.
    pub fn sides(&self) -> [CdfPoint; 2] {
        [self.current().points[1], self.current().points[2]]
    }

    /// Returns each model's log odds of the range of levels `yes` against the range `no`.
    #[inline]
    pub fn log_odds(yes: (&CdfPoint, &CdfPoint), no: (&CdfPoint, &CdfPoint)) -> [f32; 2] {
        let weight = |(low, high): (&CdfPoint, &CdfPoint), model: usize| {
            (high.below[model] - low.below[model]).abs() + 1e-12
        };
        let log_odds = |model| log(weight(yes, model) / weight(no, model)).clamp(-8.0, 8.0);
        [log_odds(0), log_odds(1)]
    }

    /// Returns each model's log odds of leaving the current level.
    pub fn log_odds_of_leaving(&self) -> [f32; 2] {
        let [bottom, below, above, top] = self.current().points;
        let others = CdfPoint {
            at: 0,
            below: [0, 1].map(|model| top.below[model] - above.below[model] + below.below[model]),
        };
        Self::log_odds((&bottom, &others), (&below, &above))
    }

    /// Updates the models with a reading's level, and returns by how many levels it moved.
    pub fn advance(&mut self, level: u64) -> f32 {
        let place = level as i64 as f64;
        let moved = if self.seen == 0 { 0.0 } else { place - self.level as i64 as f64 };
        if self.distribution.take().is_some() {
            if self.seen > 0 {
                let mut unexplained = moved;
                for (slope, prediction) in self.slopes.iter_mut().zip(self.predictions) {
                    slope.learn(unexplained);
                    unexplained -= prediction;
                }
                let rate = if self.is_resumed { rate(self.seen + 2, 0.15) } else { rate(self.seen + 1, 0.2) };
                self.scale += ((place + 0.5 - self.centre).abs() - self.scale) * rate;
            }
            self.mean += (place - self.mean) * (1.0 / f64::from(self.seen + 1)).max(0.1);
            let bin = (((place + 0.5) * self.bins_per_level) as i32).min(BINS as i32 - 1);
            for (index, below) in (0..).zip(&mut self.histogram) {
                *below += if index > bin { 1.0 } else { 0.0 };
            }
        }
        let changed = self.seen > 0 && level != self.level;
        self.changes -= self.changes.div_ceil(8);
        if changed {
            self.changes += 32;
            let direction = if level > self.level { 2 } else { 1 };
            self.directions = (self.directions << 2) | direction;
            self.neighbour_moves = [0.0; 2];
            self.returned = level == self.before;
            self.before = self.level;
            self.last_run = self.run;
            self.run = 0;
        }
        self.extremes_seen[0] |= level == 0;
        self.extremes_seen[1] |= level == self.levels - 1;
        self.level = level;
        self.run += 1;
        self.seen += 1;
        self.left -= 1;
        moved as f32
    }
}
