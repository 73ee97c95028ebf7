//! Writes and reads the numbers of varying length that all of the store's formats are built on.

use anyhow::{Context, Result, bail, ensure};

pub const DAMAGED: &str = "a blob in the store is damaged";
/// The longest LEB128 form of a number of 128 bits.
const MAX_NUMBER_BYTES: usize = 19;

/// The part of a blob that has been written.
#[derive(Default)]
pub struct Encoder(pub Vec<u8>);

impl Encoder {
    /// Begins a blob with the version of its format. The `capacity` is a guess at its length.
    pub fn new(version: u8, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.push(version);
        Self(bytes)
    }

    /// Writes an unsigned number as LEB128: seven bits to a byte, lowest first, the top bit set if more
    /// follow.
    pub fn natural(&mut self, number: impl Into<u128>) {
        let mut number = number.into();
        while number > 127 {
            self.0.push(number as u8 | 128);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    pub fn count(&mut self, count: usize) {
        self.natural(count as u64);
    }

    /// Writes a signed number in zigzag form, so that small ones of either sign are short.
    pub fn integer(&mut self, number: i128) {
        self.natural(((number << 1) ^ (number >> 127)) as u128);
    }

    /// Writes a length, and then that many bytes.
    pub fn counted_bytes(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.0.extend_from_slice(bytes);
    }
}

/// The part of a blob that is yet to be read. Its methods mirror those of [`Encoder`].
#[derive(Clone, Copy)]
pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    /// Checks that a blob begins with this version, and returns a decoder of the rest.
    pub fn open(version: u8, blob: &'a [u8]) -> Result<Self> {
        match blob {
            [first, rest @ ..] if *first == version => Ok(Self(rest)),
            _ => bail!("{DAMAGED}, or a newer Weir wrote it"),
        }
    }

    pub fn natural<T: TryFrom<u128>>(&mut self) -> Result<T> {
        let mut number = 0_u128;
        for (index, byte) in self.0.iter().take(MAX_NUMBER_BYTES).enumerate() {
            number |= u128::from(byte & 127) << (7 * index);
            if byte & 128 == 0 {
                self.0 = &self.0[index + 1..];
                return number.try_into().ok().context(DAMAGED);
            }
        }
        bail!(DAMAGED)
    }

    pub fn integer(&mut self) -> Result<i128> {
        self.natural().map(|number: u128| (number >> 1) as i128 ^ -((number & 1) as i128))
    }

    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).context(DAMAGED)
    }

    pub fn counted_bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.natural()?;
        self.bytes(length)
    }

    /// Reads counted bytes that are UTF-8.
    pub fn text(&mut self) -> Result<String> {
        Ok(str::from_utf8(self.counted_bytes()?).context(DAMAGED)?.to_owned())
    }

    /// Reads a count, and then that many elements.
    pub fn list<T>(&mut self, mut element: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count: usize = self.natural()?;
        // Each element takes at least a byte, so a damaged count cannot exhaust memory.
        ensure!(count <= self.0.len(), DAMAGED);
        let mut list = Vec::with_capacity(count);
        for _ in 0..count {
            list.push(element(self)?);
        }
        Ok(list)
    }
}
