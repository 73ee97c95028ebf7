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

fn crc(bytes: &[u8]) -> u16 {
    bytes.iter().fold(0xFFFF, |crc, &byte| (crc << 8) ^ TABLE[usize::from((crc >> 8) as u8 ^ byte)])
}

/// Returns `bytes` with their checksum appended.
pub(super) fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc(&bytes).to_be_bytes());
    bytes
}

/// Checks bytes that end in their checksum. The CRC of such bytes is zero.
pub(super) fn verify(bytes: &[u8]) -> Result<(), FrameError> {
    ensure(crc(bytes) == 0, "its checksum does not match")
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_gives_the_standard_check_value() {
        assert_eq!(super::crc(b"123456789"), 0x29B1);
    }
}
