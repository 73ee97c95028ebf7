//! Verbatim payloads through the relay. The decoder also has to give back each section of the input unchanged.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use weir_cdm::policy::{PayloadFormat, Policy};
use weir_fuzz::script::Scripts;
use weir_fuzz::{NOW, sections, sow};
use weir_relay::payload::BuiltIn;
use weir_relay::{Decoded, Decoder, Message, Value};

static SCRIPTS: LazyLock<Scripts> =
    LazyLock::new(|| Scripts::of(|sample| sample.format() == PayloadFormat::Verbatim));
static POLICY: LazyLock<Policy> =
    LazyLock::new(|| Policy::from_toml("name = 'fuzz'\ntopic = 't'\nformat = 'verbatim'").unwrap());

fuzz_target!(init: sow("verbatim", SCRIPTS.seeds()), |input: &[u8]| {
    SCRIPTS.play(input);
    sections(input).for_each(check_unchanged);
});

fn check_unchanged(payload: &[u8]) {
    let mut out = Decoded::default();
    let message = Message { topic: "t", payload, arrival: NOW, retain: false };
    BuiltIn::open(&POLICY, &[]).unwrap().decode(&message, &mut out).unwrap();
    let fields: Vec<_> = out.rows().flat_map(|row| row.fields()).collect();
    match fields[..] {
        [("payload", Value::Text(text))] => assert_eq!(text.as_bytes(), payload),
        [("payload_hex", Value::Text(digits))] => assert_eq!(hex::decode(digits).unwrap(), payload),
        _ => panic!("{fields:?}"),
    }
}
