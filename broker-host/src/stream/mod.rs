//! One stream: the work of turning its journal into frames, and what others may know of it.

mod economy;
mod history;
mod lateness;
mod pass;
mod recovery;
mod worker;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use weir_cdm::alarm::Alarm;
use weir_cdm::control::{self, Digest, Notice};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::{Policy, Steering};
use weir_cdm::settings::SettingsError;
use weir_cdm::time::Time;
use weir_mqtt::Publication;
use weir_service::metrics::Durations;

pub use pass::{Trouble, run_again};
pub use worker::{Step, Worker};

use crate::host::Event;
use crate::journal::Journal;
use crate::lock;
use crate::shedding::Pace;

const NOTICES_KEPT: usize = 3;
const LONGEST_NOTICE: usize = 200;
const LONGEST_SAMPLE: usize = 120;
const LARGEST_ALARM: usize = 20_000;
const MOST_UNSENT_PUBLICATIONS: usize = 100;

/// The spool's setting that holds the text of the policy that a stream last ran.
pub(crate) fn running_key(stream: &str) -> String {
    format!("running/{stream}")
}

/// A policy with the text that modules are given.
#[derive(Debug, PartialEq)]
pub struct PolicyText {
    pub policy: Policy,
    pub text: String,
    /// Central's number for it. The config file's own is 0.
    pub version: u64,
    /// The text before the controller's steering, if there is any.
    unsteered: Option<String>,
}

impl PolicyText {
    pub fn parse(text: &str, version: u64) -> Result<Arc<Self>, SettingsError> {
        Ok(Arc::new(Self { policy: Policy::from_toml(text)?, text: text.into(), version, unsteered: None }))
    }

    pub fn steered(&self, steering: &Steering) -> Result<Arc<Self>, SettingsError> {
        let (text, unsteered) = (steering.apply(self.own_text())?, Some(self.own_text().into()));
        Ok(Arc::new(Self { policy: Policy::from_toml(&text)?, text, version: self.version, unsteered }))
    }

    /// As the user wrote it.
    pub fn own_text(&self) -> &str {
        self.unsteered.as_ref().unwrap_or(&self.text)
    }
}

pub struct Stream {
    pub name: String,
    pub journal: Arc<Journal>,
    state: Mutex<State>,
}

pub struct State {
    /// The policy in the config file, unless the stream has been taken out of it.
    pub configured: Option<Arc<PolicyText>>,
    /// A policy that takes over once the live run has been merged up to this position.
    pub wanted: Option<(Arc<PolicyText>, u64)>,
    pub running: Arc<PolicyText>,
    pub policy_error: Option<(u64, String)>,
    pub module: Option<Digest>,
    /// Why the worker cannot go on, while it cannot.
    pub failure: Option<String>,
    /// How the deployed module that runs last failed on a message.
    pub trap: Option<String>,
    /// Central has refused a frame of this generation.
    pub refused_generation: Option<u32>,
    /// The worker has messages or readings that need another cut.
    pub waiting: bool,
    /// Nothing waits, and nothing has come for a period.
    pub idle: bool,
    pub watermark: Time,
    pub lateness: i64,
    /// The position in the live run up to which the worker has read.
    pub read_to: u64,
    /// It has read what had arrived by this time.
    pub read_until: Time,
    pub lagging: bool,
    pub pace: Pace,
    /// This and the counts below are since the gateway started.
    pub ledger: Ledger,
    pub frame_bytes: u64,
    /// Frames that a budget made coarser than their policy.
    pub coarsened_frames: u64,
    /// Messages, and their size as MQTT packets.
    pub received: (u64, u64),
    /// From a message's arrival until the module is given it.
    pub latency: Durations,
    /// The latest ones that central has not been told.
    pub notices: VecDeque<Notice>,
    /// What the module wants sent to devices.
    pub publications: Vec<Publication>,
}

impl Stream {
    pub fn new(journal: Arc<Journal>, running: Arc<PolicyText>, now: Time) -> Arc<Self> {
        let name = running.policy.name.clone();
        let state = State {
            configured: None,
            wanted: None,
            running,
            policy_error: None,
            module: None,
            failure: None,
            trap: None,
            refused_generation: None,
            waiting: false,
            idle: false,
            watermark: now,
            lateness: 0,
            read_to: 0,
            ledger: Ledger::default(),
            read_until: now,
            lagging: false,
            pace: Pace::default(),
            frame_bytes: 0,
            coarsened_frames: 0,
            received: (0, 0),
            latency: Durations::default(),
            notices: VecDeque::new(),
            publications: Vec::new(),
        };
        Arc::new(Self { name, journal, state: Mutex::new(state) })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// How long the oldest message that the worker has not read may have waited.
    pub fn lag(&self, now: Time) -> i64 {
        let written = self.journal.live().map_or(0, |(_, next)| next);
        let state = self.state();
        if state.read_to >= written { 0 } else { now.saturating_sub(state.read_until).max(0) }
    }

    /// Keeps a notice for central. Says whether it differs from those kept already.
    pub fn notice(&self, topic: &str, cause: &str, payload: Option<&[u8]>) -> bool {
        let shortened = |text: &str| text[..text.floor_char_boundary(LONGEST_NOTICE)].to_owned();
        let notice = Notice { topic: shortened(topic), cause: shortened(cause), sample: payload.map(sample) };
        let notices = &mut self.state().notices;
        let is_new = notices.iter().all(|kept| (&kept.topic, &kept.cause) != (&notice.topic, &notice.cause));
        if is_new {
            if notices.len() == NOTICES_KEPT {
                notices.pop_front();
            }
            notices.push_back(notice);
        }
        is_new
    }

    /// Gives the alarms among the events. `log_allowance` keeps a flood of bad payloads from flooding the log too.
    fn act_on(&self, events: Vec<Event>, log_allowance: &mut u32) -> Vec<Alarm> {
        let (mut alarms, mut payload) = (Vec::new(), None);
        for Event { kind, topic, body } in events {
            let payload = std::mem::replace(&mut payload, (kind == "sample").then(|| body.clone()));
            match kind.as_str() {
                "rejected" | "warning" => {
                    let cause = String::from_utf8_lossy(&body);
                    if self.notice(&topic, &cause, payload.as_deref()) && *log_allowance > 0 {
                        *log_allowance -= 1;
                        tracing::warn!("stream {}, {kind} on {topic:?}: {}", self.name, cause.escape_debug());
                    }
                }
                "alarm" => match control::decode(&body) {
                    Ok(alarm) if body.len() <= LARGEST_ALARM => alarms.push(alarm),
                    _ => drop(self.notice("", "the module raised an alarm that cannot be read", None)),
                },
                "publish"
                    if !topic.is_empty() && topic.len() <= 1024 && !topic.contains(['+', '#', '\0']) =>
                {
                    let publications = &mut self.state().publications;
                    if publications.len() < MOST_UNSENT_PUBLICATIONS {
                        publications.push(Publication::new(topic, body));
                    }
                }
                _ => {}
            }
        }
        alarms
    }
}

/// Text stays text, even if it was cut short within a character.
fn sample(payload: &[u8]) -> String {
    let start = &payload[..payload.len().min(LONGEST_SAMPLE)];
    let text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let is_whole =
        text.len() == start.len() || (start.len() == LONGEST_SAMPLE && text.len() + 4 > start.len());
    if is_whole && !text.contains(|c: char| c.is_control() && !c.is_whitespace()) {
        text.into()
    } else {
        format!("0x{}", hex::encode(&start[..start.len().min(LONGEST_SAMPLE / 2)]))
    }
}
