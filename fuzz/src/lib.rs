//! What the fuzz targets share: the layout of their inputs, their seeds, and a relay under watch.
//!
//! An input is a run of [`sections`]. A target [`sow`]s its seeds as it starts, so they are always
//! in the present formats.

pub mod mutate;
pub mod rig;
pub mod samples;
pub mod script;

use std::path::Path;

use weir_cdm::time::{SECOND, Time};

/// 2026-03-10T09:00:00Z, which the samples' times are near.
pub const NOW: Time = 1_773_133_200 * SECOND;
/// Not UTF-8, and rare in binary data. Unlike a length, it stays right when bytes are inserted.
pub const SEPARATOR: [u8; 2] = [0xf8, 0x1e];

/// The parts of an input between separators.
pub fn sections(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.windows(SEPARATOR.len()).position(|pair| pair == SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// Writes a target's seeds into its corpus.
pub fn sow(target: &str, seeds: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    std::fs::create_dir_all(&corpus).unwrap();
    for (index, seed) in seeds.into_iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{index}")), seed).unwrap();
    }
}
