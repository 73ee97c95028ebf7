//! The messages with which a sink of the latest values restores a broker's retained messages.

use std::collections::HashSet;

use anyhow::Result;
use weir_cdm::time::Time;

use super::batch::{read_current, take_refused};
use super::formats::{Encoder, Message};
use super::record::Origin;
use crate::config::Sink;
use crate::database::{Reader, Store};
use crate::repository::{sinks, sources};

/// How many devices' current values are published again in one batch.
const MAX_RETAINED_DEVICES: usize = 500;

/// Goes through all the values that a sink of the latest values has sent, for a broker that may have lost them.
pub struct RetainedValues {
    sources: Vec<i64>,
    /// The id of the last device that has been read, of the last of `sources`.
    after_device: i64,
}

impl RetainedValues {
    pub fn new(db: &Reader, sink: &Sink) -> Result<Self> {
        let mut sources = Vec::new();
        for stream in &sink.streams {
            sources.extend(sinks::source_ids(db, stream, i64::MAX)?);
        }
        Ok(Self { sources, after_device: 0 })
    }

    /// Returns the messages of the next few devices, or `None` after the last.
    pub fn next_messages(&mut self, store: &Store, sink: &Sink, now: Time) -> Result<Option<Vec<Message>>> {
        let _snapshot = store.begin_read()?;
        while let Some(&id) = self.sources.last() {
            let devices =
                sinks::devices_sent(store, &sink.name, id, self.after_device, MAX_RETAINED_DEVICES)?;
            let (Some(&last), Some(source)) = (devices.last(), sources::find(store, id)?) else {
                self.sources.pop();
                self.after_device = 0;
                continue;
            };
            self.after_device = last;
            let origin = Origin::read(store, sink, &source, &devices)?;
            let mut encoder = Encoder::new(&origin);
            let current = read_current(store, &origin, &encoder, &devices, now)?;
            let mut messages = Vec::new();
            for device in devices.into_iter().filter(|device| !current.is_superseded(*device)) {
                messages.extend(encoder.messages(&current.of_device(device, &HashSet::new()))?);
            }
            take_refused(sink, &mut messages);
            return Ok(Some(messages));
        }
        Ok(None)
    }
}
