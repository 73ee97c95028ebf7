//! A program's config file and data folder.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

/// Reads a config file and parses it. `parse` is given the file's content, and the folder where its relative
/// paths start. Errors name the file.
pub fn load_config<T>(path: &Path, parse: impl FnOnce(&[u8], &Path) -> Result<T>) -> Result<T> {
    let bytes =
        std::fs::read(path).with_context(|| format!("cannot read the config file {}", path.display()))?;
    parse(&bytes, path.parent().unwrap_or(Path::new(""))).with_context(|| format!("in {}", path.display()))
}

/// Creates the folder and takes an exclusive lock on it, which lasts until the returned file is dropped.
/// `kind` names the program in the error.
pub fn lock_data_dir(folder: &Path, kind: &str) -> Result<File> {
    let file = std::fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock")));
    let file = file.with_context(|| format!("cannot write to data_dir {}", folder.display()))?;
    file.try_lock()
        .map_err(|_| anyhow!("another {kind} is using {}; give each its own data_dir", folder.display()))?;
    Ok(file)
}
