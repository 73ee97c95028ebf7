//! The odds of each yes-or-no decision in a packed frame.
//!
//! The log odds are a sum of weights, one for each context of the [`Question`]: trained weights that
//! are part of the format, and weights that start at zero and are learned within the frame. Only
//! arithmetic that IEEE 754 defines to the bit is used, so every machine gets the same odds.

use crate::frame::error::{MAX_FRAME_BYTES, Quota};

pub(super) const ODDS_BITS: u32 = 16;
pub(super) const PRIOR_BITS: u32 = 15;
/// What one step of a trained weight adds to the log odds.
pub(super) const PRIOR_STEP: f32 = 1.0 / 32.0;
/// One signed byte for each hashed context, made by the relay's `train` example.
static PRIOR: &[u8; 1 << PRIOR_BITS] = include_bytes!("prior.bin");
const LEARNED_BITS: u32 = 12;
/// How much evidence a learned weight starts with, and the most that it gathers.
const EVIDENCE: (f32, f32) = (2.5, 60.0);
/// How fast the trust in an [`Advice`] follows its success.
const TRUST_RATE: f32 = 0.015;

const LOGIT_LIMIT: f32 = 11.0;
const LOGIT_STEPS: f32 = 32.0;
/// The logistic function, as odds out of `1 << ODDS_BITS`.
static LOGISTIC: [u16; (2.0 * LOGIT_LIMIT * LOGIT_STEPS) as usize + 1] = {
    const E_TO_ONE_STEP: f64 = 1.031_743_407_499_102_8;
    let mut table = [0; _];
    let (middle, mut steps, mut ratio) = (table.len() / 2, 0, 1.0);
    while steps <= middle {
        let unlikely = (65536.0 / (1.0 + ratio) + 0.5) as u16;
        table[middle - steps] = unlikely;
        table[middle + steps] = unlikely.wrapping_neg();
        (steps, ratio) = (steps + 1, ratio * E_TO_ONE_STEP);
    }
    table
};

/// Where decisions go to, or come from. One piece of code drives encoding, decoding and training:
/// it passes what it knows, which a decoder ignores, and goes on with what it gets back.
pub(super) trait Channel {
    /// `odds` is the chance of yes, out of `1 << ODDS_BITS`.
    fn decide(&mut self, odds: u32, yes: bool) -> bool;

    /// One of at most 2^24 equally likely choices.
    fn choose(&mut self, choices: u32, choice: u32) -> u32;

    /// Whether more has been read than was written.
    fn is_overrun(&self) -> bool {
        false
    }

    #[inline]
    fn weight(&self, slot: usize) -> f32 {
        f32::from(PRIOR[slot] as i8) * PRIOR_STEP
    }

    /// Names the field that the next bits belong to.
    fn enter(&mut self, _: Field) {}

    /// Reports by how much a weight should have been larger, and how sharply that shows.
    fn train(&mut self, _slot: usize, _gradient: f32, _curvature: f32) {}
}

/// What a decision is about. The numbers are part of the format, so new fields go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    Identity,
    Start,
    Length,
    Edition,
    Watermark,
    Ledger,
    Unusual,
    Entry,
    Text,
    Decimal,
    Device,
    Period,
    Rows,
    Series,
    Presence,
    Form,
    Exponent,
    Lattice,
    Zeros,
    Min,
    Spread,
    Grid,
    Change,
    Level,
    Cut,
    Bounds,
    Sum,
    Counter,
    Word,
    Tick,
    FirstTime,
    LastTime,
    Rhythm,
    Time,
}

/// The contexts of a decision, or of the decisions that spell one number.
#[derive(Clone, Copy)]
pub(super) struct Question<const TRAINED: usize, const LEARNED: usize> {
    pub field: Field,
    topic: u32,
    trained: [u32; TRAINED],
    learned: [u32; LEARNED],
}

impl Field {
    /// Question number `part` of this field. Weights are trained for the first contexts, and
    /// learned in the frame for the second.
    #[inline]
    pub fn ask<const T: usize, const L: usize>(
        self,
        part: u32,
        trained: [u32; T],
        learned: [u32; L],
    ) -> Question<T, L> {
        let topic = key([self as u32, part]);
        Question {
            field: self,
            topic,
            trained: std::array::from_fn(|index| key([topic, index as u32, trained[index]])),
            learned: std::array::from_fn(|index| key([topic, index as u32, learned[index]])),
        }
    }

    /// A question with no context but itself.
    pub fn plain(self, part: u32) -> Question<0, 1> {
        self.ask(part, [], [0])
    }
}

/// Several small numbers as one context.
#[inline]
pub(super) fn key<const N: usize>(parts: [u32; N]) -> u32 {
    parts.iter().fold(0x2545_F491, |hash: u32, &part| (hash ^ part).wrapping_mul(0x9E37_79B1).rotate_left(15))
}

#[inline]
fn at_node(context: u32, node: u32) -> u32 {
    (context ^ node.wrapping_mul(0x0101_0193)).wrapping_mul(0x85EB_CA6B)
}

#[inline]
fn prior_slot(context: u32, node: u32) -> usize {
    (at_node(context, node) >> (32 - PRIOR_BITS)) as usize
}

/// Log odds from other models, which are added in as far as they have earned trust.
pub(super) struct Advice<'a, const N: usize> {
    pub logits: [f32; N],
    /// Chooses the trained part of the trust.
    pub context: u32,
    pub trust: &'a mut [f32; N],
}

#[derive(Clone, Copy, Default)]
struct Learned {
    context: u32,
    weight: f32,
    evidence: f32,
}

pub(super) struct Coder<C> {
    pub channel: C,
    learned: Box<[Learned; 1 << LEARNED_BITS]>,
    pub text: Quota,
}

impl<C: Channel> Coder<C> {
    pub fn new(channel: C) -> Self {
        let learned = vec![Learned::default(); 1 << LEARNED_BITS].try_into().ok();
        Self {
            channel,
            learned: learned.expect("the length is the array's"),
            text: Quota::new("bytes of text", MAX_FRAME_BYTES as u32),
        }
    }

    /// A question of one decision. As everywhere here, the value is `None` when decoding.
    #[inline]
    pub fn flag<const T: usize, const L: usize>(
        &mut self,
        question: Question<T, L>,
        yes: Option<bool>,
    ) -> bool {
        self.decide(&question, 0, yes)
    }

    /// One decision of a question, which `node` tells from the others.
    pub fn decide<const T: usize, const L: usize>(
        &mut self,
        question: &Question<T, L>,
        node: u32,
        yes: Option<bool>,
    ) -> bool {
        self.decide_with(question, node, Advice { logits: [], context: 0, trust: &mut [] }, yes)
    }

    #[inline]
    pub fn decide_with<const T: usize, const L: usize, const N: usize>(
        &mut self,
        question: &Question<T, L>,
        node: u32,
        advice: Advice<'_, N>,
        yes: Option<bool>,
    ) -> bool {
        let bias = prior_slot(question.topic, node);
        let mut logit = self.channel.weight(bias);
        for &context in &question.trained {
            logit += self.channel.weight(prior_slot(context, node));
        }
        let trust_slot = |index: usize| prior_slot(question.topic ^ advice.context, !(index as u32));
        for index in 0..N {
            let trust = 1.0 / N as f32 + self.channel.weight(trust_slot(index)) + advice.trust[index];
            logit += trust * advice.logits[index];
        }
        let mut slots = [0; L];
        for (slot, &context) in slots.iter_mut().zip(&question.learned) {
            let context = at_node(context, node);
            *slot = (context >> (32 - LEARNED_BITS)) as usize;
            let learned = &mut self.learned[*slot];
            if learned.context != context {
                *learned = Learned { context, weight: 0.0, evidence: 0.0 };
            }
            logit += learned.weight;
        }

        let index = (logit * LOGIT_STEPS + (LOGIT_LIMIT * LOGIT_STEPS + 0.5)) as i32;
        let odds = LOGISTIC[index.clamp(0, LOGISTIC.len() as i32 - 1) as usize];
        self.channel.enter(question.field);
        let yes = self.channel.decide(odds.into(), yes.unwrap_or(false));

        let chance = f32::from(odds) / (1 << ODDS_BITS) as f32;
        let (error, curvature) = (f32::from(u8::from(yes)) - chance, chance * (1.0 - chance));
        // A Newton step, so that a weight moves less the more it has seen.
        for slot in slots {
            let learned = &mut self.learned[slot];
            if learned.evidence < EVIDENCE.1 {
                learned.evidence += curvature * L as f32;
            }
            learned.weight += error / (EVIDENCE.0 + learned.evidence);
        }
        for index in 0..N {
            let advised = advice.logits[index];
            advice.trust[index] += TRUST_RATE * error * advised;
            self.channel.train(trust_slot(index), error * advised, curvature * advised * advised);
        }
        self.channel.train(bias, error, curvature);
        for &context in &question.trained {
            self.channel.train(prior_slot(context, node), error, curvature);
        }
        yes
    }
}
