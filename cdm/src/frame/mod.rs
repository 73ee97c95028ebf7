//! Frames, the messages in which a gateway sends merged readings, and their two encodings.
//!
//! A frame covers one *slice*, a range of the gateway's log of raw messages. It has a *group* for each device
//! and period, with exact totals and with *items*, which keep only the count and the range of successive
//! readings.
//!
//! A [`Writer`] takes a frame group by group and returns its bytes. [`open`] tells what a message on a `cdm/`
//! topic is, and [`visit`] or [`Frame::decode`] reads a frame against its [`Catalogue`], which maps its ids to
//! names. Whichever encoding a frame came in, it passes the same checks before a caller sees it.
//!
//! Version 2 adds each group's [`Jitter`], which [`visit_timed`] and [`TimedFrame`] keep. Its packed frames can also
//! form a [`Chain`], in which each is coded against those before it. A [`Reader`] reads messages of every form.

mod catalogue;
mod chain;
mod check;
mod check_groups;
mod checksum;
mod error;
mod grid;
mod hints;
mod jitter;
mod message;
mod model;
mod packed;
mod plain;
mod readable;
mod sequence;

pub use catalogue::{Catalogue, CatalogueView, SeriesInfo};
pub use chain::{Chain, ChainError, ChainLink, MAX_CHAINED_BYTES, chain_link, is_chainable};
pub use error::*;
pub use grid::{Grid, WidthLimit, zone};
pub use hints::*;
pub use jitter::{Jitter, TimedFrame};
pub use message::{Writer, encode_catalogue, encoding, has_payloads, open, version, visit, visit_timed};
pub use model::*;
pub use packed::Trainer;
pub use sequence::{ChainWriter, FRAMES_PER_ACK, Message, Reader};

pub use crate::deprecated::frame::*;
pub use crate::math::{bit_length, digits_to_bits, gcd};
pub use crate::policy::tolerance::coarsened;
