//! Records of how much of a stream central has, and what is known to be lost.
//!
//! A gateway logs a stream's messages in a journal, where each has a *position* within a *run*, the stretch from
//! one start of the gateway to its end. It sends a *frame*, a lossy summary, for each *slice*, which is a range of
//! those positions. For slices that it has had to give up it sends a *tombstone*, which only counts their
//! messages. From these records central tells whether an answer lacks readings, and whether they may still come.

use std::ops::Range;

use weir_cdm::frame::Slice;
use weir_cdm::ledger::Ledger;
use weir_cdm::time::Time;

/// A slice whose frame has been stored.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredSlice {
    pub id: i64,
    /// The id of the source, which is one stream at one gateway.
    pub source: i64,
    pub slice: Slice,
    /// Which of the gateway's catalogues explains the numbers by which the frame names its devices and measures.
    pub generation: u32,
    /// The times of the first and the last reading, or `None` if there are no readings.
    pub times: Option<(Time, Time)>,
    /// Counts what became of the slice's messages.
    pub ledger: Ledger,
    /// Whether the slice is so old that only its totals (count, sum, minimum and maximum) are kept. No later frame
    /// can then refine or replace it.
    pub aged: bool,
}

/// Successive positions of a run that need not be sent again, as each is stored or known to be lost.
#[derive(Clone, Debug, PartialEq)]
pub struct CoveredSpan {
    pub run: u32,
    pub positions: Range<u64>,
    /// The watermark of the span's last slice: every reading that the gateway had by this time, and that is timed
    /// before it, is in that slice or an earlier one.
    pub watermark: Time,
    /// Whether the run ends with this span.
    pub closed: bool,
    /// When central first heard of the stream's next run, if it has.
    pub next_run_seen_at: Option<Time>,
}

/// A stretch of time in which readings of a stream are, or may be, missing for good.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Loss {
    pub from: Time,
    pub to: Time,
    /// The number of messages lost. It is 0 for [`LossKind::Unobserved`]. For [`LossKind::Dropped`], 0
    /// means that the journal's end did not survive, so an unknown number of messages may be lost.
    pub messages: u64,
    pub kind: LossKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LossKind {
    /// The gateway sent a tombstone in place of the messages.
    Dropped,
    /// The gateway shed the messages under load, and the ledgers of the stored slices count them.
    Thinned,
    /// The gateway was not listening, so nobody knows whether there were any messages.
    Unobserved,
    /// A migration found stored readings damaged. What it counts is not messages, but the readings of text that are lost.
    Damaged,
}

/// What has arrived of a message that a gateway sends in pieces.
pub(crate) enum Assembly {
    /// The number of bytes from the start of the message up to the first missing piece.
    Partial(u32),
    Whole(Vec<u8>),
}
