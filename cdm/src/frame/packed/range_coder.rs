//! A range coder (G. N. N. Martin, 1979) for binary decisions and uniform choices.
//!
//! The output is one long number. Each decision narrows the range that the number lies in, in proportion
//! to its probability, and leading bytes are shifted out as the range shrinks.

use std::ops::Range;

use super::predictor::{Channel, PROBABILITY_BITS};

/// The coder looks at this many bytes at a time.
const WINDOW: usize = 6;
/// The size of the whole range.
const TOP: u64 = 1 << (8 * WINDOW);
/// A range smaller than this is renormalised by shifting out a byte.
const BOTTOM: u64 = TOP >> 8;

/// Turns decisions into bytes.
pub(super) struct Encoder {
    low: u64,
    range: u64,
    out: Vec<u8>,
}

impl Encoder {
    /// Begins an output whose first byte is one of `first_bytes`.
    pub fn new(first_bytes: Range<u8>) -> Self {
        let low = BOTTOM * u64::from(first_bytes.start);
        Self { low, range: BOTTOM * first_bytes.len() as u64, out: Vec::new() }
    }

    /// Keeps the part of the range that starts at `offset`, and renormalises.
    #[inline]
    fn narrow(&mut self, offset: u64, range: u64) {
        self.low += offset;
        self.range = range;
        while self.range < BOTTOM {
            self.shift();
            self.range <<= 8;
        }
    }

    /// Outputs the top byte of `low`, after propagating any carry into the earlier bytes.
    fn shift(&mut self) {
        if self.low >= TOP {
            for byte in self.out.iter_mut().rev() {
                *byte = byte.wrapping_add(1);
                if *byte != 0 {
                    break;
                }
            }
        }
        self.out.push((self.low / BOTTOM) as u8);
        self.low = (self.low % BOTTOM) << 8;
    }

    /// Ends on the shortest number in the range, since the decoder reads zeros past the end.
    pub fn finish(mut self) -> Vec<u8> {
        let whole = self.low.next_multiple_of(TOP);
        let needs_byte = whole >= self.low + self.range;
        self.low = if needs_byte { self.low.next_multiple_of(BOTTOM) } else { whole };
        self.shift();
        if !needs_byte {
            self.out.pop();
        }
        self.out
    }
}

impl Channel for Encoder {
    #[inline]
    fn code_bit(&mut self, probability: u32, yes: bool) -> bool {
        let split = (self.range >> PROBABILITY_BITS) * u64::from(probability);
        let (offset, range) = if yes { (0, split) } else { (split, self.range - split) };
        self.narrow(offset, range);
        yes
    }

    fn code_uniform(&mut self, choices: u32, choice: u32) -> u32 {
        let share = self.range / u64::from(choices);
        self.narrow(share * u64::from(choice), share);
        choice
    }
}

/// Turns bytes back into decisions, given the probabilities that the encoder had.
pub(super) struct Decoder<'a> {
    /// The coded number, less the low end of the range.
    code: u64,
    range: u64,
    input: &'a [u8],
    position: usize,
}

impl<'a> Decoder<'a> {
    /// Returns `None` unless the input begins with one of `first_bytes`, which are those that the encoder had.
    pub fn new(input: &'a [u8], first_bytes: Range<u8>) -> Option<Self> {
        input.first().filter(|first| first_bytes.contains(first))?;
        let mut decoder = Self { code: 0, range: 1, input, position: 0 };
        for _ in 0..WINDOW {
            decoder.shift();
        }
        decoder.narrow(BOTTOM * u64::from(first_bytes.start), BOTTOM * first_bytes.len() as u64);
        Some(decoder)
    }

    /// Reads the next byte, or zero past the end of the input.
    fn shift(&mut self) {
        self.code = (self.code << 8) | u64::from(self.input.get(self.position).copied().unwrap_or(0));
        self.range <<= 8;
        self.position += 1;
    }

    #[inline]
    fn narrow(&mut self, offset: u64, range: u64) {
        self.code -= offset;
        self.range = range;
        while self.range < BOTTOM {
            self.shift();
        }
    }

    /// Returns whether the input ends where an encoder would have ended it.
    pub fn is_at_end(&self) -> bool {
        (self.input.len() + WINDOW - 1..=self.input.len() + WINDOW).contains(&self.position)
    }
}

impl Channel for Decoder<'_> {
    #[inline]
    fn code_bit(&mut self, probability: u32, _: bool) -> bool {
        let split = (self.range >> PROBABILITY_BITS) * u64::from(probability);
        let yes = self.code < split;
        let (offset, range) = if yes { (0, split) } else { (split, self.range - split) };
        self.narrow(offset, range);
        yes
    }

    fn code_uniform(&mut self, choices: u32, _: u32) -> u32 {
        let share = self.range / u64::from(choices);
        // Only damaged input lies in the remainder that no choice has.
        self.code = self.code.min(share * u64::from(choices) - 1);
        let choice = self.code / share;
        self.narrow(share * choice, share);
        choice as u32
    }

    fn is_overrun(&self) -> bool {
        self.position > self.input.len() + WINDOW
    }
}
