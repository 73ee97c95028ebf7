//! The packed encoding: one CBOR byte string that holds a range-coded message and its checksum.
//!
//! A frame holds merged readings, in a *group* for each device and period, with a *block* for each measure. Its
//! *catalogue entries* give the names behind its ids.
//!
//! Every part of a frame is binarised, that is, broken into binary decisions. The [`predictor`] gives
//! each decision a probability, and the [`range_coder`] turns decisions into bytes. A message is its
//! preamble ([`header`]) and its new catalogue [`entries`]. A frame goes on with the rest of its header
//! and each [`group`], which consists of one [`block`] after another and then its [`timestamps`].
//!
//! One function for each part serves both directions, so that they cannot drift apart. Its `source` is
//! the part when encoding and `None` when decoding, and either way it returns the part.
//!
//! That is version 1. Version 2 wraps such a frame, and holds its states' texts apart, as [`payloads`].
//!
//! Every context, constant and order of evaluation in this folder is part of the wire format.

mod block;
mod entries;
mod group;
mod header;
mod inner_times;
mod items;
mod level_predictor;
mod levels;
mod numbers;
mod payloads;
mod predictor;
mod presence;
mod quantizer;
mod range_coder;
mod state;
mod timestamps;
mod total;
mod training;

use header::Preamble;
use payloads::{Parts, TextReader, TextWriter};
use predictor::{Channel, Coder};
use state::GroupCoder;
pub use training::Trainer;

use super::catalogue::Catalogue;
use super::check_groups::GroupChecker;
use super::error::{FrameError, PAYLOAD_VERSION, VERSION, damaged, ensure};
use super::model::{Additions, Envelope, Group, Header};
use super::{check, checksum};

/// The panic message for a frame that cannot be encoded.
const INVALID_FRAME: &str = "only a frame that keeps the model's rules is encoded";

/// A frame with more bytes of payloads than this is not tried in version 1, which is slow to code long texts
/// and seldom makes them as small.
const MAX_INLINE_TEXT_BYTES: usize = 32 << 10;
/// The fewest bytes that version 2 has to save on a frame that fits version 1, which an older central can read.
/// Less is little beside the hundreds of bytes that sending any frame is billed.
const MIN_SAVED_BYTES: usize = 32;

/// Returns a message's content and its checksum as one CBOR byte string.
fn to_cbor(content: Vec<u8>) -> Vec<u8> {
    let sealed = checksum::seal(content);
    let mut out = Vec::with_capacity(sealed.len() + 5);
    ciborium::into_writer(serde_bytes::Bytes::new(&sealed), &mut out)
        .expect("writing to memory does not fail");
    out
}

/// Checks the length and checksum of a CBOR byte string, and returns the parts of its content.
fn from_cbor(bytes: &[u8]) -> Result<Parts<'_>, FrameError> {
    // CBOR puts a length below 24 in the first byte, and a longer one in the next 1, 2, 4 or 8 bytes.
    let head = bytes[0] & 31;
    let rest = &bytes[1..];
    let digits = if (24..28).contains(&head) { 1 << (head - 24) } else { 0 };
    let (digits, sealed) = rest.split_at_checked(digits).ok_or_else(|| damaged("it is cut short"))?;
    let stated = digits.iter().fold(0, |length, &digit| (length << 8) | u64::from(digit));
    let length = if head < 24 { head.into() } else { stated };
    ensure(length == sealed.len() as u64 && length >= 2, "its length is not the one that it states")?;
    checksum::verify(sealed)?;
    Parts::split(&sealed[..sealed.len() - 2])
}

/// Returns what kind of message `bytes` is. Of a frame, only the preamble is decoded.
pub(super) fn open(bytes: &[u8]) -> Result<Envelope, FrameError> {
    let parts = from_cbor(bytes)?;
    let mut coder = Coder::new(range_coder::Decoder::new(parts.coded));
    Ok(match coder.preamble(None)? {
        Preamble::Frame { slice, generation } => Envelope::Frame { slice, generation },
        Preamble::Catalogue { generation } => {
            let additions = coder.additions(None)?;
            ensure(coder.channel.is_at_end() && parts.texts.is_none(), "it does not end where it should")?;
            Envelope::Catalogue { generation, additions }
        }
    })
}

/// Decodes a frame, extends the catalogue, and passes each checked group to `visitor`.
pub(super) fn visit(
    bytes: &[u8],
    catalogue: &mut Catalogue,
    visitor: &mut dyn FnMut(Group),
) -> Result<Header, FrameError> {
    let parts = from_cbor(bytes)?;
    let mut coder = Coder::new(range_coder::Decoder::new(parts.coded));
    let Preamble::Frame { slice, generation } = coder.preamble(None)? else {
        return Err(damaged("it is a catalogue message"));
    };
    let mut header = Header { slice, generation, additions: coder.additions(None)?, ..Header::default() };
    catalogue.extend(&header.additions)?;
    let view = catalogue.as_of(header.additions.end());
    coder.rest_of_header(view, &mut header, None)?;
    check::header(&header)?;
    let mut groups = GroupCoder::new(coder, view, &header);
    let mut texts = parts.texts.map(TextReader::inflate).transpose()?;
    let mut checks = GroupChecker::new(view, if texts.is_some() { PAYLOAD_VERSION } else { VERSION });
    while let Some(mut group) = groups.code_next_group(None)? {
        if let Some(texts) = &mut texts {
            texts.fill_in(&mut group)?;
        }
        checks.check(&group)?;
        visitor(group);
    }
    ensure(groups.coder.channel.is_at_end(), "it does not end where it should")?;
    ensure(texts.is_none_or(|texts| texts.is_at_end()), "it has more texts than states")?;
    Ok(header)
}

/// Returns a message that holds catalogue entries and no readings.
pub(super) fn encode_catalogue(generation: u32, additions: &Additions) -> Vec<u8> {
    let mut coder = Coder::new(range_coder::Encoder::new());
    coder.preamble(Some(Preamble::Catalogue { generation })).expect(INVALID_FRAME);
    coder.additions(Some(additions)).expect("the entries come from a catalogue and fit one message");
    to_cbor(coder.channel.finish())
}

/// Encodes everything before a frame's groups, and returns the coder for the groups.
fn begin<'a, C: Channel>(channel: C, header: &Header, catalogue: &'a Catalogue) -> GroupCoder<'a, C> {
    let mut coder = Coder::new(channel);
    let view = catalogue.as_of(header.additions.end());
    coder
        .preamble(Some(Preamble::Frame { slice: header.slice, generation: header.generation }))
        .expect(INVALID_FRAME);
    coder.additions(Some(&header.additions)).expect(INVALID_FRAME);
    coder
        .rest_of_header(view, &mut Header { slice: header.slice, ..Header::default() }, Some(header))
        .expect(INVALID_FRAME);
    GroupCoder::new(coder, view, header)
}

/// Encodes a packed frame one group at a time.
pub(super) struct Writer<'a>(GroupCoder<'a, range_coder::Encoder>);

impl<'a> Writer<'a> {
    pub fn new(header: &Header, catalogue: &'a Catalogue) -> Self {
        Self(begin(range_coder::Encoder::new(), header, catalogue))
    }

    pub fn group(&mut self, group: &Group) {
        let coded = self.0.code_next_group(Some(Some(group))).expect(INVALID_FRAME);
        debug_assert_eq!(coded.as_ref(), Some(group));
    }

    pub fn finish(self) -> Vec<u8> {
        to_cbor(self.into_content())
    }

    fn into_content(mut self) -> Vec<u8> {
        self.0.code_next_group(Some(None)).expect(INVALID_FRAME);
        self.0.coder.channel.finish()
    }
}

/// Encodes a packed frame of payloads in both versions at once, and keeps version 1 unless version 2 saves enough.
pub(super) struct PayloadWriter<'a> {
    /// The frame in version 1. `None` once that has been ruled out.
    inline: Option<Writer<'a>>,
    /// The frame without its texts, which version 2 wraps.
    blanked: Writer<'a>,
    texts: TextWriter,
}

impl<'a> PayloadWriter<'a> {
    pub fn new(header: &Header, catalogue: &'a Catalogue) -> Self {
        Self {
            inline: Some(Writer::new(header, catalogue)),
            blanked: Writer::new(header, catalogue),
            texts: TextWriter::default(),
        }
    }

    pub fn group(&mut self, group: &Group) {
        self.blanked.group(&self.texts.take_from(group));
        if group.has_long_word() || self.texts.bytes() > MAX_INLINE_TEXT_BYTES {
            self.inline = None;
        }
        if let Some(inline) = &mut self.inline {
            inline.group(group);
        }
    }

    pub fn finish(self) -> Vec<u8> {
        let wrapped = self.texts.wrap(&self.blanked.into_content());
        let inline = self
            .inline
            .map(Writer::into_content)
            .filter(|inline| inline.len() < wrapped.len() + MIN_SAVED_BYTES);
        to_cbor(inline.unwrap_or(wrapped))
    }
}
