//! The settings of the two links that every monthly figure is worked out for.

use weir_cdm::billing::{Link, Transport};
use weir_cdm::units::Budget;

/// One gateway's uplink as it would be over each transport, and the transport that the user has chosen.
#[derive(Clone, Copy, Debug)]
pub struct Links {
    pub transport: Transport,
    pub mqtt: Link,
    pub udp: Link,
    /// The budget in the gateway's config file, whose spending the gateway reports to central.
    pub budget: Option<Budget>,
}

impl Default for Links {
    fn default() -> Self {
        let [mqtt, udp] = Transport::ALL.map(Link::new);
        Self { transport: Transport::default(), mqtt, udp, budget: None }
    }
}

impl Links {
    pub fn chosen(&self) -> Link {
        match self.transport {
            Transport::Mqtt => self.mqtt,
            Transport::Udp => self.udp,
        }
    }
}
