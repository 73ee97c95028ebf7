//! One stream's raw messages: checksummed, append-only and capped in size.
//!
//! Each start of the gateway begins a new run with its own segments, so old files are never
//! written to again. Segments that have been merged stay until their room is needed.

mod reader;
mod record;
mod writer;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, bail};
use weir_cdm::time::Time;

pub use reader::{Ahead, Reader};
pub use record::Record;
pub use writer::Writer;

use crate::disk::{Disk, File};
use crate::lock;

/// The ending of a segment's name, with the format's version.
const SEGMENT_ENDING: &str = "journal1";
const DAMAGED_KEPT: usize = 4;

pub struct Journal {
    disk: Arc<dyn Disk>,
    /// Begins the name of each of this stream's files.
    prefix: String,
    capacity: AtomicU64,
    index: Mutex<Index>,
    /// Held while syncing, so that a caller that finds nothing to do knows that it has been done.
    syncing: Mutex<()>,
}

#[derive(Clone, Copy, Debug)]
struct Segment {
    serial: u64,
    run: u32,
    /// The index of its first record.
    first: u64,
    length: u64,
    /// The index after its last record. It is known only of those that this process has written.
    end: Option<u64>,
}

/// A mark, or a record that stands for several messages.
#[derive(Clone, Copy, Debug)]
struct Irregular {
    run: u32,
    position: u64,
    messages: u64,
}

#[derive(Default)]
struct Index {
    segments: VecDeque<Segment>,
    next_serial: u64,
    /// The run being written, and the index of its next record.
    live: Option<(u32, u64)>,
    /// Segments before this serial have been merged and committed.
    needed_from: u64,
    unsynced: Vec<Arc<dyn File>>,
    /// The open segment cannot be read, so nothing more may be appended to it.
    is_tail_unreadable: bool,
    /// The live run's records that are not one message each, from its last commit on.
    irregular: VecDeque<Irregular>,
    bytes_written: u64,
}

impl Journal {
    pub fn open(disk: Arc<dyn Disk>, stream: &str, capacity: u64) -> anyhow::Result<Arc<Self>> {
        let spelled = |byte: u8| {
            if byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte) {
                char::from(byte).into()
            } else {
                format!("%{byte:02x}")
            }
        };
        let prefix = stream.bytes().map(spelled).collect::<String>() + ".";
        let mut index = Index::default();
        for (name, length) in disk.list(&prefix).context("cannot list the journal")? {
            match name[prefix.len()..].split('.').collect::<Vec<_>>()[..] {
                [serial, run, first, SEGMENT_ENDING] => {
                    let numbers = || {
                        Some((
                            serial.parse().ok()?,
                            u32::from_str_radix(run, 16).ok()?,
                            first.parse::<u64>().ok()?.min(1 << 61),
                        ))
                    };
                    let (serial, run, first) = numbers()
                        .with_context(|| format!("{name} is not a journal segment's name; move it away"))?;
                    index.segments.push_back(Segment { serial, run, first, length, end: None });
                    index.next_serial = serial + 1;
                }
                [_, _, _, ending] if ending.starts_with("journal") => {
                    bail!("{name} was written by a newer gateway; upgrade this one")
                }
                _ => {}
            }
        }
        Ok(Arc::new(Self {
            disk,
            prefix,
            capacity: capacity.into(),
            index: Mutex::new(index),
            syncing: Mutex::default(),
        }))
    }

    pub fn capacity(&self) -> u64 {
        self.capacity.load(Relaxed)
    }

    pub fn set_capacity(&self, capacity: u64) {
        self.capacity.store(capacity, Relaxed);
    }

    pub fn size(&self) -> u64 {
        lock(&self.index).segments.iter().map(|segment| segment.length).sum()
    }

    /// The part of its capacity that holds what is not merged yet.
    pub fn fill(&self) -> f64 {
        let index = lock(&self.index);
        let needed = index.segments.iter().filter(|segment| segment.serial >= index.needed_from);
        needed.map(|segment| segment.length).sum::<u64>() as f64 / self.capacity() as f64
    }

    pub fn bytes_written(&self) -> u64 {
        lock(&self.index).bytes_written
    }

    /// The run being written, and the index of its next record.
    pub fn live(&self) -> Option<(u32, u64)> {
        lock(&self.index).live
    }

    /// The runs that have segments, oldest first.
    pub fn runs(&self) -> Vec<u32> {
        self.first_positions().into_iter().map(|(run, _)| run).collect()
    }

    /// Returns each run that has segments, oldest first, with the position at which they begin.
    pub fn first_positions(&self) -> Vec<(u32, u64)> {
        let mut runs: Vec<_> =
            lock(&self.index).segments.iter().map(|segment| (segment.run, segment.first)).collect();
        runs.dedup_by_key(|(run, _)| *run);
        runs
    }

    /// Returns how many messages some records held, without reading them. Of an earlier process's
    /// records only the number is known, so each counts as one.
    pub fn messages_in(&self, run: u32, positions: Range<u64>) -> u64 {
        let index = lock(&self.index);
        let irregular =
            index.irregular.iter().filter(|record| record.run == run && positions.contains(&record.position));
        irregular.fold(positions.end - positions.start, |messages, record| messages + record.messages - 1)
    }

    /// Returns when the last message in the newest segment arrived, as far as that can be read.
    pub fn last_arrival(self: &Arc<Self>) -> Option<Time> {
        let newest = *lock(&self.index).segments.back()?;
        let (mut reader, mut last) = (Reader::new(self.clone(), newest.run, newest.first), None);
        while reader.look().ok() == Some(Ahead::Records) {
            let (mut records, mut bytes) = (0, 0);
            for (record, size) in reader.records() {
                last = record.arrival().or(last);
                records += 1;
                bytes += size;
            }
            reader.consume(records, bytes);
        }
        last
    }

    /// Makes everything that was appended survive a power cut.
    ///
    /// # Panics
    /// If the disk fails to. What it then holds cannot be known, so the gateway starts afresh.
    pub fn sync(&self) {
        let _syncing = lock(&self.syncing);
        let files = std::mem::take(&mut lock(&self.index).unsynced);
        for file in files {
            file.sync().expect("the disk failed to sync the journal");
            // What is appended to a file that has been removed would not outlast the process.
            if file.is_removed() {
                lock(&self.index).is_tail_unreadable = true;
            }
        }
    }

    /// Lets go of what lies before a position, which has been committed.
    pub fn release(&self, run: u32, position: u64) {
        let mut index = lock(&self.index);
        let unwritten = index.live.filter(|live| live.0 == run).map(|_| index.next_serial);
        if let Some(serial) = index.holding(run, position).map(|segment| segment.serial).or(unwritten) {
            index.needed_from = serial;
        }
        while index.irregular.pop_front_if(|record| record.run == run && record.position < position).is_some()
        {
        }
    }

    /// Removes the oldest segment if it has been released. Says whether it had.
    pub fn evict(&self) -> bool {
        let mut index = lock(&self.index);
        let needed_from = index.needed_from;
        let Some(oldest) = index.segments.pop_front_if(|segment| segment.serial < needed_from) else {
            return false;
        };
        drop(index);
        if let Err(error) = self.disk.remove(&self.name(&oldest)) {
            tracing::warn!("cannot remove {}: {error}", self.name(&oldest));
        }
        true
    }

    fn name(&self, Segment { serial, run, first, .. }: &Segment) -> String {
        format!("{}{serial:012}.{run:08x}.{first}.{SEGMENT_ENDING}", self.prefix)
    }

    /// Keeps a copy of a segment from where its damage begins, for whoever wants to look.
    fn set_aside(&self, segment: &Segment, offset: u64) -> io::Result<String> {
        let prefix = format!("{}damaged.", self.prefix);
        for (old, _) in self.disk.list(&prefix)?.iter().rev().skip(DAMAGED_KEPT - 1) {
            self.disk.remove(old)?;
        }
        let name = format!("{prefix}{:012}", segment.serial);
        self.disk
            .write(&name, self.disk.read(&self.name(segment))?.get(offset as usize..).unwrap_or_default())?;
        Ok(name)
    }
}

impl Index {
    /// The segment in which to start looking for a record.
    fn holding(&self, run: u32, position: u64) -> Option<Segment> {
        let of_run = || self.segments.iter().filter(|segment| segment.run == run);
        of_run().rfind(|segment| segment.first <= position).or_else(|| of_run().next()).copied()
    }
}

#[cfg(test)]
mod tests;
