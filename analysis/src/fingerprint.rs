//! Numbers that are derived from a file's messages, so that the same file always gives the same frames.
//!
//! Every frame (a gateway's message of merged readings) carries a *run number*, which a real gateway draws at
//! random when it starts. Seeding that draw with a hash of the messages lets central's database recognise a
//! file that is imported twice.

use weir_relay::files::Record;

/// A hash of a set of messages, which does not depend on their order.
///
/// It seeds the simulated gateway of `weir simulate`. A store recognises a file that it already has by the
/// run number that follows from it, so the formula must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    pub fn of(records: &[Record]) -> Self {
        let mut fingerprint = Self::default();
        for record in records {
            fingerprint.add(record);
        }
        fingerprint
    }

    pub fn add(&mut self, record: &Record) {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&record.time.to_le_bytes());
        hasher.update(&(record.topic.len() as u32).to_le_bytes());
        hasher.update(&(record.payload.len() as u32).to_le_bytes());
        hasher.update(&[u8::from(record.retain)]);
        hasher.update(record.topic.as_bytes());
        hasher.update(&record.payload);
        // The generator spreads the 32 bits of the checksum over 64.
        let hash = fastrand::Rng::with_seed(hasher.finalize().into()).u64(..);
        self.0 = self.0.wrapping_add(hash);
    }

    /// Returns the number that a gateway gives its first run when its random generator has this seed.
    ///
    /// The run number is in every frame. The playground has no gateway, yet its frames have to equal those
    /// of `weir simulate` byte for byte. So this repeats the gateway's random draws, in the same order.
    pub fn run_number(self) -> u32 {
        let mut gateway_random = fastrand::Rng::with_seed(self.0);
        // First, the gateway draws an id for this boot.
        gateway_random.u32(..);
        // Then it forks a generator for the stream, whose first draw is the run number.
        let mut stream_random = gateway_random.fork();
        stream_random.u32(..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_data::records;

    #[test]
    fn a_fingerprint_depends_on_the_messages_and_not_on_their_order() {
        let mut messages = records([1.0, 2.0, 3.0]);
        let fingerprint = Fingerprint::of(&messages);
        messages.reverse();
        assert_eq!(Fingerprint::of(&messages), fingerprint);
        assert_ne!(Fingerprint::of(&records([1.0, 2.0, 4.0])), fingerprint);
    }
}
