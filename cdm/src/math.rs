//! Integer helpers that the frame codec and the arithmetic on times share.

/// Returns how many bits a number has, leading zeros aside.
pub fn bit_length(number: u128) -> u32 {
    u128::BITS - number.leading_zeros()
}

/// Returns about how many bits `digits` decimal digits take: `digits × log2(10)`, rounded.
pub fn digits_to_bits(digits: i32) -> i32 {
    (digits * 3402 + 512) >> 10
}

/// Returns the greatest common divisor, with 0 as the neutral element.
pub fn gcd(mut left: u64, mut right: u64) -> u64 {
    while left != 0 {
        let remainder = right % left;
        right = left;
        left = remainder;
    }
    right
}
