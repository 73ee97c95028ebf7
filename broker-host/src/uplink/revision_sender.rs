//! Sending the answers to drill-downs. They are not in the spool, so one that the broker may have found
//! too large is kept here, and goes again in smaller pieces.

use weir_cdm::control::Fetch;
use weir_mqtt::Publication;

use super::Elapsed;
use super::route::Route;

/// Enough to halve the default `max_frame` down to a few kilobytes.
const MAX_ATTEMPTS: u32 = 7;
/// A connection that lasts this long after a revision was not ended by it.
const KEPT_FOR: Elapsed = Elapsed::from_secs(60);

struct Unacknowledged {
    fetch: Fetch,
    frame: Vec<u8>,
    attempts: u32,
    /// When it was sent on this connection, and the size of its largest piece.
    sent: Option<(Elapsed, usize)>,
}

#[derive(Default)]
pub struct RevisionSender(Vec<Unacknowledged>);

impl RevisionSender {
    pub fn push(&mut self, fetch: Fetch, frame: Vec<u8>) {
        self.0.push(Unacknowledged { fetch, frame, attempts: 0, sent: None });
    }

    /// Takes an acknowledgement's streams, runs, starts and ends.
    pub fn handle_ack(&mut self, ranges: &[(String, u32, u64, u64)]) {
        self.0.retain(|Unacknowledged { fetch, .. }| {
            !ranges.iter().any(|(stream, run, start, end)| {
                (stream, *run) == (&fetch.stream, fetch.run) && (*start..*end).contains(&fetch.start)
            })
        });
    }

    /// The connection has ended. Returns the size of the largest message that was under way.
    pub fn handle_lost(&mut self, route: &Route) -> usize {
        let sizes = self.0.iter_mut().filter_map(|revision| revision.sent.take());
        let largest = sizes.map(|(_, size)| size).max().unwrap_or(0);
        self.0.retain(|revision| route.takes_pieces && revision.attempts < MAX_ATTEMPTS);
        largest
    }

    pub fn poll(&mut self, route: &Route, now: Elapsed) -> Vec<Publication> {
        self.0.retain(|revision| revision.sent.is_none_or(|(at, _)| now < at + KEPT_FOR));
        let mut messages = Vec::new();
        for revision in self.0.iter_mut().filter(|revision| revision.sent.is_none()) {
            let pieces = route.all(&revision.fetch.stream, &revision.frame);
            revision.attempts += 1;
            revision.sent = Some((now, pieces.iter().map(|piece| piece.payload.len()).max().unwrap_or(0)));
            messages.extend(pieces);
        }
        messages
    }
}
