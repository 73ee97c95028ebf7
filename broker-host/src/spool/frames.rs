//! The rows of the `frame` table: adding a frame, and the states that a row goes through.
//!
//! The enums here are stored as their numbers, which must not change. They display as those numbers, so
//! that a statement can hold them as literals, which SQLite needs in order to use a partial index.
//!
//! A *frame* is a message of merged readings for central, the server. A *tombstone* stands in for one that was
//! given up, and says how many messages it held.

use std::fmt;

use anyhow::Result;
use rusqlite::{Connection, params};
use weir_cdm::frame::Header;
use weir_cdm::time::Time;

/// A frame that a module has made and the gateway has checked.
pub(crate) struct EncodedFrame {
    pub bytes: Vec<u8>,
    pub header: Header,
    /// Whether its slice ended with a period.
    pub periodic: bool,
    /// The time of its first reading, or its watermark if it has none.
    pub first_reading: Time,
    /// The time of its last reading, or its watermark if it has none.
    pub last_reading: Time,
}

/// The column `delivered`: whether a row is still to be sent.
#[derive(Clone, Copy)]
pub(super) enum Delivery {
    Waiting = 0,
    /// Central has acknowledged the row or has refused it. Its [`Refusal`] tells which.
    Settled = 1,
}

pub(super) const WAITING: Delivery = Delivery::Waiting;
pub(super) const SETTLED: Delivery = Delivery::Settled;

/// The column `refusals`. A frame that central has refused is offered once more, to a central that has
/// restarted and may have been upgraded or repaired.
#[derive(Clone, Copy)]
pub(super) enum Refusal {
    Never = 0,
    /// The frame is held until central restarts.
    Once = 1,
    /// The frame has been offered again, and has not been refused since.
    OfferedAgain = 2,
    /// The frame is never sent again.
    Twice = 3,
}

/// The column `form`: what a row holds. Eviction takes a waiting frame through these in order.
#[derive(Clone, Copy)]
pub(super) enum Form {
    /// The frame as the module made it.
    Original = 0,
    /// A frame that cannot be made smaller: one reduced to its totals, or one of verbatim payloads.
    Irreducible = 1,
    /// A tombstone, which tells central that the messages at some positions are lost.
    Tombstone = 2,
}

impl fmt::Display for Delivery {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (*self as u8).fmt(formatter)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (*self as u8).fmt(formatter)
    }
}

impl fmt::Display for Form {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (*self as u8).fmt(formatter)
    }
}

/// Adds a frame that waits to be sent.
pub(super) fn insert(database: &Connection, stream: &str, frame: &EncodedFrame, form: Form) -> Result<()> {
    let Header { slice, generation, ledger, .. } = &frame.header;
    let sql = format!(
        "INSERT INTO frame (stream, run, start, length, last, delivered, form, earliest, latest, messages, generation, bytes)
         VALUES (?, ?, ?, ?, ?, {WAITING}, {form}, ?, ?, ?, ?, ?)"
    );
    database.prepare_cached(&sql)?.execute(params![
        stream,
        slice.run,
        slice.start,
        slice.length,
        slice.last,
        frame.first_reading,
        frame.last_reading,
        ledger.messages(),
        generation,
        frame.bytes
    ])?;
    Ok(())
}
