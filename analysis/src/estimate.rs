//! Estimates what a carrier would bill for a month of data like that in a sample file.
//!
//! `weir simulate`, `weir tune` and the playground all take their monthly figures from here. Three ways
//! of sending are compared: raw messages, batches and Weir's frames. Each has one TLS connection to
//! itself, on which every packet is answered and every silence is filled with keep-alives.

use weir_cdm::billing::{self, CONNECTION_BYTES, PUBACK, Tariff};
use weir_cdm::control::link::{self, LinkAnswer, LinkReport};
use weir_cdm::control::{self, Control, Holds, Report, RunReport, StreamReport};
use weir_cdm::policy::Policy;
use weir_cdm::schedule::Schedule;
use weir_cdm::time::{self, DAY, MINUTE, SECOND, Time};

/// The length of the month that estimates are for, in nanoseconds.
pub const MONTH: i64 = 30 * DAY;
/// The default of a gateway's `uplink.keep_alive`, in nanoseconds.
pub const DEFAULT_KEEP_ALIVE: i64 = 2 * MINUTE;
/// The size of an MQTT PINGREQ, and of a PINGRESP.
const PING_BYTES: u64 = 2;

/// Collects a file's messages, and the frames made of them, in the order in which a gateway meets them.
pub struct Estimator {
    tariff: Tariff,
    period_nanos: i64,
    schedule: Schedule,
    /// The IP bytes of a report and its answer.
    report_bytes: u64,
    messages: Traffic,
    batches: Traffic,
    frames: Traffic,
    /// How many of the policy's periods have messages.
    periods: u64,
    reports: u64,
    /// When the stream falls idle unless a message comes first. `None` while readings wait for a frame.
    idle_from: Option<Time>,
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
    /// The frames, with the reports that go with them.
    pub weir: Monthly,
}

/// The IP bytes of a [`MONTH`] in both directions, by what they are spent on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Monthly {
    /// Messages, batches or frames, with their acknowledgements.
    pub data: f64,
    /// MQTT pings and their answers.
    pub keep_alives: f64,
    /// Connecting once, and the reports that a stream has fallen idle or woken.
    pub reports: f64,
    /// How many packets are sent and answered.
    exchanges: f64,
}

impl Monthly {
    /// Returns the sum of all three kinds of bytes.
    pub fn total(&self) -> f64 {
        self.data + self.keep_alives + self.reports
    }

    /// Returns the total as a gateway's meter would count it against a budget.
    pub fn metered(&self) -> f64 {
        self.total() + self.exchanges * 0.0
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
    /// Returns an estimator with no traffic yet. `keep_alive` is in nanoseconds, and must be above 0.
    pub fn new(gateway: &str, policy: &Policy, keep_alive: i64) -> Self {
        let silent = Traffic { keep_alive_nanos: keep_alive, ..Traffic::default() };
        Self {
            tariff: Tariff::new(gateway, &policy.name),
            period_nanos: policy.period.nanos(),
            schedule: Schedule::new(policy),
            report_bytes: report_bytes(gateway, &policy.name),
            messages: silent,
            batches: silent,
            frames: silent,
            periods: 0,
            reports: 0,
            idle_from: None,
        }
    }

    /// Adds a message, after the frames that were cut before it arrived. Time never goes back: a
    /// message that is out of order counts as arriving with the one before it.
    pub fn add_message(&mut self, arrival: Time, topic: &str, payload: usize) {
        let period = time::floor(arrival, self.period_nanos);
        if self.messages.last.is_none_or(|last| time::floor(last, self.period_nanos) < period) {
            self.periods += 1;
        }
        if let Some(idle_from) = self.idle_from.take().filter(|idle_from| *idle_from < arrival) {
            self.reports += 2;
            self.frames.keep_alive_until(idle_from);
            self.frames.keep_alive_until(arrival);
        }
        self.messages.send(arrival, payload, billing::exchange(billing::packet_size(topic, payload), PUBACK));
    }

    /// Adds a frame of `size` bytes, given the watermark in its header.
    pub fn add_frame(&mut self, watermark: Time, size: usize) {
        // A run's last frame is cut early. A gateway that went on would cut it at the end of its period.
        let sent = self.schedule.next_cut_after(self.schedule.end_of_grace(watermark.saturating_sub(1)));
        self.frames.send(sent, size, self.tariff.frames(1, size as u64));
        if let Some(last) = self.messages.last.filter(|last| *last < watermark) {
            self.idle_from = Some(sent.max(last.saturating_add(self.period_nanos)));
        }
    }

    /// Adds a batch of `size` bytes, which is sent at the end of the period that holds `time`.
    pub fn add_batch(&mut self, time: Time, size: usize) {
        self.batches.send(self.period_end(time), size, billing::exchange(self.tariff.packet(size), PUBACK));
    }

    /// Returns the traffic so far, scaled to a month.
    pub fn estimate(&self) -> Estimate {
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
        let prompt =
            Scaling { packets_cover: covered.max(self.frames.packets as f64 * cut_interval), ..scaling };
        let of_frames = if self.schedule.is_prompt() { prompt } else { periodic };
        let mut weir = self.frames.monthly(of_frames);
        let reports = self.reports as f64 * MONTH as f64 / of_frames.packets_cover;
        weir.reports += reports * self.report_bytes as f64;
        weir.exchanges += reports;
        Estimate {
            covered: covered.round() as i64,
            left_out: left_out as i64,
            raw: self.messages.monthly(scaling),
            batches: self.batches.monthly(periodic),
            weir,
        }
    }

    fn period_end(&self, time: Time) -> Time {
        time::floor(time, self.period_nanos).saturating_add(self.period_nanos)
    }
}

/// How the traffic of a file is scaled to a month. Lengths of time are in nanoseconds.
#[derive(Clone, Copy)]
struct Scaling {
    /// The time that the payloads stand for.
    covered: f64,
    /// The time that the number of packets stands for.
    packets_cover: f64,
    /// The time between packets, for a file that is too short to show it.
    spacing: f64,
    /// Whether the link's longest silence is a break in the recording.
    has_break: bool,
}

/// The traffic on one connection. Lengths of time are nanoseconds as floats, because the times of a
/// file may be further apart than an `i64` can hold.
#[derive(Clone, Copy, Default)]
struct Traffic {
    keep_alive_nanos: i64,
    packets: u64,
    payload_bytes: u64,
    overhead_bytes: u64,
    pings: f64,
    /// When something was last sent.
    last: Option<Time>,
    /// The number of silences between packets.
    silences: u64,
    /// The sum of those silences.
    elapsed: f64,
    longest_silence: f64,
}

impl Traffic {
    fn send(&mut self, time: Time, payload: usize, billed: u64) {
        self.packets += 1;
        self.payload_bytes += payload as u64;
        self.overhead_bytes += billed - payload as u64;
        self.keep_alive_until(time);
    }

    /// Counts the pings in the silence that a packet at `time` ends.
    fn keep_alive_until(&mut self, time: Time) {
        let last = *self.last.get_or_insert(time);
        if time > last {
            let silence = time.abs_diff(last) as f64;
            self.pings += self.pings_in(silence);
            self.silences += 1;
            self.elapsed += silence;
            self.longest_silence = self.longest_silence.max(silence);
            self.last = Some(time);
        }
    }

    fn pings_in(&self, silence: f64) -> f64 {
        (silence / self.keep_alive_nanos as f64).floor()
    }

    fn monthly(&self, scaling: Scaling) -> Monthly {
        let month = MONTH as f64;
        let left_out = if scaling.has_break { self.longest_silence } else { 0.0 };
        let pings = if self.elapsed > left_out {
            (self.pings - self.pings_in(left_out)) * month / (self.elapsed - left_out)
        } else {
            self.pings_in(scaling.spacing) * month / scaling.spacing
        };
        Monthly {
            data: self.payload_bytes as f64 * month / scaling.covered
                + self.overhead_bytes as f64 * month / scaling.packets_cover,
            keep_alives: pings * billing::exchange(PING_BYTES, PING_BYTES) as f64,
            reports: CONNECTION_BYTES as f64,
            exchanges: pings + self.packets as f64 * month / scaling.packets_cover,
        }
    }
}

/// Returns the IP bytes of a typical report by a gateway with one stream, and of central's answer.
fn report_bytes(gateway: &str, stream: &str) -> u64 {
    // Random ids and checksums nearly always take their full width in CBOR.
    const RANDOM: u32 = u32::MAX;
    const COUNT: u32 = 1_000;
    let stream_report = StreamReport {
        name: stream.into(),
        policy_checksum: RANDOM,
        runs: vec![RunReport(RANDOM, COUNT.into(), false)],
        idle: true,
        watermark: Time::MAX,
        message_size: 100,
        ..StreamReport::default()
    };
    let report = Report {
        boot: RANDOM,
        number: COUNT,
        compared_with: Some(RANDOM),
        software: env!("CARGO_PKG_VERSION").into(),
        link_bytes: 1_000_000,
        streams: vec![stream_report],
        ..Report::default()
    };
    let link_report =
        LinkReport { keep_alive: (DEFAULT_KEEP_ALIVE / SECOND) as u32, ..LinkReport::default() };
    let runs = vec![(stream.into(), RANDOM, vec![(0, COUNT.into())].into())];
    let holds = Holds { boot: RANDOM, number: COUNT, epoch: RANDOM, runs };
    let report_size = link::encode_report(&report, &link_report).len();
    let answer_size = link::encode_holds(&holds, &LinkAnswer::default()).len();
    billing::exchange(
        billing::packet_size(&control::status_topic(gateway), report_size),
        billing::packet_size(&Control::Holds(holds).topic(gateway), answer_size),
    )
}
