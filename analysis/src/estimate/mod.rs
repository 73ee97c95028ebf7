//! Estimates what a carrier would bill for a month of data like that in a sample file.
//!
//! `weir simulate`, `weir tune` and the playground all take their monthly figures from here. Raw messages and
//! batches each have one TLS connection to themselves, on which every packet is answered. Weir's frames are
//! followed over both of its links by `uplink`. Every silence is filled with keep-alives.

mod traffic;
mod uplink;

use weir_cdm::billing::{self, CONNECTION_BYTES, Link, PUBACK, Tariff, Transport};
use weir_cdm::policy::Policy;
use weir_cdm::schedule::Schedule;
use weir_cdm::time::{self, DAY, Time};

use self::traffic::{Scaling, Traffic};
use self::uplink::Uplink;
use crate::links::Links;

/// The length of the month that estimates are for, in nanoseconds.
pub const MONTH: i64 = 30 * DAY;

/// Collects a file's messages, and the frames made of them, in the order in which a gateway meets them.
pub struct Estimator {
    /// For the topic of a batch.
    tariff: Tariff,
    links: Links,
    period_nanos: i64,
    schedule: Schedule,
    messages: Traffic,
    batches: Traffic,
    /// One for each of [`Transport::ALL`].
    uplinks: [Uplink; 2],
    frames: u64,
    /// How many of the policy's periods have messages.
    periods: u64,
}

/// The result of an [`Estimator`].
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// The time from the first message to the last, less `left_out`, and one mean spacing for the last
    /// message. Messages that all have one time cover one period. In nanoseconds.
    pub covered: i64,
    /// A break in the recording: a silence of over a day that outlasts all the rest of the file.
    /// In nanoseconds, and 0 if there is none.
    pub left_out: i64,
    /// Each message published on its own, at QoS 1.
    pub raw: Monthly,
    /// What was given to [`Estimator::add_batch`], published at QoS 1.
    pub batches: Monthly,
    /// The frames, with the reports that go with them, over the chosen transport.
    pub weir: Monthly,
    pub over_mqtt: Monthly,
    pub over_udp: Monthly,
}

/// The IP bytes of a [`MONTH`] in both directions, by what they are spent on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Monthly {
    /// Messages, batches or frames, with their acknowledgements.
    pub data: f64,
    /// Pings and their answers.
    pub keep_alives: f64,
    /// Connecting once, and the reports that a stream has fallen idle or woken, or of a budget's spending.
    pub reports: f64,
}

impl Monthly {
    /// Returns the sum of all three kinds of bytes.
    pub fn total(&self) -> f64 {
        self.data + self.keep_alives + self.reports
    }

    /// Returns the total in megabytes, rounded to a kilobyte.
    pub fn megabytes(&self) -> f64 {
        megabytes(self.total())
    }
}

/// Returns bytes as megabytes, rounded to a kilobyte.
pub fn megabytes(bytes: f64) -> f64 {
    (bytes / 1e3).round() / 1e3
}

impl Estimator {
    /// Returns an estimator with no traffic yet. Raw messages and batches have the MQTT link's keep-alive.
    pub fn new(gateway: &str, policy: &Policy, links: Links) -> Self {
        let uplink = |link: Link| Uplink::new(gateway, policy, link, links.budget);
        Self {
            tariff: Tariff::new(gateway, &policy.name),
            links,
            period_nanos: policy.period.nanos(),
            schedule: Schedule::new(policy),
            messages: Traffic::new(links.mqtt),
            batches: Traffic::new(links.mqtt),
            uplinks: [links.mqtt, links.udp].map(uplink),
            frames: 0,
            periods: 0,
        }
    }

    /// Adds a message, after the frames that were cut before it arrived. Time never goes back: a
    /// message that is out of order counts as arriving with the one before it.
    pub fn add_message(&mut self, arrival: Time, topic: &str, payload: usize) {
        let period = time::floor(arrival, self.period_nanos);
        if self.messages.last.is_none_or(|last| time::floor(last, self.period_nanos) < period) {
            self.periods += 1;
        }
        self.uplinks.iter_mut().for_each(|uplink| uplink.handle_message(arrival));
        self.messages.send(arrival, payload, billing::exchange(billing::packet_size(topic, payload), PUBACK));
    }

    /// Adds a frame as it is sent, given the watermark in its header.
    pub fn add_frame(&mut self, watermark: Time, frame: &[u8]) {
        // A run's last frame is cut early. A gateway that went on would cut it at the end of its period.
        let cut_at = self.schedule.next_cut_after(self.schedule.end_of_grace(watermark.saturating_sub(1)));
        let last_message = self.messages.last.filter(|last| *last < watermark);
        let quiet_from = last_message.map(|last| last.saturating_add(self.period_nanos));
        self.frames += 1;
        self.uplinks.iter_mut().for_each(|uplink| uplink.handle_frame(cut_at, frame, quiet_from));
    }

    /// Adds a batch of `size` bytes, which is sent at the end of the period that holds `time`.
    pub fn add_batch(&mut self, time: Time, size: usize) {
        let period_end = time::floor(time, self.period_nanos).saturating_add(self.period_nanos);
        self.batches.send(period_end, size, billing::exchange(self.tariff.packet(size), PUBACK));
    }

    /// Returns the traffic, scaled to a month.
    pub fn finish(self) -> Estimate {
        let Traffic { elapsed, silences, longest_silence, .. } = self.messages;
        let has_break = silences > 1 && longest_silence > DAY as f64 && longest_silence > elapsed / 2.0;
        let (left_out, spacings) = if has_break { (longest_silence, silences - 1) } else { (0.0, silences) };
        let covered = if spacings == 0 {
            self.period_nanos as f64
        } else {
            (elapsed - left_out) * (silences + 1) as f64 / spacings as f64
        };
        let scaling = Scaling { covered, has_break, packets_cover: covered, spacing: covered };
        // A file may end early in a period, but a month has only one frame for each whole period.
        let periodic = Scaling {
            packets_cover: covered.max(self.periods as f64 * self.period_nanos as f64),
            spacing: self.period_nanos as f64,
            ..scaling
        };
        // A prompt stream's frames follow its messages rather than its periods, up to one for each cut.
        let cut_interval = self.schedule.next_watermark(0) as f64;
        let prompt = Scaling { packets_cover: covered.max(self.frames as f64 * cut_interval), ..scaling };
        let of_frames = if self.schedule.is_prompt() { prompt } else { periodic };
        let [over_mqtt, over_udp] = self.uplinks.map(|uplink| uplink.finish(of_frames));
        let connected_once = |monthly| Monthly { reports: CONNECTION_BYTES as f64, ..monthly };
        Estimate {
            covered: covered.round() as i64,
            left_out: left_out as i64,
            raw: connected_once(self.messages.monthly(scaling)),
            batches: connected_once(self.batches.monthly(periodic)),
            weir: match self.links.transport {
                Transport::Mqtt => over_mqtt,
                Transport::Udp => over_udp,
            },
            over_mqtt,
            over_udp,
        }
    }
}
