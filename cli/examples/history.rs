//! Turns a long history of readings into frames, for `make bench ONLY=store`. It calls the relay natively and
//! cuts once a minute, as a gateway would, because `weir simulate` takes about an hour over a year of them.
//!
//! `history FOLDER FIRST_DAY DAYS` counts days from the Unix epoch. It reads hundredths from its input as
//! little-endian 32-bit integers, ordered by time, device and measure. It writes each day's frames to
//! `FOLDER/DAY.cbor`, in version 1 of the wire format, which every release can ingest. The days form one run.

use std::error::Error;
use std::fmt::Write;
use std::io::{self, Read};
use std::path::Path;

use weir_cdm::time::{DAY, MILLISECOND, MINUTE, SECOND, Time};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

const POLICY: &str = include_str!("../src/commands/eval/load.toml");
const DEVICES: usize = 10;
const MEASURES: [char; 5] = ['a', 'b', 'c', 'd', 'e'];
const READING_INTERVAL: i64 = 15 * SECOND;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Reads one device's measures, and replaces `payload` with their JSON message.
fn read_payload(input: &mut impl Read, time: Time, payload: &mut String) -> Result<()> {
    payload.clear();
    write!(payload, r#"{{"ts":{}"#, time / MILLISECOND)?;
    for measure in MEASURES {
        let mut bytes = [0; 4];
        input.read_exact(&mut bytes)?;
        let hundredths = i32::from_le_bytes(bytes);
        let sign = if hundredths < 0 { "-" } else { "" };
        let magnitude = hundredths.unsigned_abs();
        write!(payload, r#","{measure}":{sign}{}.{:02}"#, magnitude / 100, magnitude % 100)?;
    }
    payload.push('}');
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [folder, first_day, days] = &arguments[..] else {
        return Err("see the top of cli/examples/history.rs".into());
    };
    let first_day: i64 = first_day.parse()?;
    let end_day = first_day + days.parse::<i64>()?;
    let run = u32::try_from(first_day)?;
    let mut relay = Relay::<BuiltIn>::open(POLICY, &[], run)?;
    let topics: Vec<_> = (0..DEVICES).map(|device| format!("sdm/load/{device}")).collect();
    let mut input = io::stdin().lock();
    let mut payload = String::new();
    let mut start = 0;
    for day in first_day..end_day {
        let mut frames = Vec::new();
        for minute in (day * DAY..(day + 1) * DAY).step_by(MINUTE as usize) {
            let watermark = minute + MINUTE;
            // The tick that ends a period has a position in the run, as each message does.
            let mut length = 1;
            for time in (minute..watermark).step_by(READING_INTERVAL as usize) {
                for topic in &topics {
                    read_payload(&mut input, time, &mut payload)?;
                    let message =
                        Message { topic, payload: payload.as_bytes(), arrival: time, retain: false };
                    if relay.push([message]).taken != 1 {
                        return Err("a minute's messages do not fit in one slice".into());
                    }
                    length += 1;
                }
            }
            let last = watermark == end_day * DAY;
            let request =
                CutRequest { run, start, length, last, watermark, periodic: true, ..CutRequest::default() };
            frames.extend(relay.cut(&request).ok_or("the relay deferred a frame")?.frame);
            start += length;
        }
        std::fs::write(Path::new(folder).join(format!("{day}.cbor")), frames)?;
    }
    Ok(())
}
