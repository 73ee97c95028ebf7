//! The backoff between central's attempts to connect to an existing broker.
//!
//! Each new link makes every gateway send a report, so only a link that has lasted resets the backoff.
//! A broker may well accept a link, deliver messages and then hang up, each time.

use std::time::Duration;

use weir_mqtt::link::Backoff;

/// A link that has lasted this long is stable.
const MIN_STABLE_LINK_TIME: Duration = Duration::from_secs(30);
/// After this many unstable links in a row the link is flapping, and the waits may grow much longer.
const MAX_UNSTABLE_LINKS: u32 = 3;
const MAX_FLAPPING_WAIT: Duration = Duration::from_secs(60);

pub struct ReconnectPolicy {
    pub backoff: Backoff,
    /// The longest wait while the link is not flapping.
    usual_max_wait: Duration,
    unstable_links: u32,
}

impl ReconnectPolicy {
    pub fn new(usual_max_wait: Duration) -> Self {
        Self { backoff: Backoff::new(usual_max_wait), usual_max_wait, unstable_links: 0 }
    }

    /// Adjusts the backoff to how long the lost link had lasted.
    pub fn handle_lost_link(&mut self, lasted: Duration) {
        if lasted >= MIN_STABLE_LINK_TIME {
            self.unstable_links = 0;
            self.backoff.reset();
        } else {
            self.unstable_links = self.unstable_links.saturating_add(1);
        }
        let is_flapping = self.unstable_links >= MAX_UNSTABLE_LINKS;
        self.backoff.set_max_delay(if is_flapping { MAX_FLAPPING_WAIT } else { self.usual_max_wait });
    }
}
