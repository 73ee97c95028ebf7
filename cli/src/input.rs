//! The files that commands are given: policies, modules and data.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use weir_cdm::settings::file_text;
use weir_gateway::stream::PolicyText;
use weir_relay::files::guess_policy;

pub fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn policy(path: &Path) -> Result<Arc<PolicyText>> {
    file_text(&read(path)?)
        .and_then(|text| PolicyText::parse(&text, 0))
        .with_context(|| format!("in {}", path.display()))
}

/// The policy given, or else a lossless one that is worked out from the data and shown.
pub fn policy_for(data: &Path, given: Option<&Path>) -> Result<Arc<PolicyText>> {
    if let Some(path) = given {
        return policy(path);
    }
    let stem = data.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let name: String = stem.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
    let text = guess_policy(open(data)?, &name[..name.floor_char_boundary(64)])
        .with_context(|| format!("in {}", data.display()))?;
    eprintln!("No --policy was given, so this one is used:\n\n{}\n", text.trim_end());
    Ok(PolicyText::parse(&text, 0)?)
}

/// A relay module as a component. What `cargo build` makes is wrapped into one.
pub fn module(path: &Path) -> Result<Vec<u8>> {
    let bytes = read(path)?;
    if !bytes.starts_with(b"\0asm\x01\0\0\0") {
        return Ok(bytes);
    }
    let component = wit_component::ComponentEncoder::default()
        .validate(true)
        .module(&bytes)
        .and_then(|mut encoder| encoder.encode());
    component.with_context(|| format!("{} is not a whole relay module; see docs/modules.md", path.display()))
}
