//! The entry points for the messages of a `cdm/` topic: frames, tombstones and catalogue messages.
//!
//! A *frame* carries merged readings, in one *group* for each device and period. A *tombstone* stands in for
//! frames that were lost, and a *catalogue* message carries the names behind the frames' ids. Each function
//! here chooses between the plain (ordinary CBOR) and the packed (compressed) encoding, and leaves the work to
//! it.

use super::catalogue::Catalogue;
use super::error::{FrameError, MAX_FRAME_BYTES};
use super::jitter::{Jitter, TimedFrame};
use super::model::{Additions, Entry, Envelope, Frame, Group, Header, Tombstone};
use super::packed::{Form, Sealed};
use super::{check, packed, plain};
use crate::policy::Encoding;

/// Checks a message's checksum and version, and returns what kind of message it is. The later frames of a chain are
/// an error here, and need [`Chain::open`](super::Chain::open).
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
/// After an error the catalogue is unchanged, and the groups visited so far must be discarded.
pub fn visit(
    bytes: &[u8],
    catalogue: &mut Catalogue,
    mut visitor: impl FnMut(Group),
) -> Result<Header, FrameError> {
    visit_timed(bytes, catalogue, |group, _| visitor(group))
}

/// As [`visit`], with each group's jitter. In a frame of version 1 that is [`Jitter::UNKNOWN`].
pub fn visit_timed(
    bytes: &[u8],
    catalogue: &mut Catalogue,
    mut visitor: impl FnMut(Group, Jitter),
) -> Result<Header, FrameError> {
    let decoder = Decoder::begin(bytes, catalogue)?;
    catalogue.undo_on_error(|catalogue| {
        catalogue.extend(decoder.additions())?;
        decoder.finish(catalogue, &mut visitor)
    })
}

/// A frame that stands alone, read as far as the end of its additions.
enum Decoder<'a> {
    Plain(Box<plain::Reader<'a>>),
    Packed(Box<packed::Reader<'a>>),
}

impl<'a> Decoder<'a> {
    fn begin(bytes: &'a [u8], catalogue: &Catalogue) -> Result<Self, FrameError> {
        Ok(match encoding_of(bytes)? {
            Encoding::Plain => Self::Plain(Box::new(plain::Reader::begin(bytes)?)),
            Encoding::Packed => Self::Packed(Box::new(packed::Reader::standing_alone(bytes, catalogue)?)),
        })
    }

    fn additions(&self) -> &Additions {
        match self {
            Self::Plain(reader) => reader.additions(),
            Self::Packed(reader) => reader.additions(),
        }
    }

    fn finish(
        self,
        catalogue: &Catalogue,
        visitor: &mut dyn FnMut(Group, Jitter),
    ) -> Result<Header, FrameError> {
        match self {
            Self::Plain(reader) => reader.finish(catalogue, visitor),
            Self::Packed(reader) => Ok(reader.finish(catalogue, visitor)?.0),
        }
    }
}

/// Returns a message's encoding: a CBOR byte string is packed, and anything else is plain.
pub fn encoding(bytes: &[u8]) -> Encoding {
    const BYTE_STRING: u8 = 2;
    if bytes.first().is_some_and(|head| head >> 5 == BYTE_STRING) {
        Encoding::Packed
    } else {
        Encoding::Plain
    }
}

/// Returns the version that a message states, or `None` if it states none. The message is not checked.
pub fn version(bytes: &[u8]) -> Option<u32> {
    match encoding(bytes) {
        Encoding::Packed => sealed(bytes).map(Sealed::version).filter(|&version| version > 0),
        Encoding::Plain => plain::version(bytes),
    }
}

/// Returns whether a message is a packed frame whose payloads are compressed together, which has no equal in
/// version 1. The message is not checked.
pub fn has_payloads(bytes: &[u8]) -> bool {
    form(bytes) == Some(Form::Payloads)
}

/// Returns the form of a packed message, or `None` for any other bytes.
pub(super) fn form(bytes: &[u8]) -> Option<Form> {
    sealed(bytes)?.form()
}

/// Returns the content of a packed message, or `None` for any other bytes.
pub(super) fn sealed(bytes: &[u8]) -> Option<Sealed<'_>> {
    if encoding_of(bytes) == Ok(Encoding::Packed) { Sealed::from_cbor(bytes).ok() } else { None }
}

/// Returns a message's encoding, unless it is too large to read.
fn encoding_of(bytes: &[u8]) -> Result<Encoding, FrameError> {
    if bytes.len() > MAX_FRAME_BYTES {
        return Err(FrameError::TooLarge { what: "bytes", limit: MAX_FRAME_BYTES as u64 });
    }
    Ok(encoding(bytes))
}

/// Returns a message that brings a catalogue up to date. It holds at most the first 8 MiB of the entries,
/// and a reader that lacks the rest asks again.
pub fn encode_catalogue(generation: u32, additions: &Additions) -> Vec<u8> {
    let mut bytes = 0;
    let fitting = additions.entries.iter().take_while(|entry| {
        bytes += max_packed_bytes(entry);
        bytes <= MAX_FRAME_BYTES / 2
    });
    packed::encode_catalogue(
        generation,
        &Additions { first: additions.first, entries: fitting.cloned().collect() },
    )
}

/// Returns an upper bound on an entry's packed size, which holds on average over many entries.
fn max_packed_bytes(entry: &Entry) -> usize {
    const NUMBERS: usize = 24;
    let size = |text: &String| text.len() + 4;
    NUMBERS
        + match entry {
            Entry::Stream { name } => size(name),
            Entry::Device { dimensions } => {
                dimensions.iter().map(|(name, value)| size(name) + size(value)).sum()
            }
            Entry::Measure { name, unit, .. } => size(name) + unit.as_ref().map_or(0, size),
            Entry::Rule(hint) => NUMBERS * hint.thresholds.len() + hint.words.iter().map(size).sum::<usize>(),
            _ => 0,
        }
}

impl Tombstone {
    /// Returns the tombstone as a message, which is always in the plain encoding.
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

    /// Returns the frame as a message. The catalogue must hold the frame's additions. The message has
    /// version 1 unless a state is too long for that. Panics if the frame breaks the model's rules.
    pub fn encode(&self, catalogue: &Catalogue, encoding: Encoding) -> Vec<u8> {
        let new_writer =
            if self.groups.iter().any(Group::has_long_word) { Writer::for_payloads } else { Writer::new };
        let mut writer = new_writer(&self.header, catalogue, encoding);
        self.groups.iter().for_each(|group| writer.group(group));
        writer.finish()
    }
}

impl TimedFrame {
    /// Reads a frame that stands alone, and extends the catalogue with its additions. An error changes nothing.
    pub fn decode(bytes: &[u8], catalogue: &mut Catalogue) -> Result<Self, FrameError> {
        let mut timed = Self::default();
        timed.frame.header = visit_timed(bytes, catalogue, |group, jitter| timed.push(group, jitter))?;
        Ok(timed)
    }

    /// As [`TimedFrame::decode`], for a catalogue that holds the frame's additions already, as a sender's does.
    pub fn decode_known(bytes: &[u8], catalogue: &Catalogue) -> Result<Self, FrameError> {
        let decoder = Decoder::begin(bytes, catalogue)?;
        catalogue.ensure_holds(decoder.additions())?;
        let mut timed = Self::default();
        timed.frame.header = decoder.finish(catalogue, &mut |group, jitter| timed.push(group, jitter))?;
        Ok(timed)
    }

    /// Returns the frame as a message of version 2 that stands alone, on the same terms as [`Frame::encode`]. A
    /// packed frame with a state of more than [`MAX_TEXT_BYTES`](super::MAX_TEXT_BYTES) has no jitters.
    pub fn encode(&self, catalogue: &Catalogue, encoding: Encoding) -> Vec<u8> {
        if encoding == Encoding::Packed && self.frame.groups.iter().any(Group::has_long_word) {
            return self.frame.encode(catalogue, encoding);
        }
        let mut writer = Writer::timed(&self.frame.header, catalogue, encoding);
        for (group, &jitter) in self.frame.groups.iter().zip(&self.jitters) {
            writer.timed_group(group, jitter);
        }
        writer.finish()
    }
}

/// Encodes a frame group by group, on the same terms as [`Frame::encode`].
pub struct Writer<'a>(Encoder<'a>);

enum Encoder<'a> {
    Plain(plain::Writer),
    TimedPlain(plain::Writer),
    Packed(Box<packed::Writer<'a>>),
    Payloads(Box<packed::PayloadWriter<'a>>),
}

impl<'a> Writer<'a> {
    /// Begins a frame whose states have at most [`MAX_TEXT_BYTES`](super::MAX_TEXT_BYTES). The catalogue must
    /// hold the header's additions.
    pub fn new(header: &Header, catalogue: &'a Catalogue, encoding: Encoding) -> Self {
        Self(match encoding {
            Encoding::Plain => Encoder::Plain(plain::Writer::new(header)),
            Encoding::Packed => Encoder::Packed(Box::new(packed::Writer::new(header, catalogue))),
        })
    }

    /// As [`Writer::new`], for a frame of version 2, which has each group's jitter.
    pub fn timed(header: &Header, catalogue: &'a Catalogue, encoding: Encoding) -> Self {
        Self(match encoding {
            Encoding::Plain => Encoder::TimedPlain(plain::Writer::timed(header)),
            Encoding::Packed => Encoder::Packed(Box::new(packed::Writer::timed(header, catalogue))),
        })
    }

    /// Begins a frame whose states are whole payloads, of up to
    /// [`MAX_PAYLOAD_TEXT_BYTES`](super::MAX_PAYLOAD_TEXT_BYTES) each. The frame has version 2 only if
    /// version 1 cannot hold it or would be much larger.
    pub fn for_payloads(header: &Header, catalogue: &'a Catalogue, encoding: Encoding) -> Self {
        Self(match encoding {
            Encoding::Plain => Encoder::Plain(plain::Writer::new(header)),
            Encoding::Packed => Encoder::Payloads(Box::new(packed::PayloadWriter::new(header, catalogue))),
        })
    }

    /// Appends a group. Groups must come in the order of [`Frame::groups`].
    pub fn group(&mut self, group: &Group) {
        self.timed_group(group, Jitter::UNKNOWN);
    }

    /// As [`Writer::group`], with the group's jitter. Only a frame begun with [`Writer::timed`] keeps that.
    pub fn timed_group(&mut self, group: &Group, jitter: Jitter) {
        match &mut self.0 {
            Encoder::Plain(writer) => writer.group(group, Jitter::UNKNOWN),
            Encoder::TimedPlain(writer) => writer.group(group, jitter),
            Encoder::Packed(writer) => writer.group(group, jitter),
            Encoder::Payloads(writer) => writer.group(group),
        }
    }

    /// Ends the frame, and returns the message.
    pub fn finish(self) -> Vec<u8> {
        match self.0 {
            Encoder::Plain(writer) | Encoder::TimedPlain(writer) => writer.finish(),
            Encoder::Packed(writer) => writer.finish(),
            Encoder::Payloads(writer) => writer.finish(),
        }
    }
}
