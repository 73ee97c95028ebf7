//! Writes and reads numbers that do not fill whole bytes. Each byte is filled from its lowest bit.

/// The longest number. With the up to seven bits that are before it in its first byte, it fits a `u64`.
pub const MAX_BITS: u32 = 56;

pub struct BitWriter<'a> {
    out: &'a mut Vec<u8>,
    pending: u64,
    pending_bits: u32,
}

impl<'a> BitWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, pending: 0, pending_bits: 0 }
    }

    /// Writes the lowest `count` bits of a number.
    pub fn write(&mut self, number: u64, count: u32) {
        let number = number & ((1 << count) - 1);
        self.pending |= number << self.pending_bits;
        self.pending_bits += count;
        if self.pending_bits >= u64::BITS {
            self.out.extend(self.pending.to_le_bytes());
            self.pending_bits -= u64::BITS;
            self.pending = number >> (count - self.pending_bits);
        }
    }

    /// Writes at most [`MAX_BITS`] zeros, and then a one.
    pub fn write_unary(&mut self, zeros: u32) {
        self.write(1 << zeros, zeros + 1);
    }

    pub fn finish(self) {
        self.out.extend(&self.pending.to_le_bytes()[..self.pending_bits.div_ceil(8) as usize]);
    }
}

/// Reads zeros beyond the end of its bytes, so its user must check [`BitReader::bytes_read`] at the end.
pub struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    pub fn read(&mut self, count: u32) -> u64 {
        let number = self.peek() & ((1 << count) - 1);
        self.position += count as usize;
        number
    }

    pub fn read_unary(&mut self) -> u32 {
        let zeros = self.peek().trailing_zeros();
        self.position += zeros as usize + 1;
        zeros
    }

    pub fn bytes_read(&self) -> usize {
        self.position.div_ceil(8)
    }

    /// Returns the bits that come next, of which more than [`MAX_BITS`] are valid.
    fn peek(&self) -> u64 {
        let rest = self.bytes.get(self.position / 8..).unwrap_or_default();
        let word = match rest.first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        word >> (self.position % 8)
    }
}
