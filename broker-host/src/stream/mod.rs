//! One stream: the work of turning its journal into frames, and what others may know of it.

mod lateness;
mod pass;
mod recovery;
mod worker;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use weir_cdm::control::{Digest, Notice};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Policy;
use weir_cdm::settings::SettingsError;
use weir_cdm::time::Time;
use weir_mqtt::Publication;

pub use pass::{Trouble, run_again};
pub use worker::{Step, Worker};

use crate::host::Event;
use crate::journal::Journal;
use crate::lock;

const NOTICES_KEPT: usize = 3;
const LONGEST_NOTICE: usize = 200;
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
}

impl PolicyText {
    pub fn parse(text: &str, version: u64) -> Result<Arc<Self>, SettingsError> {
        Ok(Arc::new(Self { policy: Policy::from_toml(text)?, text: text.into(), version }))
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
    /// The worker has messages or readings that need another cut.
    pub waiting: bool,
    /// Nothing waits, and nothing has come for a period.
    pub idle: bool,
    pub watermark: Time,
    pub lateness: i64,
    /// The position in the live run up to which the worker has read.
    pub read_to: u64,
    /// Since the gateway started.
    pub ledger: Ledger,
    pub frame_bytes: u64,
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
            waiting: false,
            idle: false,
            watermark: now,
            lateness: 0,
            read_to: 0,
            ledger: Ledger::default(),
            frame_bytes: 0,
            notices: VecDeque::new(),
            publications: Vec::new(),
        };
        Arc::new(Self { name, journal, state: Mutex::new(state) })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Keeps a notice for central. Says whether it differs from those kept already.
    pub fn notice(&self, topic: &str, cause: &str) -> bool {
        let shortened = |text: &str| text[..text.floor_char_boundary(LONGEST_NOTICE)].to_owned();
        let notice = Notice { topic: shortened(topic), cause: shortened(cause) };
        let notices = &mut self.state().notices;
        let is_new = !notices.contains(&notice);
        if is_new {
            if notices.len() == NOTICES_KEPT {
                notices.pop_front();
            }
            notices.push_back(notice);
        }
        is_new
    }

    /// `log_allowance` keeps a flood of bad payloads from flooding the log too.
    fn act_on(&self, event: Event, log_allowance: &mut u32) {
        match event.kind.as_str() {
            "rejected" | "warning" => {
                let cause = String::from_utf8_lossy(&event.body);
                if self.notice(&event.topic, &cause) && *log_allowance > 0 {
                    *log_allowance -= 1;
                    tracing::warn!(
                        "stream {}, {} on {:?}: {}",
                        self.name,
                        event.kind,
                        event.topic,
                        cause.escape_debug()
                    );
                }
            }
            "publish"
                if !event.topic.is_empty()
                    && event.topic.len() <= 1024
                    && !event.topic.contains(['+', '#', '\0']) =>
            {
                let publications = &mut self.state().publications;
                if publications.len() < MOST_UNSENT_PUBLICATIONS {
                    publications.push(Publication::new(event.topic, event.body));
                }
            }
            _ => {}
        }
    }
}
