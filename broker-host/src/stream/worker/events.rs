//! Acts on the events that a module raises while it reads messages.
//!
//! | Kind | Body | What is done |
//! |---|---|---|
//! | `rejected`, `warning` | The cause | A notice for central, and a line in the log |
//! | `sample` | The start of a payload | Added to the notice of the event that follows it |
//! | `alarm` | An encoded alarm | Stored in the spool for central |
//! | `publish` | A payload | Published to the devices |

use anyhow::Result;
use weir_cdm::control;
use weir_mqtt::Publication;

use super::Worker;
use crate::host::Event;

const MAX_ALARM_BYTES: usize = 20_000;
const MAX_TOPIC_BYTES: usize = 1024;
/// Keeps a flood of bad payloads from flooding the log too.
const MAX_LOG_LINES_PER_SLICE: u32 = 5;

impl Worker {
    pub(super) fn handle_events(&mut self, events: Vec<Event>) -> Result<()> {
        let mut alarms = Vec::new();
        let mut sample_for_next = None;
        for Event { kind, topic, body } in events {
            let sample = sample_for_next.take();
            match kind.as_str() {
                "sample" => sample_for_next = Some(body),
                "rejected" | "warning" => {
                    let cause = String::from_utf8_lossy(&body);
                    let is_new = self.stream.add_notice(&topic, &cause, sample.as_deref());
                    if is_new && self.log_lines < MAX_LOG_LINES_PER_SLICE {
                        self.log_lines += 1;
                        let name = &self.stream.name;
                        tracing::warn!("stream {name}, {kind} on {topic:?}: {}", cause.escape_debug());
                    }
                }
                "alarm" => match control::decode(&body) {
                    Ok(alarm) if body.len() <= MAX_ALARM_BYTES => alarms.push(alarm),
                    _ => {
                        self.stream.add_notice("", "the module raised an alarm that cannot be read", None);
                    }
                },
                "publish" if is_valid_topic(&topic) => {
                    self.stream.add_device_message(Publication::new(topic, body));
                }
                _ => {}
            }
        }
        if !alarms.is_empty() {
            self.spool.add_alarms(&self.stream.name, &alarms)?;
            self.stream.wakeups.uplink.notify();
        }
        Ok(())
    }
}

fn is_valid_topic(topic: &str) -> bool {
    !topic.is_empty() && topic.len() <= MAX_TOPIC_BYTES && !topic.contains(['+', '#', '\0'])
}
