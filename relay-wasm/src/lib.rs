//! The relay: payloads to readings to frames, with no I/O and no clock.
//!
//! A [`Decoder`] reads each message into a [`Decoded`]. The [`Relay`] gathers those rows, and at a cut
//! merges them into a frame.

mod decoded;
pub mod files;
mod merge;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod module;
pub mod payload;
mod relay;
pub mod suggest;

pub use decoded::{Decoded, Decoder, Event, Message, Rejection, Row, Value};
pub use relay::{CutRequest, CutResult, MAX_EVENTS, MAX_NAME_BYTES, Progress, Relay};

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
        };
    };
}
