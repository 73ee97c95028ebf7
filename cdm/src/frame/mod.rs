//! Frames: the totals and items of one cut, and their two encodings.
//!
//! A [`Writer`] takes a frame group by group and gives its bytes. [`open`] tells what a message on
//! a `cdm/` topic is, and [`visit`] or [`Frame::decode`] reads a frame against its [`Catalogue`].
//! Whichever encoding a frame came in, it passes the same checks before anyone sees it.

mod catalogue;
mod check;
mod checksum;
mod error;
mod grid;
mod hints;
mod message;
mod model;
mod packed;
mod plain;
mod readable;

pub use catalogue::{Catalogue, Edition, SeriesInfo};
pub use error::*;
pub use grid::{Allowance, Grid, coarsened, zone};
pub use hints::*;
pub use message::{Envelope, Writer, encode_catalogue, open, visit};
pub use model::*;
pub use packed::Trainer;
