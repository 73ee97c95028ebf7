//! Runs modules in wasmtime, within limits on time and memory.
//!
//! A module is a WebAssembly component. A *relay* turns a stream's messages into *frames* for central, and a *decoder*
//! turns one vendor's payload into rows for the relay. A [`Host`] makes a [`Module`] of either. The full build
//! compiles it, and the small build, which has no compiler, loads code that was compiled and signed elsewhere.

mod built_in;
#[cfg(feature = "compiler")]
mod compiling;
mod decoder;
mod epochs;
mod pages;
mod relay;
mod sandbox;

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit};
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::{Engine, StoreLimits};
use weir_cdm::control::Digest;
use weir_engine::{COMPACT_RESERVATION, Target, to_anyhow};

#[cfg(feature = "compiler")]
pub use compiling::{BUILT_IN, CORE_MODULE_HEADER};
pub(crate) use decoder::Decoded;
#[cfg(not(feature = "compiler"))]
pub(crate) use pages::release_program;
pub use relay::{CutRequest, CutResult, Event, FRAME_VERSION, Instance, Message, Progress};
pub(crate) use sandbox::FailedCall;
pub use sandbox::{Fault, Limits};

use epochs::EpochTicker;

/// Returns the SHA-256 digest, by which a module is known.
pub fn digest(bytes: &[u8]) -> Digest {
    Digest::new(weir_engine::sha256(bytes).expect("reading from memory cannot fail"))
}

/// Returns the kind of code that this build runs.
pub fn target() -> Target {
    env!("WEIR_TARGET").parse().expect("the build script names a target")
}

/// Returns whether this build interprets modules, which is many times slower than running machine code.
fn is_interpreted() -> bool {
    matches!(target(), Target::Pulley32 | Target::Pulley64)
}

/// The wasmtime engine, which makes modules ready to run.
pub struct Host {
    engine: Engine,
    ticker: Arc<EpochTicker>,
    /// The folder for compiled modules.
    cache: Option<PathBuf>,
    /// The program that compiles in a child process.
    #[cfg_attr(not(feature = "compiler"), expect(dead_code, reason = "the small build compiles nothing"))]
    compiler: Option<PathBuf>,
}

impl Host {
    /// Compiled modules are kept in the `cache` folder, to spare later starts the work.
    pub fn new(cache: Option<PathBuf>) -> Result<Self> {
        let mut config = target().config();
        if cfg!(feature = "pulley") {
            config.target(&target().to_string()).map_err(to_anyhow)?;
        }
        // Under `ulimit -v` the built-in relay is compiled anew, with bounds checks in place of the reservation.
        if cfg!(feature = "compiler") && getrlimit(Resource::As).current.is_some() {
            config.memory_reservation(COMPACT_RESERVATION);
        }
        let engine = Engine::new(&config).map_err(to_anyhow)?;
        let ticker = EpochTicker::start(&engine)?;
        Ok(Self { engine, ticker, cache, compiler: None })
    }

    /// Has `program --compile` fill the cache, where `program` is `weir-gateway`. Compiling takes more
    /// memory than all else that a gateway does, and only a process that exits gives it all back.
    pub fn compiling_with(self, program: Option<PathBuf>) -> Self {
        Self { compiler: program, ..self }
    }

    /// Returns the relay that is built into the program. It is known by the digest of its WebAssembly. If its
    /// precompiled code is missing or does not suit this machine, it is compiled.
    #[cfg(feature = "compiler")]
    pub fn built_in(&self) -> Result<Arc<Module>> {
        match built_in::load(&self.engine, self.cache.as_deref()) {
            Ok((_, code)) => self.link(digest(BUILT_IN), code),
            Err(error) => {
                tracing::debug!("compiling the built-in relay: {error:#}");
                self.compile(BUILT_IN)
            }
        }
    }

    /// Returns the relay that is built into the program. It is known by the digest of its code.
    #[cfg(not(feature = "compiler"))]
    pub fn built_in(&self) -> Result<Arc<Module>> {
        let (digest, code) = built_in::load(&self.engine, self.cache.as_deref())?;
        self.link(Digest::new(digest), code)
    }

    /// Compiles the module in a file.
    #[cfg(feature = "compiler")]
    pub(crate) fn load_file(
        &self,
        path: &Path,
        _digest: Digest,
        _trusted: &[[u8; 32]],
    ) -> Result<Arc<Module>> {
        self.compile(&fs::read(path)?)
    }

    /// Loads the precompiled module in a file, whose digest is `digest`, if one of the `trusted` keys has signed it
    /// for this build's target. Nothing may write to the file while the module is in use.
    #[cfg(not(feature = "compiler"))]
    pub(crate) fn load_file(&self, path: &Path, digest: Digest, trusted: &[[u8; 32]]) -> Result<Arc<Module>> {
        weir_engine::precompiled::verify(fs::File::open(path)?, target(), trusted)?;
        #[expect(unsafe_code, reason = "wasmtime cannot check compiled code")]
        // SAFETY: a trusted key vouches for the code, and only the gateway's user can write to the file.
        let component = unsafe { Component::deserialize_file(&self.engine, path) };
        self.link(digest, Code::Mapped(component.map_err(to_anyhow).context("its code cannot be loaded")?))
    }

    /// Checks that a component has the interface of a relay or of a decoder.
    fn link(&self, digest: Digest, code: Code) -> Result<Arc<Module>> {
        let (Code::Mapped(component) | Code::InMemory(component)) = &code;
        let kind =
            if component.get_export_index(None, "decode").is_some() { Kind::Decoder } else { Kind::Relay };
        let checked = Linker::new(&self.engine).instantiate_pre(component).and_then(|linked| {
            match kind {
                Kind::Relay => relay::check_exports(linked.clone())?,
                Kind::Decoder => decoder::check_exports(linked.clone())?,
            }
            Ok(linked)
        });
        let linked = checked
            .map_err(to_anyhow)
            .with_context(|| format!("the component is not a weir:{kind}@1 module that imports nothing"))?;
        Ok(Arc::new(Module { digest, kind, code, linked, ticker: self.ticker.clone() }))
    }
}

/// Which of the two interfaces a module has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Relay,
    Decoder,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Relay { "relay" } else { "decoder" })
    }
}

/// A module's compiled code.
enum Code {
    /// It is mapped from a file, and read as it runs.
    Mapped(Component),
    InMemory(Component),
}

/// A module that is ready to run.
pub struct Module {
    pub(crate) digest: Digest,
    pub kind: Kind,
    code: Code,
    linked: InstancePre<StoreLimits>,
    ticker: Arc<EpochTicker>,
}

impl Module {
    /// Frees the memory of code that is mapped from a file. What runs again is read again.
    pub(crate) fn release_code(&self) {
        if let Code::Mapped(component) = &self.code {
            #[expect(unsafe_code, reason = "madvise cannot check what the pages hold")]
            // SAFETY: wasmtime maps the code as the file has it, and relocates nothing.
            unsafe {
                pages::release(component.text());
            }
        }
    }

    pub(crate) fn expect_kind(&self, needed: Kind) -> Result<(), Fault> {
        if self.kind == needed {
            return Ok(());
        }
        Err(Fault(format!("the module is a {}, where a {needed} is needed", self.kind)))
    }
}

/// Creates a folder for compiled code, which no other user may write to.
fn create_private_folder(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
