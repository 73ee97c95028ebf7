//! The relay: payloads to readings to frames, with no I/O and no clock.
//!
//! A [`Decoder`] reads each message into a [`Decoded`]. The relay gathers those rows, and at a cut
//! merges them into a frame.

mod decoded;
pub mod files;
pub mod payload;
pub mod suggest;

pub use decoded::{Decoded, Decoder, Event, Message, Rejection, Row, Value};
