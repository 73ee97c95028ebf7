//! The journal's bytes.
//!
//! A segment is a run of records and nothing else; its name holds the format's version. A record is
//! `checksum: u32, length: u32, index: u64, kind: u8, time: i64` and then a body, all little-endian.
//! The CRC-32 starts from the run's number and covers all that follows it. Because each record has
//! its index, a reader can find its way again after damage and tell how much is gone.

use weir_cdm::time::Time;

pub const HEADER: usize = 25;

const MESSAGE: u8 = 1;
const RETAINED_MESSAGE: u8 = 2;
const OVERSIZE: u8 = 3;
const PERIODIC_CUT: u8 = 4;
const CUT: u8 = 5;
const SHED: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Message {
        topic: &'a str,
        payload: &'a [u8],
        arrival: Time,
        retain: bool,
    },
    /// A message that was too large to keep.
    Oversize {
        topic: &'a str,
        size: u64,
        arrival: Time,
    },
    /// Messages that were thinned out.
    Shed {
        count: u64,
        arrival: Time,
    },
    /// Asks for a cut. It is in the journal so that a slice ends in the same place however often it is run.
    Cut {
        watermark: Time,
        periodic: bool,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed<'a> {
    Record {
        record: Record<'a>,
        index: u64,
        size: usize,
    },
    /// This many bytes are needed to tell.
    Short(usize),
    Invalid,
}

impl Record<'_> {
    /// `None` for a mark.
    pub fn arrival(&self) -> Option<Time> {
        match *self {
            Self::Message { arrival, .. } | Self::Oversize { arrival, .. } | Self::Shed { arrival, .. } => {
                Some(arrival)
            }
            Self::Cut { .. } => None,
        }
    }

    /// Returns how many messages it stands for.
    pub fn messages(&self) -> u64 {
        match *self {
            Self::Message { .. } | Self::Oversize { .. } => 1,
            Self::Shed { count, .. } => count,
            Self::Cut { .. } => 0,
        }
    }

    pub fn encode(&self, run: u32, index: u64, out: &mut Vec<u8>) {
        let size;
        let (kind, time, topic, rest): (_, _, _, &[u8]) = match *self {
            Self::Message { topic, payload, arrival, retain } => {
                (if retain { RETAINED_MESSAGE } else { MESSAGE }, arrival, topic, payload)
            }
            Self::Oversize { topic, size: bytes, arrival } => {
                size = bytes.to_le_bytes();
                (OVERSIZE, arrival, topic, &size)
            }
            Self::Shed { count, arrival } => {
                size = count.to_le_bytes();
                (SHED, arrival, "", &size)
            }
            Self::Cut { watermark, periodic } => {
                (if periodic { PERIODIC_CUT } else { CUT }, watermark, "", &[])
            }
        };
        // MQTT allows no longer topic, but one that was not UTF-8 may have grown.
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
    }
}

fn checksum(run: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(run);
    hasher.update(bytes);
    hasher.finalize()
}

/// Reads the record at the start of `bytes`. An index outside `plausible` shows damage early,
/// before a damaged length is believed.
pub fn parse(bytes: &[u8], run: u32, plausible: std::ops::Range<u64>) -> Parsed<'_> {
    let Some(header) = bytes.first_chunk::<HEADER>() else { return Parsed::Short(HEADER) };
    let word = |at: usize| u32::from_le_bytes(header[at..at + 4].try_into().expect("four bytes"));
    let long = |at: usize| u64::from_le_bytes(header[at..at + 8].try_into().expect("eight bytes"));
    let (size, index, kind) = (HEADER.saturating_add(word(4) as usize), long(8), header[16]);
    if !plausible.contains(&index) || !(MESSAGE..=SHED).contains(&kind) {
        return Parsed::Invalid;
    }
    let Some(whole) = bytes.get(..size) else { return Parsed::Short(size) };
    let record =
        (checksum(run, &whole[4..]) == word(0)).then(|| body(kind, long(17) as Time, &whole[HEADER..]));
    record.flatten().map_or(Parsed::Invalid, |record| Parsed::Record { record, index, size })
}

fn body(kind: u8, time: Time, body: &[u8]) -> Option<Record<'_>> {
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
        SHED => Record::Shed { count: u64::from_le_bytes(rest.try_into().ok()?), arrival: time },
        _ => Record::Cut { watermark: time, periodic: kind == PERIODIC_CUT },
    })
}
