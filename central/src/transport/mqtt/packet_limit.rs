//! The largest packet that an existing broker takes from central.
//!
//! A broker hangs up on a packet over its limit, and each new link costs every gateway a report. So
//! unless `broker.max_packet` gives the limit, central infers it from the links that it loses.

use std::time::{Duration, Instant};

use serde_json::{Map, Value};
use weir_cdm::billing::packet_size;
use weir_mqtt::Publication;

use super::outbox::is_result;

/// A link that lasts this long after a packet shows that the broker takes packets of that size.
const PROOF_TIME: Duration = Duration::from_secs(10);
/// No smaller packet is suspected of ending a link.
const MIN_SUSPECT_BYTES: u64 = 16 << 10;
/// One loss may be chance.
const LOSSES_TO_LOWER: u32 = 2;

pub struct PacketLimit {
    configured: Option<u64>,
    inferred: Option<u64>,
    /// The largest size that is taken to be safe.
    proven: u64,
    /// The largest result that is not yet proven, and when it was published.
    suspect: Option<(u64, Instant)>,
    /// Links lost in a row just after such a result.
    losses: u32,
}

fn size(message: &Publication) -> u64 {
    packet_size(&message.topic, message.payload.len())
}

impl PacketLimit {
    pub fn new(configured: Option<u64>) -> Self {
        Self { configured, inferred: None, proven: MIN_SUSPECT_BYTES, suspect: None, losses: 0 }
    }

    /// Call it for each message that is to be published. The error says why it may not be.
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
            self.settle(now);
            if size > self.suspect.map_or(self.proven, |(suspect, _)| suspect) {
                self.suspect = Some((size, now));
            }
        }
        Ok(())
    }

    pub fn handle_lost_link(&mut self, now: Instant) {
        self.settle(now);
        let Some((size, _)) = self.suspect.take() else { return self.losses = 0 };
        self.losses += 1;
        if self.losses >= LOSSES_TO_LOWER {
            self.inferred = Some(self.proven.max(size / 2));
        }
    }

    fn settle(&mut self, now: Instant) {
        if let Some((size, _)) = self.suspect.take_if(|(_, sent)| now.duration_since(*sent) >= PROOF_TIME) {
            self.proven = size;
            self.losses = 0;
        }
    }
}

/// Returns a short message that says which result could not be published and why. `None` for other messages.
pub fn stand_in(message: &Publication, cause: &str) -> Option<Publication> {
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
        let (mut limit, start) = (PacketLimit::new(None), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let result = |bytes| Publication::new("results/q", vec![0; bytes]);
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
