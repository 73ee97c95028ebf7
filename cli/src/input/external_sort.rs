//! An external merge sort, which puts a data file's messages in order of time in little memory.
//!
//! Messages are sorted in chunks, which are written to one scratch file and merged as they are read back.
//! The whole file is read before the first message is returned, so a bad line stops a command before it
//! has published or stored anything.
//!
//! A data file is CSV or a *capture* of recorded MQTT messages. A capture goes through the same scratch file,
//! but keeps its order.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use weir_analysis::fingerprint::Fingerprint;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;
use weir_mqtt::Publication;
use weir_relay::files::{Record, Records};

use crate::output;

const MAX_CHUNK_BYTES: usize = 4 << 20;
/// Roughly the memory that an unsorted message takes besides its own bytes.
const MESSAGE_OVERHEAD_BYTES: usize = 64;
/// In the scratch file a message is `time: i64, topic length: u32, payload length: u32, retain: u8`, all
/// little-endian, and then its topic and its payload.
const HEADER_BYTES: usize = 17;

/// An iterator over a file's messages, each with its time.
pub struct SortedMessages {
    pub message_count: u64,
    /// How many of the policy's periods have a message.
    pub period_count: u64,
    pub fingerprint: Fingerprint,
    chunks: Vec<BufReader<Chunk>>,
    /// The next message of each chunk.
    heads: Vec<Option<(Time, Publication)>>,
    /// The time of each head and the index of its chunk, earliest first.
    order: BinaryHeap<Reverse<(Time, usize)>>,
    /// False for a capture, which keeps its order because one message may be needed to decode a later one.
    by_time: bool,
}

/// A reader of one sorted stretch of the scratch file.
struct Chunk {
    file: Arc<File>,
    start: u64,
    unread: std::ops::Range<u64>,
}

impl Read for Chunk {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min((self.unread.end - self.unread.start) as usize);
        let read = self.file.read_at(&mut buffer[..wanted], self.unread.start)?;
        self.unread.start += read as u64;
        Ok(read)
    }
}

impl SortedMessages {
    /// Reads and sorts a CSV file or a capture. It is an error if the file has no message for the policy.
    pub fn open(path: &Path, policy: &Policy) -> Result<Self> {
        Self::read(path, policy).with_context(|| format!("in {}", path.display()))
    }

    fn read(path: &Path, policy: &Policy) -> Result<Self> {
        let file = super::open(path)?;
        let bar = output::progress("Reading", file.metadata()?.len());
        let mut records = Records::open(bar.wrap_read(file), policy)?;
        let scratch = Arc::new(tempfile::tempfile().context("cannot make a scratch file; check TMPDIR")?);
        let mut sorted = Self {
            message_count: 0,
            period_count: 0,
            fingerprint: Fingerprint::default(),
            chunks: Vec::new(),
            heads: Vec::new(),
            order: BinaryHeap::new(),
            by_time: !records.is_capture(),
        };
        let mut pending = Vec::new();
        let mut pending_bytes = 0;
        let mut periods = BTreeSet::new();
        for record in records.by_ref() {
            let record = record?;
            sorted.fingerprint.add(&record);
            sorted.message_count += 1;
            periods.insert(record.time.div_euclid(policy.period.nanos()));
            let encoded = encode(&record);
            pending_bytes += encoded.len() + MESSAGE_OVERHEAD_BYTES;
            pending.push((record.time, encoded));
            if pending_bytes >= MAX_CHUNK_BYTES {
                sorted.write_chunk(&scratch, std::mem::take(&mut pending))?;
                pending_bytes = 0;
            }
        }
        sorted.write_chunk(&scratch, pending)?;
        sorted.period_count = periods.len() as u64;
        bar.finish_and_clear();
        for note in records.notes() {
            eprintln!("note: {}", output::escape_controls(&note));
        }
        ensure!(sorted.message_count > 0, "there are no rows or messages for the stream {}", policy.name);
        Ok(sorted)
    }

    fn write_chunk(&mut self, scratch: &Arc<File>, mut records: Vec<(Time, Vec<u8>)>) -> io::Result<()> {
        if self.by_time {
            records.sort_by_key(|(time, _)| *time);
        }
        let mut out = BufWriter::new(&**scratch);
        let start = out.stream_position()?;
        records.iter().try_for_each(|(_, encoded)| out.write_all(encoded))?;
        self.add_to_merge(Chunk { file: scratch.clone(), start, unread: start..out.stream_position()? })
    }

    /// Returns another iterator that starts at the first message. The data file is not read again.
    pub fn rewound(&self) -> io::Result<Self> {
        let mut again = Self { chunks: Vec::new(), heads: Vec::new(), order: BinaryHeap::new(), ..*self };
        for Chunk { file, start, unread } in self.chunks.iter().map(BufReader::get_ref) {
            again.add_to_merge(Chunk { file: file.clone(), start: *start, unread: *start..unread.end })?;
        }
        Ok(again)
    }

    fn add_to_merge(&mut self, chunk: Chunk) -> io::Result<()> {
        self.chunks.push(BufReader::new(chunk));
        self.heads.push(None);
        self.refill(self.chunks.len() - 1)
    }

    /// Reads a chunk's next message, if it has one, into its head.
    fn refill(&mut self, index: usize) -> io::Result<()> {
        let chunk = &mut self.chunks[index];
        if io::BufRead::fill_buf(chunk)?.is_empty() {
            return Ok(());
        }
        let mut header = [0; HEADER_BYTES];
        chunk.read_exact(&mut header)?;
        let time = Time::from_le_bytes(header[..8].try_into().expect("eight bytes"));
        let length =
            |at: usize| u32::from_le_bytes(header[at..at + 4].try_into().expect("four bytes")) as usize;
        let mut topic = vec![0; length(8)];
        let mut payload = vec![0; length(12)];
        chunk.read_exact(&mut topic)?;
        chunk.read_exact(&mut payload)?;
        let topic = String::from_utf8(topic).map_err(io::Error::other)?;
        self.heads[index] =
            Some((time, Publication { replay: header[16] == 1, ..Publication::new(topic, payload) }));
        self.order.push(Reverse((if self.by_time { time } else { 0 }, index)));
        Ok(())
    }
}

fn encode(record: &Record) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(HEADER_BYTES + record.topic.len() + record.payload.len());
    encoded.extend(record.time.to_le_bytes());
    encoded.extend((record.topic.len() as u32).to_le_bytes());
    encoded.extend((record.payload.len() as u32).to_le_bytes());
    encoded.push(u8::from(record.retain));
    encoded.extend(record.topic.as_bytes());
    encoded.extend(&record.payload);
    encoded
}

impl Iterator for SortedMessages {
    type Item = io::Result<(Time, Publication)>;

    fn next(&mut self) -> Option<Self::Item> {
        let Reverse((_, index)) = self.order.pop()?;
        let head = self.heads[index].take()?;
        Some(self.refill(index).map(|()| head))
    }
}
