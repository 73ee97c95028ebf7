//! Appends the records of one run to a journal, in batches, and makes room for them by eviction.

use std::io;
use std::sync::Arc;

use super::{IrregularRecord, Journal, Record, Segment};
use crate::disk::File;
use crate::lock;

/// A segment takes up to this fraction of the journal's capacity, as room is freed a segment at a time.
const SEGMENTS_PER_JOURNAL: u64 = 16;
const MAX_SEGMENT_BYTES: u64 = 16 << 20;

/// Collects records with [`Writer::add`], writes them with [`Writer::stage`], and then either
/// publishes or discards them. The two phases let the intake put a message for several streams
/// into all of their journals or none. Dropping the writer ends the run.
pub(crate) struct Writer {
    journal: Arc<Journal>,
    run: u32,
    /// The position after the last record that was published.
    next: u64,
    /// The segment being written, and its length up to the last record that was published.
    tail: Option<(Arc<dyn File>, u64)>,
    /// The encoded records that have been added and not yet published.
    batch: Vec<u8>,
    batch_records: u64,
    batch_irregular: Vec<IrregularRecord>,
    /// Whether the batch holds anything but cut marks.
    batch_has_messages: bool,
}

impl Writer {
    /// Makes `run` the journal's live run. No file is created until there is a record to write.
    pub fn begin(journal: Arc<Journal>, run: u32) -> Self {
        lock(&journal.index).live = Some((run, 0));
        Self {
            journal,
            run,
            next: 0,
            tail: None,
            batch: Vec::new(),
            batch_records: 0,
            batch_irregular: Vec::new(),
            batch_has_messages: false,
        }
    }

    pub fn add(&mut self, record: &Record<'_>) {
        if !matches!(record, Record::Cut { .. }) {
            self.batch_has_messages = true;
        }
        let position = self.next + self.batch_records;
        record.encode(self.run, position, &mut self.batch);
        let messages = record.messages();
        if messages != 1 {
            self.batch_irregular.push(IrregularRecord { run: self.run, position, messages });
        }
        self.batch_records += 1;
    }

    /// Returns whether records have been added that are neither published nor discarded.
    pub fn has_batch(&self) -> bool {
        self.batch_records > 0
    }

    /// Writes the batch to the file, where readers do not see it yet. Publish or discard it next.
    pub fn stage(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        while self.journal.size() + self.batch.len() as u64 > self.journal.capacity() {
            if self.journal.evict() {
                continue;
            }
            // Only a cut frees room, so its mark is written even past the capacity.
            if !self.batch_has_messages {
                break;
            }
            // The segment being written cannot be evicted, and may date from when the capacity was
            // larger. If it is over the present size, moving on from it lets the worker release it.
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

    /// Lets readers see the batch that was staged.
    pub fn publish(&mut self) {
        if !self.has_batch() {
            return;
        }
        let Some((file, length)) = &mut self.tail else { return };
        *length += self.batch.len() as u64;
        self.next += self.batch_records;
        let mut index = lock(&self.journal.index);
        let segment = index.segments.back_mut().expect("the open segment is never evicted");
        segment.length = *length;
        segment.end = Some(self.next);
        index.irregular.extend(self.batch_irregular.drain(..));
        index.live = Some((self.run, self.next));
        index.bytes_written += self.batch.len() as u64;
        if !index.unsynced.iter().any(|other| Arc::ptr_eq(other, file)) {
            index.unsynced.push(file.clone());
        }
        drop(index);
        self.clear_batch();
    }

    /// Drops the batch, and removes whatever part of it was staged.
    pub fn discard(&mut self) {
        if self.has_batch()
            && let Some((file, length)) = &self.tail
        {
            // If this fails too, the next batch overwrites what is there.
            let _ = file.truncate(*length);
        }
        self.clear_batch();
    }

    fn clear_batch(&mut self) {
        self.batch.clear();
        self.batch_records = 0;
        self.batch_irregular.clear();
        self.batch_has_messages = false;
    }

    fn write(&mut self) -> io::Result<()> {
        let (file, length) = self.open_segment()?;
        file.write_at(length, &self.batch)
    }

    /// Returns the segment to append to and its length. Begins a new one if the last is full or unreadable.
    fn open_segment(&mut self) -> io::Result<(Arc<dyn File>, u64)> {
        let segment_size = (self.journal.capacity() / SEGMENTS_PER_JOURNAL).min(MAX_SEGMENT_BYTES);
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
        let file = self.journal.disk.create(&self.journal.file_name(&segment))?;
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
