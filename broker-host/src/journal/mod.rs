//! The journal: one stream's raw messages on disk, checksummed, append-only and capped in size.
//!
//! Each start of the gateway begins a new *run*, named by a random number. A run's records are
//! numbered from 0, and a record's number is its *position*. The records lie in files called
//! *segments*. Each run has its own, so a file from an earlier start is never written to again.
//!
//! The intake appends through a `Writer`, and the stream's worker follows with a `Reader`. Once the
//! worker has committed a frame, it releases the records that the frame was made from. Released
//! segments stay, for drill-downs, until their room is needed.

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

pub(crate) use reader::{Ahead, Reader};
pub(crate) use record::Record;
pub(crate) use writer::Writer;

use crate::disk::{Disk, File};
use crate::lock;

/// The extension of a segment's file name, which ends in the format's version.
const SEGMENT_EXTENSION: &str = "journal1";
/// The number of copies of damaged segments that are kept for each stream.
const MAX_DAMAGED_COPIES: usize = 4;
/// A position in a file name is capped at this, so that counting on from it cannot overflow.
const MAX_FIRST_POSITION: u64 = 1 << 61;

/// One stream's segments, shared by its writer and its readers.
pub struct Journal {
    disk: Arc<dyn Disk>,
    /// The start of the name of each of this stream's files.
    prefix: String,
    /// In bytes.
    capacity: AtomicU64,
    index: Mutex<Index>,
    /// Held while syncing, so that a caller who finds nothing left to sync knows that it is on disk.
    syncing: Mutex<()>,
}

#[derive(Clone, Copy, Debug)]
struct Segment {
    /// Counts the stream's segments across all runs.
    serial: u64,
    run: u32,
    /// The position of the first record.
    first: u64,
    /// In bytes.
    length: u64,
    /// The position after the last record. It is known only for segments that this process has written.
    end: Option<u64>,
}

impl Segment {
    /// Returns the segment that the three numbers in a file's name describe, or `None` if one is malformed.
    fn from_name(serial: &str, run: &str, first: &str, length: u64) -> Option<Self> {
        Some(Self {
            serial: serial.parse().ok()?,
            run: u32::from_str_radix(run, 16).ok()?,
            first: first.parse::<u64>().ok()?.min(MAX_FIRST_POSITION),
            length,
            end: None,
        })
    }
}

/// A record that does not stand for exactly one message: a cut mark, or a count of shed messages.
#[derive(Clone, Copy, Debug)]
struct IrregularRecord {
    run: u32,
    position: u64,
    messages: u64,
}

/// What is known about the segments without reading them.
#[derive(Default)]
struct Index {
    /// Oldest first.
    segments: VecDeque<Segment>,
    next_serial: u64,
    /// The run being written, and the position of its next record.
    live: Option<(u32, u64)>,
    /// Segments with a lower serial have been merged and committed, and may be evicted.
    needed_from: u64,
    /// The files that have been appended to since the last sync.
    unsynced: Vec<Arc<dyn File>>,
    /// The segment being written cannot be read, so the writer has to begin another.
    is_tail_unreadable: bool,
    /// The live run's irregular records, from its last commit on.
    irregular: VecDeque<IrregularRecord>,
    bytes_written: u64,
}

/// Percent-encodes a stream's name, so that it is safe in a file name, even where case is ignored.
fn escape_name(stream: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02x}")
        }
    };
    stream.bytes().map(escape).collect()
}

impl Journal {
    /// Finds the stream's segments on `disk`. `capacity` is in bytes.
    pub(crate) fn open(disk: Arc<dyn Disk>, stream: &str, capacity: u64) -> anyhow::Result<Arc<Self>> {
        let prefix = escape_name(stream) + ".";
        let mut index = Index::default();
        for (name, length) in disk.list(&prefix).context("cannot list the journal")? {
            match name[prefix.len()..].split('.').collect::<Vec<_>>()[..] {
                [serial, run, first, SEGMENT_EXTENSION] => {
                    let segment = Segment::from_name(serial, run, first, length)
                        .with_context(|| format!("{name} is not a journal segment's name; move it away"))?;
                    index.segments.push_back(segment);
                    index.next_serial = segment.serial + 1;
                }
                [_, _, _, extension] if extension.starts_with("journal") => {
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

    pub(crate) fn capacity(&self) -> u64 {
        self.capacity.load(Relaxed)
    }

    pub(crate) fn set_capacity(&self, capacity: u64) {
        self.capacity.store(capacity, Relaxed);
    }

    /// Returns the bytes in all segments, released or not.
    pub fn size(&self) -> u64 {
        lock(&self.index).segments.iter().map(|segment| segment.length).sum()
    }

    /// Returns the fraction of the capacity that is taken by segments which are not yet released.
    pub(crate) fn fill(&self) -> f64 {
        let index = lock(&self.index);
        let needed = index.segments.iter().filter(|segment| segment.serial >= index.needed_from);
        needed.map(|segment| segment.length).sum::<u64>() as f64 / self.capacity() as f64
    }

    /// Returns the bytes that have been appended since the journal was opened.
    pub(crate) fn bytes_written(&self) -> u64 {
        lock(&self.index).bytes_written
    }

    /// Returns the run being written and the position of its next record, or `None` once it has ended.
    pub fn live(&self) -> Option<(u32, u64)> {
        lock(&self.index).live
    }

    /// Returns the position of the live run's next record, or 0 once that run has ended.
    pub(crate) fn next_position(&self) -> u64 {
        self.live().map_or(0, |(_, next)| next)
    }

    /// Returns the runs that have segments, oldest first.
    pub(crate) fn runs(&self) -> Vec<u32> {
        self.first_positions().into_iter().map(|(run, _)| run).collect()
    }

    /// Returns each run that has segments, oldest first, with the position at which they begin.
    pub(crate) fn first_positions(&self) -> Vec<(u32, u64)> {
        let mut runs: Vec<_> =
            lock(&self.index).segments.iter().map(|segment| (segment.run, segment.first)).collect();
        runs.dedup_by_key(|(run, _)| *run);
        runs
    }

    /// Returns how many messages the records at `positions` held, without reading them. Nothing is
    /// known about the records of an earlier process, so each of those counts as one message.
    pub(crate) fn messages_in(&self, run: u32, positions: Range<u64>) -> u64 {
        let mut messages = positions.end - positions.start;
        for record in &lock(&self.index).irregular {
            if record.run == run && positions.contains(&record.position) {
                messages = messages + record.messages - 1;
            }
        }
        messages
    }

    /// Returns when the last readable message in the newest segment arrived.
    pub(crate) fn last_arrival(self: &Arc<Self>) -> Option<Time> {
        let newest = *lock(&self.index).segments.back()?;
        let mut reader = Reader::new(self.clone(), newest.run, newest.first);
        let mut last = None;
        while reader.peek().ok() == Some(Ahead::Records) {
            let mut records = 0;
            let mut bytes = 0;
            for (record, size) in reader.records() {
                last = record.arrival().or(last);
                records += 1;
                bytes += size;
            }
            reader.consume(records, bytes);
        }
        last
    }

    /// Makes everything that was appended survive a power cut. With nothing new, it touches no file.
    ///
    /// # Panics
    /// If the sync fails. What the disk then holds cannot be known, so the gateway has to restart.
    pub(crate) fn sync(&self) {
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

    /// Allows the eviction of everything before a position, up to which frames have been committed.
    pub(crate) fn release(&self, run: u32, position: u64) {
        let mut index = lock(&self.index);
        if let Some(segment) = index.segment_for(run, position) {
            index.needed_from = segment.serial;
        } else if index.live.is_some_and(|(live, _)| live == run) {
            // The live run has no segment yet, so all that exist belong to earlier runs.
            index.needed_from = index.next_serial;
        }
        while index.irregular.front().is_some_and(|record| record.run == run && record.position < position) {
            index.irregular.pop_front();
        }
    }

    /// Removes the oldest segment if it has been released. Returns whether a segment was removed.
    pub(crate) fn evict(&self) -> bool {
        let mut index = lock(&self.index);
        let needed_from = index.needed_from;
        let Some(oldest) = index.segments.pop_front_if(|segment| segment.serial < needed_from) else {
            return false;
        };
        drop(index);
        if let Err(error) = self.disk.remove(&self.file_name(&oldest)) {
            tracing::warn!("cannot remove {}: {error}", self.file_name(&oldest));
        }
        true
    }

    fn file_name(&self, Segment { serial, run, first, .. }: &Segment) -> String {
        format!("{}{serial:012}.{run:08x}.{first}.{SEGMENT_EXTENSION}", self.prefix)
    }

    /// Keeps a copy of a segment from byte `offset` on, for an operator to inspect. Returns the copy's name.
    fn copy_damaged_part(&self, segment: &Segment, offset: u64) -> io::Result<String> {
        let prefix = format!("{}damaged.", self.prefix);
        for (old, _) in self.disk.list(&prefix)?.iter().rev().skip(MAX_DAMAGED_COPIES - 1) {
            self.disk.remove(old)?;
        }
        let name = format!("{prefix}{:012}", segment.serial);
        let content = self.disk.read(&self.file_name(segment))?;
        self.disk.write(&name, content.get(offset as usize..).unwrap_or_default())?;
        Ok(name)
    }
}

impl Index {
    /// Returns the segment in which to start looking for a record. That is the run's oldest segment
    /// if the record has been evicted, and `None` if the run has no segment.
    fn segment_for(&self, run: u32, position: u64) -> Option<Segment> {
        let of_run = || self.segments.iter().filter(|segment| segment.run == run);
        of_run().rfind(|segment| segment.first <= position).or_else(|| of_run().next()).copied()
    }
}

#[cfg(test)]
mod tests;
