//! Holds new frames back so that they share a packet: for a moment, until every stream has made its frame of the
//! same cut, and with `uplink.send_every` until the next multiple of that time.
//!
//! A *cut* ends a stream's period, and the stream's worker then commits a frame to the *spool*. Frames have ids
//! in the order of their commits, and are released in that order. So a critical stream's frame, which never
//! waits, takes the others along in a packet that is paid for anyway.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use weir_cdm::billing::idle_report_delay;
use weir_cdm::policy::Priority;

use super::Elapsed;
use crate::gateway::Gateway;
use crate::spool::WaitingFrames;
use crate::stream::Stream;

/// The longest wait for the other streams of a cut, and how often they are looked at meanwhile.
const MAX_GATHERING: Duration = Duration::from_millis(500);
const GATHERING_TICK: Duration = Duration::from_millis(5);
/// Frames go early once they fill this fraction of the spool, so that waiting never makes it evict any.
const SPOOL_FRACTION: u64 = 4;

#[derive(Default)]
pub(super) struct Release {
    /// Frames with ids up to this may be sent.
    last_id: i64,
    /// The frames with higher ids, by stream.
    held: Vec<WaitingFrames>,
    /// The spool's count of changes when `held` was read.
    spool_changes: Option<u64>,
    /// The time from which the multiples of `send_every` are counted.
    origin: Option<Elapsed>,
    /// When the held frames are due under `send_every`.
    due: Option<Elapsed>,
    gathering: Option<Gathering>,
    /// Until when each stream is not to be reported as idle.
    busy_until: BTreeMap<String, Elapsed>,
}

/// The wait for workers that may be about to commit a frame.
struct Gathering {
    until: Elapsed,
    next_look: Elapsed,
    /// Each stream, with the end of its journal when the wait began. The cut's mark lies before that.
    streams: Vec<(Arc<Stream>, u64)>,
}

impl Release {
    /// Returns the highest id of a frame that may be sent.
    pub fn last_id(&self) -> i64 {
        self.last_id
    }

    /// Releases the frames up to `last_id`, which were there when a connection was made.
    pub fn handle_first_answer(&mut self, last_id: i64, now: Elapsed) {
        let busy_until = std::mem::take(&mut self.busy_until);
        *self = Self { last_id, origin: self.origin.or(Some(now)), busy_until, ..Self::default() };
    }

    /// Releases the frames whose time has come, or all of them if the gateway `is_leaving`.
    pub fn poll(&mut self, gateway: &Gateway, is_leaving: bool, now: Elapsed) -> Result<()> {
        self.read_held(gateway)?;
        let is_hurried = is_leaving || self.held.iter().any(|frames| is_critical(gateway, &frames.stream));
        if self.held.is_empty()
            || !(is_hurried || (self.is_due(gateway, now) && self.is_gathered(gateway, now)))
        {
            return Ok(());
        }
        // A worker may have committed since.
        self.read_held(gateway)?;
        for frames in std::mem::take(&mut self.held) {
            self.last_id = self.last_id.max(frames.last_id);
            let pause = usual_pause(gateway, &frames.stream);
            self.keep_busy(frames.stream, now + pause);
        }
        self.due = None;
        self.gathering = None;
        Ok(())
    }

    /// Keeps a stream from being reported as idle before `until`.
    pub fn keep_busy(&mut self, stream: String, until: Elapsed) {
        self.busy_until.insert(stream, until);
    }

    /// Returns whether a stream is not to be reported as idle, even if it is. Central then takes readings to be
    /// outstanding, which is always safe, and a stream that pauses between two sends costs no reports.
    pub fn is_busy(&self, stream: &str, now: Elapsed) -> bool {
        self.busy_until.get(stream).is_some_and(|&until| now < until)
            || (self.due.is_some() && self.held.iter().any(|frames| frames.stream == stream))
    }

    /// Returns when frames may be released, and when streams stop being busy.
    pub fn deadlines(&self) -> impl Iterator<Item = Elapsed> {
        let next_look = self.gathering.as_ref().map(|gathering| gathering.next_look);
        self.busy_until.values().copied().chain(self.due).chain(next_look)
    }

    fn read_held(&mut self, gateway: &Gateway) -> Result<()> {
        let spool_changes = gateway.spool.changes();
        if self.spool_changes != Some(spool_changes) {
            self.held = gateway.spool.waiting_after(self.last_id)?;
            self.spool_changes = Some(spool_changes);
        }
        Ok(())
    }

    /// Returns whether `send_every` lets the held frames go.
    fn is_due(&mut self, gateway: &Gateway, now: Elapsed) -> bool {
        let Some(every) = gateway.send_every() else { return true };
        let since_origin = now - *self.origin.get_or_insert(now);
        let into_interval = Duration::from_nanos((since_origin.as_nanos() % every.as_nanos().max(1)) as u64);
        let next = if into_interval.is_zero() { now } else { now + (every - into_interval) };
        // The config file may have been given a shorter time since the first frame was held.
        let due = *self.due.insert(self.due.map_or(next, |due| due.min(next)));
        let held_bytes: u64 = self.held.iter().map(|frames| frames.spool_bytes).sum();
        now >= due || held_bytes >= gateway.spool.capacity() / SPOOL_FRACTION
    }

    /// Returns whether every worker has come as far as the cut, or has had its time.
    fn is_gathered(&mut self, gateway: &Gateway, now: Elapsed) -> bool {
        let gathering = self.gathering.get_or_insert_with(|| {
            let mut live = gateway.streams();
            live.retain(|stream| stream.is_live());
            if live.len() == 1 {
                live.clear();
            }
            let streams = live.into_iter().map(|stream| {
                let end = stream.journal.next_position();
                (stream, end)
            });
            Gathering { until: now + MAX_GATHERING, next_look: now, streams: streams.collect() }
        });
        gathering.streams.retain(|(stream, end)| stream.read_status(|status| status.read_to < *end));
        gathering.next_look = now + GATHERING_TICK;
        gathering.streams.is_empty() || now >= gathering.until
    }
}

/// Returns how long a stream may pause after it has sent a frame without being reported as idle.
fn usual_pause(gateway: &Gateway, stream: &str) -> Duration {
    let period = gateway.stream(stream).map(|stream| stream.policy().policy.period.duration());
    let send_every = gateway.send_every().filter(|_| !is_critical(gateway, stream));
    idle_report_delay(period.unwrap_or_default()).max(send_every.unwrap_or_default())
}

/// Returns whether a stream's frames never wait, and are acknowledged at once.
pub(super) fn is_critical(gateway: &Gateway, stream: &str) -> bool {
    gateway.stream(stream).is_some_and(|stream| stream.policy().policy.priority == Priority::Critical)
}
