//! Collects the events that one push returns to the host, within limits.

use crate::decoded::{Event, Message};

/// The most events of each kind that one push returns. Alarms have their own rate limit.
pub const MAX_EVENTS: usize = 64;
/// How much of a rejected payload goes into its event.
const SAMPLE_BYTES: usize = 120;

/// The events of one push. Those beyond [`MAX_EVENTS`] of a kind are dropped.
#[derive(Default)]
pub(super) struct Events {
    list: Vec<Event>,
    rejections: usize,
    warnings: usize,
    publishes: usize,
}

impl Events {
    pub fn add(&mut self, event: Event) {
        let count = match event {
            Event::Rejected { .. } => &mut self.rejections,
            Event::Warning { .. } => &mut self.warnings,
            Event::Publish { .. } => &mut self.publishes,
            Event::Alarm(_) => return self.list.push(event),
        };
        if *count < MAX_EVENTS {
            *count += 1;
            self.list.push(event);
        }
    }

    pub fn reject(&mut self, message: &Message<'_>, cause: String) {
        let sample = message.payload[..message.payload.len().min(SAMPLE_BYTES)].to_vec();
        self.add(Event::Rejected { topic: message.topic.into(), cause, sample });
    }

    pub fn warn(&mut self, message: &Message<'_>, advice: String) {
        self.add(Event::Warning { topic: message.topic.into(), advice });
    }

    pub fn into_list(self) -> Vec<Event> {
        self.list
    }
}
