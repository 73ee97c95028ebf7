//! The messages of a `cdm/` topic: telling them apart, reading them and writing them.

use super::catalogue::Catalogue;
use super::error::{FrameError, MAX_FRAME_BYTES};
use super::model::{Additions, Entry, Frame, Group, Header, Slice, Tombstone};
use super::{check, packed, plain};
use crate::policy::Encoding;

/// What can be told of a message with no catalogue.
#[derive(Clone, Debug, PartialEq)]
pub enum Envelope {
    Frame { slice: Slice, generation: u32 },
    Tombstone(Tombstone),
    Catalogue { generation: u32, additions: Additions },
}

/// Checks a message's checksum and version, and says what it is.
pub fn open(bytes: &[u8]) -> Result<Envelope, FrameError> {
    let envelope = match encoding_of(bytes)? {
        Encoding::Packed => packed::open(bytes)?,
        Encoding::Plain => plain::open(bytes)?,
    };
    match &envelope {
        Envelope::Frame { slice, .. } | Envelope::Tombstone(Tombstone { slice, .. }) => check::slice(slice)?,
        Envelope::Catalogue { additions, .. } => additions.entries.iter().try_for_each(check::entry)?,
    }
    Ok(envelope)
}

/// Reads a frame group by group, and extends the catalogue with its additions.
///
/// After an error the catalogue is unchanged, and the groups given so far are to be discarded.
pub fn visit(
    bytes: &[u8],
    catalogue: &mut Catalogue,
    mut visitor: impl FnMut(Group),
) -> Result<Header, FrameError> {
    let held = catalogue.len();
    let result = match encoding_of(bytes)? {
        Encoding::Packed => packed::visit(bytes, catalogue, &mut visitor),
        Encoding::Plain => plain::visit(bytes, catalogue, &mut visitor),
    };
    result.inspect_err(|_| catalogue.truncate(held))
}

fn encoding_of(bytes: &[u8]) -> Result<Encoding, FrameError> {
    const BYTE_STRING: u8 = 2;
    if bytes.len() > MAX_FRAME_BYTES {
        return Err(FrameError::TooLarge { what: "bytes", limit: MAX_FRAME_BYTES as u64 });
    }
    Ok(if bytes.first().is_some_and(|head| head >> 5 == BYTE_STRING) {
        Encoding::Packed
    } else {
        Encoding::Plain
    })
}

/// A message that brings a catalogue up to date. Of more than 8 MiB of entries it holds the first
/// 8 MiB, and whoever lacks the rest asks again.
pub fn encode_catalogue(generation: u32, additions: &Additions) -> Vec<u8> {
    let mut bytes = 0;
    let fitting = additions.entries.iter().take_while(|entry| {
        bytes += most_bytes(entry);
        bytes <= MAX_FRAME_BYTES / 2
    });
    packed::encode_catalogue(
        generation,
        &Additions { first: additions.first, entries: fitting.cloned().collect() },
    )
}

/// More than an entry takes when packed, on average over many.
fn most_bytes(entry: &Entry) -> usize {
    const NUMBERS: usize = 24;
    let size = |text: &String| text.len() + 4;
    NUMBERS
        + match entry {
            Entry::Stream { name } => size(name),
            Entry::Device { dimensions } => {
                dimensions.iter().map(|(name, value)| size(name) + size(value)).sum()
            }
            Entry::Measure { name, unit, .. } => size(name) + unit.as_ref().map_or(0, size),
            Entry::Rule(rule) => NUMBERS * rule.thresholds.len() + rule.words.iter().map(size).sum::<usize>(),
            _ => 0,
        }
}

impl Tombstone {
    pub fn encode(&self) -> Vec<u8> {
        plain::encode_tombstone(self)
    }
}

impl Frame {
    /// Reads a frame and extends the catalogue with its additions. An error changes nothing.
    pub fn decode(bytes: &[u8], catalogue: &mut Catalogue) -> Result<Self, FrameError> {
        let mut groups = Vec::new();
        let header = visit(bytes, catalogue, |group| groups.push(group))?;
        Ok(Self { header, groups })
    }

    /// The catalogue must hold the frame's additions. Panics if the frame breaks the model's rules.
    pub fn encode(&self, catalogue: &Catalogue, encoding: Encoding) -> Vec<u8> {
        let mut writer = Writer::new(&self.header, catalogue, encoding);
        self.groups.iter().for_each(|group| writer.group(group));
        writer.finish()
    }
}

/// Encodes a frame group by group, on the same terms as [`Frame::encode`].
pub struct Writer<'a>(Encoder<'a>);

enum Encoder<'a> {
    Plain(plain::Writer),
    Packed(Box<packed::Writer<'a>>),
}

impl<'a> Writer<'a> {
    pub fn new(header: &Header, catalogue: &'a Catalogue, encoding: Encoding) -> Self {
        Self(match encoding {
            Encoding::Plain => Encoder::Plain(plain::Writer::new(header)),
            Encoding::Packed => Encoder::Packed(Box::new(packed::Writer::new(header, catalogue))),
        })
    }

    pub fn group(&mut self, group: &Group) {
        match &mut self.0 {
            Encoder::Plain(writer) => writer.group(group),
            Encoder::Packed(writer) => writer.group(group),
        }
    }

    pub fn finish(self) -> Vec<u8> {
        match self.0 {
            Encoder::Plain(writer) => writer.finish(),
            Encoder::Packed(writer) => writer.finish(),
        }
    }
}
