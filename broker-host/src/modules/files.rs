//! Stores modules under their digests. A module may be megabytes, so it is copied and checked a part at a time.

use std::io::{self, Read, Write};
use std::sync::Arc;

use weir_cdm::control::{Digest, MAX_MODULE_BYTES};

use crate::disk::{Cursor, Disk};

const EXTENSION: &str = ".wasm";

/// The folder of a gateway's modules.
pub(crate) struct ModuleFiles(pub Arc<dyn Disk>);

/// Why a module could not be stored.
pub(crate) enum StoreError {
    /// The source could not be read to its end, or is not the module with that digest.
    WrongContent,
    Disk(io::Error),
}

pub(super) fn file_name(digest: &Digest) -> String {
    format!("{}{EXTENSION}", hex::encode(digest.as_slice()))
}

impl ModuleFiles {
    /// Returns whether the module is stored, and undamaged.
    pub fn contains(&self, digest: &Digest) -> bool {
        let found = self.0.open(&file_name(digest)).and_then(|file| weir_engine::sha256(Cursor::new(file)));
        found.is_ok_and(|found| found == **digest)
    }

    /// Stores the module that `source` has, unless an undamaged copy is there.
    pub fn store(&self, digest: &Digest, source: impl Read) -> Result<(), StoreError> {
        if self.contains(digest) {
            return Ok(());
        }
        let name = file_name(digest);
        // A damaged file may still be mapped into memory, so it is replaced rather than overwritten.
        let _ = self.0.remove(&name);
        let copied = self.copy(source, &name).and_then(|()| match self.contains(digest) {
            true => Ok(()),
            false => Err(StoreError::WrongContent),
        });
        if copied.is_err() {
            let _ = self.0.remove(&name);
        }
        copied
    }

    /// This is `io::copy`, except that it tells an error of the source from one of the disk.
    fn copy(&self, source: impl Read, name: &str) -> Result<(), StoreError> {
        let mut file = Cursor::new(self.0.create(name).map_err(StoreError::Disk)?);
        let mut source = source.take(MAX_MODULE_BYTES as u64);
        let mut buffer = vec![0; 64 << 10];
        loop {
            match source.read(&mut buffer).map_err(|_| StoreError::WrongContent)? {
                0 => return file.flush().map_err(StoreError::Disk),
                length => file.write_all(&buffer[..length]).map_err(StoreError::Disk)?,
            }
        }
    }

    /// Removes every module but these.
    pub fn retain(&self, keep: &[Digest]) -> io::Result<()> {
        let kept_files: Vec<_> = keep.iter().map(file_name).collect();
        for (name, _) in self.0.list("")? {
            if name.ends_with(EXTENSION) && !kept_files.contains(&name) {
                self.0.remove(&name)?;
            }
        }
        Ok(())
    }
}

/// Stores the built-in module, so that after an upgrade the gateway can still replay the slices that it made.
#[cfg(feature = "compiler")]
pub(crate) fn keep_for_later_versions(files: &dyn Disk) {
    let built_in = crate::host::BUILT_IN;
    let name = file_name(&crate::host::digest(built_in));
    if files.open(&name).and_then(|file| file.length()).ok() != Some(built_in.len() as u64)
        && let Err(error) = files.write(&name, built_in)
    {
        tracing::warn!("cannot keep a copy of the built-in module: {error}");
    }
}
