//! Remembers which modules may run in one [`Slot`], and how the last attempts to change that have ended.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use weir_cdm::control::Digest;

use crate::host::{Fault, Kind};

const MAX_GOOD_MODULES: usize = 3;

/// A place for a module, which is deployed and rolled back by itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Slot {
    Relay,
    /// The decoder of this name.
    Decoder(String),
}

impl Slot {
    pub fn kind(&self) -> Kind {
        if *self == Self::Relay { Kind::Relay } else { Kind::Decoder }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Relay => out.write_str("the relay"),
            Self::Decoder(name) => write!(out, "decoder {name}"),
        }
    }
}

/// Where a module that is being installed comes from.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// Central's deployment with this version.
    Deployment(u64),
    /// The watched file, whose content has this digest. With `None`, the same content is to be tried again.
    WatchedFile(Option<Digest>),
}

/// The spool stores this by its field names, so that it survives a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Selection {
    /// The modules that have passed their trial, oldest first.
    pub good: Vec<Digest>,
    /// Pairs of a stream and a module in `good` that has failed on that stream.
    #[serde(default)]
    failed: BTreeSet<(String, Digest)>,
    /// The version of the last deployment that was installed or refused.
    pub deployment: u64,
    /// Why the module last chosen is not running.
    pub error: Option<String>,
    /// The content of the watched file that was last installed or refused.
    pub watched: Option<Digest>,
    /// The latest content of the watched file to pass its trial, unless it has failed since. The gateway
    /// returns to it when central withdraws its deployment.
    #[serde(rename = "own")]
    pub watched_good: Option<Digest>,
}

impl Selection {
    /// Returns the good modules that have not failed on a stream, newest first.
    pub fn usable<'a>(&'a self, stream: &'a str) -> impl Iterator<Item = Digest> + 'a {
        let has_failed =
            move |module: &Digest| self.failed.iter().any(|pair| pair.0 == stream && pair.1 == *module);
        self.good.iter().rev().copied().filter(move |module| !has_failed(module))
    }

    /// Keeps one stream from running `module` again, until that is installed anew.
    pub fn handle_failure(&mut self, module: Digest, stream: &str, fault: &Fault) {
        self.failed.insert((stream.into(), module));
        if self.watched_good == Some(module) {
            self.watched_good = None;
        }
        let fallback =
            self.usable(stream).next().map(|module| format!(" to module {}", hex::encode(&module[..6])));
        self.error =
            Some(format!("rolled back{}: on stream {stream}, {fault}", fallback.unwrap_or_default()));
    }

    /// Records how an installation has ended. `Ok(None)` leaves the slot to the built-in relay, or without a decoder.
    pub fn handle_outcome(&mut self, outcome: Result<Option<Digest>, Fault>, origin: Origin) {
        match origin {
            Origin::Deployment(version) => self.deployment = version,
            Origin::WatchedFile(digest) => {
                self.watched = digest;
                if let Ok(module) = outcome {
                    self.watched_good = module;
                }
            }
        }
        self.error = outcome.as_ref().err().map(|fault| format!("refused: {fault}"));
        match outcome {
            Ok(None) => self.good.clear(),
            Ok(Some(digest)) => {
                self.failed.retain(|(_, failed)| *failed != digest);
                // A return to an earlier module withdraws those that came after it, so no stream falls back to them.
                let earlier = self.good.iter().position(|good| *good == digest);
                let is_withdrawal =
                    matches!(origin, Origin::Deployment(_)) && self.watched_good == Some(digest);
                self.good.truncate(earlier.unwrap_or(if is_withdrawal { 0 } else { usize::MAX }));
                self.good.push(digest);
                self.good.drain(..self.good.len().saturating_sub(MAX_GOOD_MODULES));
            }
            // The refusal is recorded above, and the modules that have passed stay as they are.
            Err(_) => {}
        }
        self.failed.retain(|(_, failed)| self.good.contains(failed));
    }
}
