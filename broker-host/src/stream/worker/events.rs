//! Acts on the events that a stream's *module* raises: the WebAssembly code that reads devices' messages and
//! merges their readings for central, the server.
//!
//! Users can replace the module, so its events are checked before use. A *notice* is a short account of a
//! problem, which goes to central with the gateway's next status report. The *spool* is the gateway's database,
//! where an alarm waits until central has acknowledged it.
//!
//! | Kind | Body | What is done |
//! |---|---|---|
//! | `rejected`, `warning` | The cause | A notice for central, and a line in the log |
//! | `sample` | The start of a payload | Added to the notice of the event that follows it |
//! | `alarm` | An encoded alarm | Stored in the spool for central |
//! | `scheduled` | Alarms with due times | Raised when they are due |
//! | `publish` | A payload | Published to the devices |
//! | `causes` | The open slice's counts by cause | Kept until the slice is committed |

use anyhow::Result;
use weir_cdm::control;
use weir_cdm::topic::is_publishable;
use weir_mqtt::Publication;

use super::Worker;
use crate::host::Event;

const MAX_ALARM_BYTES: usize = 20_000;
/// Keeps a flood of bad payloads from flooding the log too. A *slice* is the messages that are merged into one
/// frame for central, normally a period's worth. The count restarts when that frame is committed.
const MAX_LOG_LINES_PER_SLICE: u32 = 5;

impl Worker {
    /// Handles the events in the order in which they were raised. Fails only if the alarms cannot be stored.
    pub(super) fn handle_events(&mut self, events: Vec<Event>) -> Result<()> {
        let mut alarms = Vec::new();
        let mut sample_for_next = None;
        for Event { kind, topic, body } in events {
            let sample = sample_for_next.take();
            match kind.as_str() {
                "sample" => sample_for_next = Some(body),
                "rejected" | "warning" => {
                    let cause = String::from_utf8_lossy(&body);
                    if kind == "warning" {
                        self.stream.warnings.add(&topic, &cause);
                    }
                    let is_new = self.stream.add_notice(&topic, &cause, sample.as_deref());
                    if is_new && self.log_lines < MAX_LOG_LINES_PER_SLICE {
                        self.log_lines += 1;
                        let name = &self.stream.name;
                        tracing::warn!("stream {name}, {kind} on {topic:?}: {}", cause.escape_debug());
                    }
                }
                "alarm" => match control::decode(&body) {
                    Ok(alarm) if self.scheduled_alarms.was_raised(&alarm) => {}
                    Ok(alarm) if body.len() <= MAX_ALARM_BYTES => alarms.push(alarm),
                    _ => {
                        // The alarm is malformed or too large. The notice has no topic and no sample of a
                        // payload.
                        self.stream.add_notice("", "the module raised an alarm that cannot be read", None);
                    }
                },
                "scheduled" => self.scheduled_alarms.replace(control::decode(&body).unwrap_or_default()),
                "causes" => self.status.causes.handle_report(&body),
                "publish" if is_publishable(&topic) => {
                    self.stream.add_device_message(Publication::new(topic, body));
                }
                // The module interface (`relay.wit`) has a host ignore kinds that it does not know, which lets a
                // newer module run on an older gateway. A `publish` with an invalid topic is dropped here too: a
                // broker may close the connection of a client that publishes to one.
                _ => {}
            }
        }
        if !alarms.is_empty() {
            self.spool.add_alarms(&self.stream.name, &alarms)?;
            self.stream.wakeups.uplink.notify();
        }
        self.stream.notices.save(&self.spool, &self.stream.name);
        Ok(())
    }
}
