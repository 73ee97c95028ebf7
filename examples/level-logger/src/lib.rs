//! A decoder for an invented water-level logger, which sends batches in a binary payload.
//!
//! | Bytes | Meaning, big-endian |
//! |---|---|
//! | 2 | `0xF5 0x4C` |
//! | 4 | Time of the first sample, in Unix seconds |
//! | 2 | Seconds between samples |
//! | 4 each | A sample: level in millimetres, then temperature in signed hundredths of a degree |
//! | 1 | The sum of the bytes before it |
//!
//! A level of `0xFFFF` means that the probe is dry. `decoder.wit` describes the types that a decoder works with.

#![allow(unsafe_code, reason = "the generated bindings pass raw pointers")]

wit_bindgen::generate!({ path: "decoder.wit" });
#[cfg(target_arch = "wasm32")]
export!(Decoder);

const MAGIC: [u8; 2] = [0xF5, 0x4C];
const DRY: u16 = 0xFFFF;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

pub struct Decoder;

impl Guest for Decoder {
    fn decode(message: Message, _state: Vec<u8>) -> Result<Output, String> {
        let Some(body) = message.payload.strip_prefix(&MAGIC) else {
            return Err("the payload is not the logger's".into());
        };
        let [t0, t1, t2, t3, i0, i1, ref samples @ .., checksum] = *body else {
            return Err("the logger's payload is cut short".into());
        };
        let (samples, []) = samples.as_chunks::<4>() else {
            return Err("the logger's last sample is cut short".into());
        };
        let summed = &message.payload[..message.payload.len() - 1];
        if summed.iter().fold(0_u8, |sum, byte| sum.wrapping_add(*byte)) != checksum {
            return Err("the logger's checksum is wrong".into());
        }
        let first = i64::from(u32::from_be_bytes([t0, t1, t2, t3]));
        let interval = i64::from(u16::from_be_bytes([i0, i1]));
        let rows = (0..).zip(samples).map(|(index, sample)| row(first + index * interval, *sample)).collect();
        Ok(Output { rows, id: None, state: None })
    }
}

fn row(seconds: i64, [l0, l1, c0, c1]: [u8; 4]) -> Row {
    let level = match u16::from_be_bytes([l0, l1]) {
        DRY => Value::Absent,
        millimetres => Value::Decimal(Decimal { mantissa: millimetres.into(), exponent: -3 }),
    };
    let temperature = Value::Decimal(Decimal { mantissa: i16::from_be_bytes([c0, c1]).into(), exponent: -2 });
    Row {
        time: Some(seconds.saturating_mul(NANOS_PER_SECOND)),
        dimensions: Vec::new(),
        fields: vec![
            Field { name: "level".into(), value: level },
            Field { name: "temperature".into(), value: temperature },
        ],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(payload: &[u8]) -> Result<Output, String> {
        Decoder::decode(Message { topic: "wells/7".into(), payload: payload.into(), arrival: 0 }, Vec::new())
    }

    #[test]
    fn samples_get_their_own_times_and_a_bad_sum_is_refused() {
        let mut payload = vec![0xF5, 0x4C, 0, 0, 0, 100, 0, 60, 0x05, 0x8C, 0xFF, 0x9C, 0xFF, 0xFF, 0, 5];
        payload.push(payload.iter().fold(0, |sum: u8, byte| sum.wrapping_add(*byte)));
        let [first, second] = &decode(&payload).unwrap().rows[..] else { panic!("there are two samples") };
        assert_eq!([first.time, second.time], [Some(100 * NANOS_PER_SECOND), Some(160 * NANOS_PER_SECOND)]);
        assert!(matches!(first.fields[0].value, Value::Decimal(Decimal { mantissa: 1420, exponent: -3 })));
        assert!(matches!(first.fields[1].value, Value::Decimal(Decimal { mantissa: -100, exponent: -2 })));
        assert!(matches!(second.fields[0].value, Value::Absent));

        payload[9] ^= 1;
        assert!(decode(&payload).unwrap_err().contains("checksum"));
    }
}
