//! Sends revisions, the frames of raw readings that answer drill-downs.
//!
//! Revisions are not in the spool. Each is kept here for a while after it is sent, in case the broker finds
//! it too large and hangs up. It then goes again on the next connection, perhaps in smaller pieces.
//!
//! Ordinary frames hold readings merged with some loss, and a *drill-down* is a user's request for the raw ones.
//! The *spool* is the database where ordinary frames wait for central.

use std::time::Duration;

use weir_cdm::control::Fetch;
use weir_mqtt::Publication;

use super::Elapsed;
use super::coder::Coder;
use super::route::Route;
use crate::spool::{AckedRange, Spool};

/// Enough to halve the default `max_frame` down to a few kilobytes.
const MAX_ATTEMPTS: u32 = 7;
/// If the connection lasts this long after a revision was sent, the broker has accepted it.
const KEPT_FOR: Duration = Duration::from_secs(60);

struct PendingRevision {
    fetch: Fetch,
    frame: Vec<u8>,
    attempts: u32,
    /// `None` until it is sent on this connection.
    sent: Option<SentRevision>,
}

#[derive(Clone, Copy)]
struct SentRevision {
    kept_until: Elapsed,
    largest_piece_bytes: usize,
}

#[derive(Default)]
pub(super) struct RevisionSender(Vec<PendingRevision>);

impl RevisionSender {
    pub fn push(&mut self, fetch: Fetch, frame: Vec<u8>) {
        self.0.push(PendingRevision { fetch, frame, attempts: 0, sent: None });
    }

    /// Forgets the revisions of the slices that start within acknowledged ranges. A cumulative answer must not be
    /// passed here, as it covers slices whose revisions central has not seen.
    pub fn handle_ack(&mut self, ranges: &[AckedRange]) {
        self.0.retain(|PendingRevision { fetch, .. }| {
            !ranges.iter().any(|range| {
                range.stream == fetch.stream
                    && range.run == fetch.run
                    && range.positions.contains(&fetch.start)
            })
        });
    }

    /// Notes that the connection has ended, and gives up on the revisions that smaller pieces cannot help.
    /// Returns the size in bytes of the largest message that was in flight, or 0 if there was none.
    pub fn handle_lost(&mut self, route: &Route) -> usize {
        let in_flight = self.0.iter_mut().filter_map(|revision| revision.sent.take());
        let largest = in_flight.map(|sent| sent.largest_piece_bytes).max().unwrap_or(0);
        self.0.retain(|revision| route.takes_pieces && revision.attempts < MAX_ATTEMPTS);
        largest
    }

    /// Returns when each revision that has been sent is forgotten.
    pub fn deadlines(&self) -> impl Iterator<Item = Elapsed> {
        self.0.iter().filter_map(|revision| Some(revision.sent?.kept_until))
    }

    /// Puts the revisions that are yet to be sent into a version that central reads. Removes those that have no
    /// such form, and returns their fetches.
    pub fn recode(&mut self, spool: &Spool, coder: &mut Coder) -> Vec<Fetch> {
        let unreadable = self.0.extract_if(.., |revision| {
            if revision.sent.is_some() {
                return false;
            }
            let recoded =
                coder.standing_alone(spool, &revision.fetch.stream, std::mem::take(&mut revision.frame));
            recoded.map(|frame| revision.frame = frame).is_none()
        });
        unreadable.map(|revision| revision.fetch).collect()
    }

    /// Returns the messages of the revisions that have not been sent on this connection.
    pub fn poll(&mut self, route: &Route, now: Elapsed) -> Vec<Publication> {
        self.0.retain(|revision| revision.sent.is_none_or(|sent| now < sent.kept_until));
        let mut messages = Vec::new();
        for revision in self.0.iter_mut().filter(|revision| revision.sent.is_none()) {
            let pieces = route.all_publications(&revision.fetch.stream, &revision.frame);
            let largest_piece_bytes = pieces.iter().map(|piece| piece.payload.len()).max().unwrap_or(0);
            revision.attempts += 1;
            revision.sent = Some(SentRevision { kept_until: now + KEPT_FOR, largest_piece_bytes });
            messages.extend(pieces);
        }
        messages
    }
}
