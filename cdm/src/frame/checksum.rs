//! The checksum that ends a frame: CRC-16/CCITT-FALSE, or `binascii.crc_hqx(data, 0xFFFF)` in Python.

use super::error::{FrameError, ensure};

const TABLE: [u16; 256] = {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < table.len() {
        let mut remainder = (byte as u16) << 8;
        let mut bit = 0;
        while bit < 8 {
            remainder = (remainder << 1) ^ if remainder >> 15 == 1 { 0x1021 } else { 0 };
            bit += 1;
        }
        table[byte] = remainder;
        byte += 1;
    }
    table
};

/// The value that the checksum starts from, except in the later frames of a chain.
pub(super) const SEED: u16 = 0xFFFF;

fn crc(bytes: &[u8], seed: u16) -> u16 {
    bytes.iter().fold(seed, |crc, &byte| (crc << 8) ^ TABLE[usize::from((crc >> 8) as u8 ^ byte)])
}

/// Returns `bytes` with their checksum appended.
pub(super) fn seal(mut bytes: Vec<u8>, seed: u16) -> Vec<u8> {
    bytes.extend(crc(&bytes, seed).to_be_bytes());
    bytes
}

/// Checks bytes that end in their checksum. The CRC of such bytes is zero.
pub(super) fn verify(bytes: &[u8], seed: u16) -> Result<(), FrameError> {
    ensure(crc(bytes, seed) == 0, "its checksum does not match")
}

/// Continues the CRC-32 of zlib from `earlier`, which is 0 at the start.
pub(super) fn crc32(earlier: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(earlier);
    hasher.update(bytes);
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_gives_the_standard_check_value() {
        assert_eq!(super::crc(b"123456789", super::SEED), 0x29B1);
        assert_eq!(super::crc32(super::crc32(0, b"1234"), b"56789"), 0xCBF4_3926);
    }
}
