//! Remembers whether a broker speaks MQTT 5, so that one without it does not cost two TLS handshakes at
//! every connection. It reads no clock.

use std::time::Duration;

use tokio::time::Instant;

/// MQTT 5 is tried again after this long, in case the broker has been upgraded or was misjudged.
const RETRY_INTERVAL: Duration = Duration::from_secs(7 * 86_400);

/// What a failed attempt with MQTT 5 says about the broker's versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The failure has another cause, such as the network, a certificate or a password.
    Unrelated,
    /// The broker said that it lacks the version.
    Refusal,
    /// The broker hung up, or gave an answer that names no cause.
    Unclear,
    /// The broker did not answer the CONNECT in time.
    Silence,
}

/// What is known about one broker and MQTT 5.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Support {
    #[default]
    Unknown,
    Confirmed,
    /// The next attempt uses MQTT 3.1.1, and its outcome decides.
    Doubtful,
    Lacking {
        since: Instant,
    },
}

impl Support {
    pub fn should_try_v5(self, now: Instant) -> bool {
        match self {
            Self::Unknown | Self::Confirmed => true,
            Self::Doubtful => false,
            Self::Lacking { since } => now - since >= RETRY_INTERVAL,
        }
    }

    /// Returns what is known after an attempt with MQTT 5 has failed.
    pub fn after_v5_failure(self, evidence: Evidence, now: Instant) -> Self {
        match (self, evidence) {
            (_, Evidence::Refusal) => Self::Lacking { since: now },
            // One broken connection must not cost a broker that has spoken MQTT 5 its aliases.
            (Self::Confirmed, Evidence::Unclear) => Self::Unknown,
            (Self::Confirmed, Evidence::Silence) | (_, Evidence::Unrelated) => self,
            (_, Evidence::Unclear | Evidence::Silence) => Self::Doubtful,
        }
    }

    /// Returns what is known after an attempt with MQTT 3.1.1.
    pub fn after_v311(self, has_connected: bool, now: Instant) -> Self {
        match self {
            Self::Doubtful if has_connected => Self::Lacking { since: now },
            Self::Doubtful => Self::Unknown,
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_is_asked_again_after_a_week() {
        let now = Instant::now();
        let support = Support::Unknown.after_v5_failure(Evidence::Refusal, now).after_v311(false, now);
        assert!(!support.should_try_v5(now + RETRY_INTERVAL / 2));
        assert!(support.should_try_v5(now + RETRY_INTERVAL));
    }

    #[test]
    fn silence_counts_only_against_a_broker_that_never_spoke_mqtt_5_and_then_speaks_3_1_1() {
        let now = Instant::now();
        assert!(Support::Confirmed.after_v5_failure(Evidence::Silence, now).should_try_v5(now));
        let doubtful = Support::Unknown.after_v5_failure(Evidence::Silence, now);
        assert!(!doubtful.should_try_v5(now));
        assert!(doubtful.after_v311(false, now).should_try_v5(now));
        assert!(!doubtful.after_v311(true, now).should_try_v5(now));
    }
}
