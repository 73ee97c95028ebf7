//! Gathers the messages that `weir init` works from, live or from a capture. All of them go to the survey, and the
//! first ones are also kept in their order, for working out the bill.

use std::path::Path;

use anyhow::Result;
use weir_cdm::policy::Policy;
use weir_cdm::units::Span;
use weir_mqtt::Publication;
use weir_relay::files::capture::Lines;
use weir_relay::files::{Record, Records};
use weir_relay::suggest::Survey;

use crate::client::listener::ListenOptions;
use crate::input;

const MAX_RECORD_BYTES: usize = 64 << 20;
/// Roughly the memory that a record takes besides its topic and payload.
const RECORD_OVERHEAD_BYTES: usize = 96;

#[derive(Default)]
pub struct Sample {
    /// The number of messages.
    pub seen: u64,
    /// The first live messages. Retained ones are sent once for each subscription, and so are no part of the bill.
    pub records: Vec<Record>,
    /// Whether there were more live messages than `records` has room for.
    pub is_cut_short: bool,
    /// How many messages at the start of a capture have no time, and so are not in `records`.
    pub untimed: u64,
    bytes: usize,
}

impl Sample {
    pub async fn listen(source: &ListenOptions, duration: Span, survey: &mut Survey) -> Result<Self> {
        let mut sample = Self::default();
        let observe = |messages: Vec<Publication>, time| {
            for Publication { topic, payload, retain, .. } in &messages {
                survey.observe_at(topic, payload, (!*retain).then_some(time));
                sample.keep(Record {
                    topic: topic.to_string(),
                    payload: payload.to_vec(),
                    time,
                    retain: *retain,
                    line: 0,
                });
            }
            Ok(())
        };
        let seen = source.listen(Some(duration), u64::MAX, observe).await?;
        Ok(Self { seen, ..sample })
    }

    /// Reads the messages of a capture that `source` would subscribe to.
    pub fn read(path: &Path, source: &ListenOptions, survey: &mut Survey) -> Result<Self> {
        let mut sample = Self::default();
        for line in Lines::open(input::open(path)?)? {
            let line = line?;
            if source.subscribes_to(&line.topic) {
                sample.seen += 1;
                survey.observe_at(&line.topic, &line.payload, line.arrival.filter(|_| !line.retain));
            }
        }
        // This reader gives a message that has no arrival its own time, or else that of the message before it, as
        // `weir simulate` does. Every line has been parsed above, so it can fail only for want of any time.
        let every_topic = Policy::from_toml("name = 'sample'\ntopic = '#'")?;
        let mut records = Records::open(input::open(path)?, &every_topic)?;
        while let Some(record) = records.next() {
            match record {
                Ok(record) if source.subscribes_to(&record.topic) => sample.keep(record),
                Ok(_) => {}
                Err(_) => {
                    sample.untimed += 1;
                    records.resume();
                }
            }
            if sample.is_cut_short {
                break;
            }
        }
        Ok(sample)
    }

    fn keep(&mut self, record: Record) {
        if record.retain || self.is_cut_short {
            return;
        }
        self.bytes += record.topic.len() + record.payload.len() + RECORD_OVERHEAD_BYTES;
        self.is_cut_short = self.bytes > MAX_RECORD_BYTES;
        if !self.is_cut_short {
            self.records.push(record);
        }
    }
}
