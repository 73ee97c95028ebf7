//! Searches for settings by measuring a file, for `weir tune`.
//!
//! - [`tolerance`] trades bytes against error. It runs the file many times, through [`trials`].
//! - [`window`] finds how short a window of history a query needs.
//! - [`sieve`] finds how few of a window's rows a query needs.
//!
//! The last two both judge their candidates by [`curves`] of distance from the ideal answer.

pub mod curves;
pub mod sieve;
pub mod tolerance;
pub mod trials;
pub mod window;

use weir_cdm::settings;
use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND};
use weir_cdm::units::Span;

use crate::Result;

/// Returns lengths of time that a person would choose, from the shortest to the longest.
pub fn round_spans() -> impl Iterator<Item = Span> {
    let units: [(i64, &[i64]); 5] = [
        (MILLISECOND, &[1, 2, 5, 10, 20, 50, 100, 200, 500]),
        (SECOND, &[1, 2, 3, 5, 10, 15, 20, 30]),
        (MINUTE, &[1, 2, 3, 5, 10, 15, 20, 30]),
        (HOUR, &[1, 2, 3, 4, 6, 8, 12]),
        (DAY, &[1, 2, 3, 7, 14, 28, 364]),
    ];
    units
        .into_iter()
        .flat_map(|(unit, counts)| counts.iter().map(move |count| Span::from_nanos(count * unit)))
}

/// Returns a policy's text with some keys changed. Its comments are lost.
pub fn edit_policy(text: &str, edit: impl FnOnce(&mut toml::Table)) -> Result<String> {
    let mut table = settings::parse(text)?;
    edit(&mut table);
    Ok(table.to_string())
}
