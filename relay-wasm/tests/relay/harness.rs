//! The test rig: a relay with the bookkeeping that a gateway and central would do around it, and a simple
//! decoder of text lines to feed it.

use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Catalogue, Frame, Jitter, TIMED_VERSION, TimedFrame, VERSION};
use weir_cdm::policy::Policy;
use weir_cdm::time::{SECOND, Time};
use weir_relay::{CutRequest, Decoded, Decoder, Event, Message, Rejection, Relay, Value};

/// Reads lines of `NANOSECONDS name=value ...`. The topic is the device. `#id=` sets the message's
/// id and `@name=` a dimension.
pub struct LineDecoder;

impl Decoder for LineDecoder {
    fn open(_: &Policy, _: &[u8]) -> Result<Self, String> {
        Ok(Self)
    }

    fn decode(&mut self, message: &Message<'_>, out: &mut Decoded) -> Result<(), Rejection> {
        for line in str::from_utf8(message.payload).unwrap().lines() {
            let mut words = line.split(' ');
            out.row(words.next().unwrap().parse().map_err(|_| Rejection("no time".into()))?);
            out.dimension("device", message.topic);
            for (name, text) in words.filter_map(|word| word.split_once('=')) {
                match name.strip_prefix('@') {
                    _ if name == "#id" => out.set_id(text),
                    Some(name) => out.dimension(name, text),
                    None => out.field(name, value(text)),
                }
            }
        }
        Ok(())
    }
}

/// Reads a field's text as a flag or a number, or else as a state.
pub fn value(text: &str) -> Value<'_> {
    match (text.parse::<bool>(), text.parse::<Decimal>()) {
        (Ok(flag), _) => Value::Flag(flag),
        (_, Ok(number)) => Value::Number(number),
        _ => Value::Text(text),
    }
}

/// A relay, with its carried state as the host keeps it and its catalogue as central keeps it.
pub struct Rig {
    pub relay: Relay<LineDecoder>,
    pub policy: String,
    pub state: Vec<u8>,
    pub generation: u32,
    pub catalogue: Catalogue,
    pub events: Vec<Event>,
    /// Every frame so far, as it was sent.
    pub sent: Vec<Vec<u8>>,
    /// The jitter of each of the last frame's groups.
    pub jitters: Vec<Jitter>,
    frame_version: u32,
    /// The current slice's first position in the journal, and its length.
    start: u64,
    length: u64,
}

fn whole_policy(settings: &str) -> String {
    format!("name = \"test\"\ntopic = \"{{device}}\"\n{settings}")
}

impl Rig {
    pub fn new(settings: &str) -> Self {
        let policy = whole_policy(settings);
        Self {
            relay: Relay::open(&policy, &[], 7).unwrap(),
            policy,
            state: Vec::new(),
            generation: 7,
            catalogue: Catalogue::default(),
            events: Vec::new(),
            sent: Vec::new(),
            jitters: Vec::new(),
            frame_version: VERSION,
            start: 0,
            length: 0,
        }
    }

    /// Returns a rig whose relay makes frames of version 2.
    pub fn timed(settings: &str) -> Self {
        let mut rig = Self { frame_version: TIMED_VERSION, ..Self::new(settings) };
        rig.reopen();
        rig
    }

    /// Restarts the relay from the state of its last cut.
    pub fn reopen(&mut self) {
        self.relay = Relay::open(&self.policy, &self.state, self.generation).unwrap();
        self.relay.allow_frame_version(self.frame_version);
    }

    pub fn change_policy(&mut self, settings: &str) {
        self.policy = whole_policy(settings);
        self.reopen();
    }

    /// Restarts the relay with a new, empty catalogue.
    pub fn begin_generation(&mut self) {
        self.generation += 1;
        self.catalogue = Catalogue::default();
        self.reopen();
    }

    /// Pushes messages, keeps their events, and returns how many were taken.
    pub fn push<'a>(&mut self, messages: impl IntoIterator<Item = Message<'a>>) -> u32 {
        let progress = self.relay.push(messages);
        self.events.extend(progress.events);
        self.length += u64::from(progress.taken);
        progress.taken
    }

    /// Pushes one row, whose time and arrival are both `second`.
    pub fn send(&mut self, device: &str, second: i64, fields: &str) {
        let payload = format!("{} {fields}", second * SECOND);
        let message =
            Message { topic: device, payload: payload.as_bytes(), arrival: second * SECOND, retain: false };
        assert_eq!(self.push([message]), 1);
    }

    /// Cuts, and returns the decoded frame, or `None` if the relay deferred it.
    pub fn cut(&mut self, watermark: Time, periodic: bool) -> Option<Frame> {
        self.length += 1;
        let request = CutRequest {
            run: 7,
            start: self.start,
            length: self.length,
            watermark,
            periodic,
            ..CutRequest::default()
        };
        let result = self.relay.cut(&request)?;
        self.start += self.length;
        self.length = 0;
        if let Some(state) = result.state {
            self.state = state;
        }
        let TimedFrame { frame, jitters, .. } =
            TimedFrame::decode(&result.frame, &mut self.catalogue).unwrap();
        self.jitters = jitters;
        self.sent.push(result.frame);
        Some(frame)
    }

    /// Makes a periodic cut at `second`, which must not be deferred.
    pub fn end_period(&mut self, second: i64) -> Frame {
        self.cut(second * SECOND, true).unwrap()
    }
}
