//! Reads the files that the user names: policies, modules, data and frames. Errors name the file.
//!
//! A *policy* is the TOML that says how a stream's messages are read and merged. A *module* is the
//! WebAssembly program that does so, and *frames* are the messages that it makes.

mod capture_policy;
pub mod external_sort;
pub mod frame_file;
pub mod modules;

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

/// Returns the policy in the file `given`. Without one, it works out a lossless policy from the `data` file,
/// and shows that to the user.
pub fn policy_for(data: &Path, given: Option<&Path>) -> Result<Arc<PolicyText>> {
    if let Some(path) = given {
        return policy(path);
    }
    let text =
        guess_policy(open(data)?, &stream_name(data)).with_context(|| format!("in {}", data.display()))?;
    announced(&text)
}

/// Works out a policy as [`policy_for`] does, but a capture is read as `weir init` would read it, and not as one
/// stream of plain JSON. `stream` chooses among the streams of such a capture.
fn surveyed_policy_for(data: &Path, stream: Option<&str>) -> Result<Arc<PolicyText>> {
    match capture_policy::suggest(data, &stream_name(data), stream)? {
        Some(text) => announced(&text),
        None => policy_for(data, None),
    }
}

/// Returns the name of the stream, and so of the table, for a file that has no policy.
fn stream_name(data: &Path) -> String {
    let stem = data.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut name: String = stem.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
    name.truncate(name.floor_char_boundary(64));
    name
}

/// Shows the user a policy that was worked out for them, and parses it.
fn announced(text: &str) -> Result<Arc<PolicyText>> {
    eprintln!("No --policy was given, so this one is used:\n\n{}\n", text.trim_end());
    Ok(PolicyText::parse(text, 0)?)
}
