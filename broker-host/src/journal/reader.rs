//! Reads one run of a journal in order, skipping whatever is damaged and saying what is missing.
//!
//! A caller asks [`Reader::peek`] what comes next, looks at [`Reader::records`], and moves on with
//! [`Reader::consume`].

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::record::{HEADER, Parsed, parse};
use super::{Journal, Record, Segment};
use crate::disk::File;
use crate::lock;

const READ_AHEAD_BYTES: u64 = 128 << 10;
/// What cannot be read is skipped in blocks of this size, which is a page of flash.
const BLOCK_BYTES: u64 = 4 << 10;

/// Returns whether reading again cannot help, as the bytes are gone or the medium fails on them. Any
/// other failure, such as too many open files or a missing permission, loses nothing and is retried.
fn is_unreadable(error: &io::Error) -> bool {
    const EIO: i32 = 5;
    const EBADMSG: i32 = 74;
    const EUCLEAN: i32 = 117;
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
        || matches!(error.raw_os_error(), Some(EIO | EBADMSG | EUCLEAN))
}

/// What comes at the reader's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ahead {
    Records,
    /// The reader is at the end of a run that is still being written.
    NothingYet,
    /// The records from the reader's position up to this one are damaged or gone.
    Gap(u64),
    /// The run has ended. `torn` is set if it ends in bytes that are no record, so records may be lost.
    End {
        torn: bool,
    },
}

pub(crate) struct Reader {
    journal: Arc<Journal>,
    run: u32,
    position: u64,
    /// The segment being read, and its file unless that cannot be opened.
    open: Option<(Segment, Option<Arc<dyn File>>)>,
    /// The bytes of the file that lie just before `offset`.
    buffer: Vec<u8>,
    /// How many bytes at the start of `buffer` have been consumed or skipped.
    used: usize,
    /// Where in the file the next read starts.
    offset: u64,
    /// Whether bytes have been skipped since the last valid record. Each stretch of damage is logged once.
    in_damage: bool,
}

impl Reader {
    pub fn new(journal: Arc<Journal>, run: u32, position: u64) -> Self {
        Self { journal, run, position, open: None, buffer: Vec::new(), used: 0, offset: 0, in_damage: false }
    }

    /// Returns the position of the next record.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Returns what comes next, reading from disk as needed. The position does not change.
    pub fn peek(&mut self) -> io::Result<Ahead> {
        loop {
            let needed = match parse(&self.buffer[self.used..], self.run, self.plausible_positions()) {
                Parsed::Record { index, size, .. } => {
                    self.in_damage = false;
                    match index.cmp(&self.position) {
                        std::cmp::Ordering::Less => self.used += size,
                        std::cmp::Ordering::Equal => return Ok(Ahead::Records),
                        std::cmp::Ordering::Greater => return Ok(Ahead::Gap(index)),
                    }
                    continue;
                }
                Parsed::Short(needed) => needed,
                Parsed::Invalid => {
                    self.skip_damaged_byte();
                    continue;
                }
            };
            let (following, is_live) = self.refresh();
            let unread = self.open.as_ref().map_or(0, |(segment, _)| segment.length - self.offset);
            let buffered = self.buffer.len() - self.used;
            if unread > 0 && (buffered as u64 + unread >= needed as u64 || buffered < HEADER) {
                self.read(unread.min(READ_AHEAD_BYTES.max(needed as u64)))?;
            } else if buffered > 0 {
                // The segment ends before the record would.
                self.skip_damaged_byte();
            } else if let Some(segment) = following {
                self.open_segment(segment)?;
            } else if let Some(end) = self.known_end().filter(|&end| end > self.position) {
                return Ok(Ahead::Gap(end));
            } else if is_live {
                return Ok(Ahead::NothingYet);
            } else {
                return Ok(Ahead::End { torn: self.in_damage && self.known_end().is_none() });
            }
        }
    }

    /// Returns the buffered records, each with its size in bytes. After [`Ahead::Records`] there is one at least.
    pub fn records(&self) -> impl Iterator<Item = (Record<'_>, usize)> {
        let mut rest = &self.buffer[self.used..];
        (self.position..).map_while(move |index| match parse(rest, self.run, index..index + 1) {
            Parsed::Record { record, size, .. } => {
                rest = &rest[size..];
                Some((record, size))
            }
            _ => None,
        })
    }

    /// Moves past records that [`Reader::records`] returned. `bytes` is the sum of their sizes.
    pub fn consume(&mut self, records: u64, bytes: usize) {
        self.position += records;
        self.used += bytes;
    }

    /// Returns the positions that the open segment has room for.
    fn plausible_positions(&self) -> Range<u64> {
        self.open
            .as_ref()
            .map_or(0..0, |(segment, _)| segment.first..segment.first + segment.length / HEADER as u64 + 1)
    }

    /// Updates the open segment's length. Returns the segment after it, and whether the run is still
    /// being written. All three are read under one lock, so that no append can slip between them.
    fn refresh(&mut self) -> (Option<Segment>, bool) {
        let index = lock(&self.journal.index);
        let following = match &mut self.open {
            None => index.segment_for(self.run, self.position),
            Some((open, _)) => {
                if let Some(current) = index.segments.iter().find(|segment| segment.serial == open.serial) {
                    *open = *current;
                }
                let is_later = |segment: &&Segment| segment.run == self.run && segment.serial > open.serial;
                index.segments.iter().find(is_later).copied()
            }
        };
        (following, index.live.is_some_and(|(run, _)| run == self.run))
    }

    /// Returns the position after the open segment's last record, if this process wrote the segment.
    fn known_end(&self) -> Option<u64> {
        self.open.as_ref()?.0.end
    }

    fn open_segment(&mut self, segment: Segment) -> io::Result<()> {
        let file = match self.journal.disk.open(&self.journal.file_name(&segment)) {
            Ok(file) => Some(file),
            Err(error) if is_unreadable(&error) => None,
            Err(error) => return Err(error),
        };
        self.open = Some((segment, file));
        self.offset = 0;
        Ok(())
    }

    /// Reads `amount` more bytes. If that fails, it reads to the end of the block, or skips the block.
    fn read(&mut self, amount: u64) -> io::Result<()> {
        let block = amount.min(BLOCK_BYTES - self.offset % BLOCK_BYTES);
        match self.try_read(amount).or_else(|_| self.try_read(block)) {
            Err(error) if is_unreadable(&error) => self.skip_unreadable(block, &error),
            outcome => outcome,
        }
    }

    fn try_read(&mut self, amount: u64) -> io::Result<()> {
        let Some((_, Some(file))) = &self.open else { return Err(io::ErrorKind::NotFound.into()) };
        self.buffer.drain(..std::mem::take(&mut self.used));
        let kept = self.buffer.len();
        self.buffer.resize(kept + amount as usize, 0);
        file.read_at(self.offset, &mut self.buffer[kept..]).inspect_err(|_| self.buffer.truncate(kept))?;
        self.offset += amount;
        Ok(())
    }

    /// Skips `block` bytes that cannot be read.
    fn skip_unreadable(&mut self, block: u64, error: &io::Error) -> io::Result<()> {
        let Some((segment, file)) = self.open.clone() else { return Ok(()) };
        // A file that was cut short still has the records before its end.
        let left = file.and_then(|file| file.length().ok()).unwrap_or(0).saturating_sub(self.offset);
        if (1..block).contains(&left) && self.try_read(left).is_ok() {
            return Ok(());
        }
        if !self.in_damage {
            tracing::error!(
                "{} cannot be read at byte {}: {error}",
                self.journal.file_name(&segment),
                self.offset
            );
        }
        let mut index = lock(&self.journal.index);
        if segment.serial + 1 == index.next_serial {
            index.is_tail_unreadable = true;
        }
        self.used = self.buffer.len();
        self.offset += block;
        self.in_damage = true;
        Ok(())
    }

    /// Skips a byte at which no record starts. The first of a stretch is logged, and the damage copied aside.
    fn skip_damaged_byte(&mut self) {
        if !self.in_damage
            && let Some((segment, _)) = &self.open
        {
            let offset = self.offset - (self.buffer.len() - self.used) as u64;
            let copy = self
                .journal
                .copy_damaged_part(segment, offset)
                .unwrap_or_else(|error| format!("nowhere ({error})"));
            tracing::error!(
                "{} is torn or damaged at byte {offset}; that part is set aside as {copy}",
                self.journal.file_name(segment)
            );
        }
        self.in_damage = true;
        self.used += 1;
    }
}
