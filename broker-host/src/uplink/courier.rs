//! Which frame goes next, on one connection.

use std::collections::BTreeMap;

use anyhow::Result;
use weir_cdm::billing::billed;

use super::{Elapsed, patience};
use crate::spool::{Spool, Waiting};

/// The backlog may have this much unacknowledged, so that a fresh frame never waits behind more.
const WINDOW_FRAMES: usize = 64;
const WINDOW_BYTES: usize = 64 << 10;

struct InFlight {
    bytes: usize,
    attempts: u32,
    due: Elapsed,
    /// Central has said, since it fell due, that it does not have it.
    missed: bool,
}

pub struct Courier {
    in_flight: BTreeMap<i64, InFlight>,
    /// Each stream's newest frame when the connection was made.
    newest: Vec<i64>,
    /// Frames with higher ids are fresh, and this one was the last of them to be sent.
    fresh_to: i64,
    /// The spool's count of changes when nothing more could be sent.
    drained_at: Option<u64>,
    /// The least cost of a frame that was then held back for the budget.
    lacking: i64,
}

/// With room for any topic, and for the acknowledgement.
fn cost(frame: usize) -> i64 {
    (billed(frame as u64 + 140) + billed(200)) as i64
}

impl Courier {
    pub fn new(spool: &Spool) -> Result<Self> {
        let newest = spool.newest_waiting()?;
        Ok(Self {
            in_flight: BTreeMap::new(),
            fresh_to: spool.last_frame_id()?,
            newest,
            drained_at: None,
            lacking: i64::MAX,
        })
    }

    pub fn handle_delivered(&mut self, ids: &[i64]) {
        self.in_flight.retain(|id, _| !ids.contains(id));
        self.drained_at = None;
    }

    /// Central has answered a report that was sent at this time.
    pub fn handle_answer(&mut self, sent: Elapsed) {
        self.in_flight.values_mut().for_each(|frame| frame.missed |= frame.due <= sent);
    }

    pub fn is_overdue(&self, now: Elapsed) -> bool {
        self.in_flight.values().any(|frame| frame.due <= now && !frame.missed)
    }

    /// Sends frames for up to `room` metered bytes, of which those in flight may not yet have taken theirs.
    pub fn poll(&mut self, spool: &Spool, now: Elapsed, room: i64) -> Result<Vec<Waiting>> {
        let changes = spool.changes();
        let mut frames = Vec::new();
        let unmetered = self.in_flight.values().filter(|frame| !frame.missed).map(|frame| cost(frame.bytes));
        let mut room = room.saturating_sub(unmetered.sum());
        if self.drained_at == Some(changes) && (self.lacking == i64::MAX || room < self.lacking) {
            return Ok(frames);
        }
        let mut lacking = i64::MAX;
        let mut affords = |frame: &Waiting| {
            let cost = cost(frame.bytes.len());
            let fits = cost <= room;
            if fits {
                room -= cost;
            } else {
                lacking = lacking.min(cost);
            }
            fits
        };
        let missed: Vec<_> =
            self.in_flight.iter().filter(|(_, frame)| frame.missed).map(|(&id, _)| id).collect();
        for id in std::mem::take(&mut self.newest).into_iter().chain(missed) {
            match spool.waiting(id)? {
                Some(frame) if affords(&frame) => frames.push(self.send(frame, now)),
                Some(_) => {}
                None => drop(self.in_flight.remove(&id)),
            }
        }
        while self.has_room(2)
            && let Some(frame) = spool.next_waiting(self.fresh_to)?.filter(&mut affords)
        {
            self.fresh_to = frame.id;
            frames.push(self.send(frame, now));
        }
        let mut after = 0;
        while self.has_room(1)
            && let Some(frame) = spool.next_waiting(after)?.filter(|frame| frame.id <= self.fresh_to)
        {
            after = frame.id;
            if self.in_flight.contains_key(&frame.id) {
                continue;
            }
            if !affords(&frame) {
                break;
            }
            frames.push(self.send(frame, now));
        }
        (self.drained_at, self.lacking) = (Some(changes), lacking);
        Ok(frames)
    }

    /// Frames that were missed do not count, so one that central cannot take holds up no other.
    fn has_room(&self, windows: usize) -> bool {
        let first_attempts = self.in_flight.values().filter(|frame| frame.attempts == 0);
        let (frames, bytes) =
            first_attempts.fold((0, 0), |(frames, bytes), frame| (frames + 1, bytes + frame.bytes));
        frames < windows * WINDOW_FRAMES
            && bytes < windows * WINDOW_BYTES
            && self.in_flight.len() < 4 * windows * WINDOW_FRAMES
    }

    fn send(&mut self, frame: Waiting, now: Elapsed) -> Waiting {
        let attempts = self.in_flight.get(&frame.id).map_or(0, |before| before.attempts + 1);
        self.in_flight.insert(
            frame.id,
            InFlight { bytes: frame.bytes.len(), attempts, due: now + patience(attempts + 1), missed: false },
        );
        frame
    }
}
