//! Holds an instance of a module to its limits on time and memory, and says which one it has passed.

use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::Instance;
use wasmtime::{Store, StoreLimits, StoreLimitsBuilder, Trap};

use super::Module;
use super::epochs::{self, EpochTicker};

/// What a module did wrong. An instance that has faulted cannot be used again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

/// A call into a module that did not return.
#[derive(Clone, Debug)]
pub(crate) struct FailedCall {
    pub fault: Fault,
    /// Whether the call ran past its time limit.
    pub is_timeout: bool,
}

impl From<FailedCall> for Fault {
    fn from(call: FailedCall) -> Self {
        call.fault
    }
}

impl From<Fault> for FailedCall {
    fn from(fault: Fault) -> Self {
        Self { fault, is_timeout: false }
    }
}

/// What one instance of a module may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// In bytes.
    pub memory: usize,
    /// The longest that one call into the module may take.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        // A limit that the largest slice could reach would have a sound message quarantined.
        let seconds = if super::is_interpreted() { 600 } else { 10 };
        Self { memory: 256 << 20, time: Duration::from_secs(seconds) }
    }
}

/// The store of one instance, through which every call into it goes.
pub(super) struct Sandbox {
    pub store: Store<StoreLimits>,
    limits: Limits,
    ticker: Arc<EpochTicker>,
    /// The word for the module in a fault.
    noun: &'static str,
}

impl Sandbox {
    /// Instantiates a module, and returns its exports too.
    pub fn start(module: &Module, limits: Limits) -> Result<(Self, Instance), FailedCall> {
        let caps = StoreLimitsBuilder::new()
            .memory_size(limits.memory)
            .memories(1)
            .tables(4)
            .table_elements(100_000)
            .instances(8);
        let mut store = Store::new(module.linked.engine(), caps.trap_on_grow_failure(true).build());
        store.limiter(|caps| caps);
        let noun = if module.kind == super::Kind::Decoder { "decoder" } else { "module" };
        let mut sandbox = Self { store, limits, ticker: module.ticker.clone(), noun };
        // Instantiating runs the module's start function, which may loop like any other.
        let exports = sandbox.call(|store| module.linked.instantiate(store))?;
        Ok((sandbox, exports))
    }

    pub fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Store<StoreLimits>) -> wasmtime::Result<T>,
    ) -> Result<T, FailedCall> {
        let _running = self.ticker.keep_ticking();
        self.store.set_epoch_deadline(epochs::deadline(self.limits.time));
        call(&mut self.store).map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &wasmtime::Error) -> FailedCall {
        let Self { noun, limits, .. } = self;
        let cause = error.root_cause().to_string();
        let is_timeout = error.downcast_ref::<Trap>() == Some(&Trap::Interrupt);
        let text = if is_timeout {
            format!("the {noun} ran past its time limit of {:?}", limits.time)
        } else if cause.contains("growing memory") {
            format!("the {noun} ran past its memory limit of {} MiB", limits.memory >> 20)
        } else {
            format!("the {noun} trapped: {cause}")
        };
        FailedCall { fault: Fault(text), is_timeout }
    }
}
