//! The running statistics from which a chain forecasts numbers.
//!
//! They only predict, and must be safe whatever they hold, since a saved chain may hold anything. They use only
//! arithmetic that IEEE 754 defines to the bit.

use serde::{Deserialize, Serialize};

use crate::decimal::power_of_ten;

/// The share of its weight that a sample keeps with each later one.
const FADING: f32 = 0.997;

/// Returns the natural logarithm to within 0.005, from the bits of the number.
pub(super) fn log(number: f64) -> f32 {
    let raw = (number as f32).to_bits();
    let fraction = f32::from_bits((raw & 0x007F_FFFF) | 0x3F80_0000) - 1.0;
    (((raw >> 23) as i32 - 127) as f32 + fraction * (1.346 - 0.346 * fraction)) * std::f32::consts::LN_2
}

/// Returns the rate at which an average moves toward a new value after `count` others. It gives their plain mean
/// at first, and later never falls below `least`.
pub(super) fn rate(count: impl Into<f64>, least: f64) -> f64 {
    (1.0 / (count.into() + 1.0)).max(least)
}

/// A block's unit, which converts between its integers and plain numbers that any block can use.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    power: f64,
    is_fraction: bool,
}

impl Unit {
    /// Returns the unit `10^exponent`. A far-off exponent is clamped, so that no number overflows.
    pub fn new(exponent: i32) -> Self {
        let power = power_of_ten(exponent.unsigned_abs().min(38)).expect("an i128 has 39 digits");
        Self { power: to_float(power), is_fraction: exponent < 0 }
    }

    /// Returns the number that so many units make. Dividing gives one decimal the same number in any unit.
    pub fn number(self, units: f64) -> f64 {
        if self.is_fraction { units / self.power } else { units * self.power }
    }

    /// Returns how many units make a number.
    pub fn units(self, number: f64) -> f64 {
        if self.is_fraction { number * self.power } else { number / self.power }
    }
}

/// Returns `integer as f64`, which is slow unless it is known to fit 64 bits.
#[inline]
pub(super) fn to_float(integer: i128) -> f64 {
    i64::try_from(integer).map_or_else(|_| integer as f64, |small| small as f64)
}

/// What one model expects of a number: Student's t distribution with two degrees of freedom.
#[derive(Clone, Copy, Default)]
pub(super) struct Forecast {
    pub centre: f64,
    /// The usual distance from the centre.
    pub scale: f64,
}

/// The number of inputs of a [`Regression`].
pub(super) const INPUTS: usize = 10;

/// A linear regression with a ridge penalty, in which old samples fade.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Regression {
    /// The sums of the products of two inputs.
    covariances: [[f32; INPUTS]; INPUTS],
    /// The sums of each input times the target.
    correlations: [f32; INPUTS],
    weights: [f32; INPUTS],
}

impl Regression {
    pub fn predict(&self, inputs: &[f64; INPUTS]) -> f64 {
        inputs.iter().zip(self.weights).map(|(input, weight)| input * f64::from(weight)).sum()
    }

    /// Adds a sample whose usual error is `scale`, and improves the weights by one Gauss-Seidel sweep.
    pub fn learn(&mut self, inputs: &[f64; INPUTS], target: f64, scale: f64) {
        const RIDGE: f32 = 3.0;
        // A sample with a large error or large inputs counts for less, so that a jump does not upset the weights.
        let error = target - self.predict(inputs);
        let size: f64 = inputs.iter().map(|input| input * input).sum();
        let norm = 1.0 / (scale * scale + 0.3 * error * error + 0.005 * size).sqrt();
        let inputs = inputs.map(|input| (input * norm) as f32);
        let target = (target * norm) as f32;
        for (index, row) in self.covariances.iter_mut().enumerate() {
            for (covariance, other) in row.iter_mut().zip(inputs) {
                *covariance = flushed(FADING * *covariance + inputs[index] * other);
            }
            self.correlations[index] = flushed(FADING * self.correlations[index] + inputs[index] * target);
            let explained: f32 = row.iter().zip(self.weights).map(|(sum, weight)| sum * weight).sum();
            let missing = self.correlations[index] - explained - RIDGE * self.weights[index];
            self.weights[index] = flushed(self.weights[index] + missing / (row[index] + RIDGE));
        }
    }
}

/// Returns zero in place of a number that has faded to almost nothing, as subnormal numbers are slow.
#[inline]
fn flushed(number: f32) -> f32 {
    if number.abs() > 1e-12 { number } else { 0.0 }
}

/// A value that a measure has had, with a weight that fades.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SeenValue {
    pub value: f64,
    pub weight: f32,
}

/// A measure's recent values, rising. Many sensors give only some values, such as Fahrenheit converted from whole
/// degrees Celsius.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct SeenValues {
    values: Vec<SeenValue>,
    /// The share of recent values that had been seen before.
    hit_rate: f32,
}

impl SeenValues {
    /// The most values that are kept.
    pub const MAX: usize = 128;

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Returns the values, or none if they recur too seldom to help.
    pub fn if_useful(&self) -> &[SeenValue] {
        if self.hit_rate > 0.04 { &self.values } else { &[] }
    }

    /// Adds a value. If there are `capacity` already, the one with the least weight makes room.
    pub fn add(&mut self, value: f64, capacity: usize) {
        for seen in &mut self.values {
            seen.weight = flushed(seen.weight * FADING);
        }
        let mut place = self.values.partition_point(|seen| seen.value < value);
        let known = self.values.get_mut(place).filter(|seen| seen.value == value);
        self.hit_rate = flushed(self.hit_rate + (f32::from(known.is_some()) - self.hit_rate) / 32.0);
        if let Some(known) = known {
            known.weight += 1.0;
            return;
        }
        if self.values.len() >= capacity {
            // The bits of positive numbers are in their order.
            let lightest = self.values.iter().enumerate().min_by_key(|(_, seen)| seen.weight.to_bits());
            let lightest = lightest.map_or(0, |(index, _)| index);
            self.values.remove(lightest);
            place -= usize::from(lightest < place);
        }
        self.values.insert(place, SeenValue { value, weight: 1.0 });
    }
}

/// Tracks which of several rules has predicted a number best lately.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct BestRule {
    /// The mean bit length of each rule's error.
    errors: [f32; 3],
    count: u8,
}

impl BestRule {
    /// Returns the best rule's prediction and the usual bit length of its error. The first rule wins a tie.
    pub fn choose(&self, predictions: [i64; 3]) -> (i64, Option<u8>) {
        let best =
            (1..3).fold(0, |best, rule| if self.errors[rule] < self.errors[best] { rule } else { best });
        (predictions[best], (self.count > 0).then(|| ((self.errors[best] + 0.5) as u8).min(62)))
    }

    pub fn learn(&mut self, predictions: [i64; 3], actual: i64) {
        let rate = rate(self.count, 0.08) as f32;
        for (error, prediction) in self.errors.iter_mut().zip(predictions) {
            let bits = u64::BITS - prediction.abs_diff(actual).leading_zeros();
            *error = flushed(*error + (bits as f32 - *error) * rate);
        }
        self.count = self.count.saturating_add(1);
    }
}
