//! The built-in relay, until a payload holds `fault:trap`, `fault:loop`, `fault:memory`,
//! `fault:frame` or `fault:state`.

#![cfg(target_arch = "wasm32")]

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::thread::LocalKey;

use weir_relay::Relay;
use weir_relay::module::bindings::{self, CutRequest, CutResult, Guest, Message, Progress};
use weir_relay::module::{Exports, Home};
use weir_relay::payload::BuiltIn;

thread_local! {
    static RELAY: RefCell<Option<Relay<BuiltIn>>> = const { RefCell::new(None) };
    static SPOIL_FRAME: Cell<bool> = const { Cell::new(false) };
    static SPOIL_STATE: Cell<bool> = const { Cell::new(false) };
}

struct Faulty;
type Sound = Exports<Faulty>;

impl Home for Faulty {
    type Decoder = BuiltIn;

    fn relay() -> &'static LocalKey<RefCell<Option<Relay<BuiltIn>>>> {
        &RELAY
    }
}

impl Guest for Faulty {
    fn open(policy: String, state: Vec<u8>, generation: u32) -> Result<(), String> {
        Sound::open(policy, state, generation)
    }

    fn push(messages: Vec<Message>) -> Progress {
        let cued = |cue: &str| {
            messages.iter().any(|message| String::from_utf8_lossy(&message.payload).contains(cue))
        };
        assert!(!cued("fault:trap"));
        let (looping, hungry) = (cued("fault:loop"), cued("fault:memory"));
        while black_box(looping) {}
        while black_box(hungry) {
            black_box(Vec::<u8>::with_capacity(8 << 20).leak());
        }
        SPOIL_FRAME.set(SPOIL_FRAME.get() || cued("fault:frame"));
        SPOIL_STATE.set(SPOIL_STATE.get() || cued("fault:state"));
        Sound::push(messages)
    }

    fn cut(request: CutRequest) -> Option<CutResult> {
        let mut result = Sound::cut(request)?;
        if SPOIL_FRAME.get() {
            result.frame.pop();
        }
        if SPOIL_STATE.get() {
            result.state = Some(b"nonsense".to_vec());
        }
        Some(result)
    }

    fn describe(message: Message) -> String {
        Sound::describe(message)
    }
}

#[allow(unsafe_code, reason = "the canonical ABI passes raw pointers")]
const _: () = {
    bindings::export_relay!(Faulty with_types_in bindings);
};
