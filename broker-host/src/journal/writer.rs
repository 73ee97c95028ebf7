//! Appends one run to a journal.

use std::io;
use std::sync::Arc;

use super::{Irregular, Journal, Record, Segment};
use crate::disk::File;
use crate::lock;

const SEGMENTS_PER_JOURNAL: u64 = 16;
const LARGEST_SEGMENT: u64 = 16 << 20;

/// Appending has two steps, so that a message for several streams is in all of their journals or
/// in none. Dropping the writer ends the run.
pub struct Writer {
    journal: Arc<Journal>,
    run: u32,
    next: u64,
    /// The open segment, and its length up to the last record that was published.
    tail: Option<(Arc<dyn File>, u64)>,
    batch: Vec<u8>,
    batched: u64,
    irregular: Vec<Irregular>,
    has_messages: bool,
}

impl Writer {
    pub fn begin(journal: Arc<Journal>, run: u32) -> Self {
        lock(&journal.index).live = Some((run, 0));
        Self {
            journal,
            run,
            next: 0,
            tail: None,
            batch: Vec::new(),
            batched: 0,
            irregular: Vec::new(),
            has_messages: false,
        }
    }

    pub fn add(&mut self, record: &Record<'_>) {
        self.has_messages = (self.has_messages && self.batched > 0) || !matches!(record, Record::Cut { .. });
        let (run, position, messages) = (self.run, self.next + self.batched, record.messages());
        record.encode(run, position, &mut self.batch);
        if messages != 1 {
            self.irregular.push(Irregular { run, position, messages });
        }
        self.batched += 1;
    }

    /// Writes what was added, where readers do not yet see it. Publish or discard it next.
    pub fn stage(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        while self.journal.size() + self.batch.len() as u64 > self.journal.capacity() {
            if self.journal.evict() {
                continue;
            }
            // A cut is what makes room, so its mark always fits.
            if !self.has_messages {
                break;
            }
            // The open segment cannot be evicted, and may date from a larger journal.
            self.open_segment()?;
            return Err(io::Error::other("the journal is full of messages that are not merged yet"));
        }
        loop {
            match self.write() {
                Err(error) if error.kind() == io::ErrorKind::StorageFull && self.journal.evict() => {}
                outcome => return outcome,
            }
        }
    }

    pub fn publish(&mut self) {
        let Some((file, length)) = self.tail.as_mut().filter(|_| !self.batch.is_empty()) else { return };
        *length += self.batch.len() as u64;
        self.next += std::mem::take(&mut self.batched);
        let mut index = lock(&self.journal.index);
        let segment = index.segments.back_mut().expect("the open segment is never evicted");
        segment.length = *length;
        segment.end = Some(self.next);
        index.irregular.extend(self.irregular.drain(..));
        index.live = Some((self.run, self.next));
        index.bytes_written += self.batch.len() as u64;
        if !index.unsynced.iter().any(|other| Arc::ptr_eq(other, file)) {
            index.unsynced.push(file.clone());
        }
        self.batch.clear();
    }

    pub fn discard(&mut self) {
        if let Some((file, length)) = self.tail.as_ref().filter(|_| !self.batch.is_empty()) {
            // If this fails too, the next batch overwrites what is there.
            let _ = file.truncate(*length);
        }
        self.batch.clear();
        self.irregular.clear();
        self.batched = 0;
    }

    fn write(&mut self) -> io::Result<()> {
        let (file, length) = self.open_segment()?;
        file.write_at(length, &self.batch)
    }

    /// The segment to append to, which is a new one if the last is full or unreadable, and its length.
    fn open_segment(&mut self) -> io::Result<(Arc<dyn File>, u64)> {
        let segment_size = (self.journal.capacity() / SEGMENTS_PER_JOURNAL).min(LARGEST_SEGMENT);
        if std::mem::take(&mut lock(&self.journal.index).is_tail_unreadable) {
            self.tail = None;
        }
        if let Some(tail) = self.tail.clone().filter(|(_, length)| *length < segment_size) {
            return Ok(tail);
        }
        let segment = Segment {
            serial: lock(&self.journal.index).next_serial,
            run: self.run,
            first: self.next,
            length: 0,
            end: None,
        };
        let file = self.journal.disk.create(&self.journal.name(&segment))?;
        let mut index = lock(&self.journal.index);
        index.next_serial += 1;
        index.segments.push_back(segment);
        Ok(self.tail.insert((file, 0)).clone())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        lock(&self.journal.index).live = None;
    }
}
