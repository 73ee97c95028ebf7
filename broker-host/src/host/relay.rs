//! Calls a relay module, the WebAssembly component that turns a stream's messages into frames for central.

use wasmtime::component::{self, InstancePre};
use wasmtime::{Store, StoreLimits};

pub use bindings::{CutRequest, CutResult, Event, Message, Progress};

use super::sandbox::{Fault, Limits, Sandbox};
use super::{Kind, Module};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../relay-wasm/wit",
        ownership: Borrowing { duplicate_if_necessary: false },
    });
}

/// The latest version of the wire format that a module may write. The uplink recodes frames for an older central.
pub const FRAME_VERSION: u32 = weir_cdm::frame::TIMED_VERSION;

/// Fails unless the component has a relay's exports.
pub(super) fn check_exports(linked: InstancePre<StoreLimits>) -> wasmtime::Result<()> {
    bindings::RelayPre::new(linked).map(drop)
}

impl Module {
    /// Returns a fresh instance of a relay, opened with a policy's text, the state that the last cut carried over,
    /// and the generation of the stream's catalogue. The module is allowed to make frames of [`FRAME_VERSION`].
    pub fn open(
        &self,
        limits: Limits,
        policy: &str,
        state: &[u8],
        generation: u32,
    ) -> Result<Instance, Fault> {
        self.expect_kind(Kind::Relay)?;
        let (mut sandbox, exports) = Sandbox::start(self, limits)?;
        let relay = sandbox.call(|store| bindings::Relay::new(store, &exports))?;
        let mut instance = Instance { sandbox, relay, exports };
        instance
            .call(|relay, store| relay.call_open(store, policy, state, generation))?
            .map_err(|refusal| Fault(format!("the module refused to start: {refusal}")))?;
        instance.call_optional::<_, ()>("allow-frame-version", (FRAME_VERSION,))?;
        Ok(instance)
    }
}

/// A running relay module. Its methods are those of the `weir:relay` and `weir:relay-optional` interfaces.
pub struct Instance {
    sandbox: Sandbox,
    relay: bindings::Relay,
    /// All of the module's exports, among which the optional ones are looked up.
    exports: component::Instance,
}

impl Instance {
    /// Feeds messages to the module, which may take only the first few.
    pub fn push(&mut self, messages: &[Message<'_>]) -> Result<Progress, Fault> {
        self.call(|relay, store| relay.call_push(store, messages))
    }

    /// Asks for the frame of the messages pushed so far. Only a periodic cut may return `None`,
    /// and the slice then goes on.
    pub fn cut(&mut self, request: CutRequest) -> Result<Option<CutResult>, Fault> {
        self.call(|relay, store| relay.call_cut(store, request))
    }

    /// Returns, as JSON, how the module reads one message.
    pub fn describe(&mut self, message: Message<'_>) -> Result<String, Fault> {
        self.call(|relay, store| relay.call_describe(store, message))
    }

    /// Returns a carried state of the instance's generation as one of a new `generation`, with the same catalogue.
    /// Returns `None` if the module cannot do that, or would rather begin an empty catalogue.
    pub fn inherit(&mut self, state: &[u8], generation: u32) -> Result<Option<Vec<u8>>, Fault> {
        let results = self.call_optional::<_, (Option<Vec<u8>>,)>("inherit", (state, generation))?;
        Ok(results.and_then(|(state,)| state))
    }

    /// Calls an optional export. Returns `None` if the module has no function of this name and type.
    fn call_optional<Params, Results>(&mut self, name: &str, params: Params) -> Result<Option<Results>, Fault>
    where
        Params: component::ComponentNamedList + component::Lower,
        Results: component::ComponentNamedList + component::Lift + 'static,
    {
        let Ok(function) = self.exports.get_typed_func::<Params, Results>(&mut self.sandbox.store, name)
        else {
            return Ok(None);
        };
        self.call(|_, store| function.call(store, params)).map(Some)
    }

    fn call<T>(
        &mut self,
        call: impl FnOnce(&bindings::Relay, &mut Store<StoreLimits>) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        Ok(self.sandbox.call(|store| call(&self.relay, store))?)
    }
}
