//! Fits the packed encoding's trained weights (`prior.bin`) to sample frames, and reports which fields
//! the bits are spent on. The trainer stands in for the range coder, and is not used at run time.

use std::collections::BTreeMap;

use super::memory::{Memory, Version};
use super::predictor::{Channel, Coder, Field, PRIOR_BITS, PRIOR_STEP, PROBABILITY_BITS};
use super::{INVALID_FRAME, begin};
use crate::frame::catalogue::Catalogue;
use crate::frame::jitter::Jitter;
use crate::frame::model::Frame;

/// Fits the weights by regularised logistic regression, one damped Newton step for each round of
/// frames. The weights are part of the packed format, so new ones need a new version.
pub struct Trainer {
    weights: Vec<Weight>,
    /// The field that is being coded.
    field: Field,
    importance: f32,
    /// The cost of the current frame so far, by field.
    bits: BTreeMap<Field, f64>,
}

/// One weight, with its momentum and the derivatives summed since the last step.
#[derive(Clone, Copy, Default)]
struct Weight {
    value: f32,
    velocity: f32,
    gradient: f32,
    curvature: f32,
}

impl Default for Trainer {
    fn default() -> Self {
        let weights = vec![Weight::default(); 1 << PRIOR_BITS];
        Self { weights, field: Field::Identity, importance: 0.0, bits: BTreeMap::new() }
    }
}

impl Trainer {
    /// Codes a frame with the weights so far, and returns its bits by field. `importance` is how much the
    /// frame counts toward the next step.
    pub fn study(&mut self, frame: &Frame, catalogue: &Catalogue, importance: f32) -> Vec<(String, f64)> {
        self.importance = importance;
        let mut groups = begin(Coder::new(&mut *self, Memory::new(Version::One)), &frame.header, catalogue);
        for group in frame.groups.iter().map(|group| Some((group, Jitter::UNKNOWN))).chain([None]) {
            groups.code_next_group(Some(group)).expect(INVALID_FRAME);
        }
        std::mem::take(&mut self.bits).into_iter().map(|(field, bits)| (format!("{field:?}"), bits)).collect()
    }

    /// Takes one Newton step over the frames studied since the last. `regularisation` is the strength of
    /// the L2 penalty, which pulls weights with little evidence to zero.
    pub fn step(&mut self, regularisation: f32) {
        // Several weights move each decision, so a full step by each would overshoot.
        const DAMPING: f32 = 0.2;
        const MOMENTUM: f32 = 0.7;
        for weight in &mut self.weights {
            let step =
                (weight.gradient - regularisation * weight.value) / (weight.curvature + regularisation);
            let velocity = MOMENTUM * weight.velocity + DAMPING * step.clamp(-2.0, 2.0);
            let limit = f32::from(i8::MAX) * PRIOR_STEP;
            *weight = Weight {
                value: (weight.value + velocity).clamp(-limit, limit),
                velocity,
                ..Weight::default()
            };
        }
    }

    /// Returns the content of `prior.bin`.
    pub fn prior(&self) -> Vec<u8> {
        self.weights.iter().map(|weight| (weight.value / PRIOR_STEP).round() as i8 as u8).collect()
    }
}

impl Channel for &mut Trainer {
    fn code_bit(&mut self, probability: u32, yes: bool) -> bool {
        let share = if yes { probability } else { (1 << PROBABILITY_BITS) - probability };
        *self.bits.entry(self.field).or_default() += f64::from(PROBABILITY_BITS) - f64::from(share).log2();
        yes
    }

    fn code_uniform(&mut self, choices: u32, choice: u32) -> u32 {
        *self.bits.entry(self.field).or_default() += f64::from(choices).log2();
        choice
    }

    fn weight(&self, slot: usize) -> f32 {
        self.weights[slot].value
    }

    fn enter(&mut self, field: Field) {
        self.field = field;
    }

    fn train(&mut self, slot: usize, gradient: f32, curvature: f32) {
        let importance = self.importance;
        self.weights[slot].gradient += importance * gradient;
        self.weights[slot].curvature += importance * curvature;
    }
}
