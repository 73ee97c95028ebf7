//! Messages that wait for the hub. Each gateway has a queue of its own, and the queues take turns.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use tokio::sync::Notify;
use weir_mqtt::Publication;
use weir_service::lock;

/// Past this, senders are not read until the store has caught up.
const MAX_BYTES: usize = 32 << 20;
/// Beside its largest message. This is far more than a gateway leaves unacknowledged, and less
/// than makes central ask the others to pause.
const MAX_SENDER_BYTES: usize = 4 << 20;
/// For one transaction.
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_MESSAGES: usize = 1_000;
/// Each takes a lock and a savepoint. Other centrals wait for the one, and PostgreSQL is slow past 64 of the other.
const MAX_SHARED_BATCH_MESSAGES: usize = 60;
/// A gateway's frames that are stored together share one acknowledgement.
const MAX_TURN_MESSAGES: usize = 30;

pub struct Inbox {
    max_batch_messages: usize,
    queues: Mutex<Queues>,
    filled: Notify,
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
    /// The weight of the largest message that it has held.
    largest: usize,
    /// How many messages have given way to later ones.
    evicted: u64,
}

impl Queue {
    fn is_over_share(&self) -> bool {
        self.bytes >= MAX_SENDER_BYTES + self.largest
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offer {
    Taken,
    /// This sender has its share of the inbox already.
    OverShare,
    Full,
}

#[derive(Default)]
pub struct Batch {
    pub messages: Vec<Publication>,
    /// More messages were waiting than it could hold.
    pub has_more: bool,
}

/// Roughly the memory that a message takes.
pub fn weight(message: &Publication) -> usize {
    256 + message.topic.len() + message.payload.len()
}

fn is_frame(message: &Publication) -> bool {
    message.topic.starts_with("cdm/")
}

fn sender(message: &Publication) -> &str {
    message.topic.split('/').nth(1).unwrap_or_default()
}

impl Queues {
    fn push(&mut self, message: Publication) {
        let queue = self.by_sender.entry(sender(&message).into()).or_insert_with_key(|sender| {
            self.turns.push_back(sender.clone());
            Queue::default()
        });
        queue.bytes += weight(&message);
        self.bytes += weight(&message);
        queue.largest = queue.largest.max(weight(&message));
        queue.messages.push_back(message);
    }

    fn pop_batch(&mut self, max_messages: usize) -> Batch {
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while bytes < MAX_BATCH_BYTES
            && messages.len() < max_messages
            && let Some(sender) = self.turns.pop_front()
            && let Some(queue) = self.by_sender.get_mut(&sender)
        {
            let turn_end = max_messages.min(messages.len() + MAX_TURN_MESSAGES);
            while let Some(message) =
                queue.messages.pop_front_if(|_| bytes < MAX_BATCH_BYTES && messages.len() < turn_end)
            {
                queue.bytes -= weight(&message);
                bytes += weight(&message);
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
    pub fn new(store_is_shared: bool) -> Self {
        let max_batch_messages = if store_is_shared { MAX_SHARED_BATCH_MESSAGES } else { MAX_BATCH_MESSAGES };
        Self { max_batch_messages, queues: Mutex::default(), filled: Notify::new() }
    }

    /// The part of the inbox that is in use, where 1 is all of it.
    pub fn fill(&self) -> f64 {
        lock(&self.queues).bytes as f64 / MAX_BYTES as f64
    }

    pub fn keep_only_frames(&self) {
        let mut queues = lock(&self.queues);
        let Queues { mut by_sender, turns, .. } = std::mem::take(&mut *queues);
        for queue in turns.iter().filter_map(|sender| by_sender.remove(sender)) {
            queue.messages.into_iter().filter(is_frame).for_each(|message| queues.push(message));
        }
    }

    pub fn offer(&self, message: &Publication) -> Offer {
        let mut queues = lock(&self.queues);
        if queues.by_sender.get(sender(message)).is_some_and(Queue::is_over_share) {
            return Offer::OverShare;
        }
        if queues.bytes >= MAX_BYTES {
            return Offer::Full;
        }
        queues.push(message.clone());
        self.filled.notify_one();
        Offer::Taken
    }

    /// Drops the oldest messages of this one's sender until it is within its share. A gateway sends again
    /// what is not answered, and its will, being its last message, stays.
    pub fn make_room_for(&self, message: &Publication) {
        let Queues { by_sender, bytes, .. } = &mut *lock(&self.queues);
        let Some(queue) = by_sender.get_mut(sender(message)) else { return };
        while queue.is_over_share()
            && let Some(oldest) = queue.messages.pop_front()
        {
            queue.bytes -= weight(&oldest);
            *bytes -= weight(&oldest);
            queue.evicted += 1;
            if queue.evicted.is_power_of_two() {
                let (sender, count) = (sender(message), queue.evicted);
                tracing::warn!("{sender:?} floods central, and {count} of its messages are passed over");
            }
        }
    }

    /// Waits for messages. Each sender's stay in their order. Safe to cancel.
    pub async fn take(&self) -> Batch {
        loop {
            let batch = lock(&self.queues).pop_batch(self.max_batch_messages);
            if !batch.messages.is_empty() {
                return batch;
            }
            self.filled.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_keeps_no_other_gateway_out_of_the_inbox_or_the_next_batch() {
        let inbox = Inbox::new(true);
        let numbered = |number: u32| Publication::new("cdm/loud/s", number.to_be_bytes().to_vec());
        let taken = (0..).take_while(|number| inbox.offer(&numbered(*number)) == Offer::Taken).count();
        assert_eq!(inbox.offer(&numbered(0)), Offer::OverShare);
        inbox.make_room_for(&numbered(0));
        assert_eq!(inbox.offer(&numbered(taken as u32)), Offer::Taken);
        assert!(inbox.fill() < 0.25);

        let quiet = Publication::new("status/quiet", "will");
        assert_eq!(inbox.offer(&quiet), Offer::Taken);
        let mut messages = inbox.take().await.messages;
        messages.remove(messages.iter().position(|message| *message == quiet).unwrap());
        inbox.offer(&quiet);
        inbox.keep_only_frames();
        while inbox.fill() > 0.0 {
            messages.extend(inbox.take().await.messages);
        }
        assert!(messages.into_iter().eq((1..=taken as u32).map(numbered)));
    }
}
