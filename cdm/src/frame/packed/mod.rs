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
//! Both versions go through the same functions. Version 2 adds each group's jitter, and predicts from a [`memory`]
//! that a chain carries from frame to frame. Another of its [`form`]s wraps a frame of version 1, and holds its
//! states' texts apart, as [`payloads`].
//!
//! Every context, constant and order of evaluation in this folder is part of the wire format.

mod block;
mod chained_hints;
mod chained_timing;
mod chained_total;
mod entries;
mod form;
mod group;
mod header;
mod history;
mod inner_times;
mod items;
mod jitters;
mod kinds;
mod level_predictor;
mod levels;
mod memory;
mod numbers;
mod payloads;
mod predictor;
mod presence;
mod quantizer;
mod range_coder;
mod search;
mod series_forecast;
mod state;
mod statistics;
mod sum;
mod timestamps;
mod total;
mod training;
mod weights;

use form::to_cbor;
pub(super) use form::{Form, Sealed};
use header::Preamble;
pub(super) use memory::{Memory, Mode};
use payloads::{Parts, TextReader, TextWriter};
use predictor::{Channel, Coder};
use state::GroupCoder;
pub use training::Trainer;

use super::catalogue::Catalogue;
use super::check_groups::GroupChecker;
use super::error::{FrameError, PAYLOAD_VERSION, VERSION, damaged, ensure};
use super::jitter::Jitter;
use super::model::{Additions, Envelope, Group, Header, Slice};
use super::{check, checksum};

/// The panic message for a frame that cannot be encoded.
const INVALID_FRAME: &str = "only a frame that keeps the model's rules is encoded";

/// A frame with more bytes of payloads than this is not tried in version 1, which is slow to code long texts
/// and seldom makes them as small.
const MAX_INLINE_TEXT_BYTES: usize = 32 << 10;
/// The fewest bytes that version 2 has to save on a frame that fits version 1, which an older central can read.
/// Less is little beside the hundreds of bytes that sending any frame is billed.
const MIN_SAVED_BYTES: usize = 32;

/// Returns the empty memory with which a message that needs no earlier frame begins.
fn empty_memory(form: Form) -> Memory {
    Memory::new(match form {
        Form::Version1 | Form::Payloads => Mode::Version1,
        Form::Alone => Mode::Timed,
        Form::First(_) | Form::Following(_) => Mode::Chained,
    })
}

/// Returns the coder for a message's range-coded part, and the DEFLATE stream if the message has one.
fn decoder(
    form: Form,
    content: &[u8],
    memory: Memory,
) -> Result<(Coder<range_coder::Decoder<'_>>, Option<&[u8]>), FrameError> {
    let parts = Parts::split(content)?;
    let first_bytes = if parts.texts.is_some() { Form::Version1 } else { form }.first_bytes();
    let channel = range_coder::Decoder::new(parts.coded, first_bytes);
    Ok((Coder::new(channel.ok_or_else(|| damaged("it has two versions"))?, memory), parts.texts))
}

/// Returns what kind of message `bytes` is. Of a frame, only the preamble is decoded.
pub(super) fn open(bytes: &[u8]) -> Result<Envelope, FrameError> {
    let (form, content) = Sealed::from_cbor(bytes)?.standing_alone()?;
    let (mut coder, texts) = decoder(form, content, empty_memory(form))?;
    Ok(match coder.preamble(None)? {
        Preamble::Frame { slice, generation } => Envelope::Frame { slice, generation },
        Preamble::Catalogue { generation } => {
            let additions = coder.additions(None)?;
            ensure(coder.channel.is_at_end() && texts.is_none(), "it does not end where it should")?;
            Envelope::Catalogue { generation, additions }
        }
    })
}

/// Returns the slice and the generation of a chained frame.
pub(super) fn identify(form: Form, content: &[u8], memory: Memory) -> Result<(Slice, u32), FrameError> {
    decoder(form, content, memory)?.0.preamble(None)?.of_frame()
}

/// Decodes a packed frame in two steps, between which its additions go into the catalogue.
pub(super) struct Reader<'a> {
    coder: Coder<range_coder::Decoder<'a>>,
    texts: Option<&'a [u8]>,
    header: Header,
}

impl<'a> Reader<'a> {
    /// Begins a message that needs no earlier frame.
    pub fn standing_alone(bytes: &'a [u8], catalogue: &Catalogue) -> Result<Self, FrameError> {
        let (form, content) = Sealed::from_cbor(bytes)?.standing_alone()?;
        Self::begin(form, content, empty_memory(form), catalogue)
    }

    /// Begins a message's checked content.
    pub fn begin(
        form: Form,
        content: &'a [u8],
        memory: Memory,
        catalogue: &Catalogue,
    ) -> Result<Self, FrameError> {
        let (mut coder, texts) = decoder(form, content, memory)?;
        let (slice, generation) = coder.preamble(None)?.of_frame()?;
        let additions = coder.frame_additions(generation, catalogue, None)?;
        let header = Header { slice, generation, additions, ..Header::default() };
        Ok(Self { coder, texts, header })
    }

    pub fn additions(&self) -> &Additions {
        &self.header.additions
    }

    /// Passes each checked group to `visitor`, and returns the header and the memory for a chain's next frame. The
    /// catalogue must hold the additions.
    pub fn finish(
        self,
        catalogue: &Catalogue,
        visitor: &mut dyn FnMut(Group, Jitter),
    ) -> Result<(Header, Memory), FrameError> {
        let Self { mut coder, texts, mut header } = self;
        let view = catalogue.as_of(header.additions.end());
        coder.rest_of_header(view, &mut header, None)?;
        check::header(&header)?;
        let mut groups = GroupCoder::new(coder, view, &header);
        let mut texts = texts.map(TextReader::inflate).transpose()?;
        let mut checks = GroupChecker::new(view, if texts.is_some() { PAYLOAD_VERSION } else { VERSION });
        while let Some((mut group, jitter)) = groups.code_next_group(None)? {
            if let Some(texts) = &mut texts {
                texts.fill_in(&mut group)?;
            }
            checks.check(&group)?;
            visitor(group, jitter);
        }
        ensure(groups.coder.channel.is_at_end(), "it does not end where it should")?;
        ensure(texts.is_none_or(|texts| texts.is_at_end()), "it has more texts than states")?;
        Ok((header, groups.coder.memory))
    }
}

/// Returns a message that holds catalogue entries and no readings.
pub(super) fn encode_catalogue(generation: u32, additions: &Additions) -> Vec<u8> {
    let form = Form::Version1;
    let mut coder = Coder::new(range_coder::Encoder::new(form.first_bytes()), empty_memory(form));
    coder.preamble(Some(Preamble::Catalogue { generation })).expect(INVALID_FRAME);
    coder.additions(Some(additions)).expect("the entries come from a catalogue and fit one message");
    to_cbor(coder.channel.finish(), checksum::SEED)
}

/// Encodes everything before a frame's groups, and returns the coder for the groups.
fn begin<'a, C: Channel>(
    mut coder: Coder<C>,
    header: &Header,
    catalogue: &'a Catalogue,
) -> GroupCoder<'a, C> {
    let Header { slice, generation, .. } = *header;
    let view = catalogue.as_of(header.additions.end());
    coder.preamble(Some(Preamble::Frame { slice, generation })).expect(INVALID_FRAME);
    let additions =
        coder.frame_additions(generation, catalogue, Some(&header.additions)).expect(INVALID_FRAME);
    coder
        .rest_of_header(view, &mut Header { slice, generation, additions, ..Header::default() }, Some(header))
        .expect(INVALID_FRAME);
    GroupCoder::new(coder, view, header)
}

/// Encodes a packed frame one group at a time.
pub(super) struct Writer<'a>(GroupCoder<'a, range_coder::Encoder>);

impl<'a> Writer<'a> {
    /// Begins a frame of version 1.
    pub fn new(header: &Header, catalogue: &'a Catalogue) -> Self {
        Self::in_form(Form::Version1, Memory::new(Mode::Version1), header, catalogue)
    }

    /// Begins a frame of version 2 that is part of no chain.
    pub fn timed(header: &Header, catalogue: &'a Catalogue) -> Self {
        Self::in_form(Form::Alone, Memory::new(Mode::Timed), header, catalogue)
    }

    pub fn in_form(form: Form, memory: Memory, header: &Header, catalogue: &'a Catalogue) -> Self {
        Self(begin(Coder::new(range_coder::Encoder::new(form.first_bytes()), memory), header, catalogue))
    }

    /// Appends a group. Version 1 leaves its jitter out.
    pub fn group(&mut self, group: &Group, jitter: Jitter) {
        let coded = self.0.code_next_group(Some(Some((group, jitter)))).expect(INVALID_FRAME);
        debug_assert_eq!(coded.as_ref().map(|(group, _)| group), Some(group));
    }

    pub fn finish(self) -> Vec<u8> {
        self.finish_with_seed(checksum::SEED).0
    }

    /// Returns the message with a checksum that starts from `seed`, and the memory for a chain's next frame.
    pub fn finish_with_seed(self, seed: u16) -> (Vec<u8>, Memory) {
        let (content, memory) = self.into_content();
        (to_cbor(content, seed), memory)
    }

    fn into_content(mut self) -> (Vec<u8>, Memory) {
        self.0.code_next_group(Some(None)).expect(INVALID_FRAME);
        (self.0.coder.channel.finish(), self.0.coder.memory)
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
        self.blanked.group(&self.texts.take_from(group), Jitter::UNKNOWN);
        if group.has_long_word() || self.texts.bytes() > MAX_INLINE_TEXT_BYTES {
            self.inline = None;
        }
        if let Some(inline) = &mut self.inline {
            inline.group(group, Jitter::UNKNOWN);
        }
    }

    pub fn finish(self) -> Vec<u8> {
        let wrapped = self.texts.wrap(&self.blanked.into_content().0);
        let inline = self
            .inline
            .map(|inline| inline.into_content().0)
            .filter(|inline| inline.len() < wrapped.len() + MIN_SAVED_BYTES);
        to_cbor(inline.unwrap_or(wrapped), checksum::SEED)
    }
}
