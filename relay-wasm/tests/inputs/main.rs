//! Tests of reading payloads and files through the crate's public interface, and the helpers that they share.

mod annotations;
mod captures;
mod cases;
mod csv_columns;
mod csv_files;
mod csv_remedies;
mod csv_times;
mod damage;
mod deprecated;
mod docs;
mod findings;
mod formats;
mod mapping;
mod numbers;
mod opcua;
mod quality;
mod records;
mod senml;
mod shapes;
mod sparkplug;
mod static_tables;
mod survey;
mod survey_layouts;
mod survey_tolerances;

use weir_cdm::policy::Policy;
use weir_cdm::time::{SECOND, Time, rfc3339};
use weir_relay::files::{FileError, Records};
use weir_relay::payload::BuiltIn;
use weir_relay::{Decoded, Decoder, Message, Rejection, Value};

/// 2026-03-10T09:00:00Z
const NOW: Time = 1_773_133_200 * SECOND;

/// Returns a policy for `topic`, with `keys` as further lines of TOML.
fn policy(topic: &str, keys: &str) -> Policy {
    Policy::from_toml(&format!("name = 'test'\ntopic = '{topic}'\n{keys}")).unwrap()
}

fn decoder(topic: &str, keys: &str) -> BuiltIn {
    BuiltIn::open(&policy(topic, keys), &[]).unwrap()
}

/// Decodes one message, and returns the outcome with the decoder's output.
fn send(
    decoder: &mut BuiltIn,
    topic: &str,
    payload: impl AsRef<[u8]>,
    arrival: Time,
) -> (Result<(), Rejection>, Decoded) {
    let mut out = Decoded::default();
    (decoder.decode(&Message { topic, payload: payload.as_ref(), arrival, retain: false }, &mut out), out)
}

/// Decodes one message, which must be accepted, on a topic that gives no dimensions.
fn decode(keys: &str, payload: impl AsRef<[u8]>) -> Decoded {
    let (outcome, out) = send(&mut decoder("t", keys), "t", payload, NOW);
    outcome.unwrap();
    out
}

/// Decodes one message, which must be rejected, and returns the cause.
fn rejection(keys: &str, payload: impl AsRef<[u8]>) -> String {
    send(&mut decoder("t", keys), "t", payload, NOW).0.unwrap_err().0
}

/// Returns each row as text: its time, its `[dimensions]` and its values.
fn full_rows(decoded: &Decoded) -> Vec<String> {
    let rows = decoded.rows().map(|row| {
        let dimensions: Vec<_> = row.dimensions().map(|(name, value)| format!("{name}={value}")).collect();
        let fields = row.fields().map(|(name, value)| match value {
            Value::Number(number) => format!(" {name}={number}"),
            Value::Flag(flag) => format!(" {name}={flag}"),
            Value::Text(text) => format!(" {name}={text:?}"),
        });
        format!("{} [{}]{}", rfc3339(row.time), dimensions.join(" "), fields.collect::<String>())
    });
    rows.collect()
}

/// Returns [`full_rows`] without the time if it is [`NOW`], the date if it is that day's, and empty brackets.
fn rows(decoded: &Decoded) -> Vec<String> {
    let short =
        |row: &String| row.replace("2026-03-10T09:00:00Z ", "").replace("2026-03-10T", "").replace("[] ", "");
    full_rows(decoded).iter().map(short).collect()
}

/// Returns a file's rows, as the same policy decodes its messages, and the reader's notes.
fn read_file(policy: &Policy, bytes: impl AsRef<[u8]>) -> Result<(Vec<String>, Vec<String>), FileError> {
    let mut records = Records::open(bytes.as_ref(), policy)?;
    let mut decoder = BuiltIn::open(policy, &[]).unwrap();
    let mut rows = Vec::new();
    for record in &mut records {
        let record = record?;
        assert!(policy.topic.matches(&record.topic));
        let (outcome, out) = send(&mut decoder, &record.topic, &record.payload, record.time);
        outcome.unwrap();
        rows.extend(full_rows(&out));
    }
    Ok((rows, records.notes()))
}
