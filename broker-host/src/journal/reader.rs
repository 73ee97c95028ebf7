//! Reads one run of a journal, around any damage.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::record::{HEADER, Parsed, parse};
use super::{Journal, Record, Segment};
use crate::disk::File;
use crate::lock;

const READ_SIZE: u64 = 128 << 10;
/// What cannot be read is passed over in steps of this size, which is a page of flash.
const BLOCK_SIZE: u64 = 4 << 10;

/// Whether reading again cannot help, as the bytes are gone or the medium fails on them. Any other
/// failure, such as too many open files or a missing permission, loses nothing and is waited out.
fn is_unreadable(error: &io::Error) -> bool {
    const EIO: i32 = 5;
    const EBADMSG: i32 = 74;
    const EUCLEAN: i32 = 117;
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
        || matches!(error.raw_os_error(), Some(EIO | EBADMSG | EUCLEAN))
}

/// What comes at the reader's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ahead {
    Records,
    /// The run is still being written.
    NothingYet,
    /// The records before this index are damaged or gone.
    Gap(u64),
    /// `torn` if the run ends in bytes that are no record.
    End {
        torn: bool,
    },
}

pub struct Reader {
    journal: Arc<Journal>,
    run: u32,
    position: u64,
    /// The segment being read, and its file unless that cannot be opened.
    open: Option<(Segment, Option<Arc<dyn File>>)>,
    /// The file's bytes up to `offset`, of which the first `used` have been passed.
    buffer: Vec<u8>,
    used: usize,
    offset: u64,
    in_damage: bool,
}

impl Reader {
    pub fn new(journal: Arc<Journal>, run: u32, position: u64) -> Self {
        Self { journal, run, position, open: None, buffer: Vec::new(), used: 0, offset: 0, in_damage: false }
    }

    /// The index of the next record.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn look(&mut self) -> io::Result<Ahead> {
        loop {
            let needed = match parse(&self.buffer[self.used..], self.run, self.plausible()) {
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
                    self.pass_damaged_byte();
                    continue;
                }
            };
            let (following, live) = self.refresh();
            let (unread, waiting) = (
                self.open.as_ref().map_or(0, |(segment, _)| segment.length - self.offset),
                self.buffer.len() - self.used,
            );
            if unread > 0 && (waiting as u64 + unread >= needed as u64 || waiting < HEADER) {
                self.read(unread.min(READ_SIZE.max(needed as u64)))?;
            } else if waiting > 0 {
                self.pass_damaged_byte();
            } else if let Some(segment) = following {
                self.open_segment(segment)?;
            } else if let Some(end) = self.known_end().filter(|&end| end > self.position) {
                return Ok(Ahead::Gap(end));
            } else if live {
                return Ok(Ahead::NothingYet);
            } else {
                return Ok(Ahead::End { torn: self.in_damage && self.known_end().is_none() });
            }
        }
    }

    /// The records at hand, each with its size. There is one at least after [`Ahead::Records`].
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

    /// Moves past records that [`Reader::records`] gave.
    pub fn consume(&mut self, records: u64, bytes: usize) {
        self.position += records;
        self.used += bytes;
    }

    fn plausible(&self) -> Range<u64> {
        self.open
            .as_ref()
            .map_or(0..0, |(segment, _)| segment.first..segment.first + segment.length / HEADER as u64 + 1)
    }

    /// Learns, at one instant, the open segment's length, the next segment and whether more may come.
    fn refresh(&mut self) -> (Option<Segment>, bool) {
        let index = lock(&self.journal.index);
        let following = match &mut self.open {
            None => index.holding(self.run, self.position),
            Some((open, _)) => {
                *open = index
                    .segments
                    .iter()
                    .find(|segment| segment.serial == open.serial)
                    .copied()
                    .unwrap_or(*open);
                index
                    .segments
                    .iter()
                    .find(|segment| segment.run == self.run && segment.serial > open.serial)
                    .copied()
            }
        };
        (following, index.live.is_some_and(|(run, _)| run == self.run))
    }

    fn known_end(&self) -> Option<u64> {
        self.open.as_ref()?.0.end
    }

    fn open_segment(&mut self, segment: Segment) -> io::Result<()> {
        let file = match self.journal.disk.open(&self.journal.name(&segment)) {
            Ok(file) => Some(file),
            Err(error) if is_unreadable(&error) => None,
            Err(error) => return Err(error),
        };
        self.open = Some((segment, file));
        self.offset = 0;
        Ok(())
    }

    /// Reads so many bytes more, or as many of them as come before an unreadable block.
    fn read(&mut self, amount: u64) -> io::Result<()> {
        let block = amount.min(BLOCK_SIZE - self.offset % BLOCK_SIZE);
        match self.try_read(amount).or_else(|_| self.try_read(block)) {
            Err(error) if is_unreadable(&error) => self.pass_unreadable(block, &error),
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

    fn pass_unreadable(&mut self, block: u64, error: &io::Error) -> io::Result<()> {
        let Some((segment, file)) = self.open.clone() else { return Ok(()) };
        // A file that was cut short still has the records before its end.
        let left = file.and_then(|file| file.length().ok()).unwrap_or(0).saturating_sub(self.offset);
        if (1..block).contains(&left) && self.try_read(left).is_ok() {
            return Ok(());
        }
        if !self.in_damage {
            tracing::error!(
                "{} cannot be read at byte {}: {error}",
                self.journal.name(&segment),
                self.offset
            );
        }
        let mut index = lock(&self.journal.index);
        index.is_tail_unreadable |= segment.serial + 1 == index.next_serial;
        self.used = self.buffer.len();
        self.offset += block;
        self.in_damage = true;
        Ok(())
    }

    fn pass_damaged_byte(&mut self) {
        if let Some((segment, _)) = self.open.as_ref().filter(|_| !self.in_damage) {
            let offset = self.offset - (self.buffer.len() - self.used) as u64;
            let copy =
                self.journal.set_aside(segment, offset).unwrap_or_else(|error| format!("nowhere ({error})"));
            tracing::error!(
                "{} is torn or damaged at byte {offset}; that part is set aside as {copy}",
                self.journal.name(segment)
            );
        }
        self.in_damage = true;
        self.used += 1;
    }
}
