//! Lowers the default sizes of the journal and the spool to what a small machine has room for.
//!
//! The *journal* is the log of raw messages, and the *spool* is the database of what is to be sent to central.

use std::path::Path;

use anyhow::Result;
use weir_cdm::units::Size;

use super::{JOURNAL_FOLDER, data_folder, is_volatile, load};
use crate::config::Config;
use crate::settings::Settings;
use crate::spool::Spool;

/// By default the journal takes this share of the disk's room, and the spool half as much. The rest is for
/// SQLite's indexes and log, for modules, and for other programs.
const JOURNAL_DISK_SHARE: f64 = 0.4;
const SPOOL_DISK_SHARE: f64 = 0.2;
/// A journal in memory takes this share of the machine's, which is 4 MB of 128 MB.
const JOURNAL_MEMORY_SHARE: f64 = 1.0 / 32.0;
const MIN_SPOOL_BYTES: u64 = 1_000_000;

/// What the machine has, in bytes. `None` is a figure that cannot be read.
#[derive(Clone, Copy)]
struct Room {
    /// The disk's free space, and what the journal and the spool have already.
    disk: Option<u64>,
    memory: Option<u64>,
    /// The frames that central has not had.
    backlog: u64,
}

/// Returns the config's settings, with each size that the file leaves out fitted to this machine.
pub(super) fn fitted_settings(config: &Config, spool: &Spool) -> Result<Settings> {
    let folder = data_folder(config);
    let journal_files = folder.join(JOURNAL_FOLDER).read_dir().into_iter().flatten().flatten();
    let journalled: u64 = journal_files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    let spooled = spool.size()?;
    let disk = free_disk_bytes(&folder).map(|free| free + journalled + spooled);
    let settings = fit(config, Room { disk, memory: load::total_bytes(), backlog: spool.waiting_bytes()? });
    if settings != config.settings {
        tracing::info!(
            "to fit this machine, the journal takes up to {} and the spool up to {}",
            Size(settings.journal_capacity(1)),
            Size(settings.spool_size)
        );
    }
    Ok(settings)
}

pub(super) fn free_disk_bytes(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

fn fit(config: &Config, room: Room) -> Settings {
    let share =
        |bytes: Option<u64>, share: f64| bytes.map_or(u64::MAX, |bytes| (bytes as f64 * share) as u64);
    let mut settings = config.settings.clone();
    if config.journal.max_size.is_none() {
        let fitting = match is_volatile(config) {
            true => share(room.memory, JOURNAL_MEMORY_SHARE),
            false => share(room.disk, JOURNAL_DISK_SHARE),
        };
        settings.journal_room = Some(fitting).filter(|room| *room < settings.journal_size);
    }
    if config.spool.max_size.is_none() {
        // A spool over its capacity would give up frames that central has not had.
        let fitting = share(room.disk, SPOOL_DISK_SHARE).max(MIN_SPOOL_BYTES).saturating_add(room.backlog);
        settings.spool_size = settings.spool_size.min(fitting);
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1_000_000;

    /// Returns the sizes of the journal and the spool on a machine with 128 MB of memory.
    fn sizes(tables: &str, disk: u64, backlog: u64) -> [u64; 2] {
        let text = format!(
            "id = 'g'\ndata_dir = 'd'\nlocal.listen = '127.0.0.1:1'\nuplink.url = 'mqtt://127.0.0.1:2'\n{tables}\n\
             [[stream]]\nname = 's'\ntopic = 's'"
        );
        let config = Config::parse(&text, Path::new("")).unwrap();
        let settings = fit(&config, Room { disk: Some(disk), memory: Some(128 * MB), backlog });
        [settings.journal_capacity(1), settings.spool_size]
    }

    #[test]
    fn defaults_shrink_with_the_machine_and_sizes_that_are_set_stand() {
        assert_eq!(sizes("", 10_000 * MB, 0), [512 * MB, 256 * MB]);
        assert_eq!(sizes("", 50 * MB, 0), [20 * MB, 10 * MB]);
        assert_eq!(sizes("", 0, 0), [1 << 20, MB]);
        assert_eq!(sizes("journal.sync = 'memory'", 50 * MB, 0), [4 * MB, 10 * MB]);
        assert_eq!(
            sizes("journal.max_size = '45MB'\nspool.max_size = '30MB'", 50 * MB, 0),
            [45 * MB, 30 * MB]
        );
    }

    #[test]
    fn a_backlog_is_never_cut_to_fit() {
        assert_eq!(sizes("", 50 * MB, 35 * MB), [20 * MB, 45 * MB]);
    }

    #[test]
    fn a_lack_of_room_refuses_no_stream() {
        let settings = Settings { journal_room: Some(4 * MB), ..Settings::default() };
        settings.check_room_for(10).unwrap();
        assert_eq!([2, 10].map(|streams| settings.journal_capacity(streams)), [2 * MB, 1 << 20]);
    }
}
