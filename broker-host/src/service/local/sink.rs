//! Puts devices' messages into the journals, whichever broker they come through.
//!
//! A *journal* is the log on disk of one stream's raw messages. A message is written there before it is
//! acknowledged.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use weir_cdm::control::site::Outcome;
use weir_mqtt::broker::{self, Access, Peer};
use weir_mqtt::{Publication, Secret};
use weir_service::now;

use crate::gateway::Gateway;
use crate::lock;
use crate::service::blocking;

/// Messages are journalled in parts of about this size, as a broker's backlog may exceed the journal.
const PART_BYTES: usize = 64 << 10;
/// When every message is synced, the clients that wait together share one sync, so many are let in at once.
const MAX_DELIVERIES_WHEN_SYNCING: usize = 256;
/// A journal that keeps refusing messages is logged this often at most.
const MIN_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The settings that can change without closing a connection.
#[derive(Clone)]
pub(super) struct SinkSettings {
    /// The user name and password that devices need at the embedded broker, or that the gateway
    /// gives to an existing one.
    pub login: Option<(String, Secret)>,
    /// Whether messages are synced to disk before they are acknowledged.
    pub sync_always: bool,
}

pub(super) struct DeviceMessages {
    pub of_modules: Vec<Publication>,
    /// Central's commands with their ids. Each needs a call of [`JournalSink::finish_command`].
    pub commands: Vec<(i64, Publication)>,
}

pub(super) struct JournalSink {
    pub gateway: Arc<Gateway>,
    settings: Mutex<SinkSettings>,
    last_logged: Mutex<Option<Instant>>,
}

impl JournalSink {
    pub fn new(gateway: Arc<Gateway>, settings: SinkSettings) -> Self {
        Self { gateway, settings: Mutex::new(settings), last_logged: Mutex::default() }
    }

    /// Returns the settings that `settings` replace.
    pub fn replace_settings(&self, settings: SinkSettings) -> SinkSettings {
        std::mem::replace(&mut lock(&self.settings), settings)
    }

    /// Journals messages from the front until the journal refuses, and returns how many it took. Those
    /// may be acknowledged. This blocks on the disk.
    pub fn journal(&self, messages: &[Publication]) -> usize {
        let mut taken = 0;
        while taken < messages.len() {
            let part = first_part(&messages[taken..]);
            if let Err(error) = self.gateway.append(part, now) {
                self.log_refusal(&error);
                break;
            }
            taken += part.len();
        }
        if taken > 0 && lock(&self.settings).sync_always {
            self.gateway.sync();
        }
        taken
    }

    /// Waits until there may be messages for the devices, and returns those. Cancelling this loses none.
    pub async fn next_device_messages(&self) -> DeviceMessages {
        self.gateway.wakeups.devices.notified().await;
        let of_modules =
            self.gateway.streams().iter().flat_map(|stream| stream.take_device_messages()).collect();
        DeviceMessages { of_modules, commands: self.gateway.commands.take(now()) }
    }

    pub async fn finish_command(&self, id: i64, outcome: Outcome) {
        let gateway = self.gateway.clone();
        blocking(move || gateway.commands.finish(id, outcome)).await;
    }

    fn log_refusal(&self, error: &std::io::Error) {
        let mut last_logged = lock(&self.last_logged);
        if last_logged.is_none_or(|when| when.elapsed() > MIN_LOG_INTERVAL) {
            tracing::error!("devices are being held back: {error}");
            *last_logged = Some(Instant::now());
        }
    }
}

/// Returns the messages up to the one with which they reach [`PART_BYTES`].
fn first_part(messages: &[Publication]) -> &[Publication] {
    let mut bytes = 0;
    for (index, message) in messages.iter().enumerate() {
        bytes += message.topic.len() + message.payload.len();
        if bytes >= PART_BYTES {
            return &messages[..=index];
        }
    }
    messages
}

impl broker::Host for JournalSink {
    fn admit(&self, peer: &Peer) -> Result<Access, String> {
        match (&lock(&self.settings).login, &peer.login) {
            (None, _) => Ok(Access::Everything),
            (Some((user, password)), Some((given_user, given_password)))
                if user == given_user && password.matches(given_password.expose()) =>
            {
                Ok(Access::Everything)
            }
            _ => Err("wrong user name or password".into()),
        }
    }

    /// The broker calls this where blocking is allowed.
    fn deliver(&self, messages: &[Publication]) -> usize {
        self.journal(messages)
    }

    fn max_concurrent_deliveries(&self) -> usize {
        if lock(&self.settings).sync_always {
            MAX_DELIVERIES_WHEN_SYNCING
        } else {
            broker::DEFAULT_CONCURRENT_DELIVERIES
        }
    }
}
