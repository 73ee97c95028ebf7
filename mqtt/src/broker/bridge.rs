//! Tells which of a bridge's messages may be resends of retained messages.
//!
//! A *bridge* is another MQTT broker, such as Mosquitto, that connects to ours as a client and forwards its
//! messages. On each connection it sends its retained messages again, behind whatever it has queued, and they
//! look like any other message with the retain flag. So all such messages are suspect until its queue is empty.
//!
//! To learn when that is, our broker acknowledges all that it has received and sends a *probe*: a PUBREL, which
//! every client must answer with a PUBCOMP. What arrives before the answer is what the bridge has in flight.
//! Its *window* is the number of messages that it may have in flight, that is, unacknowledged. It keeps the window
//! full while it has a queue, so a count of at most half the highest so far means that the queue is empty. This
//! holds at any speed of the link.

use std::time::Duration;

use tokio::time::Instant;

use super::router::matches;
use crate::Publication;

/// The packet id of the probes. Our broker sends nothing at QoS 2, so no real PUBREL has it.
pub const PROBE_ID: u16 = u16::MAX;
/// Enough for a queue of 20,000 messages with Mosquitto's window of 20.
const MAX_PROBES: usize = 1_000;
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DETECTOR_FILTERS: usize = 64;
const MAX_DETECTOR_FILTER_BYTES: usize = 1_024;

/// Returns whether this is the topic on which Mosquitto's bridges say that they are up or down.
pub fn is_notification_topic(topic: &str) -> bool {
    topic.starts_with("$SYS/broker/connection/") && topic.ends_with("/state")
}

/// Recognises a bridge that its CONNECT does not reveal, either by the bridge flag (a bit of the protocol level,
/// which Mosquitto sets with `try_private`) or by a will on the notification topic.
///
/// Mosquitto's bridges begin by unsubscribing from the topic filters that they forward to us but do not receive
/// from us, although they have no such subscriptions. A client that does so, and then publishes a retained
/// message that matches one of those filters, is taken for a bridge.
#[derive(Default)]
pub struct Detector {
    filters: Vec<String>,
    has_published: bool,
}

impl Detector {
    /// Takes a filter that the client unsubscribed from without being subscribed to it.
    pub fn handle_needless_unsubscribe(&mut self, filter: &str) {
        if !self.has_published
            && self.filters.len() < MAX_DETECTOR_FILTERS
            && filter.len() <= MAX_DETECTOR_FILTER_BYTES
        {
            self.filters.push(filter.to_owned());
        }
    }

    /// Returns whether this message shows the client to be a bridge. The caller leaves out messages on the topic
    /// of the client's will, which is where a bridge says that it is up.
    pub fn handle_publish(&mut self, message: &Publication) -> bool {
        self.has_published = true;
        message.retain && self.filters.iter().any(|filter| matches(filter, &message.topic))
    }
}

/// Tracks a bridge from the start of its connection until it has sent all that it had queued.
#[derive(Default)]
pub struct CatchUp {
    /// When the unanswered probe was sent, if there is one.
    probed_at: Option<Instant>,
    probes: usize,
    /// The packets counted by `handle_in_flight` since the latest probe was sent.
    in_flight: usize,
    max_in_flight: usize,
    is_over: bool,
}

impl CatchUp {
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Returns whether to send a probe. `is_held_back` says that the program that embeds our broker has yet to
    /// take some of the bridge's messages, so that they are unacknowledged and the bridge has to wait.
    pub fn poll_probe(&mut self, is_held_back: bool, now: Instant) -> bool {
        match &mut self.probed_at {
            // The answer may be waiting unread, so this time is not counted against the bridge.
            Some(probed_at) if is_held_back => *probed_at = now,
            Some(probed_at) => self.is_over |= now - *probed_at > PROBE_TIMEOUT,
            // Unacknowledged messages take up part of the window, so a probe now would count too few.
            None if is_held_back || self.is_over => {}
            None => {
                self.probed_at = Some(now);
                self.probes += 1;
                self.in_flight = 0;
                return true;
            }
        }
        false
    }

    /// Counts a packet that takes a place in the bridge's window: a PUBLISH above QoS 0, or a PUBREL.
    pub fn handle_in_flight(&mut self) {
        self.in_flight += 1;
    }

    /// Takes the PUBCOMP that answers a probe, and judges whether the bridge's queue is empty.
    pub fn handle_answer(&mut self) {
        if self.probed_at.take().is_some() {
            self.is_over |= self.in_flight * 2 <= self.max_in_flight || self.probes >= MAX_PROBES;
            self.max_in_flight = self.max_in_flight.max(self.in_flight);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many round trips it takes, when the bridge has this many messages in flight in each.
    fn round_trips(windows: impl IntoIterator<Item = usize>) -> usize {
        let mut catch_up = CatchUp::default();
        for window in windows {
            assert!(catch_up.poll_probe(false, Instant::now()));
            (0..window).for_each(|_| catch_up.handle_in_flight());
            catch_up.handle_answer();
            if catch_up.is_over() {
                return catch_up.probes;
            }
        }
        panic!("it never ends")
    }

    #[test]
    fn it_ends_with_the_queue_even_if_live_messages_never_pause() {
        assert_eq!(round_trips([0]), 1);
        assert_eq!(round_trips([1, 1, 1, 0]), 4);
        assert_eq!(round_trips([21, 20, 20, 14, 6, 6]), 5);
        assert_eq!(round_trips(std::iter::repeat(6)), MAX_PROBES);
    }

    #[test]
    fn it_ends_without_an_answer_but_not_while_the_bridge_is_held_back() {
        let (mut catch_up, start) = (CatchUp::default(), Instant::now());
        assert!(!catch_up.poll_probe(true, start));
        assert!(catch_up.poll_probe(false, start));
        catch_up.poll_probe(true, start + PROBE_TIMEOUT * 5);
        catch_up.poll_probe(false, start + PROBE_TIMEOUT * 6);
        assert!(!catch_up.is_over());
        catch_up.poll_probe(false, start + PROBE_TIMEOUT * 7);
        assert!(catch_up.is_over());
    }
}
