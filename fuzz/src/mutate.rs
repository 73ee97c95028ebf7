//! A mutation that keeps CBOR well formed, which changing bytes seldom does when a number grows.

use std::ops::Range;

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;

use crate::SEPARATOR;

/// Half of the time, gives one integer in one section a value at the edge of some type.
/// `start` says where a section's CBOR begins, given the section's index.
pub fn integers(
    data: &mut [u8],
    size: usize,
    max_size: usize,
    seed: u32,
    start: fn(usize) -> usize,
) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let (mut places, mut offset) = (Vec::new(), 0);
    for (index, section) in crate::sections(&data[..size]).enumerate() {
        let end = offset + section.len();
        find_integers(&data[..end], offset.saturating_add(start(index)), &mut places);
        offset = end + SEPARATOR.len();
    }
    if let Some(place) = random.choice(places).filter(|_| random.bool()) {
        let edge =
            random.choice([0, 1 << 8, 1 << 20, 1 << 31, 1 << 32, 1 << 62, 1 << 63, 1 << 64, i128::MAX]);
        let number = (edge.unwrap() - random.i128(0..3)) ^ -i128::from(random.u8(..4) == 0);
        let mut changed = data[..place.start].to_vec();
        ciborium::into_writer(&number, &mut changed).unwrap();
        changed.extend(&data[place.end..size]);
        if changed.len() <= max_size {
            data[..changed.len()].copy_from_slice(&changed);
            return changed.len();
        }
    }
    fuzzer_mutate(data, size, max_size)
}

fn find_integers(bytes: &[u8], mut at: usize, places: &mut Vec<Range<usize>>) {
    while let Some(&head) = bytes.get(at) {
        let (major, short) = (head >> 5, head & 31);
        let end = at + 1 + if (24..28).contains(&short) { 1 << (short - 24) } else { 0 };
        let Some(digits) = bytes.get(at + 1..end) else { return };
        let long = digits.iter().fold(0, |number, &digit| (number << 8) | usize::from(digit));
        let length = if short < 24 { short.into() } else { long };
        if major < 2 {
            places.push(at..end);
        }
        at = if matches!(major, 2 | 3) { end.saturating_add(length) } else { end };
    }
}
