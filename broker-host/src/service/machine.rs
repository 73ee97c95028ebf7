//! Reads the health of a Linux machine.

use std::path::PathBuf;
use std::time::Instant;

use weir_cdm::control::site::Health;
use weir_cdm::time::SECOND;

use super::{load, sizing};
use crate::machine::Machine;

const MEGABYTE: u64 = 1_000_000;

pub(super) struct LinuxMachine {
    pub data_folder: PathBuf,
    pub started: Instant,
}

impl Machine for LinuxMachine {
    fn health(&self) -> Health {
        Health {
            free_disk_megabytes: sizing::free_disk_bytes(&self.data_folder).map(|bytes| bytes / MEGABYTE),
            free_memory_megabytes: load::available_bytes().map(|bytes| bytes / MEGABYTE),
            cpu_percent: load::load_per_core().map(|load| (100.0 * load).round() as u32),
            uptime_seconds: self.started.elapsed().as_secs(),
            clock_seconds: (weir_service::now() + SECOND / 2) / SECOND,
        }
    }

    fn recent_warnings(&self) -> Vec<String> {
        weir_service::recent_warnings()
    }
}
