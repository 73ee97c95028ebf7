//! A relay module for an invented water-level logger, which sends batches in a binary payload.
//!
//! | Bytes | Meaning, big-endian |
//! |---|---|
//! | 2 | `0xF5 0x4C` |
//! | 4 | Time of the first sample, in Unix seconds |
//! | 2 | Seconds between samples |
//! | 4 each | A sample: level in millimetres, then temperature in signed hundredths of a degree |
//! | 1 | The sum of the bytes before it |
//!
//! A level of `0xFFFF` means that the probe is dry. Any other payload goes to the built-in decoder,
//! so the module can serve all of a gateway's streams.

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::Policy;
use weir_cdm::time::SECOND;
use weir_cdm::topic::TopicPattern;
use weir_relay::payload::BuiltIn;
use weir_relay::{Decoded, Decoder, Message, Rejection, Value};

weir_relay::export_module!(LevelLogger);

/// `0xF5` begins no UTF-8 text.
const MAGIC: [u8; 2] = [0xF5, 0x4C];
const DRY: u16 = 0xFFFF;

pub struct LevelLogger {
    topic: TopicPattern,
    others: BuiltIn,
}

impl Decoder for LevelLogger {
    fn open(policy: &Policy, state: &[u8]) -> Result<Self, String> {
        Ok(Self { topic: policy.topic.clone(), others: BuiltIn::open(policy, state)? })
    }

    fn decode(&mut self, message: &Message<'_>, out: &mut Decoded) -> Result<(), Rejection> {
        if !message.payload.starts_with(&MAGIC) {
            return self.others.decode(message, out);
        }
        let [_, _, t0, t1, t2, t3, i0, i1, ref samples @ .., checksum] = *message.payload else {
            return Err(Rejection("the logger's payload is cut short".into()));
        };
        let sum =
            message.payload.iter().fold(0_u8, |sum, byte| sum.wrapping_add(*byte)).wrapping_sub(checksum);
        let (samples, []) = samples.as_chunks::<4>() else {
            return Err(Rejection("the logger's last sample is cut short".into()));
        };
        if sum != checksum {
            return Err(Rejection("the logger's checksum is wrong".into()));
        }
        let (first, interval) =
            (i64::from(u32::from_be_bytes([t0, t1, t2, t3])), i64::from(u16::from_be_bytes([i0, i1])));
        for (index, &[l0, l1, c0, c1]) in (0..).zip(samples) {
            out.row((first + index * interval).saturating_mul(SECOND));
            self.topic.dimensions(message.topic).for_each(|(name, value)| out.dimension(name, value));
            match u16::from_be_bytes([l0, l1]) {
                DRY => out.absent_values += 1,
                millimetres => out.field("level", Value::Number(Decimal::new(millimetres.into(), -3))),
            }
            out.field("temperature", Value::Number(Decimal::new(i16::from_be_bytes([c0, c1]).into(), -2)));
        }
        Ok(())
    }

    fn state(&self) -> Vec<u8> {
        self.others.state()
    }
}

#[cfg(test)]
mod tests {
    use weir_relay::Relay;

    use super::*;

    fn describe(payload: &[u8]) -> String {
        let mut relay = Relay::<LevelLogger>::open("name = 'wells'\ntopic = 'wells/{well}'", &[], 0).unwrap();
        relay.describe(&Message { topic: "wells/7", payload, arrival: 1_773_133_200 * SECOND, retain: false })
    }

    #[test]
    fn samples_get_their_own_times_and_a_bad_sum_is_refused() {
        let mut payload =
            vec![0xF5, 0x4C, 0x69, 0xAF, 0xD7, 0xB4, 0, 60, 0x05, 0x8C, 0xFF, 0x9C, 0xFF, 0xFF, 0, 5];
        payload.push(payload.iter().fold(0, |sum: u8, byte| sum.wrapping_add(*byte)));
        let described = describe(&payload);
        for part in [
            "08:35:00Z",
            "\"level\":1.42",
            "\"temperature\":-1",
            "08:36:00Z",
            "\"values\":{\"temperature\":0.05}",
        ] {
            assert!(described.contains(part), "{part} in {described}");
        }
        payload[9] ^= 1;
        assert!(describe(&payload).contains("checksum"));
        assert!(describe(b"{\"level\": 2}").contains("\"level\":2"));
    }
}
