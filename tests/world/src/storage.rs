//! What a gateway keeps through a crash, in memory that can be made to fail.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use weir_gateway::disk::{Disk, File, Memory};
use weir_gateway::spool::Spool;

/// Memory that can run out of room halfway through a write, and can have a bad block.
#[derive(Default)]
pub struct Flash {
    files: Memory,
    pub full: Arc<AtomicBool>,
    pub bad_block: Arc<Mutex<Option<BadBlock>>>,
}

/// Bytes of one file that cannot be read.
pub struct BadBlock {
    pub file: String,
    pub bytes: Range<u64>,
    pub errno: i32,
}

struct FlashFile {
    name: String,
    content: Arc<dyn File>,
    full: Arc<AtomicBool>,
    bad_block: Arc<Mutex<Option<BadBlock>>>,
}

impl Disk for Flash {
    fn list(&self, prefix: &str) -> io::Result<Vec<(String, u64)>> {
        self.files.list(prefix)
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.files.create(name).and_then(|_| self.open(name))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(FlashFile {
            name: name.into(),
            content: self.files.open(name)?,
            full: self.full.clone(),
            bad_block: self.bad_block.clone(),
        }))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.files.remove(name)
    }
}

impl File for FlashFile {
    fn length(&self) -> io::Result<u64> {
        self.content.length()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        if let Some(BadBlock { file, bytes, errno }) = &*self.bad_block.lock().unwrap()
            && *file == self.name
            && offset < bytes.end
            && bytes.start < offset + buffer.len() as u64
        {
            return Err(io::Error::from_raw_os_error(*errno));
        }
        self.content.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.full.load(Relaxed) {
            return self
                .content
                .write_at(offset, &bytes[..bytes.len() * 2 / 3])
                .and(Err(io::ErrorKind::StorageFull.into()));
        }
        self.content.write_at(offset, bytes)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.content.truncate(length)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Storage {
    pub journals: Arc<Flash>,
    pub modules: Arc<Memory>,
    pub spool: Arc<Spool>,
}

impl Storage {
    pub fn blank() -> Self {
        Self {
            journals: Arc::default(),
            modules: Arc::default(),
            spool: Arc::new(Spool::in_memory(u64::MAX).unwrap()),
        }
    }

    pub fn backup(&self) -> Self {
        let journals = Flash::default();
        for (name, _) in self.journals.list("").unwrap() {
            journals.write(&name, &self.journals.read(&name).unwrap()).unwrap();
        }
        Self {
            journals: Arc::new(journals),
            modules: self.modules.clone(),
            spool: Arc::new(self.spool.snapshot().unwrap()),
        }
    }
}
