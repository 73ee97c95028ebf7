//! A data file's messages in order of time, sorted on disk so that memory stays flat.
//!
//! The whole file is read before the first message is given, so a bad line stops a command before
//! it has published or stored anything.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;
use weir_mqtt::Publication;
use weir_relay::files::Records;

use crate::{input, output};

const CHUNK_BYTES: usize = 4 << 20;
const HEADER: usize = 17;

pub struct Sorted {
    pub messages: u64,
    /// The policy's periods that have any.
    pub periods: u64,
    /// The same for files that hold the same messages.
    pub fingerprint: u64,
    chunks: Vec<BufReader<Chunk>>,
    heads: Vec<Option<(Time, Publication)>>,
    order: BinaryHeap<Reverse<(Time, usize)>>,
    /// A capture keeps its order, on which its messages may depend.
    by_time: bool,
}

/// One sorted stretch of the scratch file.
struct Chunk {
    file: Arc<File>,
    start: u64,
    left: std::ops::Range<u64>,
}

impl Read for Chunk {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min((self.left.end - self.left.start) as usize);
        let read = self.file.read_at(&mut buffer[..wanted], self.left.start)?;
        self.left.start += read as u64;
        Ok(read)
    }
}

impl Sorted {
    pub fn open(path: &Path, policy: &Policy) -> Result<Self> {
        Self::read(path, policy).with_context(|| format!("in {}", path.display()))
    }

    fn read(path: &Path, policy: &Policy) -> Result<Self> {
        let file = input::open(path)?;
        let bar = output::progress("Reading", file.metadata()?.len());
        let mut records = Records::open(bar.wrap_read(file), policy)?;
        let scratch = Arc::new(tempfile::tempfile().context("cannot make a scratch file; check TMPDIR")?);
        let mut sorted = Self {
            messages: 0,
            periods: 0,
            fingerprint: 0,
            chunks: Vec::new(),
            heads: Vec::new(),
            order: BinaryHeap::new(),
            by_time: !records.is_capture(),
        };
        let (mut pending, mut bytes, mut periods) = (Vec::new(), 0, BTreeSet::new());
        for record in records.by_ref() {
            let record = record?;
            let mut encoded = Vec::with_capacity(HEADER + record.topic.len() + record.payload.len());
            encoded.extend(record.time.to_le_bytes());
            encoded.extend(
                [record.topic.len(), record.payload.len()]
                    .into_iter()
                    .flat_map(|length| (length as u32).to_le_bytes()),
            );
            encoded.extend(
                [u8::from(record.retain)].iter().chain(record.topic.as_bytes()).chain(&record.payload),
            );
            sorted.fingerprint = sorted
                .fingerprint
                .wrapping_add(fastrand::Rng::with_seed(crc32fast::hash(&encoded).into()).u64(..));
            sorted.messages += 1;
            periods.insert(record.time.div_euclid(policy.period.nanos()));
            bytes += encoded.len() + 64;
            pending.push((record.time, encoded));
            if bytes >= CHUNK_BYTES {
                sorted.add_chunk(&scratch, std::mem::take(&mut pending))?;
                bytes = 0;
            }
        }
        sorted.add_chunk(&scratch, pending)?;
        sorted.periods = periods.len() as u64;
        bar.finish_and_clear();
        records.notes().iter().for_each(|note| eprintln!("note: {}", output::tame(note)));
        ensure!(sorted.messages > 0, "there are no rows or messages for the stream {}", policy.name);
        Ok(sorted)
    }

    fn add_chunk(&mut self, scratch: &Arc<File>, mut records: Vec<(Time, Vec<u8>)>) -> io::Result<()> {
        if self.by_time {
            records.sort_by_key(|(time, _)| *time);
        }
        let mut out = BufWriter::new(&**scratch);
        let start = out.stream_position()?;
        records.iter().try_for_each(|(_, encoded)| out.write_all(encoded))?;
        self.begin(Chunk { file: scratch.clone(), start, left: start..out.stream_position()? })
    }

    /// The same messages from the first on, without reading the file again.
    pub fn rewound(&self) -> io::Result<Self> {
        let mut again = Self { chunks: Vec::new(), heads: Vec::new(), order: BinaryHeap::new(), ..*self };
        for Chunk { file, start, left } in self.chunks.iter().map(BufReader::get_ref) {
            again.begin(Chunk { file: file.clone(), start: *start, left: *start..left.end })?;
        }
        Ok(again)
    }

    fn begin(&mut self, chunk: Chunk) -> io::Result<()> {
        self.chunks.push(BufReader::new(chunk));
        self.heads.push(None);
        self.refill(self.chunks.len() - 1)
    }

    fn refill(&mut self, index: usize) -> io::Result<()> {
        let chunk = &mut self.chunks[index];
        if io::BufRead::fill_buf(chunk)?.is_empty() {
            return Ok(());
        }
        let mut header = [0; HEADER];
        chunk.read_exact(&mut header)?;
        let time = Time::from_le_bytes(header[..8].try_into().expect("eight bytes"));
        let length =
            |at: usize| u32::from_le_bytes(header[at..at + 4].try_into().expect("four bytes")) as usize;
        let (mut topic, mut payload) = (vec![0; length(8)], vec![0; length(12)]);
        chunk.read_exact(&mut topic)?;
        chunk.read_exact(&mut payload)?;
        let topic = String::from_utf8(topic).map_err(io::Error::other)?;
        self.heads[index] =
            Some((time, Publication { replay: header[16] == 1, ..Publication::new(topic, payload) }));
        self.order.push(Reverse((if self.by_time { time } else { 0 }, index)));
        Ok(())
    }
}

impl Iterator for Sorted {
    type Item = io::Result<(Time, Publication)>;

    fn next(&mut self) -> Option<Self::Item> {
        let Reverse((_, index)) = self.order.pop()?;
        let head = self.heads[index].take()?;
        Some(self.refill(index).map(|()| head))
    }
}
