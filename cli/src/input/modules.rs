//! Reads the WebAssembly modules that the user names. A module is either a *relay*, which merges a stream's readings,
//! or a *decoder*, which reads one vendor's payloads for the relay. Which it is shows in what it exports.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use weir_cdm::decoder::check_name;
use weir_engine::precompiled::is_precompiled;
use weir_gateway::host::{CORE_MODULE_HEADER, Host, Kind, Module};
use weir_gateway::modules::Compiler;
use weir_gateway::simulation;
use weir_gateway::stream::PolicyText;

/// The interface that a decoder implements.
pub const DECODER_WIT: &str = include_str!("../../../relay-wasm/wit/decoder/decoder.wit");

/// A module that a gateway could load.
pub struct ModuleFile {
    pub component: Vec<u8>,
    pub module: Arc<Module>,
}

impl ModuleFile {
    /// Reads and compiles a module. A core module, which is what a compiler makes, is wrapped as a component.
    pub fn read(path: &Path, host: &Host) -> Result<Self> {
        let bytes = super::read(path)?;
        let name = path.display();
        ensure!(
            !is_precompiled(&bytes),
            "{name} is precompiled for a gateway; give the .wasm file that it was made from"
        );
        ensure!(
            bytes.starts_with(b"\0asm"),
            "{name} is not WebAssembly; give the .wasm file that the compiler made"
        );
        let component = if bytes.starts_with(CORE_MODULE_HEADER) {
            host.validate_core_module(&bytes).and_then(|()| wrap(bytes))
        } else {
            Ok(bytes)
        };
        let compiled =
            component.and_then(|component| Ok(Self { module: host.compile(&component)?, component }));
        compiled.with_context(|| format!("{name} is not a whole relay or decoder; see docs/modules.md"))
    }
}

/// A module that does not name its interface, as one from a C compiler, is taken for a decoder.
fn wrap(mut core: Vec<u8>) -> Result<Vec<u8>> {
    let (without_interface, _) = wit_component::metadata::decode(&core)?;
    if without_interface.is_none() {
        let mut resolve = wit_parser::Resolve::new();
        let package = resolve.push_str("decoder.wit", DECODER_WIT)?;
        let world = resolve.select_world(&[package], None)?;
        wit_component::embed_component_metadata(
            &mut core,
            &resolve,
            world,
            wit_component::StringEncoding::UTF8,
        )?;
    }
    wit_component::ComponentEncoder::default().validate(true).module(&core)?.encode()
}

/// Returns the name of the decoder in a file. Cargo writes the `-` in a package's name as `_`, which is undone.
pub fn decoder_name(path: &Path) -> Result<String> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy().replace('_', "-");
    check_name(&name).map_err(anyhow::Error::msg).with_context(|| format!("from {}", path.display()))?;
    Ok(name)
}

#[derive(clap::Args, Debug)]
pub struct ModuleOptions {
    /// Run this module: a decoder, or a relay in place of the built-in one. Give it twice for both
    #[arg(long = "module", visible_alias = "decoder", value_name = "FILE")]
    pub modules: Vec<PathBuf>,
}

/// The modules and the policy with which a file is read.
pub struct Reading {
    pub compiler: Arc<Compiler>,
    pub policy: Arc<PolicyText>,
}

impl ModuleOptions {
    /// Loads the modules, and checks them against the policy in the file `given`. Without that file, a decoder reads
    /// every topic of a stream named `stream`, and if there is no decoder either, `guess` makes the policy.
    pub fn load(
        &self,
        given: Option<&Path>,
        stream: &str,
        guess: impl FnOnce() -> Result<Arc<PolicyText>>,
    ) -> Result<Reading> {
        let host = simulation::host()?;
        let mut modules: Vec<Arc<Module>> = Vec::new();
        let mut decoder_file = None;
        for path in &self.modules {
            let module = ModuleFile::read(path, &host)?.module;
            ensure!(modules.iter().all(|other| other.kind != module.kind), "give only one {}", module.kind);
            decoder_file = decoder_file.or((module.kind == Kind::Decoder).then_some(path));
            modules.push(module);
        }
        let policy = match (given, decoder_file) {
            (Some(path), _) => super::policy(path)?,
            (None, Some(file)) => {
                let name = decoder_name(file).unwrap_or_else(|_| "decoder".into());
                super::announced(&format!("name = {stream:?}\ntopic = \"#\"\ndecoder = {name:?}\n"))?
            }
            (None, None) => guess()?,
        };
        match (&policy.policy.decoder, decoder_file) {
            (Some(name), None) => {
                bail!("the policy names the decoder {name}; give its .wasm file with --module")
            }
            (None, Some(file)) => {
                bail!(
                    "{} is a decoder, and the policy names none; add decoder = \"NAME\" to it",
                    file.display()
                )
            }
            _ => Ok(Reading { compiler: Compiler::with_modules(host, modules)?, policy }),
        }
    }

    /// As [`ModuleOptions::load`], for a CSV file or a capture. `stream` chooses among the streams of a capture.
    pub fn load_for(&self, data: &Path, given: Option<&Path>, stream: Option<&str>) -> Result<Reading> {
        let name = stream.map_or_else(|| super::stream_name(data), String::from);
        self.load(given, &name, || super::surveyed_policy_for(data, stream))
    }
}
