//! Runs relay modules in wasmtime, within limits on time and memory.

mod cache;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Engine, Store, StoreLimits, StoreLimitsBuilder, Trap};
use weir_cdm::control::Digest;

pub use bindings::{CutRequest, CutResult, Event, Message, Progress};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../relay-wasm/wit",
        ownership: Borrowing { duplicate_if_necessary: false },
    });
}

/// The relay that is built with the gateway, as a component.
pub const BUILT_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay.wasm"));

const EPOCH: Duration = Duration::from_millis(100);
/// The address space that each instance reserves. With wasmtime's own 4 GiB, only 125 instances fit in
/// the 39 bits that many Arm kernels give a process.
const MEMORY_RESERVATION: u64 = 256 << 20;

pub fn digest(bytes: &[u8]) -> Digest {
    Digest::new(
        ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().try_into().expect("SHA-256 has 32 bytes"),
    )
}

/// What a module did wrong. Its instance is of no use afterwards.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub memory: usize,
    /// For one call.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: 256 << 20, time: Duration::from_secs(10) }
    }
}

pub struct Host {
    engine: Engine,
    cache: Option<PathBuf>,
    compiler: Option<PathBuf>,
}

impl Host {
    /// Compiled modules are kept in the `cache` folder, to spare later starts the work.
    pub fn new(cache: Option<PathBuf>) -> anyhow::Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true).cranelift_nan_canonicalization(true);
        config.memory_reservation(MEMORY_RESERVATION).memory_reservation_for_growth(MEMORY_RESERVATION);
        let engine = Engine::new(&config).map_err(plain)?;
        let weak = engine.weak();
        std::thread::Builder::new().name("epochs".into()).spawn(move || {
            while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                std::thread::sleep(EPOCH);
            }
        })?;
        Ok(Self { engine, cache, compiler: None })
    }

    /// Has `weir-gateway --compile` fill the cache. Compiling takes more memory than all else that a
    /// gateway does, and only a process that ends gives it all back.
    pub fn compiling_with(self, program: Option<PathBuf>) -> Self {
        Self { compiler: program, ..self }
    }

    /// If this fails, compiling here shows why.
    fn compile_apart(&self, bytes: &[u8]) -> Option<()> {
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

    pub fn compile(&self, bytes: &[u8]) -> anyhow::Result<Arc<Module>> {
        if bytes.starts_with(b"\0asm\x01\0\0\0") {
            bail!("the file is a core WebAssembly module; make it a component with `weir module pack`");
        }
        let digest = digest(bytes);
        let cached = || cache::load(&self.engine, self.cache.as_ref()?, &digest);
        let component = match cached().or_else(|| self.compile_apart(bytes).and_then(|()| cached())) {
            Some(component) => component,
            None => {
                let component = Component::from_binary(&self.engine, bytes)
                    .map_err(plain)
                    .context("the file is not a whole WebAssembly component")?;
                self.cache.iter().for_each(|folder| cache::store(&component, folder, &digest));
                component
            }
        };
        let linked = Linker::new(&self.engine).instantiate_pre(&component).and_then(bindings::RelayPre::new);
        let linked = linked
            .map_err(plain)
            .context("the component is not a weir:relay@1 module that imports nothing")?;
        Ok(Arc::new(Module { digest, linked }))
    }
}

pub struct Module {
    pub digest: Digest,
    linked: bindings::RelayPre<StoreLimits>,
}

impl Module {
    /// A fresh instance, opened with a policy and a carried state.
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
        store.set_epoch_deadline(epochs(limits));
        let relay = self.linked.instantiate(&mut store).map_err(|error| fault(&error, limits))?;
        let mut instance = Instance { store, relay, limits };
        instance
            .call(|relay, store| relay.call_open(store, policy, state, generation))?
            .map_err(|refusal| Fault(format!("the module refused to start: {refusal}")))?;
        Ok(instance)
    }
}

pub struct Instance {
    store: Store<StoreLimits>,
    relay: bindings::Relay,
    limits: Limits,
}

impl Instance {
    pub fn push(&mut self, messages: &[Message<'_>]) -> Result<Progress, Fault> {
        self.call(|relay, store| relay.call_push(store, messages))
    }

    pub fn cut(&mut self, request: CutRequest) -> Result<Option<CutResult>, Fault> {
        self.call(|relay, store| relay.call_cut(store, request))
    }

    pub fn describe(&mut self, message: Message<'_>) -> Result<String, Fault> {
        self.call(|relay, store| relay.call_describe(store, message))
    }

    fn call<T>(
        &mut self,
        call: impl FnOnce(&bindings::Relay, &mut Store<StoreLimits>) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        self.store.set_epoch_deadline(epochs(self.limits));
        call(&self.relay, &mut self.store).map_err(|error| fault(&error, self.limits))
    }
}

fn plain(error: wasmtime::Error) -> anyhow::Error {
    anyhow::anyhow!("{error:#}")
}

/// One more than the time needs, as the first epoch may be nearly over.
fn epochs(limits: Limits) -> u64 {
    (limits.time.as_millis() / EPOCH.as_millis()) as u64 + 1
}

fn fault(error: &wasmtime::Error, limits: Limits) -> Fault {
    let cause = error.root_cause().to_string();
    Fault(match error.downcast_ref::<Trap>() {
        Some(Trap::Interrupt) => format!("the module ran past its time limit of {:?}", limits.time),
        _ if cause.contains("growing memory") => {
            format!("the module ran past its memory limit of {} MiB", limits.memory >> 20)
        }
        _ => format!("the module trapped: {cause}"),
    })
}
