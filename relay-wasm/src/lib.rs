//! The relay turns one stream's MQTT messages into frames, the compact CBOR messages that a gateway
//! sends to central, the server. It saves bytes by merging readings lossily, within the tolerance that the
//! stream's policy (its settings) allows. It does no I/O of its own and reads no clock, so the same input
//! gives the same bytes natively, in the gateway's WebAssembly host and in a browser.
//!
//! 1. The host passes messages to [`Relay::push`]. A [`Decoder`], usually [`payload::BuiltIn`], reads
//!    each one into a [`Decoded`]: rows that have a time, dimensions and fields.
//! 2. The [`Relay`] drops duplicates, raises alarms, and buffers the rows by device. A device is one set
//!    of dimension values, and a series is one measure of one device.
//! 3. The host calls [`Relay::cut`] to end a slice, which is the messages between two cuts. The relay
//!    merges each series' readings into totals (count, sum, minimum and maximum) and items (successive
//!    readings as a count and a range). It returns the frame and the carried state, from which
//!    [`Relay::open`] can resume after a restart or in another WebAssembly build of the relay, a module.
//!
//! [`files`] reads CSV files and recorded messages, and [`suggest`] proposes policies for observed
//! traffic. [`export_module!`] builds a relay with a custom decoder as a module.

mod decoded;
mod deprecated;
mod digest;
pub mod files;
mod json;
mod limits;
mod merge;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod module;
mod notes;
pub mod payload;
mod quantity;
mod relay;
pub mod suggest;

pub use decoded::{Decoded, Decoder, Event, MAX_NAME_BYTES, Message, Rejection, Row, Value};
pub use notes::Note;
pub use relay::{CutRequest, CutResult, MAX_EVENTS, Progress, Relay};

/// Makes a `cdylib` a relay module that reads payloads with the given [`Decoder`].
/// It expands to nothing unless the target is WebAssembly.
#[macro_export]
macro_rules! export_module {
    ($decoder:ty) => {
        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code, reason = "the canonical ABI passes raw pointers")]
        const _: () = {
            type Instance = ::std::cell::RefCell<::std::option::Option<$crate::Relay<$decoder>>>;
            type Exports = $crate::module::Exports<Home>;
            struct Home;

            impl $crate::module::Home for Home {
                type Decoder = $decoder;

                fn relay() -> &'static ::std::thread::LocalKey<Instance> {
                    ::std::thread_local!(static RELAY: Instance = const { Instance::new(None) });
                    &RELAY
                }
            }

    $crate::module::bindings::export_relay!(Exports with_types_in $crate::module::bindings);
    $crate::module::optional::export_optional!(Exports with_types_in $crate::module::optional);
        };
    };
}
