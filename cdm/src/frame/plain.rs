//! The plain encoding of frames and tombstones: a CBOR map with text keys, which any CBOR library reads.
//!
//! A frame has a *group* for each device and period, with a *block* for each measure. A block's *items* each
//! give the count and the bounds of successive readings that were merged. A *tombstone* stands in for frames
//! that were lost.
//!
//! The outer map and the array of groups are walked by hand, so that one group at a time is in memory.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::catalogue::Catalogue;
use super::check_groups::{self, GroupChecker};
use super::error::*;
use super::jitter::Jitter;
use super::model::*;
use super::{check, checksum};
use crate::decimal::Decimal;
use crate::policy::{Detail, Tolerance};
use crate::time::Time;

/// The CBOR byte that begins an array of indefinite length.
const OPEN_ARRAY: u8 = 0x9F;
/// The CBOR byte that ends an array or map of indefinite length.
const BREAK: u8 = 0xFF;
/// CBOR's major type for arrays.
const ARRAY: u8 = 4;
/// CBOR's major type for maps.
const MAP: u8 = 5;
/// The CBOR byte that begins a byte string of length 2.
const TWO_BYTES: u8 = 0x42;
/// The index of the version's one byte in a written message, after the map's head and the key.
const VERSION_INDEX: usize = 2 + "version".len();
/// The keys that the outer map may have.
const KEYS: [&str; 11] = [
    "version",
    "slice",
    "generation",
    "watermark",
    "revision",
    "coarseness",
    "ledger",
    "catalogue",
    "groups",
    "tombstone",
    "checksum",
];

/// A [`Group`] as it is written. Most of its times are in the items.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PlainGroup {
    device: u32,
    start: Time,
    length: i64,
    rows: u32,
    /// The times of rows at which no item begins or ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    stamps: Vec<(u32, Time)>,
    /// The group's [`Jitter`] in nanoseconds, if it is known. Only version 2 has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    jitter: Option<u64>,
    blocks: Vec<PlainBlock>,
}

/// A [`Block`] as it is written.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PlainBlock {
    series: u32,
    kind: Kind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rows: Option<Vec<u32>>,
    exponent: i32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    rounded: bool,
    tolerance: Tolerance,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    thresholds: Vec<Decimal>,
    total: Total,
    detail: Detail,
    /// `[first time, last time, count, low, high, ? sum]`, or `[time, value]` for one known reading.
    items: Vec<Vec<i128>>,
    /// The lattice and the overlap, unless they are 1 and 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    grid: Option<(i128, u8)>,
}

/// The numbers of one written item, before their ranges are checked.
struct PlainItem {
    /// The time of the first reading.
    first: i128,
    /// The time of the last reading.
    last: i128,
    count: i128,
    low: i128,
    high: i128,
    sum: Option<i128>,
}

impl PlainItem {
    /// Returns `None` if no form of item has that many numbers.
    fn parse(numbers: &[i128], detail: Detail) -> Option<Self> {
        match *numbers {
            [time, value] => {
                let sum = (detail == Detail::Exact).then_some(value);
                Some(Self { first: time, last: time, count: 1, low: value, high: value, sum })
            }
            [first, last, count, low, high] => Some(Self { first, last, count, low, high, sum: None }),
            [first, last, count, low, high, sum] => {
                Some(Self { first, last, count, low, high, sum: Some(sum) })
            }
            _ => None,
        }
    }
}

fn write_value(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    ciborium::into_writer(value, out).expect("writing to memory does not fail");
}

fn write_field(out: &mut Vec<u8>, key: &str, value: &impl Serialize) {
    write_value(out, key);
    write_value(out, value);
}

/// Begins the outer map, which will have `fields` keys between the version and the checksum.
fn begin(fields: u8) -> Vec<u8> {
    let mut out = vec![(MAP << 5) | (fields + 2)];
    write_field(&mut out, "version", &VERSION);
    out
}

/// Ends the outer map with the checksum.
fn end(mut out: Vec<u8>) -> Vec<u8> {
    write_value(&mut out, "checksum");
    out.push(TWO_BYTES);
    checksum::seal(out, checksum::SEED)
}

pub(super) fn encode_tombstone(tombstone: &Tombstone) -> Vec<u8> {
    let mut out = begin(1);
    write_field(&mut out, "tombstone", tombstone);
    end(out)
}

/// Encodes a plain frame one group at a time.
pub(super) struct Writer(Vec<u8>);

impl Writer {
    pub fn new(header: &Header) -> Self {
        let mut out = begin(8);
        write_field(&mut out, "slice", &header.slice);
        write_field(&mut out, "generation", &header.generation);
        write_field(&mut out, "watermark", &header.watermark);
        write_field(&mut out, "revision", &header.revision);
        write_field(&mut out, "coarseness", &header.coarseness);
        write_field(&mut out, "ledger", &header.ledger);
        write_field(&mut out, "catalogue", &header.additions);
        write_value(&mut out, "groups");
        out.push(OPEN_ARRAY);
        Self(out)
    }

    /// Begins a frame of version 2.
    pub fn timed(header: &Header) -> Self {
        let mut writer = Self::new(header);
        writer.0[VERSION_INDEX] = TIMED_VERSION as u8;
        writer
    }

    /// Appends a group. Its jitter must be unknown unless the frame was begun with [`Writer::timed`].
    pub fn group(&mut self, group: &Group, jitter: Jitter) {
        if group.has_long_word() {
            self.0[VERSION_INDEX] = PAYLOAD_VERSION as u8;
        }
        let mut implied = vec![false; group.rows as usize];
        let mut time = |row: u32| {
            implied[row as usize] = true;
            i128::from(group.time(row).expect("the clock has the times of every item"))
        };
        let blocks = group.blocks.iter().map(|block| to_plain_block(block, &mut time)).collect();
        let others = group.clock.iter().filter(|stamp| !implied[stamp.row as usize]);
        let stamps = others.map(|stamp| (stamp.row, stamp.time)).collect();
        let Period { start, length } = group.period;
        let jitter = jitter.nanos().map(i64::unsigned_abs);
        write_value(
            &mut self.0,
            &PlainGroup { device: group.device, start, length, rows: group.rows, stamps, jitter, blocks },
        );
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.push(BREAK);
        end(self.0)
    }
}

/// Returns a block as it is written. `time` returns the time of a row.
fn to_plain_block(block: &Block, time: &mut impl FnMut(u32) -> i128) -> PlainBlock {
    let items =
        block.items.iter().zip(block.item_rows()).enumerate().map(|(index, (item, (first, last)))| {
            if item.count == 1 && item.low == item.high {
                return vec![time(first), item.low];
            }
            let bounds = [time(first), time(last), item.count.into(), item.low, item.high];
            bounds.into_iter().chain(block.item_sums.get(index).copied()).collect()
        });
    PlainBlock {
        series: block.series,
        kind: block.kind.clone(),
        rows: if let Presence::Rows(rows) = &block.rows { Some(rows.clone()) } else { None },
        exponent: block.exponent,
        rounded: block.rounded,
        tolerance: block.tolerance,
        thresholds: block.thresholds.clone(),
        total: block.total,
        detail: block.detail,
        items: items.collect(),
        grid: Some((block.lattice, block.overlap)).filter(|&grid| grid != (1, 0)),
    }
}

/// Decodes one CBOR value from the front of `input`, and advances past it.
fn read_value<T: DeserializeOwned>(input: &mut &[u8]) -> Result<T, FrameError> {
    ciborium::from_reader(input).map_err(|error| match error {
        ciborium::de::Error::Semantic(_, cause) => FrameError::Damaged(cause),
        ciborium::de::Error::Io(_) => damaged("it is cut short"),
        _ => damaged("it is not valid CBOR"),
    })
}

/// Calls `each` at every element of an array, or every key of a map, with or without a stated length.
fn walk<'a>(
    input: &mut &'a [u8],
    major: u8,
    mut each: impl FnMut(&mut &'a [u8]) -> Result<(), FrameError>,
) -> Result<(), FrameError> {
    let head = input.split_off_first().filter(|head| *head >> 5 == major);
    let mut left = match head.ok_or_else(|| damaged("it does not have a frame's shape"))? & 31 {
        small @ 0..24 => Some(u64::from(small)),
        size @ 24..28 => {
            let digits = input.split_off(..1 << (size - 24)).ok_or_else(|| damaged("it is cut short"))?;
            Some(digits.iter().fold(0, |length, &digit| (length << 8) | u64::from(digit)))
        }
        31 => None,
        _ => return Err(damaged("it is not valid CBOR")),
    };
    while left.map_or(input.first() != Some(&BREAK), |left| left > 0) {
        each(input)?;
        left = left.map(|left| left - 1);
    }
    if left.is_none() {
        // Skips the `BREAK`.
        *input = &input[1..];
    }
    Ok(())
}

/// Where the value of each key of the outer map begins.
struct Fields<'a>(BTreeMap<String, &'a [u8]>);

impl<'a> Fields<'a> {
    /// Indexes the outer map, and checks its version, its keys and any checksum.
    fn read(bytes: &'a [u8]) -> Result<Self, FrameError> {
        const MAX_KEYS: usize = 64;
        let mut fields = Self(BTreeMap::new());
        let mut input = bytes;
        walk(&mut input, MAP, |input| {
            let fresh = fields.0.insert(read_value(input)?, input).is_none();
            ensure(fresh && fields.0.len() <= MAX_KEYS, "it repeats a key or has too many")?;
            read_value::<IgnoredAny>(input).map(drop)
        })?;
        ensure(input.is_empty(), "other bytes follow it")?;
        if fields.0.contains_key("checksum") {
            checksum::verify(bytes, checksum::SEED)?;
        }
        check_version(fields.get("version")?)?;
        ensure(fields.0.keys().all(|key| KEYS.contains(&key.as_str())), "it has an unknown key")?;
        Ok(fields)
    }

    fn raw(&self, key: &str) -> Result<&'a [u8], FrameError> {
        self.0.get(key).copied().ok_or_else(|| FrameError::Damaged(format!("it has no \"{key}\"")))
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T, FrameError> {
        read_value(&mut self.raw(key)?)
    }
}

/// Returns what kind of message `bytes` is, without decoding a frame's groups.
pub(super) fn open(bytes: &[u8]) -> Result<Envelope, FrameError> {
    let fields = Fields::read(bytes)?;
    if fields.0.contains_key("tombstone") {
        let tombstone: Tombstone = fields.get("tombstone")?;
        ensure(tombstone.from <= tombstone.to, "its times are out of order")?;
        return Ok(Envelope::Tombstone(tombstone));
    }
    Ok(Envelope::Frame { slice: fields.get("slice")?, generation: fields.get("generation")? })
}

/// Returns the version that a message states, without checking the message.
pub(super) fn version(bytes: &[u8]) -> Option<u32> {
    match bytes.split_first() {
        // Weir writes the version first, and other writers need not.
        Some((head, rest)) if head >> 5 == MAP && rest.starts_with(b"\x67version") => {
            read_value(&mut &bytes[VERSION_INDEX..]).ok()
        }
        _ => Fields::read(bytes).ok()?.get("version").ok(),
    }
}

/// Decodes a plain frame in two steps, between which its additions go into the catalogue.
pub(super) struct Reader<'a> {
    fields: Fields<'a>,
    header: Header,
}

impl<'a> Reader<'a> {
    pub fn begin(bytes: &'a [u8]) -> Result<Self, FrameError> {
        let fields = Fields::read(bytes)?;
        let header = Header {
            slice: fields.get("slice")?,
            generation: fields.get("generation")?,
            additions: fields.get("catalogue")?,
            watermark: fields.get("watermark")?,
            revision: fields.get("revision")?,
            ledger: fields.get("ledger")?,
            coarseness: fields.get("coarseness")?,
        };
        check::header(&header)?;
        Ok(Self { fields, header })
    }

    pub fn additions(&self) -> &Additions {
        &self.header.additions
    }

    /// Passes each checked group to `visitor`. The catalogue must hold the additions.
    pub fn finish(
        self,
        catalogue: &Catalogue,
        visitor: &mut dyn FnMut(Group, Jitter),
    ) -> Result<Header, FrameError> {
        let version = self.fields.get("version")?;
        let mut checks = GroupChecker::new(catalogue.as_of(self.header.additions.end()), version);
        walk(&mut self.fields.raw("groups")?, ARRAY, |input| {
            let plain: PlainGroup = read_value(input)?;
            ensure(version == TIMED_VERSION || plain.jitter.is_none(), "version 1 has no jitter")?;
            let jitter = plain.jitter.map_or(Jitter::UNKNOWN, Jitter::at_least);
            let group = read_group(plain)?;
            checks.check(&group)?;
            visitor(group, jitter);
            Ok(())
        })?;
        Ok(self.header)
    }
}

fn read_group(group: PlainGroup) -> Result<Group, FrameError> {
    let PlainGroup { device, start, length, rows, mut stamps, blocks, .. } = group;
    let blocks =
        blocks.into_iter().map(|block| read_block(block, rows, &mut stamps)).collect::<Result<_, _>>()?;
    // Items that disagree about a row's time leave it in twice, which the checks refuse.
    stamps.sort_unstable();
    stamps.dedup();
    let clock = stamps.into_iter().map(|(row, time)| Stamp { row, time }).collect();
    Ok(Group { device, period: Period { start, length }, rows, clock, blocks })
}

/// Converts a written block, and adds the row and time of each item's ends to `stamps`.
fn read_block(
    plain: PlainBlock,
    group_rows: u32,
    stamps: &mut Vec<(u32, Time)>,
) -> Result<Block, FrameError> {
    let (lattice, overlap) = plain.grid.unwrap_or((1, 0));
    let mut block = Block {
        series: plain.series,
        kind: plain.kind,
        rows: plain.rows.map_or(Presence::All, Presence::Rows),
        exponent: plain.exponent,
        rounded: plain.rounded,
        total: plain.total,
        detail: plain.detail,
        items: Vec::new(),
        item_sums: Vec::new(),
        thresholds: plain.thresholds,
        tolerance: plain.tolerance,
        lattice,
        overlap,
    };
    let malformed = || damaged("an item is malformed");
    let mut times = Vec::new();
    for numbers in &plain.items {
        let PlainItem { first, last, count, low, high, sum } =
            PlainItem::parse(numbers, block.detail).ok_or_else(malformed)?;
        block.items.push(Item { count: count.try_into().map_err(|_| malformed())?, low, high });
        block.item_sums.extend(sum);
        times.push(Time::try_from(first).ok().zip(Time::try_from(last).ok()).ok_or_else(malformed)?);
    }
    check_groups::check_presence(&block, group_rows)?;
    for ((first_row, last_row), (first_time, last_time)) in block.item_rows().zip(times) {
        stamps.push((first_row, first_time));
        stamps.push((last_row, last_time));
    }
    Ok(block)
}
