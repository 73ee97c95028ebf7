//! Gives each message one row, whose `number` counts the stream's messages and whose `bytes` is the payload's length.
//! It fails if the payload holds `fault:trap`, `fault:loop`, `fault:memory`, `fault:state` or `fault:rows`.

#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code, reason = "the canonical ABI passes raw pointers")]

use std::hint::black_box;

wit_bindgen::generate!({ path: "../../relay-wasm/wit/decoder" });
export!(Faulty);

struct Faulty;

impl Guest for Faulty {
    fn decode(message: Message, state: Vec<u8>) -> Result<Output, String> {
        let cued = |cue: &str| String::from_utf8_lossy(&message.payload).contains(cue);
        assert!(!cued("fault:trap"));
        let (looping, hungry) = (cued("fault:loop"), cued("fault:memory"));
        while black_box(looping) {}
        while black_box(hungry) {
            black_box(Vec::<u8>::with_capacity(1 << 20).leak());
        }
        let number = state.try_into().map_or(0, i64::from_le_bytes) + 1;
        let field = |name: &str, mantissa| Field {
            name: name.into(),
            value: Value::Decimal(Decimal { mantissa, exponent: 0 }),
        };
        let fields = vec![field("number", number), field("bytes", message.payload.len() as i64)];
        let row = Row { time: None, dimensions: Vec::new(), fields };
        let rows = vec![row; if cued("fault:rows") { 50_000 } else { 1 }];
        let state = if cued("fault:state") { vec![0; 1 << 20] } else { number.to_le_bytes().into() };
        Ok(Output { rows, id: None, state: Some(state) })
    }
}
