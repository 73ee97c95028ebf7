//! The gateway's limits on the uplink's bytes, and on the machine's time and memory.
//!
//! *Metering* counts the link's bytes against a budget, and *shedding* holds streams back under overload.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use weir_cdm::billing::{Link, Transport};
use weir_cdm::time::{Time, TimeExt};

use super::Gateway;
use crate::lock;
use crate::settings::LinkTimers;
use crate::shedding::{LoadLimits, StreamLoad, Usage};
use crate::stream::{Command, Stream};

impl Gateway {
    /// Charges the budgets with `link_bytes`, which is what the uplink has used since the process
    /// started. Under a budget, call it about once a second while anything happens, and with
    /// `is_final` once the uplink has closed for good.
    pub fn meter(&self, now: Time, link_bytes: u64, is_final: bool) -> Result<()> {
        let running: Vec<_> = self.streams().iter().map(|stream| stream.policy()).collect();
        let policies: Vec<_> = running.iter().map(|running| &running.policy).collect();
        let connect_every = self.link_timers().connect_every;
        self.budget.meter(now, link_bytes, is_final, &policies, self.billed_link(), connect_every)
    }

    /// Returns the settings in force that the link's bill depends on.
    fn billed_link(&self) -> Link {
        let mut link = Link::new(self.transport());
        link.keep_alive = self.link_timers().keep_alive;
        link.send_every = self.send_every();
        link.frame_version = self.frame_version().min(self.link.central_frame_version().unwrap_or(u32::MAX));
        link
    }

    /// Returns the size in bytes above which a frame is sent in pieces.
    pub(crate) fn max_frame(&self) -> usize {
        lock(&self.settings).max_frame
    }

    /// Returns how often frames are sent, if they wait for each other.
    pub(crate) fn send_every(&self) -> Option<Duration> {
        lock(&self.settings).send_every
    }

    /// Returns the highest frame version that the config file allows.
    pub(crate) fn frame_version(&self) -> u32 {
        lock(&self.settings).frame_version
    }

    /// Returns the transport in the config file.
    pub(crate) fn configured_transport(&self) -> Transport {
        lock(&self.settings).transport
    }

    /// Returns the transport in use, which is MQTT while datagrams do not get through.
    pub(crate) fn transport(&self) -> Transport {
        self.link.transport().unwrap_or_else(|| self.configured_transport())
    }

    /// Returns the keep-alive in the config file, if it sets one.
    pub(crate) fn configured_keep_alive(&self) -> Option<Duration> {
        lock(&self.settings).link_timers.keep_alive
    }

    /// Returns the timers in the config file, with the defaults of the transport in use.
    pub(crate) fn configured_link_timers(&self) -> LinkTimers {
        let transport = self.transport();
        lock(&self.settings).link_timers.over(transport)
    }

    /// Returns a keep-alive, lengthened as far as the budgets need.
    pub(crate) fn affordable_keep_alive(&self, keep_alive: Duration) -> Duration {
        self.budget
            .affordable_timers(self.transport(), LinkTimers { keep_alive, ..self.configured_link_timers() })
            .keep_alive
    }

    /// Returns the configured timers, lengthened as far as the budgets need.
    pub(crate) fn affordable_link_timers(&self) -> LinkTimers {
        self.budget.affordable_timers(self.transport(), self.configured_link_timers())
    }

    /// Returns the timers to use: the affordable ones, with a keep-alive no longer than the link bears.
    /// It is never shorter than one that the config file sets for that reason.
    pub(crate) fn link_timers(&self) -> LinkTimers {
        let mut timers = self.affordable_link_timers();
        if let Some(ceiling) = self.link.keep_alive_ceiling().filter(|_| self.transport() == Transport::Mqtt)
        {
            timers.keep_alive =
                timers.keep_alive.min(ceiling.max(self.configured_keep_alive().unwrap_or_default()));
        }
        timers
    }

    /// Returns how long the oldest record that a stream's worker has not read may have waited.
    pub(crate) fn lag(&self, stream: &Stream, now: Time) -> Duration {
        let written = stream.journal.next_position();
        let status = stream.status();
        if status.read_to >= written {
            return Duration::ZERO;
        }
        // The worker may have slept for long before there was anything to read, and a step that fails
        // leaves `read_until` as it was before that sleep.
        now.since(status.read_until.max(self.intake.received(&stream.name).unread_since))
    }

    /// Returns whether the shedder has found a stream to be too far behind its journal.
    pub(crate) fn is_lagging(&self, stream: &str) -> bool {
        self.load.decision(stream).is_lagging
    }

    /// Gives the shedder one measurement, and throttles each stream as it decides. Call it a few times
    /// a second while there is load.
    pub fn shed(&self, now: Time, limits: LoadLimits, usage: Usage) {
        let streams = self.streams();
        let mut loads = Vec::new();
        for stream in &streams {
            let priority = stream.policy().policy.priority;
            // No time that other streams give up would help one that waits for its decoder.
            let awaits_decoder = stream.read_status(|status| status.awaits_decoder);
            let lag = if awaits_decoder { Duration::ZERO } else { self.lag(stream, now) };
            let load = StreamLoad { priority, lag, fill: stream.journal.fill() };
            loads.push((stream.name.as_str(), load));
        }
        for (name, decision) in self.load.handle_load(limits, usage, &loads) {
            if let Some(stream) = self.stream(name) {
                stream.send(Command::SetThrottle(decision));
            }
            // Central is told which streams lag.
            self.wakeups.uplink.notify();
        }
    }

    /// Returns whether the shedder has anything to watch: a worker with records to read, or a stream
    /// that is throttled or lagging. While it has not, only `Wakeups::shedder` calls for a measurement.
    pub(crate) fn has_load(&self) -> bool {
        let has_work = |stream: &Arc<Stream>| {
            let written = stream.journal.next_position();
            stream.read_status(|status| {
                !status.awaits_decoder && (!status.is_caught_up || status.read_to < written)
            })
        };
        !self.load.is_at_rest() || self.streams().iter().any(has_work)
    }
}
