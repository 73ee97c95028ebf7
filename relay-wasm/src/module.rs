//! The relay as a WebAssembly component of the world in `wit/relay.wit`.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::thread::LocalKey;

use crate::{Decoder, Event, Message, Relay};

#[allow(unsafe_code, clippy::all, reason = "wit-bindgen generates the canonical ABI")]
pub mod bindings {
    wit_bindgen::generate!({
        world: "relay",
        path: "wit",
        pub_export_macro: true,
        export_macro_name: "export_relay",
    });
}

/// Where an instance keeps its relay. [`export_module`](crate::export_module) implements it.
pub trait Home: 'static {
    type Decoder: Decoder;

    fn relay() -> &'static LocalKey<RefCell<Option<Relay<Self::Decoder>>>>;
}

pub struct Exports<H>(PhantomData<H>);

fn with_relay<H: Home, T>(action: impl FnOnce(&mut Relay<H::Decoder>) -> T) -> T {
    H::relay().with_borrow_mut(|relay| action(relay.as_mut().expect("the host opens a module first")))
}

fn borrowed(message: &bindings::Message) -> Message<'_> {
    let bindings::Message { topic, payload, arrival, retain } = message;
    Message { topic, payload, arrival: *arrival, retain: *retain }
}

fn lowered(event: Event) -> Vec<bindings::Event> {
    let of = |kind: &str, topic, body| bindings::Event { kind: kind.into(), topic, body };
    match event {
        Event::Rejected { topic, cause, sample } => {
            vec![of("sample", topic.clone(), sample), of("rejected", topic, cause.into_bytes())]
        }
        Event::Warning { topic, advice } => vec![of("warning", topic, advice.into_bytes())],
        Event::Publish { topic, payload } => vec![of("publish", topic, payload)],
        Event::Alarm(alarm) => vec![of("alarm", String::new(), weir_cdm::control::encode(&alarm))],
    }
}

impl<H: Home> bindings::Guest for Exports<H> {
    /// After an error the relay that was open stays so.
    fn open(policy: String, state: Vec<u8>, generation: u32) -> Result<(), String> {
        H::relay().set(Some(Relay::open(&policy, &state, generation)?));
        Ok(())
    }

    fn push(messages: Vec<bindings::Message>) -> bindings::Progress {
        let progress = with_relay::<H, _>(|relay| relay.push(messages.iter().map(borrowed)));
        let events = progress.events.into_iter().flat_map(lowered).collect();
        bindings::Progress { taken: progress.taken, earliest: progress.earliest, events }
    }

    fn cut(request: bindings::CutRequest) -> Option<bindings::CutResult> {
        let bindings::CutRequest {
            run,
            start,
            length,
            last,
            watermark,
            periodic,
            rejected,
            quarantined,
            shed,
        } = request;
        let request =
            crate::CutRequest { run, start, length, last, watermark, periodic, rejected, quarantined, shed };
        let crate::CutResult { frame, state, earliest } = with_relay::<H, _>(|relay| relay.cut(&request))?;
        Some(bindings::CutResult { frame, state, earliest })
    }

    fn describe(message: bindings::Message) -> String {
        with_relay::<H, _>(|relay| relay.describe(&borrowed(&message)))
    }
}
