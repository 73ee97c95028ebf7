//! Keeps central's packets within the size limit of an existing broker.
//!
//! A broker disconnects a client that sends a packet over its limit, and each reconnection makes
//! every gateway send a report. So unless `broker.max_packet` states the limit, central infers it:
//! when the link is twice lost just after a large result, results that large are no longer published.

use std::time::{Duration, Instant};

use serde_json::{Map, Value};
use weir_cdm::billing::packet_size;
use weir_mqtt::Publication;

use crate::runtime::outbox::is_result;

/// A link that lasts this long after a packet shows that the broker takes packets of that size.
const PROOF_TIME: Duration = Duration::from_secs(10);
/// No smaller packet is suspected of ending a link.
const MIN_SUSPECT_BYTES: u64 = 16 << 10;
/// How many suspicious losses in a row lower the limit. A single one may be chance.
const LOSSES_TO_LOWER: u32 = 2;

/// What is known of the broker's limit. All sizes are those of whole MQTT packets, in bytes.
pub struct PacketLimit {
    /// The value of `broker.max_packet`. If it is set, nothing is inferred.
    configured: Option<u64>,
    inferred: Option<u64>,
    /// The largest size that is taken to be safe.
    proven: u64,
    suspect: Option<Suspect>,
    /// How many links in a row were lost while there was a suspect.
    losses: u32,
}

/// The largest result that has been published, and that the link has not yet outlasted by [`PROOF_TIME`].
#[derive(Clone, Copy)]
struct Suspect {
    size: u64,
    published: Instant,
}

fn size(message: &Publication) -> u64 {
    packet_size(&message.topic, message.payload.len())
}

impl PacketLimit {
    pub fn new(configured: Option<u64>) -> Self {
        Self { configured, inferred: None, proven: MIN_SUSPECT_BYTES, suspect: None, losses: 0 }
    }

    /// Checks a message that is about to be published, and notes its size. The error says why it is too large.
    pub fn admit(&mut self, message: &Publication, now: Instant) -> Result<(), String> {
        let size = size(message);
        if let Some(limit) = self.configured {
            if size > limit {
                return Err(format!("it has {size} bytes, and broker.max_packet is {limit}"));
            }
        } else if is_result(message) {
            if let Some(limit) = self.inferred.filter(|limit| size > *limit) {
                return Err(format!(
                    "it has {size} bytes, and the broker seems to refuse more than {limit}; set broker.max_packet to its limit"
                ));
            }
            self.clear_proven_suspect(now);
            if size > self.suspect.map_or(self.proven, |suspect| suspect.size) {
                self.suspect = Some(Suspect { size, published: now });
            }
        }
        Ok(())
    }

    /// Blames a lost link on the suspect, if there is one, and halves the limit if that keeps happening.
    pub fn handle_lost_link(&mut self, now: Instant) {
        self.clear_proven_suspect(now);
        let Some(suspect) = self.suspect.take() else {
            self.losses = 0;
            return;
        };
        self.losses += 1;
        if self.losses >= LOSSES_TO_LOWER {
            self.inferred = Some(self.proven.max(suspect.size / 2));
        }
    }

    fn clear_proven_suspect(&mut self, now: Instant) {
        let is_proven = |suspect: &mut Suspect| now.duration_since(suspect.published) >= PROOF_TIME;
        if let Some(suspect) = self.suspect.take_if(is_proven) {
            self.proven = suspect.size;
            self.losses = 0;
        }
    }
}

/// Returns a short message that says which result could not be published, and why.
/// Returns `None` if `message` is not a result.
pub fn too_large_notice(message: &Publication, cause: &str) -> Option<Publication> {
    let mut fields: Map<String, Value> = serde_json::from_slice(&message.payload).ok()?;
    fields.retain(|name, _| ["query", "alarm", "id", "from", "to", "revision"].contains(&name.as_str()));
    fields.insert("error".into(), format!("the result is too large to publish: {cause}").into());
    Some(Publication::new(message.topic.clone(), Value::from(fields).to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_losses_in_a_row_just_after_large_results_lower_the_limit() {
        let mut limit = PacketLimit::new(None);
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let result = |bytes| Publication::new("results/q", vec![0; bytes]);
        // Publishes a result at the second `sent`, loses the link at `lost`, and returns whether it was admitted.
        let mut lose_after = |bytes, sent, lost| {
            let admitted = limit.admit(&result(bytes), at(sent)).is_ok();
            limit.handle_lost_link(at(lost));
            admitted
        };
        assert!(lose_after(100_000, 0, 1) && lose_after(100_000, 2, 60));
        assert!(lose_after(100_000, 61, 61) && lose_after(100_000, 62, 62) && lose_after(100_000, 63, 63));
        assert!(lose_after(150_000, 70, 70) && lose_after(150_000, 71, 71));
        assert!(!lose_after(150_000, 72, 72) && lose_after(100_000, 73, 73));
    }
}
