//! Numbers and text, spelled as decisions.

use super::predictor::{Channel, Coder, Field, Question, key};
use crate::decimal::Decimal;
use crate::frame::error::{FrameError, MAX_TEXT_BYTES, damaged, ensure};
use crate::frame::hints::bit_length;

/// No number is longer, which leaves room to add a few of them up.
const MOST_BITS: u32 = 120;

/// A decoded number as the type that it has to fit.
pub(super) fn fit<T: TryFrom<N>, N>(number: N) -> Result<T, FrameError> {
    T::try_from(number).map_err(|_| out_of_range())
}

pub(super) fn out_of_range() -> FrameError {
    damaged("a number is out of range")
}

pub(super) fn bits(number: impl Into<u128>) -> u32 {
    bit_length(number.into())
}

/// A difference as a context, with both tails lumped together.
pub(super) fn class(difference: impl Into<i64>, limit: i64) -> u32 {
    (difference.into().clamp(-limit, limit) + limit) as u32
}

impl<C: Channel> Coder<C> {
    /// A number below `bound`, all being equally likely.
    pub fn uniform(&mut self, bound: u128, value: Option<u128>) -> u128 {
        if bound <= 1 {
            return 0;
        }
        if bound <= 1 << 24 {
            return self.channel.choose(bound as u32, value.unwrap_or(0) as u32).into();
        }
        let high = self.uniform(((bound - 1) >> 12) + 1, value.map(|value| value >> 12));
        (high << 12) | self.uniform((bound - (high << 12)).min(1 << 12), value.map(|value| value & 0xFFF))
    }

    /// A number below `bound`, of which the first `depth` halvings are predicted.
    pub fn below<const T: usize, const L: usize>(
        &mut self,
        question: Question<T, L>,
        bound: u128,
        depth: u32,
        value: Option<u128>,
    ) -> u128 {
        let (mut low, mut high, mut node) = (0, bound, 1);
        while high - low > 1 && node >> depth == 0 {
            let middle = low + (high - low) / 2;
            let upper = self.decide(&question, node, value.map(|value| value >= middle));
            (low, high) = if upper { (middle, high) } else { (low, middle) };
            node = 2 * node + u32::from(upper);
        }
        low + self.uniform(high - low, value.map(|value| value - low))
    }

    /// Any number: its length, counted from the `expected` bits, and then its digits.
    pub fn number<const T: usize, const L: usize>(
        &mut self,
        question: Question<T, L>,
        expected: u32,
        value: Option<u128>,
    ) -> u128 {
        self.number_to_depth(&question, expected, 2, value)
    }

    /// As [`Coder::number`], with `depth` digits predicted after the leading one.
    fn number_to_depth<const T: usize, const L: usize>(
        &mut self,
        question: &Question<T, L>,
        expected: u32,
        depth: u32,
        value: Option<u128>,
    ) -> u128 {
        let (actual, expected) = (value.map(bit_length), expected.min(MOST_BITS));
        let mut length = expected;
        if expected == 0 || self.decide(question, 2, actual.map(|actual| actual >= expected)) {
            let node = |length: u32| {
                if expected == 0 { 40 + length.min(16) } else { 3 + (length - expected).min(8) }
            };
            while length < MOST_BITS
                && self.decide(question, node(length), actual.map(|actual| actual > length))
            {
                length += 1;
            }
        } else {
            length -= 1;
            let node = |length: u32| 20 + (expected - length).min(8);
            while length > 0 && self.decide(question, node(length), actual.map(|actual| actual < length)) {
                length -= 1;
            }
        }
        if length < 2 {
            return length.into();
        }
        let (mut head, mut rest) = (1, length - 1);
        let place = class(length as i32 - expected as i32, if expected == 0 { 9 } else { 4 });
        while rest > 0 && head >> depth == 0 {
            rest -= 1;
            let node = ((place + if expected == 0 { 16 } else { 1 }) << 12) | head;
            head = 2 * head
                + u32::from(self.decide(question, node, value.map(|value| (value >> rest) & 1 == 1)));
        }
        (u128::from(head) << rest) | self.uniform(1 << rest, value.map(|value| value & ((1 << rest) - 1)))
    }

    pub fn signed<const T: usize, const L: usize>(
        &mut self,
        question: Question<T, L>,
        expected: u32,
        value: Option<i128>,
    ) -> i128 {
        self.signed_to_depth(question, expected, 1, value)
    }

    pub fn signed_to_depth<const T: usize, const L: usize>(
        &mut self,
        question: Question<T, L>,
        expected: u32,
        depth: u32,
        value: Option<i128>,
    ) -> i128 {
        if self.decide(&question, 0, value.map(|value| value == 0)) {
            return 0;
        }
        let negative = self.decide(&question, 1, value.map(|value| value < 0));
        let size =
            self.number_to_depth(&question, expected, depth, value.map(|value| value.unsigned_abs() - 1));
        if negative { -1 - size as i128 } else { 1 + size as i128 }
    }

    /// A number of any integer type, as its difference from a guess.
    pub fn near<N: Copy + Into<i128> + TryFrom<i128>, const T: usize, const L: usize>(
        &mut self,
        question: Question<T, L>,
        guess: N,
        value: Option<N>,
    ) -> Result<N, FrameError> {
        fit(guess.into() + self.signed(question, 0, value.map(|value| value.into() - guess.into())))
    }

    /// The length of a list that has at most `limit` elements.
    pub fn length(
        &mut self,
        question: Question<0, 1>,
        limit: usize,
        value: Option<usize>,
    ) -> Result<usize, FrameError> {
        let length = self.number(question, 0, value.map(|value| value as u128));
        if length <= limit as u128 { Ok(length as usize) } else { Err(out_of_range()) }
    }

    /// `role` tells apart the uses of decimals, which differ in their digits.
    pub fn decimal(&mut self, role: u32, value: Option<Decimal>) -> Result<Decimal, FrameError> {
        let mantissa = self.signed(Field::Decimal.ask(0, [role], [role]), 0, value.map(Decimal::mantissa));
        if mantissa == 0 {
            return Ok(Decimal::ZERO);
        }
        let exponent = self.near(Field::Decimal.ask(1, [], [role]), 0, value.map(Decimal::exponent))?;
        let number = Decimal::new(mantissa, fit::<i16, _>(exponent)?.into());
        if number.is_valid() { Ok(number) } else { Err(out_of_range()) }
    }

    /// Text that may well resemble `like`, as one device's name does another's.
    pub fn text(&mut self, like: &str, value: Option<&str>) -> Result<String, FrameError> {
        let (like, value) = (like.as_bytes(), value.map(str::as_bytes));
        let question = Field::Text.ask(0, [], [like.len().min(1) as u32]);
        let length = self.near(question, like.len() as u32, value.map(|value| value.len() as u32))?;
        ensure(length as usize <= MAX_TEXT_BYTES && !self.channel.is_overrun(), "a text is too long")?;
        let mut bytes: Vec<u8> = Vec::new();
        let mut matched = 1;
        for index in 0..self.text.take(length)? as usize {
            let (byte, model) = (value.map(|value| value[index]), like.get(index).copied());
            let to_end = (length as usize - index) as u32;
            let question = Field::Text.ask(1, [matched & 3], [key([to_end, matched & 1])]);
            let same = model.filter(|&model| self.flag(question, byte.map(|byte| byte == model)));
            matched = 2 * (matched & 3) + u32::from(same.is_some());
            let before = bytes.last().copied().unwrap_or(0);
            let question =
                Field::Text.ask(2, [(before >> 5).into()], [0, key([model.unwrap_or(before).into()])]);
            bytes.push(same.unwrap_or_else(|| self.below(question, 256, 8, byte.map(u128::from)) as u8));
        }
        String::from_utf8(bytes).map_err(|_| damaged("a text is not UTF-8"))
    }
}
