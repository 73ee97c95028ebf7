//! The context-mixing model that gives each binary decision in a packed frame its probability.
//!
//! The log odds of a decision are a sum of weights, one for each context of its [`Model`]. Trained
//! weights (the prior) are part of the format. Adaptive weights start at zero and are learned within the
//! frame, or over a whole chain. Only arithmetic that IEEE 754 defines to the bit is used, so every machine computes the same
//! probabilities.

use super::memory::Memory;
use crate::frame::error::{MAX_FRAME_BYTES, Quota};

/// A probability is an integer out of `1 << PROBABILITY_BITS`.
pub(super) const PROBABILITY_BITS: u32 = 16;
/// The bits of an index into the table of trained weights.
pub(super) const PRIOR_BITS: u32 = 15;
/// What one step of a trained weight adds to the log odds.
pub(super) const PRIOR_STEP: f32 = 1.0 / 32.0;
/// One signed byte for each hashed context, made by the relay's `packing` example.
static PRIOR: &Prior = include_bytes!("prior.bin");
/// The same for chained frames.
static CHAIN_PRIOR: &Prior = include_bytes!("chain_prior.bin");
/// How the adaptive weights learn outside a chain, and in one.
const LEARNING: Learning =
    Learning { initial_evidence: 2.5, max_evidence: 60.0, caution: 1.0, mixer_rate: 0.015 };
const CHAIN_LEARNING: Learning =
    Learning { initial_evidence: 3.0, max_evidence: 100.0, caution: 0.5, mixer_rate: 0.008 };

struct Learning {
    /// The evidence that an adaptive weight starts with. Its learning rate is one over its evidence.
    initial_evidence: f32,
    /// A weight gathers no more evidence once it has this much, so that it goes on adapting.
    max_evidence: f32,
    /// How much each other weight of the same decision adds to a weight's evidence, as they all move together.
    caution: f32,
    /// The learning rate of the weights in [`MixerInputs`].
    mixer_rate: f32,
}

/// A table of trained weights.
pub(super) type Prior = [u8; 1 << PRIOR_BITS];

/// Log odds are clamped to plus or minus this.
const LOGIT_LIMIT: f32 = 11.0;
/// The entries of [`LOGISTIC`] for each unit of log odds.
const LOGIT_STEPS: f32 = 32.0;
/// The logistic function, from log odds to a probability out of `1 << PROBABILITY_BITS`.
static LOGISTIC: [u16; (2.0 * LOGIT_LIMIT * LOGIT_STEPS) as usize + 1] = {
    const E_TO_ONE_STEP: f64 = 1.031_743_407_499_102_8;
    let mut table = [0; _];
    let middle = table.len() / 2;
    let mut steps = 0;
    let mut ratio = 1.0;
    while steps <= middle {
        let unlikely = (65536.0 / (1.0 + ratio) + 0.5) as u16;
        table[middle - steps] = unlikely;
        table[middle + steps] = unlikely.wrapping_neg();
        steps += 1;
        ratio *= E_TO_ONE_STEP;
    }
    table
};

/// The back end of a [`Coder`]: a range encoder, a range decoder or the trainer.
///
/// The same code drives all three. It passes the value that it knows, which a decoder ignores, and goes
/// on with the value that is returned.
pub(super) trait Channel {
    /// Codes one decision and returns it. `probability` is the chance of `true`, out of
    /// `1 << PROBABILITY_BITS`.
    fn code_bit(&mut self, probability: u32, yes: bool) -> bool;

    /// Codes one of at most 2^24 equally likely choices, and returns it.
    fn code_uniform(&mut self, choices: u32, choice: u32) -> u32;

    /// Returns whether more has been read than was written.
    fn is_overrun(&self) -> bool {
        false
    }

    /// Returns the trained weight at an index of the prior.
    #[inline]
    fn weight(&self, prior: &Prior, slot: usize) -> f32 {
        f32::from(prior[slot] as i8) * PRIOR_STEP
    }

    /// Names the field that the next bits belong to.
    fn enter(&mut self, _: Field) {}

    /// Tells the trainer the gradient and curvature of a decision's log likelihood for one weight.
    fn train(&mut self, _slot: usize, _gradient: f32, _curvature: f32) {}
}

/// The part of a frame that a decision belongs to. The numbers are part of the format, so new fields go
/// at the end. The trainer reports the bits spent under these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    /// The format version and the catalogue's generation.
    Identity,
    /// The slice's start.
    Start,
    /// The slice's length.
    Length,
    /// The index of the first new catalogue entry, and whether another entry follows.
    Edition,
    Watermark,
    Ledger,
    /// Flags that nearly always have the same value.
    Unusual,
    Entry,
    Text,
    Decimal,
    Device,
    Period,
    Rows,
    Series,
    Presence,
    /// A block's kind, detail, tolerance and rounding.
    Form,
    Exponent,
    Lattice,
    /// The trailing zeros of a block's extremes.
    Zeros,
    Min,
    /// The distance from a block's minimum to its maximum.
    Spread,
    Grid,
    /// Whether a reading leaves the level of the reading before it.
    Change,
    Level,
    /// Whether a new item begins at a reading.
    Cut,
    /// The bounds of items that are on no grid.
    Bounds,
    Sum,
    Counter,
    Word,
    Tick,
    FirstTime,
    LastTime,
    /// How the times between a group's first and last are predicted.
    Rhythm,
    Time,
    Jitter,
    /// A hint in a chained frame.
    Hint,
}

/// The hashed contexts of one decision, or of all the decisions that make up one number.
#[derive(Clone, Copy)]
pub(super) struct Model<const TRAINED: usize, const ADAPTIVE: usize> {
    pub field: Field,
    /// Identifies the model, and selects its bias weight.
    id: u32,
    trained: [u32; TRAINED],
    adaptive: [u32; ADAPTIVE],
    /// Further contexts that only a chained frame uses: one that is trained, and one that is adaptive.
    history: Option<u32>,
    subject: Option<u32>,
}

impl<const T: usize, const L: usize> Model<T, L> {
    /// Adds a trained context that only a chained frame uses, for what earlier frames showed.
    #[inline]
    pub fn with_history(self, context: u32) -> Self {
        Self { history: Some(hash([self.id, T as u32, context])), ..self }
    }

    /// Adds an adaptive context that only a chained frame uses. It is for one series or device, of which a single
    /// frame has too little to learn from.
    #[inline]
    pub fn with_subject(self, context: u32) -> Self {
        Self { subject: Some(hash([self.id, L as u32, context])), ..self }
    }
}

impl Field {
    /// Returns model number `part` of this field. Each of the `trained` contexts selects a weight of the
    /// prior, and each of the `adaptive` contexts a weight that is learned within the frame.
    #[inline]
    pub fn model<const T: usize, const L: usize>(
        self,
        part: u32,
        trained: [u32; T],
        adaptive: [u32; L],
    ) -> Model<T, L> {
        let id = hash([self as u32, part]);
        Model {
            field: self,
            id,
            trained: std::array::from_fn(|index| hash([id, index as u32, trained[index]])),
            adaptive: std::array::from_fn(|index| hash([id, index as u32, adaptive[index]])),
            history: None,
            subject: None,
        }
    }

    /// Returns model number `part` of this field, with no context.
    pub fn context_free(self, part: u32) -> Model<0, 1> {
        self.model(part, [], [0])
    }
}

/// Hashes several small numbers into one context.
#[inline]
pub(super) fn hash<const N: usize>(parts: [u32; N]) -> u32 {
    parts.iter().fold(0x2545_F491, |hash: u32, &part| (hash ^ part).wrapping_mul(0x9E37_79B1).rotate_left(15))
}

/// Hashes a context with a node, which is a decision's place in the binarisation of a number.
#[inline]
fn at_node(context: u32, node: u32) -> u32 {
    (context ^ node.wrapping_mul(0x0101_0193)).wrapping_mul(0x85EB_CA6B)
}

#[inline]
fn prior_slot(context: u32, node: u32) -> usize {
    (at_node(context, node) >> (32 - PRIOR_BITS)) as usize
}

/// Log odds from other models, which are multiplied by learned weights and added in.
pub(super) struct MixerInputs<'a, const N: usize> {
    pub logits: [f32; N],
    /// Selects the trained part of each input's weight.
    pub context: u32,
    /// The adaptive part of each input's weight, which is updated after the decision.
    pub weights: &'a mut [f32; N],
}

/// Codes values through a [`Channel`], and holds the weights that one message has taught it.
pub(super) struct Coder<C> {
    pub channel: C,
    pub memory: Memory,
    /// Limits the bytes of text that one message may decode to.
    pub text: Quota,
}

impl<C: Channel> Coder<C> {
    pub fn new(channel: C, memory: Memory) -> Self {
        Self { channel, memory, text: Quota::new("bytes of text", MAX_FRAME_BYTES as u32) }
    }

    /// Codes a boolean. As everywhere here, the value is `None` when decoding.
    #[inline]
    pub fn flag<const T: usize, const L: usize>(&mut self, model: Model<T, L>, yes: Option<bool>) -> bool {
        self.code_bit(&model, 0, yes)
    }

    /// Codes one decision. `node` tells it from the other decisions of the same model.
    pub fn code_bit<const T: usize, const L: usize>(
        &mut self,
        model: &Model<T, L>,
        node: u32,
        yes: Option<bool>,
    ) -> bool {
        self.code_bit_mixing(model, node, MixerInputs { logits: [], context: 0, weights: &mut [] }, yes)
    }

    /// Codes one decision with other models' log odds mixed in, and updates every weight that was used.
    #[inline]
    pub fn code_bit_mixing<const T: usize, const L: usize, const N: usize>(
        &mut self,
        model: &Model<T, L>,
        node: u32,
        inputs: MixerInputs<'_, N>,
        yes: Option<bool>,
    ) -> bool {
        if self.memory.is_chained() {
            self.code_decision::<T, L, N, true>(model, node, inputs, yes)
        } else {
            self.code_decision::<T, L, N, false>(model, node, inputs, yes)
        }
    }

    /// Does the work of [`Coder::code_bit_mixing`]. `CHAINED` is a constant so that other frames pay nothing for it.
    #[inline]
    fn code_decision<const T: usize, const L: usize, const N: usize, const CHAINED: bool>(
        &mut self,
        model: &Model<T, L>,
        node: u32,
        inputs: MixerInputs<'_, N>,
        yes: Option<bool>,
    ) -> bool {
        let (prior, learning) = if CHAINED { (CHAIN_PRIOR, CHAIN_LEARNING) } else { (PRIOR, LEARNING) };
        let history = model.history.filter(|_| CHAINED);
        let subject = model.subject.filter(|_| CHAINED);
        let trained = || [model.id].into_iter().chain(model.trained.iter().copied()).chain(history);
        let mut logit = 0.0;
        trained().for_each(|context| logit += self.channel.weight(prior, prior_slot(context, node)));
        let mixer_slot = |index: usize| prior_slot(model.id ^ inputs.context, !(index as u32));
        for index in 0..N {
            let weight =
                1.0 / N as f32 + self.channel.weight(prior, mixer_slot(index)) + inputs.weights[index];
            logit += weight * inputs.logits[index];
        }
        let weights = &mut self.memory.weights;
        let mut used = 0_u8;
        let mut claim = |context: u32| {
            let context = at_node(context, node);
            let slot = if CHAINED { weights.claim_either(context) } else { weights.claim(context) };
            logit += weights.at(slot).weight;
            used += 1;
            slot
        };
        let slots = model.adaptive.map(&mut claim);
        let subject_slot = subject.map(&mut claim);
        // A chain lasts long enough to correct the trained weights too. For each reading that takes too long.
        let corrects = CHAINED && !matches!(model.field, Field::Change | Field::Level | Field::Time);
        let corrections = corrects.then(|| model.trained.map(|context| claim(!context)));
        let history_slot = history.filter(|_| corrects).map(|context| claim(!context));

        let index = (logit * LOGIT_STEPS + (LOGIT_LIMIT * LOGIT_STEPS + 0.5)) as i32;
        let probability = LOGISTIC[index.clamp(0, LOGISTIC.len() as i32 - 1) as usize];
        self.channel.enter(model.field);
        let yes = self.channel.code_bit(probability.into(), yes.unwrap_or(false));

        let chance = f32::from(probability) / (1 << PROBABILITY_BITS) as f32;
        let outcome = if yes { 1.0 } else { 0.0 };
        let error = outcome - chance;
        let curvature = chance * (1.0 - chance);
        let evidence = curvature * (1.0 + learning.caution * (f32::from(used) - 1.0));
        // A Newton step, so that a weight moves less the more it has seen.
        let mut update = |slot: usize| {
            let adaptive = weights.at(slot);
            if adaptive.evidence < learning.max_evidence {
                adaptive.evidence += evidence;
            }
            adaptive.weight += error / (learning.initial_evidence + adaptive.evidence);
        };
        slots.iter().copied().chain(subject_slot).for_each(&mut update);
        if let Some(corrections) = &corrections {
            corrections.iter().copied().chain(history_slot).for_each(update);
        }
        for index in 0..N {
            let input = inputs.logits[index];
            inputs.weights[index] += learning.mixer_rate * error * input;
            self.channel.train(mixer_slot(index), error * input, curvature * input * input);
        }
        trained().for_each(|context| self.channel.train(prior_slot(context, node), error, curvature));
        yes
    }
}
