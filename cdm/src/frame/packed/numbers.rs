//! Binarisation: how numbers and text are broken into the binary decisions that are range coded.
//!
//! Each method takes the value when encoding and `None` when decoding, and returns the value.
//!
//! A `Model` holds the contexts from which a decision's probability is predicted, and a *node* numbers the
//! decisions within one value, so that each learns its own probability.

use super::predictor::{Channel, Coder, Field, Model, hash};
use crate::decimal::Decimal;
use crate::frame::error::{FrameError, MAX_TEXT_BYTES, damaged, ensure};
use crate::math::bit_length;

/// No coded number has more bits, which leaves room to add a few of them in an `i128`.
const MAX_BITS: u32 = 120;

/// Converts a decoded number to a narrower type. A number that does not fit means a damaged frame.
pub(super) fn checked_cast<T: TryFrom<N>, N>(number: N) -> Result<T, FrameError> {
    T::try_from(number).map_err(|_| out_of_range())
}

pub(super) fn out_of_range() -> FrameError {
    damaged("a number is out of range")
}

/// Returns the bit length of a number, which is 0 for 0.
pub(super) fn bits(number: impl Into<u128>) -> u32 {
    bit_length(number.into())
}

/// Clamps a difference to plus or minus `limit`, and returns it as a context from 0 to `2 * limit`.
pub(super) fn bucket(difference: impl Into<i64>, limit: i64) -> u32 {
    (difference.into().clamp(-limit, limit) + limit) as u32
}

impl<C: Channel> Coder<C> {
    /// Codes a number below `bound`, with all values equally likely.
    pub fn uniform(&mut self, bound: u128, value: Option<u128>) -> u128 {
        if bound <= 1 {
            return 0;
        }
        if bound <= 1 << 24 {
            return self.channel.code_uniform(bound as u32, value.unwrap_or(0) as u32).into();
        }
        let high = self.uniform(((bound - 1) >> 12) + 1, value.map(|value| value >> 12));
        (high << 12) | self.uniform((bound - (high << 12)).min(1 << 12), value.map(|value| value & 0xFFF))
    }

    /// Codes a number below `bound` by bisection. The first `depth` steps are modelled, and the rest is
    /// uniform.
    pub fn bounded<const T: usize, const L: usize>(
        &mut self,
        model: Model<T, L>,
        bound: u128,
        depth: u32,
        value: Option<u128>,
    ) -> u128 {
        let mut low = 0;
        let mut high = bound;
        let mut node = 1;
        while high - low > 1 && node >> depth == 0 {
            let middle = low + (high - low) / 2;
            let upper = self.code_bit(&model, node, value.map(|value| value >= middle));
            if upper {
                low = middle;
            } else {
                high = middle;
            }
            node = 2 * node + u32::from(upper);
        }
        low + self.uniform(high - low, value.map(|value| value - low))
    }

    /// Codes an unsigned number in the manner of an Elias gamma code: its bit length, in unary from the
    /// `expected` length, and then its bits.
    pub fn number<const T: usize, const L: usize>(
        &mut self,
        model: Model<T, L>,
        expected: u32,
        value: Option<u128>,
    ) -> u128 {
        self.number_to_depth(&model, expected, 2, value)
    }

    /// As [`Coder::number`], with `depth` bits modelled after the leading one.
    fn number_to_depth<const T: usize, const L: usize>(
        &mut self,
        model: &Model<T, L>,
        expected: u32,
        depth: u32,
        value: Option<u128>,
    ) -> u128 {
        let actual = value.map(bit_length);
        let expected = expected.min(MAX_BITS);
        let mut length = expected;
        if expected == 0 || self.code_bit(model, 2, actual.map(|actual| actual >= expected)) {
            let node = |length: u32| {
                if expected == 0 { 40 + length.min(16) } else { 3 + (length - expected).min(8) }
            };
            while length < MAX_BITS
                && self.code_bit(model, node(length), actual.map(|actual| actual > length))
            {
                length += 1;
            }
        } else {
            length -= 1;
            let node = |length: u32| 20 + (expected - length).min(8);
            while length > 0 && self.code_bit(model, node(length), actual.map(|actual| actual < length)) {
                length -= 1;
            }
        }
        if length < 2 {
            return length.into();
        }
        let mut head = 1;
        let mut rest = length - 1;
        let place = bucket(length as i32 - expected as i32, if expected == 0 { 9 } else { 4 });
        while rest > 0 && head >> depth == 0 {
            rest -= 1;
            let node = ((place + if expected == 0 { 16 } else { 1 }) << 12) | head;
            head =
                2 * head + u32::from(self.code_bit(model, node, value.map(|value| (value >> rest) & 1 == 1)));
        }
        (u128::from(head) << rest) | self.uniform(1 << rest, value.map(|value| value & ((1 << rest) - 1)))
    }

    /// Codes a signed number: whether it is zero, its sign, and a magnitude of about `expected` bits.
    pub fn signed<const T: usize, const L: usize>(
        &mut self,
        model: Model<T, L>,
        expected: u32,
        value: Option<i128>,
    ) -> i128 {
        self.signed_to_depth(model, expected, 1, value)
    }

    /// As [`Coder::signed`], with `depth` bits modelled after the leading one.
    pub fn signed_to_depth<const T: usize, const L: usize>(
        &mut self,
        model: Model<T, L>,
        expected: u32,
        depth: u32,
        value: Option<i128>,
    ) -> i128 {
        if self.code_bit(&model, 0, value.map(|value| value == 0)) {
            return 0;
        }
        let negative = self.code_bit(&model, 1, value.map(|value| value < 0));
        let size = self.number_to_depth(&model, expected, depth, value.map(|value| value.unsigned_abs() - 1));
        if negative { -1 - size as i128 } else { 1 + size as i128 }
    }

    /// Codes an integer of any type as its difference from `guess`.
    pub fn delta<N: Copy + Into<i128> + TryFrom<i128>, const T: usize, const L: usize>(
        &mut self,
        model: Model<T, L>,
        guess: N,
        value: Option<N>,
    ) -> Result<N, FrameError> {
        checked_cast(guess.into() + self.signed(model, 0, value.map(|value| value.into() - guess.into())))
    }

    /// Codes the length of a list that has at most `limit` elements.
    pub fn length(
        &mut self,
        model: Model<0, 1>,
        limit: usize,
        value: Option<usize>,
    ) -> Result<usize, FrameError> {
        let length = self.number(model, 0, value.map(|value| value as u128));
        if length <= limit as u128 { Ok(length as usize) } else { Err(out_of_range()) }
    }

    /// Codes a mantissa and an exponent. `role` gives each use of decimals its own context, since their
    /// digits differ.
    pub fn decimal(&mut self, role: u32, value: Option<Decimal>) -> Result<Decimal, FrameError> {
        let mantissa = self.signed(Field::Decimal.model(0, [role], [role]), 0, value.map(Decimal::mantissa));
        if mantissa == 0 {
            return Ok(Decimal::ZERO);
        }
        let exponent = self.delta(Field::Decimal.model(1, [], [role]), 0, value.map(Decimal::exponent))?;
        let number = Decimal::new(mantissa, checked_cast::<i16, _>(exponent)?.into());
        if number.is_valid() { Ok(number) } else { Err(out_of_range()) }
    }

    /// Codes text, predicting each byte from the same position in `reference`. Devices' names, for example,
    /// tend to differ in few bytes.
    pub fn text(&mut self, reference: &str, value: Option<&str>) -> Result<String, FrameError> {
        let reference = reference.as_bytes();
        let value = value.map(str::as_bytes);
        let model = Field::Text.model(0, [], [reference.len().min(1) as u32]);
        let length = self.delta(model, reference.len() as u32, value.map(|value| value.len() as u32))?;
        ensure(length as usize <= MAX_TEXT_BYTES && !self.channel.is_overrun(), "a text is too long")?;
        let mut bytes: Vec<u8> = Vec::new();
        // The low bits record whether the last bytes were as predicted.
        let mut matched = 1;
        for index in 0..self.text.take(length)? as usize {
            let byte = value.map(|value| value[index]);
            let predicted = reference.get(index).copied();
            let to_end = (length as usize - index) as u32;
            let model = Field::Text.model(1, [matched & 3], [hash([to_end, matched & 1])]);
            let same = match predicted {
                Some(predicted) if self.flag(model, byte.map(|byte| byte == predicted)) => Some(predicted),
                _ => None,
            };
            matched = 2 * (matched & 3) + u32::from(same.is_some());
            let before = bytes.last().copied().unwrap_or(0);
            let model =
                Field::Text.model(2, [(before >> 5).into()], [0, hash([predicted.unwrap_or(before).into()])]);
            bytes.push(same.unwrap_or_else(|| self.bounded(model, 256, 8, byte.map(u128::from)) as u8));
        }
        String::from_utf8(bytes).map_err(|_| damaged("a text is not UTF-8"))
    }
}
