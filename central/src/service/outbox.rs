//! Messages that wait for the broker, up to a number of bytes.
//!
//! MQTT delivers these at most once anyway. A gateway sends again what is not acknowledged, and
//! central repeats its orders, so one that finds no room is dropped and counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use weir_mqtt::Publication;

use super::inbox::weight;

/// Results have this much room, and so has everything else, so that no query crowds out acknowledgements.
const MAX_BYTES: usize = 32 << 20;

pub struct Outbox {
    /// The two semaphores bound what it holds.
    queue: mpsc::UnboundedSender<Outgoing>,
    room_for_control: Arc<Semaphore>,
    room_for_results: Arc<Semaphore>,
    unsent: AtomicU64,
}

pub type Receiver = mpsc::UnboundedReceiver<Outgoing>;

pub struct Outgoing {
    pub message: Publication,
    /// The message counts against the outbox until this is dropped.
    pub room: OwnedSemaphorePermit,
}

/// Whether a message is a query's result or an alarm. Those may be on any topic but central's own.
pub fn is_result(message: &Publication) -> bool {
    !message.topic.starts_with("control/") && !message.topic.starts_with("centrals/")
}

impl Outbox {
    pub fn new() -> (Self, Receiver) {
        let (queue, receiver) = mpsc::unbounded_channel();
        let room = || Arc::new(Semaphore::new(MAX_BYTES));
        (
            Self { queue, room_for_control: room(), room_for_results: room(), unsent: AtomicU64::new(0) },
            receiver,
        )
    }

    pub fn send(&self, message: Publication) {
        let room = if is_result(&message) { &self.room_for_results } else { &self.room_for_control };
        match room.clone().try_acquire_many_owned(weight(&message).try_into().unwrap_or(u32::MAX)) {
            Ok(room) => drop(self.queue.send(Outgoing { message, room })),
            Err(_) => self.note_unsent(&message, "too much is waiting for the broker"),
        }
    }

    /// Counts a message that is not published whole. The log names ever fewer of them, so that it is not flooded.
    pub fn note_unsent(&self, message: &Publication, cause: &str) {
        let count = self.unsent.fetch_add(1, Relaxed) + 1;
        if count.is_power_of_two() {
            tracing::error!("a message on {:?} is not published ({count} so far): {cause}", message.topic);
        }
    }

    pub fn unsent(&self) -> u64 {
        self.unsent.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_that_find_no_room_are_counted_and_keep_out_no_acknowledgement() {
        let (outbox, mut receiver) = Outbox::new();
        let result = Publication::new("results/q", vec![0; 1 << 20]);
        (0..40).for_each(|_| outbox.send(result.clone()));
        outbox.send(Publication::new("control/g", vec![0; 1 << 20]));
        assert_eq!((receiver.len(), outbox.unsent()), (32, 9));
        drop(receiver.try_recv());
        outbox.send(result);
        assert_eq!((receiver.len(), outbox.unsent()), (32, 9));
    }
}
