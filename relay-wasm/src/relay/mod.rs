//! The relay's state machine, which turns a stream's MQTT messages into frames: compact messages for the
//! server, in which readings are merged lossily within a tolerance. The host (the program that embeds the
//! relay) pushes messages in, and normally once a period makes a cut, which yields the frame for the slice of
//! messages since the last cut.
//!
//! [`intake`] appends each row to its device's [`log`], under the ids of the [`registry`]. At a [`cut`] the
//! logs are merged into a frame, and what has to outlive the slice goes into the carried [`state`], which the
//! host stores. Frames name devices and measures by ids from a catalogue, which [`announce`] keeps.

mod alarm_rate;
mod alarms;
mod announce;
mod cut;
mod describe;
mod duplicates;
mod events;
mod frame_budget;
mod heartbeat;
mod hints;
mod inherit;
mod intake;
mod last_sent;
mod log;
mod raised;
mod refusal;
mod registry;
mod retained;
mod state;

use std::time::Duration;

use weir_cdm::alarm::{AlarmMessage, ScheduledAlarm};
use weir_cdm::cause::CauseCounts;
use weir_cdm::decoder::Envelope;
use weir_cdm::frame;
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Policy;
use weir_cdm::time::{DAY, Time};

use crate::decoded::{Decoded, Decoder, Event, Message, Rejection};
use alarm_rate::AlarmRateLimiter;
use alarms::AlarmChecker;
use announce::SentCatalogue;
use describe::Preview;
use duplicates::DuplicateFilter;
use events::Events;
pub use events::MAX_EVENTS;
use intake::{Findings, Intake, Verdict};
use registry::Registry;

/// The least time, by arrival, between two warnings about refused values or differing units.
const WARNING_INTERVAL: Duration = Duration::from_secs(10 * 60);

/// Turns one stream's messages into frames. Its output depends on nothing but its input.
pub struct Relay<D> {
    policy: Policy,
    decoder: D,
    /// The latest version of the wire format that the host takes.
    frame_version: u32,
    /// The rows of the current message. The buffer is reused.
    decoded: Decoded,
    registry: Registry,
    duplicates: DuplicateFilter,
    sent_catalogue: SentCatalogue,
    alarm_limiter: AlarmRateLimiter,
    /// The alarms of the last push.
    alarm_messages: Vec<AlarmMessage>,
    /// Whether the host's list of scheduled alarms may be out of date.
    has_rescheduled: bool,
    /// The last frame's [`CutRequest::watermark`]. It is kept only if the policy has a `heartbeat`, which lets
    /// frames be deferred for that long while readings do not change.
    last_sent: Option<Time>,
    /// The state that the host last received, to tell whether it has changed.
    saved: Vec<u8>,
    /// What became of the current slice's messages. Its sums of values and rows come from `causes` at the cut.
    ledger: Ledger,
    causes: CauseCounts,
    /// The arrival time of the last message that caused a warning about a refused value or a differing unit.
    last_warning: Option<Time>,
    has_given_preset_advice: bool,
    /// `None` until a message is described.
    preview: Option<Box<Preview>>,
    /// The key of the current row's device. The buffer is reused, so that a lookup allocates nothing.
    key: Vec<u8>,
}

/// The result of [`Relay::push`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    /// How many messages were taken. If fewer than were given, the slice is full: the host cuts, and
    /// pushes the rest again. At least one is taken after a cut.
    pub taken: u32,
    /// The earliest time of the readings that wait for a frame, or `None` if there are none.
    pub earliest: Option<Time>,
    /// What the host has to act on at once.
    pub events: Vec<Event>,
}

/// Describes the slice that [`Relay::cut`] is to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CutRequest {
    /// Identifies the run that holds the slice: the gateway's log of raw messages from one start to its exit.
    pub run: u32,
    /// The slice's first position in the run.
    pub start: u64,
    /// The number of positions in the slice.
    pub length: u64,
    /// Whether the slice is the last of its run. If so, no reading is held back.
    pub last: bool,
    /// Every reading that had arrived by this time, and is timed before it, is in this slice or an earlier
    /// one. The frame has it rounded down to whole milliseconds.
    pub watermark: Time,
    /// Whether the cut ends a period, at the watermark. If so, readings of the next period are held back
    /// in the carried state, and a policy with a heartbeat may defer the frame.
    pub periodic: bool,
    /// The number of the slice's messages that the host rejected without pushing them.
    pub rejected: u64,
    /// The number of the slice's messages that the host withheld because they make the module fail.
    pub quarantined: u64,
    /// The number of the slice's messages that the host dropped to shed load.
    pub shed: u64,
}

/// The result of a [`Relay::cut`] that ended the slice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CutResult {
    /// The encoded frame.
    pub frame: Vec<u8>,
    /// The carried state, from which [`Relay::open`] can resume. `None` if it has not changed.
    pub state: Option<Vec<u8>>,
    /// The earliest time of the readings held back for the next frame, or `None` if there are none.
    pub earliest: Option<Time>,
}

impl<D: Decoder> Relay<D> {
    /// Creates a relay from a policy and a carried state, which is empty at first. `generation` numbers the
    /// catalogue of ids. If it is not the one in the state, an empty catalogue is begun under that number.
    ///
    /// Returns an error message if the policy is invalid, the state is damaged or of another version, or
    /// the decoder refuses to open.
    pub fn open(policy_toml: &str, state: &[u8], generation: u32) -> Result<Self, String> {
        let policy = Policy::from_toml(policy_toml).map_err(|error| error.to_string())?;
        let carried = state::read(state, &policy, generation)?;
        Ok(Self {
            decoder: D::open(&policy, &carried.decoder)?,
            alarm_messages: Vec::new(),
            has_rescheduled: policy.alarm_definitions().iter().any(|alarm| alarm.duration.is_some()),
            policy,
            frame_version: frame::VERSION,
            decoded: Decoded::default(),
            registry: carried.registry,
            duplicates: carried.duplicates,
            sent_catalogue: carried.sent_catalogue,
            alarm_limiter: carried.alarm_limiter,
            last_sent: carried.last_sent,
            saved: state.to_vec(),
            ledger: Ledger::default(),
            causes: CauseCounts::default(),
            last_warning: None,
            has_given_preset_advice: false,
            preview: None,
            key: Vec::new(),
        })
    }

    /// Lets the relay make frames of this version or an earlier one. From version 2 on, they bound the time of
    /// every row. Until this is called it makes version 1, except for a verbatim stream's payloads.
    pub fn allow_frame_version(&mut self, version: u32) {
        self.frame_version = version;
    }

    /// Returns a carried state of this relay's generation as one of a new `generation`, whose catalogue begins
    /// with all the old one's entries. The relay itself is unchanged.
    ///
    /// Returns `None` if the state is unreadable or of another generation, or if the catalogue had better be
    /// begun from empty: it has series that have been silent for 30 days, units or a period that the policy no
    /// longer has, or mostly outdated hints.
    pub fn inherit(&self, state: &[u8], generation: u32) -> Option<Vec<u8>> {
        inherit::inherit(state, &self.policy, self.sent_catalogue.generation, generation)
    }

    /// Adds messages to the current slice, in order, until the slice is full.
    pub fn push<'a>(&mut self, messages: impl IntoIterator<Item = Message<'a>>) -> Progress {
        let mut taken = 0;
        let mut events = Events::default();
        self.alarm_messages.clear();
        for message in messages {
            if self.ledger.messages() > 0 && !self.registry.frame_budget.may_take(message.payload.len()) {
                break;
            }
            self.take_message(&message, &mut events);
            taken += 1;
        }
        Progress { taken, earliest: self.registry.earliest, events: events.into_list() }
    }

    /// Returns the alarms that the last push has raised or cleared. They are those of its events, with their details.
    pub fn alarm_messages(&self) -> &[AlarmMessage] {
        &self.alarm_messages
    }

    /// Returns all the alarms that wait for their `for` to pass, if they may have changed since the last call. The host
    /// raises each when it is due, because a device that reports only changes sends no reading that would.
    pub fn poll_scheduled_alarms(&mut self) -> Option<Vec<ScheduledAlarm>> {
        std::mem::take(&mut self.has_rescheduled).then(|| alarms::scheduled(&self.registry))
    }

    /// Returns the current slice's values that were left out and rows that were retimed, by cause. These add up to
    /// `absent_values`, `refused_values` and `retimed_rows` in the ledger of the slice's frame.
    pub fn causes(&self) -> &CauseCounts {
        &self.causes
    }

    /// Ends the slice, and returns its frame.
    ///
    /// Returns `None` only for a periodic cut under a policy with a heartbeat, when there is nothing new to
    /// send. The relay is then unchanged, and the slice continues.
    pub fn cut(&mut self, request: &CutRequest) -> Option<CutResult> {
        if heartbeat::may_defer(&self.policy, &self.registry, &self.sent_catalogue, self.last_sent, request) {
            return None;
        }
        let mut ledger = std::mem::take(&mut self.ledger);
        ledger += std::mem::take(&mut self.causes).to_ledger();
        let frame = cut::build_frame(
            &self.policy,
            self.frame_version,
            &mut self.registry,
            &mut self.sent_catalogue,
            request,
            ledger,
        );
        self.last_sent = self.policy.heartbeat.map(|_| request.watermark);
        self.duplicates.expire(&self.policy);
        let state = state::write(
            &self.registry,
            &self.duplicates,
            &self.sent_catalogue,
            self.last_sent,
            &self.decoder.state(),
            &self.alarm_limiter,
        );
        let changed = state != self.saved;
        self.saved = state;
        Some(CutResult {
            frame,
            state: changed.then(|| self.saved.clone()),
            earliest: self.registry.earliest,
        })
    }

    /// Returns how the message is read, as the JSON that `weir decode` prints. This adds to no frame, but
    /// the decoder may learn from the message, as it does from a Sparkplug birth. Duplicates and the limit on
    /// series are judged by the messages that were described before, and not by those that were pushed.
    pub fn describe(&mut self, message: &Message<'_>) -> String {
        let outcome = self.decode(message);
        let message = &self.as_sent(message);
        self.preview.get_or_insert_default().describe(&self.policy, message, outcome, &self.decoded)
    }

    /// Returns the message with the payload that its device sent. If the policy names a decoder module, the host has
    /// put that payload in an envelope with the decoder's rows.
    fn as_sent<'a>(&self, message: &Message<'a>) -> Message<'a> {
        let envelope = self.policy.decoder.as_ref().and_then(|_| Envelope::open(message.payload));
        Message { payload: envelope.map_or(message.payload, |envelope| envelope.payload), ..*message }
    }

    /// Reads a message into `self.decoded`.
    fn decode(&mut self, message: &Message<'_>) -> Result<(), Rejection> {
        self.decoded.clear();
        let outcome = self.decoder.decode(message, &mut self.decoded);
        if !self.has_given_preset_advice
            && let Some(advice) = self.policy.preset_advice(message.topic)
        {
            self.has_given_preset_advice = true;
            self.decoded.events.push(Event::Warning { topic: message.topic.into(), advice: advice.into() });
        }
        outcome
    }

    /// Adds one message to the current slice, and counts it in the ledger.
    fn take_message(&mut self, message: &Message<'_>, events: &mut Events) {
        let outcome = self.decode(message);
        let message = &self.as_sent(message);
        self.decoded.events.drain(..).for_each(|event| events.add(event));
        self.registry.today = message.arrival.div_euclid(DAY) as i32;
        let mut intake = Intake {
            policy: &self.policy,
            registry: &mut self.registry,
            duplicates: &mut self.duplicates,
            alarm_checker: AlarmChecker::new(&self.policy, &mut self.alarm_limiter, message.arrival),
            key: &mut self.key,
            causes: &mut self.causes,
            notes: None,
            findings: Findings::default(),
        };
        let verdict = intake.take(message, outcome, &self.decoded);
        self.has_rescheduled |= intake.alarm_checker.has_rescheduled;
        for message in intake.alarm_checker.messages {
            events.add(Event::Alarm(message.alarm.clone().into()));
            self.alarm_messages.push(message);
        }
        match verdict {
            Verdict::Counted => self.ledger.counted += 1,
            Verdict::Empty => self.ledger.empty += 1,
            Verdict::Duplicate(_) => self.ledger.duplicate += 1,
            Verdict::Rejected(cause) => {
                self.ledger.rejected += 1;
                events.reject(message, cause);
            }
        }
        let is_due = |last: Time| Duration::from_nanos(last.abs_diff(message.arrival)) >= WARNING_INTERVAL;
        if let Some(advice) = intake.findings.complaint.or(intake.findings.unit_advice)
            && self.last_warning.is_none_or(is_due)
        {
            self.last_warning = Some(message.arrival);
            events.warn(message, advice);
        }
    }
}
