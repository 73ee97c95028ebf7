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
mod predictor;
mod presence;
mod quantizer;
mod range_coder;
mod state;
mod timestamps;
mod total;
mod training;

use header::Preamble;
use predictor::{Channel, Coder};
use state::GroupCoder;
pub use training::Trainer;

use super::catalogue::Catalogue;
use super::check_groups::GroupChecker;
use super::error::{FrameError, damaged, ensure};
use super::model::{Additions, Envelope, Group, Header};
use super::{check, checksum};

/// The panic message for a frame that cannot be encoded.
const INVALID_FRAME: &str = "only a frame that keeps the model's rules is encoded";

/// Returns the coded bytes and their checksum as one CBOR byte string.
fn to_cbor(encoder: range_coder::Encoder) -> Vec<u8> {
    let sealed = checksum::seal(encoder.finish());
    let mut out = Vec::with_capacity(sealed.len() + 5);
    ciborium::into_writer(serde_bytes::Bytes::new(&sealed), &mut out)
        .expect("writing to memory does not fail");
    out
}

/// Checks the length and checksum of a CBOR byte string, and returns a decoder for its content.
fn from_cbor(bytes: &[u8]) -> Result<Coder<range_coder::Decoder<'_>>, FrameError> {
    // CBOR puts a length below 24 in the first byte, and a longer one in the next 1, 2, 4 or 8 bytes.
    let head = bytes[0] & 31;
    let rest = &bytes[1..];
    let digits = if (24..28).contains(&head) { 1 << (head - 24) } else { 0 };
    let (digits, sealed) = rest.split_at_checked(digits).ok_or_else(|| damaged("it is cut short"))?;
    let stated = digits.iter().fold(0, |length, &digit| (length << 8) | u64::from(digit));
    let length = if head < 24 { head.into() } else { stated };
    ensure(length == sealed.len() as u64 && length >= 2, "its length is not the one that it states")?;
    checksum::verify(sealed)?;
    Ok(Coder::new(range_coder::Decoder::new(&sealed[..sealed.len() - 2])))
}

/// Returns what kind of message `bytes` is. Of a frame, only the preamble is decoded.
pub(super) fn open(bytes: &[u8]) -> Result<Envelope, FrameError> {
    let mut coder = from_cbor(bytes)?;
    Ok(match coder.preamble(None)? {
        Preamble::Frame { slice, generation } => Envelope::Frame { slice, generation },
        Preamble::Catalogue { generation } => {
            let additions = coder.additions(None)?;
            ensure(coder.channel.is_at_end(), "it does not end where it should")?;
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
    let mut coder = from_cbor(bytes)?;
    let Preamble::Frame { slice, generation } = coder.preamble(None)? else {
        return Err(damaged("it is a catalogue message"));
    };
    let mut header = Header { slice, generation, additions: coder.additions(None)?, ..Header::default() };
    catalogue.extend(&header.additions)?;
    let view = catalogue.as_of(header.additions.end());
    coder.rest_of_header(view, &mut header, None)?;
    check::header(&header)?;
    let mut groups = GroupCoder::new(coder, view, &header);
    let mut checks = GroupChecker::new(view);
    while let Some(group) = groups.code_next_group(None)? {
        checks.check(&group)?;
        visitor(group);
    }
    ensure(groups.coder.channel.is_at_end(), "it does not end where it should")?;
    Ok(header)
}

/// Returns a message that holds catalogue entries and no readings.
pub(super) fn encode_catalogue(generation: u32, additions: &Additions) -> Vec<u8> {
    let mut coder = Coder::new(range_coder::Encoder::new());
    coder.preamble(Some(Preamble::Catalogue { generation })).expect(INVALID_FRAME);
    coder.additions(Some(additions)).expect("the entries come from a catalogue and fit one message");
    to_cbor(coder.channel)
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

    pub fn finish(mut self) -> Vec<u8> {
        self.0.code_next_group(Some(None)).expect(INVALID_FRAME);
        to_cbor(self.0.coder.channel)
    }
}
