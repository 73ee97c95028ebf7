//! Calls a decoder module, the small WebAssembly component that turns one vendor's payload into rows for the relay.
//!
//! Each message gets a new instance. So a decoder's output depends on nothing but the message and the state that it
//! is given, and a fault on one message leaves nothing behind for the next.

use std::time::Duration;

use wasmtime::StoreLimits;
use wasmtime::component::InstancePre;
use weir_cdm::decoder::{Envelope, Output, Row, Value};

use super::sandbox::{FailedCall, Fault, Limits, Sandbox};
use super::{Kind, Message, Module};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../relay-wasm/wit/decoder",
        ownership: Borrowing { duplicate_if_necessary: false },
    });
}

const MAX_MEMORY_BYTES: usize = 16 << 20;
const MAX_STATE_BYTES: usize = 64 << 10;
/// Bounds the memory that one message's rows take in the gateway.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// A reason for rejecting a message is cut off after this many bytes.
const MAX_REASON_BYTES: usize = 500;

/// Fails unless the component has a decoder's export.
pub(super) fn check_exports(linked: InstancePre<StoreLimits>) -> wasmtime::Result<()> {
    bindings::DecoderPre::new(linked).map(drop)
}

/// What a decoder has made of one message. The default holds no readings.
#[derive(Default)]
pub(crate) struct Decoded {
    /// What the relay is given in place of the payload.
    pub envelope: Vec<u8>,
    /// The decoder's state after the message, if that has changed.
    pub state: Option<Vec<u8>>,
}

impl Decoded {
    /// Returns a result that has the relay count the message as rejected.
    pub fn rejected(message: &Message<'_>, reason: &str) -> Self {
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        Self { envelope: Envelope::encode(message.payload, &Err(reason.into())), state: None }
    }
}

impl Module {
    /// Runs a decoder on one message. `state` is what it returned last.
    pub(crate) fn decode(&self, message: &Message<'_>, state: &[u8]) -> Result<Decoded, FailedCall> {
        self.expect_kind(Kind::Decoder)?;
        let Message { topic, payload, arrival, .. } = *message;
        // An empty payload clears a retained message, and holds no readings.
        if payload.is_empty() {
            return Ok(Decoded::default());
        }
        let time = Duration::from_secs(if super::is_interpreted() { 10 } else { 1 });
        let (mut sandbox, exports) = Sandbox::start(self, Limits { memory: MAX_MEMORY_BYTES, time })?;
        sandbox.store.set_hostcall_fuel(MAX_OUTPUT_BYTES);
        let outcome = sandbox.call(|store| {
            let decoder = bindings::Decoder::new(&mut *store, &exports)?;
            decoder.call_decode(store, bindings::Message { topic, payload, arrival }, state)
        })?;
        let bindings::Output { rows, id, state } = match outcome {
            Ok(output) => output,
            Err(reason) => return Ok(Decoded::rejected(message, &reason)),
        };
        if state.as_ref().is_some_and(|state| state.len() > MAX_STATE_BYTES) {
            return Err(Fault(format!("the decoder's state is over {} KiB", MAX_STATE_BYTES >> 10)).into());
        }
        let output = Output { rows: rows.into_iter().map(to_row).collect(), id };
        Ok(Decoded { envelope: Envelope::encode(payload, &Ok(output)), state })
    }
}

fn to_row(bindings::Row { time, dimensions, fields }: bindings::Row) -> Row {
    Row {
        time,
        dimensions: dimensions.into_iter().map(|dimension| (dimension.name, dimension.value)).collect(),
        fields: fields.into_iter().map(|field| (field.name, to_value(field.value))).collect(),
    }
}

fn to_value(value: bindings::Value) -> Value {
    match value {
        bindings::Value::Decimal(number) => Value::Decimal(number.mantissa, number.exponent),
        bindings::Value::Single(number) => Value::Single(number),
        bindings::Value::Double(number) => Value::Double(number),
        bindings::Value::Flag(flag) => Value::Flag(flag),
        bindings::Value::Text(text) => Value::Text(text),
        bindings::Value::Absent => Value::Absent,
    }
}
