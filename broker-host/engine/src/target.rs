//! The kinds of code that a module can be compiled to, and wasmtime's settings for each.

use std::fmt;
use std::str::FromStr;

use wasmtime::Config;

/// Names wasmtime's major version and the revision of [`Target::config`]. Code that was compiled under another name
/// does not load, so change this with either of them.
const RUNTIME_VERSION: &str = "wasmtime48.1";

/// The address space that an instance reserves so that its code needs no bounds checks, which take a fifth of its time.
const FULL_RESERVATION: u64 = 4 << 30;
/// With the full one, only 125 instances would fit in the 39 bits that many Arm kernels give a process.
pub const COMPACT_RESERVATION: u64 = 256 << 20;
/// A 32-bit process has less still, so a memory that outgrows this much spare room is moved.
const RESERVATION_32_BIT: u64 = 8 << 20;

/// What a module is compiled to: machine code, or bytecode for wasmtime's interpreter, Pulley.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    X86_64,
    Aarch64,
    /// For 32-bit machines, such as armv7.
    Pulley32,
    Pulley64,
}

impl Target {
    const ALL: [Self; 4] = [Self::X86_64, Self::Aarch64, Self::Pulley32, Self::Pulley64];

    /// Returns the name by which a gateway tells central what code it loads, such as `pulley32-wasmtime48.1`.
    pub fn runtime(self) -> String {
        format!("{self}-{RUNTIME_VERSION}")
    }

    /// Returns the target of a [`Target::runtime`], or `None` if that is another release's.
    pub fn of_runtime(runtime: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|target| target.runtime() == runtime)
    }

    /// Returns the settings under which code for this target is compiled and loaded. They leave the choice of
    /// instruction set to the caller, and by default that is the one of this machine.
    pub fn config(self) -> Config {
        let mut config = Config::new();
        let reservation = match self {
            Self::X86_64 => FULL_RESERVATION,
            Self::Aarch64 | Self::Pulley64 => COMPACT_RESERVATION,
            Self::Pulley32 => RESERVATION_32_BIT,
        };
        config.epoch_interruption(true);
        config
            .memory_reservation(reservation)
            .memory_reservation_for_growth(reservation.min(COMPACT_RESERVATION));
        // These serve only backtraces and debuggers, and would swell the compiled code.
        config.generate_address_map(false).native_unwind_info(false).debug_symbols(false);
        config.wasm_backtrace_max_frames(None);
        // The bits of a NaN differ between processors, and must not make a module's frames differ.
        #[cfg(feature = "compiler")]
        config.cranelift_nan_canonicalization(true);
        config
    }

    /// Compiles a component to code that runs on every machine of this target.
    #[cfg(feature = "compiler")]
    pub fn precompile(self, component: &[u8]) -> anyhow::Result<Vec<u8>> {
        self.precompile_with(self.config(), component)
    }

    /// As [`Target::precompile`], for the built-in relay. Its frames are known not to depend on the bits of a NaN, as
    /// native code reads them, so it is spared the checks for one. Those take a quarter of the time of a cut.
    #[cfg(feature = "compiler")]
    pub fn precompile_built_in(self, component: &[u8]) -> anyhow::Result<Vec<u8>> {
        let mut config = self.config();
        config.cranelift_nan_canonicalization(false);
        self.precompile_with(config, component)
    }

    #[cfg(feature = "compiler")]
    fn precompile_with(self, mut config: Config, component: &[u8]) -> anyhow::Result<Vec<u8>> {
        // Naming the target keeps the compiler from using what only this machine's processor has.
        config.target(self.triple()).map_err(crate::to_anyhow)?;
        let engine = wasmtime::Engine::new(&config).map_err(crate::to_anyhow)?;
        engine.precompile_component(component).map_err(crate::to_anyhow)
    }

    #[cfg(feature = "compiler")]
    fn triple(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64-unknown-linux-gnu",
            Self::Aarch64 => "aarch64-unknown-linux-gnu",
            Self::Pulley32 => "pulley32",
            Self::Pulley64 => "pulley64",
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::Pulley32 => "pulley32",
            Self::Pulley64 => "pulley64",
        })
    }
}

impl FromStr for Target {
    type Err = String;

    /// Takes a target's name, or `armv7` for the target that such a machine runs.
    fn from_str(name: &str) -> Result<Self, String> {
        let named = Self::ALL.into_iter().find(|target| target.to_string() == name);
        named
            .or((name == "armv7").then_some(Self::Pulley32))
            .ok_or_else(|| "the targets are x86_64, aarch64, armv7 (which is pulley32) and pulley64".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtimes_name_has_the_version_of_wasmtime_in_use() {
        let (_, version) =
            include_str!("../../../Cargo.lock").split_once("\"wasmtime\"\nversion = \"").unwrap();
        let (major, _) = version.split_once('.').unwrap();
        assert!(RUNTIME_VERSION.starts_with(&format!("wasmtime{major}.")));
        assert_eq!(Target::of_runtime(&Target::Pulley32.runtime()), Some(Target::Pulley32));
        assert_eq!(Target::of_runtime("pulley32-wasmtime47.1"), None);
    }
}
