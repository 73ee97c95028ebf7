//! Records of gateways: their state, their streams and what is deployed to them.
//!
//! A gateway runs beside the devices, and sends their readings to central in *frames*, each a lossy summary of
//! some messages. A *stream* is the messages of one MQTT topic filter, and its *policy* says how they are read and
//! merged. That work is done by a WebAssembly *module*, which an admin can replace. A gateway tells central what
//! it is running in a status message, its *report*.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_cdm::control::link::LinkReport;
use weir_cdm::control::{ModuleOffer, Report, StreamReport};
use weir_cdm::ledger::Ledger;
use weir_cdm::time::Time;

use super::controller::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GatewayState {
    Online,
    Offline,
    /// The gateway shut down with everything delivered.
    Stopped,
    /// The gateway's credentials are revoked, and central ignores it.
    Revoked,
    /// The gateway's frames came from a file, and not over a link.
    Imported,
}

impl GatewayState {
    const ALL: [Self; 5] = [Self::Online, Self::Offline, Self::Stopped, Self::Revoked, Self::Imported];

    /// Returns the word that the store has for this state.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Online => "online",
            Self::Offline => "offline",
            Self::Stopped => "stopped",
            Self::Revoked => "revoked",
            Self::Imported => "imported",
        }
    }

    /// Returns the state for a word of [`GatewayState::as_str`].
    pub(crate) fn from_stored(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.as_str() == word)
    }
}

/// What central knows of one gateway.
#[derive(Clone, Debug, PartialEq)]
pub struct GatewayRow {
    pub id: String,
    pub state: GatewayState,
    /// When the gateway entered that state.
    pub since: Option<Time>,
    pub last_contact: Option<Time>,
    /// The gateway's latest report of what it runs and has yet to send.
    pub report: Option<Report>,
    /// The part of that report that is about the link. A gateway of the first release sends none.
    pub link: Option<LinkReport>,
    /// Until this time, two gateways are taken to be using this id.
    pub duplicate_until: Option<Time>,
    /// When the latest report came, unless that was before an upgrade.
    pub reported: Option<Time>,
}

impl GatewayRow {
    pub(crate) fn stream_report(&self, stream: &str) -> Option<&StreamReport> {
        self.report.as_ref()?.streams.iter().find(|report| report.name == stream)
    }

    /// Returns whether the gateway's latest report lists a stream.
    pub(crate) fn reports_stream(&self, stream: &str) -> bool {
        self.stream_report(stream).is_some()
    }

    /// Returns whether two gateways are taken to be using this id.
    pub(crate) fn is_duplicate(&self, now: Time) -> bool {
        self.duplicate_until.is_some_and(|until| now < until)
    }
}

/// A source, which is one stream at one gateway.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceRow {
    pub id: i64,
    pub gateway: String,
    pub stream: String,
    /// The number of frames stored.
    pub frames: u64,
    pub frame_bytes: u64,
    /// Counts the messages of the stored frames by what became of them. It leaves out the messages of frames that
    /// the gateway gave up without delivering them.
    pub ledger: Ledger,
    /// The TOML of the policy that the gateway last said it runs.
    pub running_policy: Option<String>,
    /// The TOML of the policy that central has ordered. `None` leaves it to the gateway's config file.
    pub wanted_policy: Option<String>,
    /// The version of that order, which the gateway reports once it has dealt with it.
    pub wanted_version: u64,
    /// Whether the operator has told the controller to leave this stream alone.
    pub pinned: bool,
    /// The sums over the frames from which the controller estimates what the stream costs.
    pub usage: Usage,
}

/// A gateway's note of a message that it rejected, or of another problem with a stream.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredNotice {
    /// When central received the notice.
    pub time: Time,
    pub topic: String,
    pub cause: String,
    /// The start of a rejected payload.
    pub sample: Option<String>,
}

/// An order for a gateway to run a WebAssembly module.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Deployment {
    pub version: u64,
    /// The name of the decoder that it is for, or `None` for the relay.
    pub decoder: Option<String>,
    /// `None` orders the gateway back to its own module: the one in its watched file, or the built-in relay.
    pub module: Option<ModuleOffer>,
    /// The version that a rollback returns to.
    pub previous: Option<u64>,
}

/// What a gateway has reported of its relay or of one decoder.
#[derive(Default)]
pub(crate) struct Deployed<'a> {
    /// The version of the last deployment that it has run or refused.
    pub version: u64,
    /// Why the module last chosen is not running.
    pub error: Option<&'a str>,
}

impl GatewayRow {
    /// A `decoder` of `None` selects the relay.
    pub(crate) fn deployed(&self, decoder: Option<&str>) -> Deployed<'_> {
        let reported = match decoder {
            None => self.report.as_ref().map(|report| (report.deployment, &report.module_error)),
            Some(name) => {
                let decoder = self.link.as_ref().and_then(|link| link.modules.decoders.get(name));
                decoder.map(|decoder| (decoder.deployment, &decoder.error))
            }
        };
        reported.map(|(version, error)| Deployed { version, error: error.as_deref() }).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::GatewayState;

    #[test]
    fn the_stored_words_for_states_stay_as_released() {
        let words = GatewayState::ALL.map(GatewayState::as_str);
        assert_eq!(words, ["online", "offline", "stopped", "revoked", "imported"]);
        assert_eq!(words.map(GatewayState::from_stored), GatewayState::ALL.map(Some));
        assert_eq!(GatewayState::from_stored("Online"), None);
    }
}
