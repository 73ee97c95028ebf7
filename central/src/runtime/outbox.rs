//! The outbox: a bounded queue of the messages that central has yet to publish over MQTT.
//!
//! Control messages (acknowledgements and orders for gateways) and results (of continuous queries
//! and alarms) wait in separate queues. A message that finds its queue full is dropped and counted.
//! That is safe, because MQTT delivers these messages at most once anyway: a gateway sends again
//! what is not acknowledged, and central repeats its orders.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::Notify;
use weir_cdm::control::{self, Control};
use weir_mqtt::Publication;
use weir_service::lock;

use super::inbox::memory_bytes;

/// The size of each of the two queues. With a queue of their own, results never crowd out acknowledgements.
const MAX_QUEUE_BYTES: usize = 32 << 20;
/// The largest payload of a merged acknowledgement. With its topic, it fits the smallest `broker.max_packet`.
const MAX_MERGED_BYTES: usize = 800;

#[derive(Default)]
pub struct Outbox {
    queues: Mutex<Queues>,
    has_messages: Notify,
    /// How many messages were dropped or replaced by a notice.
    unsent: AtomicU64,
}

/// The two queues take turns.
#[derive(Default)]
struct Queues {
    control: Queue,
    results: Queue,
    results_are_next: bool,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Publication>,
    bytes: usize,
    /// How many messages have left the queue. Messages are numbered from 0 as they enter, so this is
    /// also the number of the message at the front.
    popped: u64,
    /// The number of the last message that is waiting for each gateway.
    latest: HashMap<String, u64>,
}

/// Returns whether a message is a query's result or an alarm, which may be on any topic but central's own.
pub fn is_result(message: &Publication) -> bool {
    !message.topic.starts_with("control/") && !message.topic.starts_with("centrals/")
}

/// Returns the gateway that a message is for. `None` if it is for anyone else.
fn recipient(message: &Publication) -> Option<&str> {
    message.topic.strip_prefix("control/")?.split('/').next()
}

/// Returns one message that replaces both, if they are equal or are acknowledgements that fit in one.
fn merge(earlier: &Publication, later: &Publication) -> Option<Publication> {
    if earlier == later {
        return Some(later.clone());
    }
    if earlier.payload.len() + later.payload.len() > MAX_MERGED_BYTES {
        return None;
    }
    let (Ok(Control::Ack(mut ranges)), Ok(Control::Ack(more))) =
        (control::decode(&earlier.payload), control::decode(&later.payload))
    else {
        return None;
    };
    for (stream, run, start, end) in more {
        match ranges.iter_mut().find(|range| (&range.0, range.1, range.3) == (&stream, run, start)) {
            Some((.., continued_end)) => *continued_end = end,
            None => ranges.push((stream, run, start, end)),
        }
    }
    Some(Publication::new(later.topic.clone(), control::encode(&Control::Ack(ranges))))
}

impl Queue {
    /// Merges a message into the last one that is waiting for its gateway, and returns whether that
    /// was possible. Merging it into an earlier one would reorder the gateway's messages.
    fn try_merge(&mut self, message: &Publication) -> bool {
        let Some(number) = recipient(message).and_then(|gateway| self.latest.get(gateway)) else {
            return false;
        };
        let waiting = &mut self.messages[(number - self.popped) as usize];
        let Some(merged) = merge(waiting, message) else { return false };
        self.bytes = self.bytes + memory_bytes(&merged) - memory_bytes(waiting);
        *waiting = merged;
        true
    }

    /// Returns false if there is no room.
    fn push(&mut self, message: &Publication) -> bool {
        if self.bytes + memory_bytes(message) > MAX_QUEUE_BYTES {
            return false;
        }
        if !self.try_merge(message) {
            if let Some(gateway) = recipient(message) {
                self.latest.insert(gateway.into(), self.popped + self.messages.len() as u64);
            }
            self.bytes += memory_bytes(message);
            self.messages.push_back(message.clone());
        }
        true
    }

    fn pop(&mut self) -> Option<Publication> {
        let message = self.messages.pop_front()?;
        if let Some(gateway) = recipient(&message)
            && self.latest.get(gateway) == Some(&self.popped)
        {
            self.latest.remove(gateway);
        }
        self.popped += 1;
        self.bytes -= memory_bytes(&message);
        Some(message)
    }
}

impl Queues {
    fn pop(&mut self) -> Option<Publication> {
        let Self { control, results, results_are_next } = self;
        let (first, second) = if *results_are_next { (results, control) } else { (control, results) };
        *results_are_next = !*results_are_next;
        first.pop().or_else(|| second.pop())
    }
}

impl Outbox {
    /// Queues a message, or drops and counts it if its queue is full. Never blocks.
    pub fn send(&self, message: Publication) {
        let mut queues = lock(&self.queues);
        let queue = if is_result(&message) { &mut queues.results } else { &mut queues.control };
        if queue.push(&message) {
            self.has_messages.notify_one();
        } else {
            self.note_unsent(&message, "too much is waiting for the broker");
        }
    }

    /// Waits for the next message. Each gateway's messages keep their order, and so do results. Safe to cancel.
    pub async fn take(&self) -> Publication {
        loop {
            if let Some(message) = lock(&self.queues).pop() {
                return message;
            }
            self.has_messages.notified().await;
        }
    }

    /// Counts a message that is not published whole. Only the 1st, 2nd, 4th, 8th and so on are logged.
    pub fn note_unsent(&self, message: &Publication, cause: &str) {
        let count = self.unsent.fetch_add(1, Relaxed) + 1;
        if count.is_power_of_two() {
            tracing::error!("a message on {:?} is not published ({count} so far): {cause}", message.topic);
        }
    }

    /// Returns how many messages have not been published whole since central started.
    pub fn unsent(&self) -> u64 {
        self.unsent.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(outbox: &Outbox) -> Vec<Publication> {
        std::iter::from_fn(|| lock(&outbox.queues).pop()).collect()
    }

    fn message(gateway: &str, control: Control) -> Publication {
        Publication::new(control.topic(gateway), control::encode(&control))
    }

    fn ack(gateway: &str, ranges: &[(u64, u64)]) -> Publication {
        message(
            gateway,
            Control::Ack(ranges.iter().map(|&(start, end)| ("s".into(), 1, start, end)).collect()),
        )
    }

    #[test]
    fn results_that_find_no_room_are_counted_and_hold_up_no_acknowledgement() {
        let outbox = Outbox::default();
        let result = Publication::new("results/q", vec![0; 1 << 20]);
        (0..40).for_each(|_| outbox.send(result.clone()));
        outbox.send(ack("g", &[(0, 1)]));
        let sent = drain(&outbox);
        assert_eq!((sent.len(), outbox.unsent()), (32, 9));
        assert!(sent[..2].contains(&ack("g", &[(0, 1)])));
        outbox.send(result);
        assert_eq!((drain(&outbox).len(), outbox.unsent()), (1, 9));
    }

    #[test]
    fn waiting_acknowledgements_are_merged_but_overtake_nothing() {
        let outbox = Outbox::default();
        let hello = message("a", Control::Hello);
        let acks = [ack("a", &[(0, 1)]), ack("b", &[(1, 2)]), ack("a", &[(1, 2)]), ack("a", &[(5, 6)])];
        acks.into_iter().for_each(|ack| outbox.send(ack));
        [hello.clone(), hello.clone(), ack("a", &[(6, 7)])].into_iter().for_each(|next| outbox.send(next));
        let expected = [ack("a", &[(0, 2), (5, 6)]), ack("b", &[(1, 2)]), hello, ack("a", &[(6, 7)])];
        assert_eq!(drain(&outbox), expected);

        (0..1_000).for_each(|index| outbox.send(ack("a", &[(2 * index, 2 * index + 1)])));
        let sent = drain(&outbox);
        let ranges = |message: &Publication| match control::decode(&message.payload) {
            Ok(Control::Ack(ranges)) if message.payload.len() <= MAX_MERGED_BYTES => ranges.len(),
            other => panic!("{other:?}"),
        };
        assert_eq!(sent.iter().map(ranges).sum::<usize>(), 1_000);
        assert!(sent.len() < 20);
    }
}
