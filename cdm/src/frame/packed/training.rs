//! Fits the packed encoding's trained weights (`prior.bin`) to sample frames, and reports which fields
//! the bits are spent on. The trainer stands in for the range coder, and is not used at run time.

use std::collections::BTreeMap;

use super::memory::{Memory, Mode};
use super::predictor::{Channel, Coder, Field, PRIOR_BITS, PRIOR_STEP, PROBABILITY_BITS, Prior};
use super::{INVALID_FRAME, begin};
use crate::frame::catalogue::Catalogue;
use crate::frame::jitter::{Jitter, TimedFrame};
use crate::frame::model::Frame;

/// Fits the weights by regularised logistic regression, one damped Newton step for each round of
/// frames. The weights are part of the packed format, so new ones need a new version.
pub struct Trainer {
    weights: Vec<Weight>,
    /// The field that is being coded.
    field: Field,
    importance: f32,
    /// The probability of the decisions whose cost is not in `bits` yet.
    chance: f64,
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
        Self { weights, field: Field::Identity, importance: 0.0, chance: 1.0, bits: BTreeMap::new() }
    }
}

impl Trainer {
    /// Codes a frame of version 1 with the weights so far, and returns its bits by field. `importance` is how much
    /// the frame counts toward the next step.
    pub fn study(&mut self, frame: &Frame, catalogue: &Catalogue, importance: f32) -> Vec<(String, f64)> {
        self.code(Memory::new(Mode::Version1), frame, &[], catalogue, importance);
        self.take_bits()
    }

    /// As [`Trainer::study`], for frames that form one chain. Returns their bits by field, and those of each frame.
    /// A trainer studies either chains or frames of version 1, since each have their own weights.
    pub fn study_chain(
        &mut self,
        frames: &[TimedFrame],
        catalogue: &Catalogue,
        importance: f32,
    ) -> (Vec<(String, f64)>, Vec<f64>) {
        let mut memory = Memory::new(Mode::Chained);
        let mut sizes = Vec::new();
        let mut before = 0.0;
        for timed in frames {
            memory = self.code(memory, &timed.frame, &timed.jitters, catalogue, importance);
            let total: f64 = self.bits.values().sum();
            sizes.push(total - std::mem::replace(&mut before, total));
        }
        (self.take_bits(), sizes)
    }

    fn code(
        &mut self,
        memory: Memory,
        frame: &Frame,
        jitters: &[Jitter],
        catalogue: &Catalogue,
        importance: f32,
    ) -> Memory {
        self.importance = importance;
        let mut groups = begin(Coder::new(&mut *self, memory), &frame.header, catalogue);
        let jitters = jitters.iter().copied().chain(std::iter::repeat(Jitter::UNKNOWN));
        for group in frame.groups.iter().zip(jitters).map(Some).chain([None]) {
            groups.code_next_group(Some(group)).expect(INVALID_FRAME);
        }
        let memory = groups.coder.memory;
        self.settle();
        memory
    }

    /// Adds the cost of the decisions since the last call to their field. Taking logarithms seldom is faster.
    fn settle(&mut self) {
        *self.bits.entry(self.field).or_default() -= std::mem::replace(&mut self.chance, 1.0).log2();
    }

    fn spend(&mut self, chance: f64) {
        self.chance *= chance;
        if self.chance < 1e-200 {
            self.settle();
        }
    }

    fn take_bits(&mut self) -> Vec<(String, f64)> {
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
        self.spend(f64::from(share) / f64::from(1 << PROBABILITY_BITS));
        yes
    }

    fn code_uniform(&mut self, choices: u32, choice: u32) -> u32 {
        self.spend(1.0 / f64::from(choices));
        choice
    }

    fn weight(&self, _: &Prior, slot: usize) -> f32 {
        self.weights[slot].value
    }

    fn enter(&mut self, field: Field) {
        if field != self.field {
            self.settle();
        }
        self.field = field;
    }

    fn train(&mut self, slot: usize, gradient: f32, curvature: f32) {
        let importance = self.importance;
        self.weights[slot].gradient += importance * gradient;
        self.weights[slot].curvature += importance * curvature;
    }
}
