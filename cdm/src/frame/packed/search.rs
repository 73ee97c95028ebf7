//! Codes a number in a chain as a search that starts where the number is expected.
//!
//! The first decision is the side of the start on which the number lies. The distance is then doubled until the
//! number is passed, and the last step is bisected. Each decision mixes the log odds of several forecasts and of
//! the values that the measure has had. `source` is the value to write when encoding, and `None` when decoding.

use std::ops::Range;

use super::history::{FORECASTS, SearchWeights};
use super::numbers::bits;
use super::predictor::{Channel, Coder, Field, MixerInputs, hash};
use super::statistics::{Forecast, SeenValue, log, to_float};

/// What is known of a number. It counts steps from the start of the search, as do the forecasts.
pub(super) struct Search<'a> {
    pub field: Field,
    /// The numbers that are possible, which include 0.
    pub range: Range<i128>,
    /// The first two are the best, and the first sets the size of the search's first step.
    pub forecasts: [Forecast; FORECASTS],
    pub seen: &'a [SeenValue],
    /// The seen value that the start stands for, and the difference that one step makes.
    pub start: f64,
    pub step: f64,
    /// A number that has been ruled out.
    pub excluded: Option<i128>,
    pub series: u32,
    pub measure: u32,
    /// A small number that says how large an error to expect, as a context.
    pub surprise: u32,
}

/// The boundary just below a number, with each forecast's cumulative distribution there.
#[derive(Clone, Copy)]
struct Boundary {
    at: i128,
    below: [f64; FORECASTS],
    /// How many of the seen values are below it.
    seen: usize,
}

/// The kinds of decision. Each has its own mixer weights.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Side,
    Doubling,
    Bisection,
}

/// The numbers between two boundaries.
type Span<'a> = (&'a Boundary, &'a Boundary);

impl Search<'_> {
    /// Returns the boundary below `at`, given the seen values among which it lies.
    fn boundary(&self, at: i128, seen: Range<usize>) -> Boundary {
        let place = to_float(at) - 0.5;
        let below = self.forecasts.map(|forecast| {
            let deviation = (place - forecast.centre) / (1.2 * forecast.scale + 0.3);
            deviation / (1.0 + deviation * deviation).sqrt()
        });
        let value = self.start + place * self.step;
        Boundary { at, below, seen: seen.start + self.seen[seen].partition_point(|seen| seen.value < value) }
    }

    fn seen_weight(&self, (low, high): Span<'_>) -> f32 {
        self.seen[low.seen..high.seen].iter().map(|seen| seen.weight).sum()
    }

    /// Returns whether the forecasts make the numbers of a span about equally likely.
    fn is_flat(&self, (low, high): Span<'_>) -> bool {
        let distance = to_float(low.at.max(-high.at));
        3.0 * to_float(high.at - low.at) < self.forecasts[0].scale.min(self.forecasts[1].scale) + distance
    }

    /// Returns each forecast's log odds of the span `yes` against the span `no`, and last those of `seen_odds`.
    fn log_odds(yes: [f64; FORECASTS], no: [f64; FORECASTS], seen_odds: f32) -> [f32; FORECASTS + 1] {
        // Taking the maximum also replaces what is not a number, whose bits differ between machines.
        let odds = |index: usize| match (yes.get(index), no.get(index)) {
            (Some(yes), Some(no)) => yes.max(1e-14) / no.max(1e-14),
            _ => f64::from(seen_odds).max(1e-14),
        };
        std::array::from_fn(|index| log(odds(index)).clamp(-8.0, 8.0))
    }

    /// Returns the log odds that the number is `number`, by each forecast.
    pub fn log_odds_of(&self, number: i128) -> [f32; FORECASTS + 1] {
        let [bottom, low, high, top] =
            [self.range.start, number, number + 1, self.range.end].map(|at| self.boundary(at, 0..0));
        let yes = masses((&low, &high));
        let all = masses((&bottom, &top));
        Self::log_odds(yes, std::array::from_fn(|index| all[index] - yes[index]), 1.0)
    }
}

/// Returns the weight that each forecast gives to a span.
fn masses((low, high): Span<'_>) -> [f64; FORECASTS] {
    std::array::from_fn(|index| high.below[index] - low.below[index])
}

/// Returns the weight of some seen values as a context.
fn seen_context(weight: f32) -> u32 {
    if weight == 0.0 { 0 } else { 1 + bits((0.7 * weight) as u32).min(4) }
}

impl<C: Channel> Coder<C> {
    /// Codes a number in the search's range.
    pub fn search(&mut self, search: &Search<'_>, weights: &mut SearchWeights, source: Option<i128>) -> i128 {
        let first_step = 1_i128 << bits((0.7 * search.forecasts[0].scale) as u64);
        let mut low = search.boundary(search.range.start, 0..search.seen.len());
        let mut high = search.boundary(search.range.end, low.seen..search.seen.len());
        let mut bisections = 0;
        while high.at - low.at > 1 {
            let width = high.at - low.at;
            let upward = high.at > 0;
            let reach = first_step.max(if upward { low.at } else { -high.at });
            let (stage, split) = if low.at < 0 && upward {
                (Stage::Side, 0)
            } else if width > reach && bisections == 0 {
                (Stage::Doubling, if upward { low.at + reach } else { high.at - reach })
            } else {
                bisections += 1;
                (Stage::Bisection, low.at + width / 2)
            };
            if stage == Stage::Bisection && high.seen - low.seen <= 1 && search.is_flat((&low, &high)) {
                if low.seen == high.seen {
                    break;
                }
                if width > 2 {
                    if let Some(number) = self.code_is_seen(search, (&low, &high), source) {
                        return number;
                    }
                    break;
                }
            }
            let middle = search.boundary(split, low.seen..high.seen);
            let depth = match stage {
                Stage::Side => 0,
                Stage::Doubling => bits((split.abs() / first_step) as u128).min(6),
                Stage::Bisection => bisections.min(3),
            };
            let decision = Decision { stage, depth, upward, boundaries: [&low, &middle, &high] };
            let is_far = source.map(|number| (number >= split) == upward);
            if self.code_is_beyond(search, &decision, &mut weights[stage as usize], is_far) == upward {
                low = middle;
            } else {
                high = middle;
            }
        }
        low.at
            + self.uniform((high.at - low.at) as u128, source.map(|number| (number - low.at) as u128)) as i128
    }

    /// Codes whether the number is the one seen value in a span, and returns it if so.
    fn code_is_seen(
        &mut self,
        search: &Search<'_>,
        (low, high): Span<'_>,
        source: Option<i128>,
    ) -> Option<i128> {
        let seen = search.seen[low.seen];
        let number = (((seen.value - search.start) / search.step).round() as i128).clamp(low.at, high.at - 1);
        if search.excluded == Some(number) {
            return None;
        }
        let width = bits((high.at - low.at) as u128).min(10);
        let weight = seen_context(seen.weight);
        let model =
            search.field.model(11, [width, weight], [search.measure, hash([search.measure, width / 2])]);
        self.flag(model, source.map(|source| source == number)).then_some(number)
    }

    /// Codes whether the number lies beyond the middle boundary, seen from the start.
    fn code_is_beyond(
        &mut self,
        search: &Search<'_>,
        &Decision { stage, depth, upward, boundaries: [low, middle, high] }: &Decision<'_>,
        weights: &mut [f32; FORECASTS + 1],
        source: Option<bool>,
    ) -> bool {
        let (near, far) =
            if upward { ((low, middle), (middle, high)) } else { ((middle, high), (low, middle)) };
        let (near_weight, far_weight) = (search.seen_weight(near), search.seen_weight(far));
        let near_width = bits((near.1.at - near.0.at) as u128);
        let seen = match search.seen {
            [] => 0,
            _ => hash([seen_context(near_weight), seen_context(far_weight)]),
        };
        let exclusion = |(low, high): Span<'_>| match search.excluded {
            Some(number) if (low.at..high.at).contains(&number) => bits((high.at - low.at) as u128).min(4),
            _ => 0,
        };
        let place = hash([depth, upward.into()]);
        let contexts = [
            hash([place, search.surprise]),
            hash([place, near_width.min(4)]),
            hash([seen, near_width.min(6) / 2]),
            hash([exclusion(near), exclusion(far)]),
        ];
        let distance = if stage == Stage::Doubling { bits(middle.at.unsigned_abs()) } else { 0 };
        let adaptive = [
            hash([search.measure, place]),
            hash([search.series, distance, upward.into()]),
            hash([search.measure, (near_weight > 0.0).into(), (far_weight > 0.0).into()]),
        ];
        // Each side counts as if it had a little more, so that an empty one is still possible.
        const UNSEEN_WEIGHT: f32 = 0.4;
        let inputs = MixerInputs {
            logits: Search::log_odds(
                masses(far),
                masses(near),
                (far_weight + UNSEEN_WEIGHT) / (near_weight + UNSEEN_WEIGHT),
            ),
            context: hash([stage as u32, depth.min(2)]),
            weights,
        };
        self.code_bit_mixing(&search.field.model(10, contexts, adaptive), stage as u32, inputs, source)
    }
}

/// One decision of a search.
struct Decision<'a> {
    stage: Stage,
    /// How far its stage has come, as a context.
    depth: u32,
    /// Whether the far side is the upper one.
    upward: bool,
    boundaries: [&'a Boundary; 3],
}
