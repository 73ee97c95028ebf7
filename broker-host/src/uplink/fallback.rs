//! Falls back from datagrams to MQTT where they do not get through, and tries them again from time to time.
//!
//! Silence does not tell a network that blocks UDP from an outage. So the gateway tries MQTT after a few failed
//! attempts, and concludes that datagrams are blocked only if that connects.

use std::time::Duration;

use weir_cdm::billing::Transport;
use weir_cdm::control::link::Condition;

use super::Elapsed;
use super::backoff::doubled;

/// After this many failed attempts in a row over UDP, the next is over MQTT.
const MAX_UDP_FAILURES: u32 = 2;
/// How long the gateway stays on MQTT before it tries datagrams again: at first, and at most.
const FIRST_STAY: Duration = Duration::from_secs(600);
const MAX_STAY: Duration = Duration::from_secs(86_400);

/// The choice of transport for a gateway that is configured for datagrams.
#[derive(Debug, Default)]
pub(super) struct Fallback {
    udp_failures: u32,
    /// How often the gateway has settled on MQTT since datagrams last worked.
    stays: u32,
    /// When datagrams are to be tried again, while the gateway has settled on MQTT.
    retry_at: Option<Elapsed>,
    /// Whether MQTT has connected more recently than datagrams have.
    is_blocked: bool,
}

impl Fallback {
    /// Returns the transport for an attempt that begins now.
    pub fn transport(&self, now: Elapsed) -> Transport {
        let is_retry_due = self.retry_at.is_some_and(|retry_at| now >= retry_at);
        if self.udp_failures < MAX_UDP_FAILURES || is_retry_due { Transport::Udp } else { Transport::Mqtt }
    }

    /// Returns whether the gateway has settled on MQTT, so that an attempt over datagrams is only a trial.
    pub fn is_settled_on_mqtt(&self) -> bool {
        self.is_blocked && self.retry_at.is_some()
    }

    /// Returns when datagrams are to be tried again.
    pub fn deadline(&self) -> Option<Elapsed> {
        self.retry_at
    }

    /// Notes that an attempt has connected.
    pub fn handle_connected(&mut self, transport: Transport, now: Elapsed) {
        self.is_blocked = transport == Transport::Mqtt;
        if self.is_blocked && self.retry_at.is_none() {
            self.retry_at = Some(now + doubled(FIRST_STAY, self.stays, MAX_STAY));
            self.stays = self.stays.saturating_add(1);
        }
    }

    /// Notes that an attempt or its connection is over. It `has_worked` if central answered on it, and it did not
    /// soon break with nothing delivered.
    pub fn handle_ended(&mut self, transport: Transport, has_worked: bool) {
        match (transport, has_worked) {
            (Transport::Udp, true) => *self = Self::default(),
            (Transport::Udp, false) => {
                self.udp_failures = self.udp_failures.saturating_add(1);
                self.retry_at = None;
            }
            (Transport::Mqtt, true) => {}
            // This is an outage, or a network that carries nothing but datagrams.
            (Transport::Mqtt, false) => {
                self.udp_failures = 0;
                self.retry_at = None;
            }
        }
    }

    /// Returns a warning while MQTT takes the place of datagrams.
    pub fn condition(&self) -> Option<Condition> {
        self.is_blocked.then(|| {
            let message = "datagrams do not get through, so the gateway uses MQTT, which costs more; check central's datagram.listen and the firewalls";
            Condition::new(Condition::UDP_BLOCKED, message)
        })
    }
}
