//! An in-memory log of one device's rows (its readings at one time) that wait to be merged and sent, at a few
//! bytes a reading. Rows that must wait for a later period are saved with the relay's state in this form, and
//! another version may read them, so the encoding must not change.
//!
//! A row is its time minus that of the row before, then its fields, then a zero byte. A field is the number
//! `(series + 1) << 2 | type`, then its value, where `series` is the relay's id for one measure of the device.
//! Numbers are LEB128, and signed ones are zigzag-encoded.

use weir_cdm::decimal::Decimal;
use weir_cdm::frame::MAX_PAYLOAD_TEXT_BYTES;
use weir_cdm::time::Time;

use crate::decoded::Value;

const END_OF_ROW: u8 = 0;
// The types of a field.
const NUMBER: u64 = 0;
const FALSE: u64 = 1;
const TRUE: u64 = 2;
const TEXT: u64 = 3;

/// Writes rows: for each, [`Log::begin_row`], its fields and [`Log::end_row`].
#[derive(Debug, Default)]
pub(super) struct Log {
    bytes: Vec<u8>,
    last_time: Time,
}

impl Log {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the bytes, and leaves the log empty.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(self).bytes
    }

    pub fn begin_row(&mut self, time: Time) {
        self.put_signed(i128::from(time) - i128::from(self.last_time));
        self.last_time = time;
    }

    pub fn field(&mut self, series: u32, value: Value<'_>) {
        let head = (u64::from(series) + 1) << 2;
        match value {
            Value::Number(number) => {
                self.put((head | NUMBER).into());
                self.put_signed(number.exponent().into());
                self.put_signed(number.mantissa());
            }
            Value::Flag(flag) => self.put((head | if flag { TRUE } else { FALSE }).into()),
            Value::Text(text) => {
                self.put((head | TEXT).into());
                self.put(text.len() as u128);
                self.bytes.extend_from_slice(text.as_bytes());
            }
        }
    }

    pub fn end_row(&mut self) {
        self.bytes.push(END_OF_ROW);
    }

    fn put_signed(&mut self, number: i128) {
        self.put(((number << 1) ^ (number >> 127)) as u128);
    }

    fn put(&mut self, mut number: u128) {
        while number > 0x7F {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
    }
}

/// Reads a log. It stops early on malformed bytes, and [`LogReader::is_done`] then returns false.
#[derive(Clone, Copy)]
pub(super) struct LogReader<'a> {
    rest: &'a [u8],
    time: Time,
    failed: bool,
}

impl<'a> LogReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, time: 0, failed: false }
    }

    /// Returns whether the whole log has been read without error.
    pub fn is_done(&self) -> bool {
        self.rest.is_empty() && !self.failed
    }

    /// Moves to the next row and returns its time. All fields of the current row must have been read.
    pub fn next_row(&mut self) -> Option<Time> {
        if self.rest.is_empty() || self.failed {
            return None;
        }
        let time = self.signed().and_then(|step| step.checked_add(self.time.into())?.try_into().ok());
        self.failed = time.is_none();
        self.time = time?;
        time
    }

    /// Returns the series and value of the row's next field, or `None` at the end of the row.
    #[inline]
    pub fn next_field(&mut self) -> Option<(u32, Value<'a>)> {
        if let [END_OF_ROW, rest @ ..] = self.rest {
            self.rest = rest;
            return None;
        }
        let field = self.field();
        self.failed |= field.is_none();
        field
    }

    /// As [`LogReader::next_field`], but returns only the series. It is much faster for a number, which it does not
    /// check, so use it only on a log that has been read whole before, or was written by this instance.
    #[inline]
    pub fn skip_field(&mut self) -> Option<u32> {
        let mut ahead = *self;
        match ahead.number().map(|head| head as u64) {
            Some(head) if head != u64::from(END_OF_ROW) && head & 3 == NUMBER => {
                // The exponent and the mantissa each end at a byte without the top bit.
                for _ in 0..2 {
                    while *ahead.rest.split_off_first()? >= 0x80 {}
                }
                *self = ahead;
                Some((head >> 2) as u32 - 1)
            }
            _ => self.next_field().map(|(series, _)| series),
        }
    }

    #[inline]
    fn field(&mut self) -> Option<(u32, Value<'a>)> {
        let head = u64::try_from(self.number()?).ok()?;
        let value = match head & 3 {
            NUMBER => {
                let exponent = i16::try_from(self.signed()?).ok()?;
                Value::Number(Decimal::new(self.signed()?, exponent.into()))
            }
            TEXT => {
                let length = usize::try_from(self.number()?)
                    .ok()
                    .filter(|&length| length <= MAX_PAYLOAD_TEXT_BYTES)?;
                Value::Text(str::from_utf8(self.rest.split_off(..length)?).ok()?)
            }
            flag => Value::Flag(flag == TRUE),
        };
        Some((u32::try_from(head >> 2).ok()?.checked_sub(1)?, value))
    }

    #[inline]
    fn signed(&mut self) -> Option<i128> {
        self.number().map(|number| (number >> 1) as i128 ^ -((number & 1) as i128))
    }

    #[inline]
    fn number(&mut self) -> Option<u128> {
        // Nearly all numbers fit in 63 bits, and a `u64` is much faster to shift than a `u128`.
        let mut low = 0_u64;
        for shift in (0..63).step_by(7) {
            let byte = *self.rest.split_off_first()?;
            low |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(low.into());
            }
        }
        let mut number = u128::from(low);
        for shift in (63..126).step_by(7) {
            let byte = *self.rest.split_off_first()?;
            number |= u128::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}
