//! Feeds the relay and cuts where a gateway would, with the messages' times as the clock.
//!
//! There is no journal, but positions count as in one: a record for each message and each mark.

use weir_cdm::policy::Policy;
use weir_cdm::time::{MILLISECOND, Time, floor};
use weir_relay::files::Record;
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Event, Message};

use crate::Result;
use crate::messages::Messages;

pub type Relay = weir_relay::Relay<BuiltIn>;

/// A gateway's default.
const MAX_PAYLOAD: usize = 256 << 10;
const NOTICES_KEPT: usize = 5;

/// A cut that gave a frame, and how many of the file's messages came before it.
#[derive(Clone, Copy, PartialEq)]
pub struct Cut {
    pub after: usize,
    pub request: CutRequest,
}

pub struct Run {
    pub frames: Vec<Vec<u8>>,
    pub cuts: Vec<Cut>,
    /// The first rejections and warnings.
    pub notices: Vec<String>,
    relay: Relay,
    period: i64,
    grace: i64,
    now: Time,
    taken: usize,
    last_arrival: Time,
    /// The earliest reading that waits for a frame.
    earliest: Option<Time>,
    /// The slice so far.
    slice: CutRequest,
}

impl Run {
    pub fn new(text: &str, policy: &Policy, messages: &Messages) -> Result<Self> {
        let start = messages.records[0].time;
        let mut run = Self {
            frames: Vec::new(),
            cuts: Vec::new(),
            notices: Vec::new(),
            relay: Relay::open(text, &[], messages.run)?,
            period: policy.period.nanos(),
            grace: policy.grace().nanos(),
            now: start,
            taken: 0,
            last_arrival: start,
            earliest: None,
            slice: CutRequest { run: messages.run, ..CutRequest::default() },
        };
        for record in &messages.records {
            run.advance(record.time);
            run.push(record);
        }
        run.advance(run.now.saturating_add(run.grace));
        run.slice.last = true;
        run.cut(floor(run.last_arrival, MILLISECOND), false);
        Ok(run)
    }

    /// The end of the last period whose grace has run out at `time`.
    fn boundary(&self, time: Time) -> Time {
        floor(time.saturating_sub(self.grace), self.period)
    }

    fn is_waiting(&self) -> bool {
        self.earliest.is_some() || self.taken > self.cuts.last().map_or(0, |cut| cut.after)
    }

    fn advance(&mut self, to: Time) {
        let (mut watermark, last) = (self.boundary(self.now), self.boundary(to));
        while watermark < last && self.is_waiting() {
            watermark += self.period;
            self.slice.length += 1;
            let next_period = watermark..watermark.saturating_add(self.period);
            if !self.earliest.is_some_and(|time| next_period.contains(&time)) {
                self.cut(watermark, true);
            }
        }
        self.now = self.now.max(to);
    }

    fn push(&mut self, record: &Record) {
        if let Some(message) = message(record, self.now) {
            let mut progress = self.relay.push([message]);
            if progress.taken == 0 {
                self.cut(self.boundary(self.last_arrival), false);
                progress = self.relay.push([message]);
            }
            self.earliest = progress.earliest;
            for event in progress.events {
                if let Event::Rejected { topic, cause, .. } | Event::Warning { topic, advice: cause } = event
                {
                    self.notice(&topic, &cause);
                }
            }
        } else {
            self.slice.rejected += 1;
            self.notice(&record.topic, &format!("a message is over max_payload, {MAX_PAYLOAD} bytes"));
        }
        self.slice.length += 1;
        self.taken += 1;
        self.last_arrival = self.now;
    }

    fn cut(&mut self, watermark: Time, periodic: bool) {
        let request = CutRequest { watermark, periodic, ..self.slice };
        if let Some(result) = self.relay.cut(&request) {
            self.frames.push(result.frame);
            self.cuts.push(Cut { after: self.taken, request });
            self.earliest = result.earliest;
            self.slice = CutRequest {
                run: request.run,
                start: request.start + request.length,
                ..CutRequest::default()
            };
        }
    }

    fn notice(&mut self, topic: &str, cause: &str) {
        let notice = format!("on {topic}: {cause}");
        if self.notices.len() < NOTICES_KEPT && !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }
}

/// The frames of another policy at the same cuts, so that each series has its readings in the same order.
pub fn repeat(policy: &str, cuts: &[Cut], messages: &Messages) -> Result<Vec<Vec<u8>>> {
    let mut relay = Relay::open(policy, &[], messages.run)?;
    let (mut frames, mut now, mut taken) = (Vec::new(), Time::MIN, 0);
    for &Cut { after, request } in cuts {
        for record in &messages.records[taken..after] {
            now = now.max(record.time);
            // Finer digits can fill a slice sooner.
            while message(record, now).is_some_and(|message| relay.push([message]).taken == 0) {
                let early = CutRequest { periodic: false, last: false, rejected: 0, ..request };
                frames.extend(relay.cut(&early).map(|result| result.frame));
            }
        }
        frames.extend(relay.cut(&request).map(|result| result.frame));
        taken = after;
    }
    Ok(frames)
}

fn message(Record { topic, payload, retain, .. }: &Record, arrival: Time) -> Option<Message<'_>> {
    (payload.len() <= MAX_PAYLOAD).then_some(Message { topic, payload, arrival, retain: *retain })
}
