//! A flat folder of files, on disk or in memory, in which the gateway keeps its journals and modules.
//!
//! The traits let simulations run without a file system, and let tests inject a full or faulty disk.
//!
//! A *journal* is the log of a stream's raw messages, and a *module* is the WebAssembly code that merges them.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::lock;

/// A folder without subfolders.
pub trait Disk: Send + Sync {
    /// Returns the name and the length in bytes of each file whose name begins with `prefix`, sorted by name.
    fn list(&self, prefix: &str) -> io::Result<Vec<(String, u64)>>;
    /// Creates an empty file in place of any of that name. The name survives a power cut.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Opens an existing file for reading and writing.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Returns where a file is in the file system, or `None` if this folder is not there.
    fn path(&self, _name: &str) -> Option<PathBuf> {
        None
    }

    /// Returns a file's whole content.
    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let file = self.open(name)?;
        let mut bytes = vec![0; file.length()? as usize];
        file.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    /// Creates or replaces a file, and syncs it. A crash may leave it half written.
    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let file = self.create(name)?;
        file.write_at(0, bytes)?;
        file.sync()
    }
}

/// An open file. It has no cursor, so several threads can use it at once.
pub trait File: Send + Sync {
    fn length(&self) -> io::Result<u64>;
    /// Fills the whole buffer, and fails if the file ends first.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, length: u64) -> io::Result<()>;
    /// Makes what has been written survive a power cut.
    fn sync(&self) -> io::Result<()>;

    /// Returns whether the file has been deleted while open, so that writes to it would be lost.
    fn is_removed(&self) -> bool {
        false
    }
}

/// Reads or writes a file from its start, for content that is too large to hold in memory.
pub(crate) struct Cursor {
    file: Arc<dyn File>,
    offset: u64,
}

impl Cursor {
    pub fn new(file: Arc<dyn File>) -> Self {
        Self { file, offset: 0 }
    }
}

impl io::Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.length()?.saturating_sub(self.offset).min(buffer.len() as u64);
        self.file.read_at(self.offset, &mut buffer[..length as usize])?;
        self.offset += length;
        Ok(length as usize)
    }
}

impl io::Write for Cursor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.offset, bytes)?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.sync()
    }
}

/// A folder in the file system.
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&path)?;
        Ok(Self(path))
    }
}

impl Disk for Folder {
    fn list(&self, prefix: &str) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            if let Some(name) = entry.file_name().to_str().filter(|name| name.starts_with(prefix)) {
                files.push((name.to_owned(), entry.metadata()?.len()));
            }
        }
        files.sort();
        Ok(files)
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        // Somebody may have removed the folder to free disk space.
        fs::create_dir_all(&self.0)?;
        let file =
            fs::File::options().read(true).write(true).create(true).truncate(true).open(self.0.join(name))?;
        fs::File::open(&self.0)?.sync_all()?;
        Ok(Arc::new(file))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(fs::File::options().read(true).write(true).open(self.0.join(name))?))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.0.join(name))
    }
}

impl File for fs::File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn is_removed(&self) -> bool {
        self.metadata().is_ok_and(|file| file.nlink() == 0)
    }
}

/// A folder in memory.
#[derive(Default)]
pub struct Memory(Mutex<BTreeMap<String, Arc<Mutex<Vec<u8>>>>>);

impl Disk for Memory {
    fn list(&self, prefix: &str) -> io::Result<Vec<(String, u64)>> {
        let files = lock(&self.0);
        Ok(files
            .iter()
            .filter(|(name, _)| name.starts_with(prefix))
            .map(|(name, file)| (name.clone(), lock(file).len() as u64))
            .collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let file = Arc::new(Mutex::new(Vec::new()));
        lock(&self.0).insert(name.into(), file.clone());
        Ok(file)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(lock(&self.0).get(name).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        lock(&self.0).remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }
}

impl File for Mutex<Vec<u8>> {
    fn length(&self) -> io::Result<u64> {
        Ok(lock(self).len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let start = offset as usize;
        buffer.copy_from_slice(
            lock(self).get(start..start + buffer.len()).ok_or(io::ErrorKind::UnexpectedEof)?,
        );
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut content = lock(self);
        let start = offset as usize;
        let length = content.len().max(start + bytes.len());
        content.resize(length, 0);
        content[start..start + bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        lock(self).truncate(length as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
