//! Frames: the totals and items of one cut, and their two encodings.

mod model;

pub use model::*;
