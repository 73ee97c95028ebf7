//! Follows one stream's frames over a gateway's uplink that loses nothing, to find which of them share a packet,
//! which ask central for an answer, and when the gateway reports that the stream has fallen idle or woken.

use weir_cdm::billing::{self, Cadence, Link, MAX_CUTS_PER_ANSWER, MAX_UNCONFIRMED_BYTES, Tariff};
use weir_cdm::control::link::{self, LinkAnswer, LinkReport};
use weir_cdm::control::{Holds, Report, RunReport, Spending, StreamReport};
use weir_cdm::frame;
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, Time};
use weir_cdm::units::Budget;

use super::traffic::{Scaling, Traffic};
use super::{MONTH, Monthly};

pub(super) struct Uplink {
    link: Link,
    cadence: Cadence,
    /// How long after a frame the stream is not reported as idle.
    idle_delay_nanos: i64,
    budget: Option<Budget>,
    /// The size of central's answer to a frame.
    ack_bytes: usize,
    /// The IP bytes of a report and its answer.
    report_bytes: u64,
    traffic: Traffic,
    /// The frames that go next, which later ones may still join.
    packet: Option<Packet>,
    /// When frames were last sent.
    last_sent: Option<Time>,
    unconfirmed: Unconfirmed,
    /// The IP bytes of the answers to frames so far.
    answer_bytes: u64,
    /// What precedes each frame in its packet, summed over all frames.
    header_bytes: u64,
    reports: u64,
    /// When the stream falls idle unless a message comes first. `None` while readings wait for a frame.
    idle_from: Option<Time>,
}

/// Frames that are sent together.
#[derive(Clone, Copy, Default)]
struct Packet {
    time: Time,
    frames: u64,
    frame_bytes: u64,
    header_bytes: u64,
    /// Whether it has a frame that is not chained, which central always acknowledges.
    needs_answer: bool,
}

/// What has been sent since central last answered.
#[derive(Clone, Copy, Default)]
struct Unconfirmed {
    since: Option<Time>,
    packets: u64,
    frames: u64,
    bytes: u64,
}

impl Uplink {
    pub fn new(gateway: &str, policy: &Policy, link: Link, budget: Option<Budget>) -> Self {
        Self {
            link,
            cadence: Cadence::of(policy),
            idle_delay_nanos: time::to_nanos(billing::idle_report_delay(policy.period.duration())),
            budget,
            ack_bytes: Tariff::new(gateway, &policy.name).ack_bytes(),
            report_bytes: report_bytes(&policy.name, link, budget),
            traffic: Traffic::new(link),
            packet: None,
            last_sent: None,
            unconfirmed: Unconfirmed::default(),
            answer_bytes: 0,
            header_bytes: 0,
            reports: 0,
            idle_from: None,
        }
    }

    pub fn handle_message(&mut self, arrival: Time) {
        if let Some(idle_from) = self.idle_from.take().filter(|idle_from| *idle_from < arrival) {
            self.send_packet();
            self.reports += 2;
            self.traffic.keep_alive_until(idle_from);
            self.traffic.keep_alive_until(arrival);
            // The answer to a report confirms every frame before it.
            self.unconfirmed = Unconfirmed { since: Some(arrival), ..Unconfirmed::default() };
        }
    }

    /// `quiet_from` is when a period will have passed without a message, if no reading waits after this frame.
    pub fn handle_frame(&mut self, cut_at: Time, frame: &[u8], quiet_from: Option<Time>) {
        let wait = self.link.wait(self.cadence);
        let time = wait.map_or(cut_at, |wait| time::floor(cut_at, wait).saturating_add(wait));
        if self.packet.is_some_and(|packet| wait.is_none() || packet.time != time) {
            self.send_packet();
        }
        let packet = self.packet.get_or_insert(Packet { time, ..Packet::default() });
        packet.frames += 1;
        packet.frame_bytes += frame.len() as u64;
        packet.header_bytes += self.link.transport.message(frame.len()) - frame.len() as u64;
        packet.needs_answer |= frame::chain_link(frame).is_none();
        if let Some(quiet_from) = quiet_from {
            // A stream whose frames wait is not reported as idle before their next turn.
            let delay = self.idle_delay_nanos.max(wait.unwrap_or(0));
            self.idle_from = Some(quiet_from.max(time.saturating_add(delay)));
        }
    }

    fn send_packet(&mut self) {
        let Some(packet) = self.packet.take() else { return };
        let billed = self.link.transport.send(packet.frame_bytes + packet.header_bytes);
        self.traffic.send(packet.time, packet.frame_bytes as usize, billed - packet.header_bytes);
        self.header_bytes += packet.header_bytes;

        let observed = self.last_sent.replace(packet.time).map_or(0, |last| packet.time.saturating_sub(last));
        let interval = observed.max(self.link.send_interval(self.cadence));
        let unconfirmed = &mut self.unconfirmed;
        unconfirmed.packets += 1;
        unconfirmed.frames += packet.frames;
        unconfirmed.bytes += packet.frame_bytes;
        let since = *unconfirmed.since.get_or_insert(packet.time.saturating_sub(interval));
        let silence_by_next_packet = packet.time.saturating_sub(since).saturating_add(interval);
        if packet.needs_answer
            || self.link.sends_per_answer(self.cadence) <= 1.0
            || unconfirmed.frames >= MAX_CUTS_PER_ANSWER.into()
            || unconfirmed.bytes >= MAX_UNCONFIRMED_BYTES
            || silence_by_next_packet > self.link.max_silence()
        {
            let transport = self.link.transport;
            self.answer_bytes += match unconfirmed.packets {
                1 => transport.answer(self.ack_bytes),
                _ => transport.rare_answer(self.ack_bytes),
            };
            self.unconfirmed = Unconfirmed { since: Some(packet.time), ..Unconfirmed::default() };
        }
    }

    /// Returns the month, given how the number of frames is scaled to it.
    pub fn finish(mut self, of_frames: Scaling) -> Monthly {
        self.send_packet();
        // A month has only one packet for each time that frames wait.
        let wait = self.link.wait(self.cadence).unwrap_or(0) as f64;
        let of_packets = Scaling {
            packets_cover: of_frames.packets_cover.max(self.traffic.packets as f64 * wait),
            spacing: of_frames.spacing.max(wait),
            ..of_frames
        };
        let a_month = |count: f64, scaling: Scaling| count * MONTH as f64 / scaling.packets_cover;
        // The last frames pay their part of an answer that the file ends too soon for.
        let last_answer = self.unconfirmed.packets as f64 / self.link.sends_per_answer(self.cadence);
        let last_answer_bytes = last_answer.min(1.0) * self.link.transport.rare_answer(self.ack_bytes) as f64;
        let answers = a_month(self.answer_bytes as f64 + last_answer_bytes, of_packets);

        let mut monthly = self.traffic.monthly(of_packets);
        monthly.data += a_month(self.header_bytes as f64, of_frames) + answers;
        monthly.reports = a_month(self.reports as f64, of_frames) * self.report_bytes as f64;
        if let Some(budget) = self.budget {
            let windows = MONTH as f64 / budget.length() as f64;
            let steps = (monthly.total() / windows / Spending::report_step(budget.bytes) as f64).floor();
            // A new window is reported as well.
            monthly.reports += windows * (steps + 1.0) * self.report_bytes as f64;
        }
        monthly.reports += self.link.transport.connection() as f64;
        monthly
    }
}

/// Returns the IP bytes of a typical report by a gateway with one stream, and of central's answer.
fn report_bytes(stream: &str, link: Link, budget: Option<Budget>) -> u64 {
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
    let spending = |budget: Budget| Spending { window: Time::MAX, limit: budget.bytes, spent: COUNT.into() };
    let report = Report {
        boot: RANDOM,
        number: COUNT,
        compared_with: Some(RANDOM),
        software: env!("CARGO_PKG_VERSION").into(),
        link_bytes: 1_000_000,
        own_budget: budget.map(|budget| (budget, spending(budget))),
        streams: vec![stream_report],
        ..Report::default()
    };
    let link_report = LinkReport {
        keep_alive: link.keep_alive.as_secs() as u32,
        transport: link.transport,
        ..LinkReport::default()
    };
    let runs = vec![(stream.into(), RANDOM, vec![(0, COUNT.into())].into())];
    let holds = Holds { boot: RANDOM, number: COUNT, epoch: RANDOM, runs };
    let answer = LinkAnswer { frame_version: Some(2), keeps_chains: true, ..LinkAnswer::default() };
    let report_size = link::encode_report(&report, &link_report).len();
    link.transport.report(report_size, link::encode_holds(&holds, &answer).len())
}
