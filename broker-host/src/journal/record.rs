//! How a journal's records are encoded and parsed.
//!
//! A segment file is a sequence of records and nothing else; its name holds the format's version.
//! A record is `checksum: u32, length: u32, index: u64, kind: u8, time: i64` and then a body of
//! `length` bytes, all little-endian. The body is a topic after its length as a `u16`, and then the
//! payload or a `u64`. The CRC-32 starts from the run's number and covers all that follows it. The
//! index is the record's position in its run, so after damage a reader can find the next record
//! and tell how many are gone.
//!
//! The fuzzer includes this file by its path, so it imports nothing from the rest of the crate.

use weir_cdm::time::Time;

/// The bytes of a record before its body.
pub const HEADER: usize = 25;

const MESSAGE: u8 = 1;
const RETAINED_MESSAGE: u8 = 2;
const OVERSIZE: u8 = 3;
const PERIODIC_CUT: u8 = 4;
const CUT: u8 = 5;
const SHED: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// An MQTT message from a device. `retain` is set if the broker replayed it as a retained message.
    Message { topic: &'a str, payload: &'a [u8], arrival: Time, retain: bool },
    /// Stands for a message whose payload, of `size` bytes, was too large to keep.
    Oversize { topic: &'a str, size: u64, arrival: Time },
    /// Stands for `count` messages that were dropped because the journal was nearly full. `topic` is
    /// empty unless the module is to be told that messages on it are missing here.
    Shed { topic: &'a str, count: u64, arrival: Time },
    /// A *mark*, which asks the worker to cut a frame here. It is in the journal so that a slice ends
    /// in the same place however often it is replayed. `periodic` is set if the clock called for it.
    Cut { watermark: Time, periodic: bool },
}

/// What [`parse`] finds at the start of some bytes.
#[derive(Debug, PartialEq, Eq)]
pub enum Parsed<'a> {
    /// A valid record, with its position in the run and its size in bytes.
    Record {
        record: Record<'a>,
        index: u64,
        size: usize,
    },
    /// This many bytes are needed, in all, to tell whether there is a record.
    Short(usize),
    Invalid,
}

impl Record<'_> {
    /// Returns when the record's messages arrived, or `None` for a mark.
    pub fn arrival(&self) -> Option<Time> {
        match *self {
            Self::Message { arrival, .. } | Self::Oversize { arrival, .. } | Self::Shed { arrival, .. } => {
                Some(arrival)
            }
            Self::Cut { .. } => None,
        }
    }

    /// Returns how many messages the record stands for.
    pub fn messages(&self) -> u64 {
        match *self {
            Self::Message { .. } | Self::Oversize { .. } => 1,
            Self::Shed { count, .. } => count,
            Self::Cut { .. } => 0,
        }
    }

    /// Appends the record to `out`, as the record at position `index` of `run`.
    pub fn encode(&self, run: u32, index: u64, out: &mut Vec<u8>) {
        let mut put = |kind: u8, time: Time, topic: &str, rest: &[u8]| {
            // MQTT allows no longer topic, but one that was not UTF-8 may have grown when it was repaired.
            let topic = &topic[..topic.floor_char_boundary(u16::MAX.into())];
            let start = out.len();
            out.extend([0; 4]);
            out.extend(((2 + topic.len() + rest.len()) as u32).to_le_bytes());
            out.extend(index.to_le_bytes());
            out.push(kind);
            out.extend(time.to_le_bytes());
            out.extend((topic.len() as u16).to_le_bytes());
            out.extend(topic.as_bytes());
            out.extend(rest);
            let checksum = checksum(run, &out[start + 4..]);
            out[start..start + 4].copy_from_slice(&checksum.to_le_bytes());
        };
        match *self {
            Self::Message { topic, payload, arrival, retain } => {
                put(if retain { RETAINED_MESSAGE } else { MESSAGE }, arrival, topic, payload)
            }
            Self::Oversize { topic, size, arrival } => put(OVERSIZE, arrival, topic, &size.to_le_bytes()),
            Self::Shed { topic, count, arrival } => put(SHED, arrival, topic, &count.to_le_bytes()),
            Self::Cut { watermark, periodic } => {
                put(if periodic { PERIODIC_CUT } else { CUT }, watermark, "", &[])
            }
        }
    }
}

fn checksum(run: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(run);
    hasher.update(bytes);
    hasher.finalize()
}

/// Parses the record at the start of `bytes`. A record whose index is outside `plausible` is
/// invalid, which catches most damage before a damaged length makes the caller read far ahead.
pub fn parse(bytes: &[u8], run: u32, plausible: std::ops::Range<u64>) -> Parsed<'_> {
    let Some(header) = bytes.first_chunk::<HEADER>() else { return Parsed::Short(HEADER) };
    let u32_at = |at: usize| u32::from_le_bytes(header[at..at + 4].try_into().expect("four bytes"));
    let u64_at = |at: usize| u64::from_le_bytes(header[at..at + 8].try_into().expect("eight bytes"));
    let size = HEADER.saturating_add(u32_at(4) as usize);
    let index = u64_at(8);
    let kind = header[16];
    if !plausible.contains(&index) || !(MESSAGE..=SHED).contains(&kind) {
        return Parsed::Invalid;
    }
    let Some(whole) = bytes.get(..size) else { return Parsed::Short(size) };
    if checksum(run, &whole[4..]) != u32_at(0) {
        return Parsed::Invalid;
    }
    match parse_body(kind, u64_at(17) as Time, &whole[HEADER..]) {
        Some(record) => Parsed::Record { record, index, size },
        None => Parsed::Invalid,
    }
}

fn parse_body(kind: u8, time: Time, body: &[u8]) -> Option<Record<'_>> {
    let (length, rest) = body.split_first_chunk()?;
    let (topic, rest) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
    let topic = str::from_utf8(topic).ok()?;
    Some(match kind {
        MESSAGE | RETAINED_MESSAGE => {
            Record::Message { topic, payload: rest, arrival: time, retain: kind == RETAINED_MESSAGE }
        }
        OVERSIZE => {
            Record::Oversize { topic, size: u64::from_le_bytes(rest.try_into().ok()?), arrival: time }
        }
        SHED => Record::Shed { topic, count: u64::from_le_bytes(rest.try_into().ok()?), arrival: time },
        _ => Record::Cut { watermark: time, periodic: kind == PERIODIC_CUT },
    })
}
