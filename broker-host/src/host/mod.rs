//! Runs relay modules in wasmtime, within limits on time and memory.
//!
//! A relay module is the WebAssembly component that turns a stream's messages into frames. A [`Host`]
//! compiles one into a [`Module`], and each [`Instance`] of that works through one slice of a journal.
//!
//! The *journal* is the log of a stream's raw messages, and a *slice* is the part of it that is merged into one
//! *frame*, a message for central.

mod cache;
mod epochs;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use wasmtime::component::{self, Component, Linker};
use wasmtime::{Config, Engine, Store, StoreLimits, StoreLimitsBuilder, Trap};
use weir_cdm::control::Digest;

pub use bindings::{CutRequest, CutResult, Event, Message, Progress};

use epochs::EpochTicker;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../relay-wasm/wit",
        ownership: Borrowing { duplicate_if_necessary: false },
    });
}

/// The relay that is built with the gateway, as a component.
pub const BUILT_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay.wasm"));

/// The address space that each instance reserves. With wasmtime's own 4 GiB, only 125 instances fit in
/// the 39 bits that many Arm kernels give a process.
const MEMORY_RESERVATION: u64 = 256 << 20;

/// The latest version of the wire format that a module may write. The uplink recodes frames for an older central.
pub const FRAME_VERSION: u32 = weir_cdm::frame::TIMED_VERSION;

/// Returns the SHA-256 digest, by which a module is known.
pub fn digest(bytes: &[u8]) -> Digest {
    Digest::new(
        ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().try_into().expect("SHA-256 has 32 bytes"),
    )
}

/// What a module did wrong. An instance that has faulted cannot be used again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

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
        Self { memory: 256 << 20, time: Duration::from_secs(10) }
    }
}

/// The wasmtime engine, which compiles modules.
pub struct Host {
    engine: Engine,
    ticker: Arc<EpochTicker>,
    /// The folder for compiled modules.
    cache: Option<PathBuf>,
    /// The program that compiles in a child process.
    compiler: Option<PathBuf>,
}

impl Host {
    /// Compiled modules are kept in the `cache` folder, to spare later starts the work.
    pub fn new(cache: Option<PathBuf>) -> anyhow::Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true).cranelift_nan_canonicalization(true);
        config.memory_reservation(MEMORY_RESERVATION).memory_reservation_for_growth(MEMORY_RESERVATION);
        let engine = Engine::new(&config).map_err(to_anyhow)?;
        let ticker = EpochTicker::start(&engine)?;
        Ok(Self { engine, ticker, cache, compiler: None })
    }

    /// Has `program --compile` fill the cache, where `program` is `weir-gateway`. Compiling takes more
    /// memory than all else that a gateway does, and only a process that exits gives it all back.
    pub fn compiling_with(self, program: Option<PathBuf>) -> Self {
        Self { compiler: program, ..self }
    }

    /// Compiles into the cache in a child process. Returns `None` on any failure: the caller then compiles
    /// in this process, which shows the cause.
    fn compile_in_child(&self, bytes: &[u8]) -> Option<()> {
        let mut command = Command::new(self.compiler.as_ref()?);
        let mut child = command
            .arg("--compile")
            .arg(self.cache.as_ref()?)
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let _ = child.stdin.take()?.write_all(bytes);
        child.wait().ok()?.success().then_some(())
    }

    /// Compiles a module or loads it from the cache, and checks that it has a relay's interface.
    pub fn compile(&self, bytes: &[u8]) -> anyhow::Result<Arc<Module>> {
        if bytes.starts_with(b"\0asm\x01\0\0\0") {
            bail!("the file is a core WebAssembly module; make it a component with `weir module pack`");
        }
        let digest = digest(bytes);
        let cached = || cache::load(&self.engine, self.cache.as_ref()?, &digest);
        let mut component = cached();
        if component.is_none() && self.compile_in_child(bytes).is_some() {
            component = cached();
        }
        let component = match component {
            Some(component) => component,
            None => {
                let component = Component::from_binary(&self.engine, bytes)
                    .map_err(to_anyhow)
                    .context("the file is not a whole WebAssembly component")?;
                if let Some(folder) = &self.cache {
                    cache::store(&component, folder, &digest);
                }
                component
            }
        };
        let linked = Linker::new(&self.engine).instantiate_pre(&component).and_then(bindings::RelayPre::new);
        let linked = linked
            .map_err(to_anyhow)
            .context("the component is not a weir:relay@1 module that imports nothing")?;
        Ok(Arc::new(Module { digest, linked, ticker: self.ticker.clone() }))
    }
}

/// A compiled relay module.
pub struct Module {
    pub(crate) digest: Digest,
    linked: bindings::RelayPre<StoreLimits>,
    ticker: Arc<EpochTicker>,
}

impl Module {
    /// Returns a fresh instance, opened with a policy's text, the state that the last cut carried over,
    /// and the generation of the stream's catalogue. The module is allowed to make frames of [`FRAME_VERSION`].
    pub fn open(
        &self,
        limits: Limits,
        policy: &str,
        state: &[u8],
        generation: u32,
    ) -> Result<Instance, Fault> {
        let caps = StoreLimitsBuilder::new()
            .memory_size(limits.memory)
            .memories(1)
            .tables(4)
            .table_elements(100_000)
            .instances(8);
        let mut store = Store::new(self.linked.engine(), caps.trap_on_grow_failure(true).build());
        store.limiter(|caps| caps);
        // Instantiating runs the module's start function, which may loop like any other.
        let running = self.ticker.keep_ticking();
        store.set_epoch_deadline(epochs::deadline(limits.time));
        let fault = |error| to_fault(&error, limits);
        let exports = self.linked.instance_pre().instantiate(&mut store).map_err(fault)?;
        drop(running);
        let relay = bindings::Relay::new(&mut store, &exports).map_err(fault)?;
        let mut instance = Instance { store, relay, exports, limits, ticker: self.ticker.clone() };
        instance
            .call(|relay, store| relay.call_open(store, policy, state, generation))?
            .map_err(|refusal| Fault(format!("the module refused to start: {refusal}")))?;
        instance.call_optional::<_, ()>("allow-frame-version", (FRAME_VERSION,))?;
        Ok(instance)
    }
}

/// A running relay module. Its methods are those of the `weir:relay` and `weir:relay-optional` interfaces.
pub struct Instance {
    store: Store<StoreLimits>,
    relay: bindings::Relay,
    /// All of the module's exports, among which the optional ones are looked up.
    exports: component::Instance,
    limits: Limits,
    ticker: Arc<EpochTicker>,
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
        let Ok(function) = self.exports.get_typed_func::<Params, Results>(&mut self.store, name) else {
            return Ok(None);
        };
        self.call(|_, store| function.call(store, params)).map(Some)
    }

    fn call<T>(
        &mut self,
        call: impl FnOnce(&bindings::Relay, &mut Store<StoreLimits>) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        let _running = self.ticker.keep_ticking();
        self.store.set_epoch_deadline(epochs::deadline(self.limits.time));
        call(&self.relay, &mut self.store).map_err(|error| to_fault(&error, self.limits))
    }
}

fn to_anyhow(error: wasmtime::Error) -> anyhow::Error {
    anyhow::anyhow!("{error:#}")
}

fn to_fault(error: &wasmtime::Error, limits: Limits) -> Fault {
    let cause = error.root_cause().to_string();
    Fault(match error.downcast_ref::<Trap>() {
        Some(Trap::Interrupt) => format!("the module ran past its time limit of {:?}", limits.time),
        _ if cause.contains("growing memory") => {
            format!("the module ran past its memory limit of {} MiB", limits.memory >> 20)
        }
        _ => format!("the module trapped: {cause}"),
    })
}
