//! The inbox: a bounded queue of the gateways' messages, between the MQTT transport and the writer.
//!
//! Each sending gateway has a queue of its own. The writer takes a batch at a time, for one
//! transaction, and the queues fill it in round-robin order, so that no gateway can starve another.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use tokio::sync::Notify;
use weir_mqtt::Publication;
use weir_service::lock;

use crate::features::ingest::is_whole_frame;

/// The size of the whole inbox. When it is full, senders are not read until the store has caught up.
const MAX_INBOX_BYTES: usize = 32 << 20;
/// One sender's share, not counting its largest message. This is far more than a gateway leaves
/// unacknowledged, and too little to make central ask the other gateways to pause.
const MAX_SENDER_BYTES: usize = 4 << 20;
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_MESSAGES: usize = 1_000;
/// On PostgreSQL each sender takes one of the server's locks, of which it has some thousands in all.
/// A transaction with more than 64 savepoints slows down every other. Each message that is no whole frame takes one, and
/// may make the frames after it take another.
const POSTGRES_LIMITS: BatchLimits = BatchLimits { turns: 250, other_messages: 30 };
const SQLITE_LIMITS: BatchLimits =
    BatchLimits { turns: MAX_BATCH_MESSAGES, other_messages: MAX_BATCH_MESSAGES };
/// How many messages one sender adds to a batch in its turn. Frames that are stored together share
/// one acknowledgement, so a turn is longer than one message.
const MAX_TURN_MESSAGES: usize = 30;

/// What a batch may hold, besides the limits on its bytes and messages.
#[derive(Clone, Copy)]
struct BatchLimits {
    /// The number of senders' turns.
    turns: usize,
    /// The number of status messages and pieces.
    other_messages: usize,
}

pub struct Inbox {
    limits: BatchLimits,
    queues: Mutex<Queues>,
    has_messages: Notify,
    has_shrunk: Notify,
}

#[derive(Default)]
struct Queues {
    by_sender: HashMap<String, Queue>,
    /// The keys of `by_sender`, in the order of their turns.
    turns: VecDeque<String>,
    bytes: usize,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Publication>,
    bytes: usize,
    /// The size of the largest message that the queue has held.
    largest_bytes: usize,
    /// How many messages were dropped to make room for later ones.
    evicted: u64,
}

impl Queue {
    fn is_over_share(&self) -> bool {
        self.bytes >= MAX_SENDER_BYTES + self.largest_bytes
    }
}

/// What became of a message that was offered to the inbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offer {
    Taken,
    /// This sender has its share of the inbox already.
    OverShare,
    Full,
}

/// The messages for one transaction.
pub struct Batch {
    pub messages: Vec<Publication>,
    /// Whether more messages were waiting than the batch could hold.
    pub has_more: bool,
}

/// Returns roughly how much memory a queued message takes.
pub fn memory_bytes(message: &Publication) -> usize {
    256 + message.topic.len() + message.payload.len()
}

fn is_frame(message: &Publication) -> bool {
    message.topic.starts_with("cdm/")
}

/// Returns the id of the gateway that sent a message, which is the second level of its topic.
fn sender(message: &Publication) -> &str {
    message.topic.split('/').nth(1).unwrap_or_default()
}

impl Queues {
    fn push(&mut self, message: Publication) {
        let queue = self.by_sender.entry(sender(&message).into()).or_insert_with_key(|sender| {
            self.turns.push_back(sender.clone());
            Queue::default()
        });
        queue.bytes += memory_bytes(&message);
        self.bytes += memory_bytes(&message);
        queue.largest_bytes = queue.largest_bytes.max(memory_bytes(&message));
        queue.messages.push_back(message);
    }

    fn pop_batch(&mut self, mut left: BatchLimits) -> Batch {
        let mut messages = Vec::new();
        let mut bytes = 0;
        let has_room = |bytes: usize, left: BatchLimits| bytes < MAX_BATCH_BYTES && left.other_messages > 0;
        while has_room(bytes, left)
            && left.turns > 0
            && messages.len() < MAX_BATCH_MESSAGES
            && let Some(sender) = self.turns.pop_front()
            && let Some(queue) = self.by_sender.get_mut(&sender)
        {
            left.turns -= 1;
            let turn_end = MAX_BATCH_MESSAGES.min(messages.len() + MAX_TURN_MESSAGES);
            while let Some(message) =
                queue.messages.pop_front_if(|_| has_room(bytes, left) && messages.len() < turn_end)
            {
                queue.bytes -= memory_bytes(&message);
                bytes += memory_bytes(&message);
                left.other_messages -= usize::from(!is_whole_frame(&message));
                messages.push(message);
            }
            if queue.messages.is_empty() {
                self.by_sender.remove(&sender);
            } else {
                self.turns.push_back(sender);
            }
        }
        self.bytes -= bytes;
        Batch { messages, has_more: !self.turns.is_empty() }
    }
}

impl Inbox {
    pub fn new(is_on_postgres: bool) -> Self {
        Self {
            limits: if is_on_postgres { POSTGRES_LIMITS } else { SQLITE_LIMITS },
            queues: Mutex::default(),
            has_messages: Notify::new(),
            has_shrunk: Notify::new(),
        }
    }

    /// Returns the fraction of the inbox that is in use.
    pub fn fill(&self) -> f64 {
        lock(&self.queues).bytes as f64 / MAX_INBOX_BYTES as f64
    }

    /// Drops the waiting status messages. After a resync they are out of date, and every gateway reports anew.
    pub fn keep_only_frames(&self) {
        let mut queues = lock(&self.queues);
        let Queues { mut by_sender, turns, .. } = std::mem::take(&mut *queues);
        for queue in turns.iter().filter_map(|sender| by_sender.remove(sender)) {
            queue.messages.into_iter().filter(is_frame).for_each(|message| queues.push(message));
        }
        self.has_shrunk.notify_one();
    }

    /// Queues a copy of the message if there is room for it. Never blocks.
    pub fn offer(&self, message: &Publication) -> Offer {
        let mut queues = lock(&self.queues);
        if queues.by_sender.get(sender(message)).is_some_and(Queue::is_over_share) {
            return Offer::OverShare;
        }
        if queues.bytes >= MAX_INBOX_BYTES {
            return Offer::Full;
        }
        queues.push(message.clone());
        self.has_messages.notify_one();
        Offer::Taken
    }

    /// Drops the oldest messages of `message`'s sender until that sender is within its share. This loses
    /// nothing: a gateway sends again what is not acknowledged, and its MQTT will is its last message.
    pub fn make_room_for(&self, message: &Publication) {
        let Queues { by_sender, bytes, .. } = &mut *lock(&self.queues);
        let Some(queue) = by_sender.get_mut(sender(message)) else { return };
        while queue.is_over_share()
            && let Some(oldest) = queue.messages.pop_front()
        {
            queue.bytes -= memory_bytes(&oldest);
            *bytes -= memory_bytes(&oldest);
            queue.evicted += 1;
            if queue.evicted.is_power_of_two() {
                let sender = sender(message);
                let count = queue.evicted;
                tracing::warn!("{sender:?} floods central, and {count} of its messages are passed over");
            }
        }
    }

    /// Removes and returns the next batch, which is empty if the inbox is. Each sender's messages keep their order.
    pub fn take_batch(&self) -> Batch {
        let batch = lock(&self.queues).pop_batch(self.limits);
        if !batch.messages.is_empty() {
            self.has_shrunk.notify_one();
        }
        batch
    }

    /// Waits until a message has been queued since the last such wait. Only the writer calls this.
    pub async fn wait_for_message(&self) {
        self.has_messages.notified().await;
    }

    /// Waits until messages have been removed since the last such wait. Only the broker's client calls this.
    pub async fn wait_for_room(&self) {
        self.has_shrunk.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_on_postgres_is_limited_by_its_locks_and_savepoints() {
        let first_batch = |topic: fn(usize) -> String| {
            let inbox = Inbox::new(true);
            (0..2_000).for_each(|index| {
                assert_eq!(inbox.offer(&Publication::new(topic(index), "x")), Offer::Taken)
            });
            inbox.take_batch().messages.len()
        };
        assert_eq!(first_batch(|index| format!("cdm/g{}/s", index % 10)), 1_000);
        assert_eq!(first_batch(|index| format!("cdm/g{index}/s")), 250);
        assert_eq!(first_batch(|index| format!("status/g{index}")), 30);
    }

    #[test]
    fn a_flood_keeps_no_other_gateway_out_of_the_inbox_or_the_next_batch() {
        let inbox = Inbox::new(true);
        let numbered = |number: u32| Publication::new("cdm/loud/s", number.to_be_bytes().to_vec());
        let taken = (0..).take_while(|number| inbox.offer(&numbered(*number)) == Offer::Taken).count();
        assert_eq!(inbox.offer(&numbered(0)), Offer::OverShare);
        inbox.make_room_for(&numbered(0));
        assert_eq!(inbox.offer(&numbered(taken as u32)), Offer::Taken);
        assert!(inbox.fill() < 0.25);

        let quiet = Publication::new("status/quiet", "will");
        assert_eq!(inbox.offer(&quiet), Offer::Taken);
        let mut messages = inbox.take_batch().messages;
        messages.remove(messages.iter().position(|message| *message == quiet).unwrap());
        inbox.offer(&quiet);
        inbox.keep_only_frames();
        while inbox.fill() > 0.0 {
            messages.extend(inbox.take_batch().messages);
        }
        assert!(messages.into_iter().eq((1..=taken as u32).map(numbered)));
    }
}
