//! Exposes a [`Relay`] as a WebAssembly component of the worlds in `wit/`, by converting between
//! the generated types and the crate's own. [`export_module`](crate::export_module) expands to calls of this.
//!
//! Such a component is called a module. A gateway loads one to turn a stream's MQTT messages into the compact
//! frames that it sends to the server, and a user can supply one that reads another payload format.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::thread::LocalKey;

use weir_cdm::alarm::AlarmMessage;
use weir_cdm::control::encode;

use crate::{Decoder, Event, Message, Relay};

/// The types and the export macro that are generated from `wit/relay.wit`.
#[allow(unsafe_code, clippy::all, reason = "wit-bindgen generates the canonical ABI")]
pub mod bindings {
    wit_bindgen::generate!({
        world: "relay",
        path: "wit",
        pub_export_macro: true,
        export_macro_name: "export_relay",
    });
}

/// The same for `wit/optional/optional.wit`. It is a world of its own, so that a module need not implement it.
#[allow(unsafe_code, clippy::all, reason = "wit-bindgen generates the canonical ABI")]
pub mod optional {
    wit_bindgen::generate!({
        world: "optional",
        path: "wit/optional",
        pub_export_macro: true,
        export_macro_name: "export_optional",
    });
}

/// Where an instance keeps its relay. [`export_module`](crate::export_module) implements it.
pub trait Home: 'static {
    /// The decoder with which the module reads payloads.
    type Decoder: Decoder;

    /// Returns the instance's relay, which is `None` until the host has called `open`.
    fn relay() -> &'static LocalKey<RefCell<Option<Relay<Self::Decoder>>>>;
}

/// Implements the world's exported functions on the relay that `H` holds.
pub struct Exports<H>(PhantomData<H>);

fn with_relay<H: Home, T>(action: impl FnOnce(&mut Relay<H::Decoder>) -> T) -> T {
    H::relay().with_borrow_mut(|relay| action(relay.as_mut().expect("the host opens a module first")))
}

fn borrow_message(message: &bindings::Message) -> Message<'_> {
    let bindings::Message { topic, payload, arrival, retain } = message;
    Message { topic, payload, arrival: *arrival, retain: *retain }
}

fn host_event(kind: &str, topic: String, body: Vec<u8>) -> bindings::Event {
    bindings::Event { kind: kind.into(), topic, body }
}

/// Converts an event to the world's form, in which a rejection is two events: its sample, then its cause. An alarm gets
/// its details if it is one of `alarms`, rather than a decoder's own.
fn to_host_events(event: Event, alarms: &[AlarmMessage]) -> Vec<bindings::Event> {
    match event {
        Event::Rejected { topic, cause, sample } => {
            vec![
                host_event("sample", topic.clone(), sample),
                host_event("rejected", topic, cause.into_bytes()),
            ]
        }
        Event::Warning { topic, advice } => vec![host_event("warning", topic, advice.into_bytes())],
        Event::Publish { topic, payload } => vec![host_event("publish", topic, payload)],
        Event::Alarm(alarm) => {
            let detailed = alarms.iter().find(|message| message.alarm == *alarm);
            vec![host_event("alarm", String::new(), detailed.map_or_else(|| encode(&alarm), encode))]
        }
    }
}

impl<H: Home> bindings::Guest for Exports<H> {
    /// If this fails, the relay that was open before stays open.
    fn open(policy: String, state: Vec<u8>, generation: u32) -> Result<(), String> {
        H::relay().set(Some(Relay::open(&policy, &state, generation)?));
        Ok(())
    }

    fn push(messages: Vec<bindings::Message>) -> bindings::Progress {
        with_relay::<H, _>(|relay| {
            let progress = relay.push(messages.iter().map(borrow_message));
            let events = progress.events.into_iter();
            let mut events: Vec<_> =
                events.flat_map(|event| to_host_events(event, relay.alarm_messages())).collect();
            if let Some(scheduled) = relay.poll_scheduled_alarms() {
                events.push(host_event("scheduled", String::new(), encode(&scheduled)));
            }
            if !relay.causes().is_empty() {
                events.push(host_event("causes", String::new(), encode(relay.causes())));
            }
            bindings::Progress { taken: progress.taken, earliest: progress.earliest, events }
        })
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
        with_relay::<H, _>(|relay| relay.describe(&borrow_message(&message)))
    }
}

impl<H: Home> optional::Guest for Exports<H> {
    fn allow_frame_version(version: u32) {
        with_relay::<H, _>(|relay| relay.allow_frame_version(version));
    }

    fn inherit(state: Vec<u8>, generation: u32) -> Option<Vec<u8>> {
        with_relay::<H, _>(|relay| relay.inherit(&state, generation))
    }
}
