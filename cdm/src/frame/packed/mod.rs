//! The packed encoding: one CBOR byte string that holds a range-coded message and its checksum.
//!
//! Every part of a frame is spelled as yes-or-no decisions, whose odds the [`predictor`] gives. One
//! function for each part serves both directions: its `source` is the part when encoding and `None`
//! when decoding, and either way it returns the part. So the two cannot drift apart.

mod block;
mod clock;
mod entries;
mod forecast;
mod group;
mod header;
mod items;
mod ladder;
mod levels;
mod numbers;
mod predictor;
mod range;
mod rhythm;
mod total;
mod training;

use group::Groups;
use header::Preface;
use predictor::{Channel, Coder};
pub use training::Trainer;

use super::catalogue::Catalogue;
use super::error::{FrameError, damaged, ensure};
use super::message::Envelope;
use super::model::{Additions, Group, Header};
use super::{check, checksum};

const VALID: &str = "only a frame that keeps the model's rules is encoded";

fn wrap(encoder: range::Encoder) -> Vec<u8> {
    let sealed = checksum::seal(encoder.finish());
    let mut out = Vec::with_capacity(sealed.len() + 5);
    ciborium::into_writer(serde_bytes::Bytes::new(&sealed), &mut out)
        .expect("writing to memory does not fail");
    out
}

fn unwrap(bytes: &[u8]) -> Result<Coder<range::Decoder<'_>>, FrameError> {
    let (head, rest) = (bytes[0] & 31, &bytes[1..]);
    let digits = if (24..28).contains(&head) { 1 << (head - 24) } else { 0 };
    let (digits, sealed) = rest.split_at_checked(digits).ok_or_else(|| damaged("it is cut short"))?;
    let stated = digits.iter().fold(0, |length, &digit| (length << 8) | u64::from(digit));
    let length = if head < 24 { head.into() } else { stated };
    ensure(length == sealed.len() as u64 && length >= 2, "its length is not the one that it states")?;
    checksum::verify(sealed)?;
    Ok(Coder::new(range::Decoder::new(&sealed[..sealed.len() - 2])))
}

pub(super) fn open(bytes: &[u8]) -> Result<Envelope, FrameError> {
    let mut coder = unwrap(bytes)?;
    Ok(match coder.preface(None)? {
        Preface::Frame { slice, generation } => Envelope::Frame { slice, generation },
        Preface::Catalogue { generation } => {
            let additions = coder.additions(None)?;
            ensure(coder.channel.is_at_end(), "it does not end where it should")?;
            Envelope::Catalogue { generation, additions }
        }
    })
}

pub(super) fn visit(
    bytes: &[u8],
    catalogue: &mut Catalogue,
    visitor: &mut dyn FnMut(Group),
) -> Result<Header, FrameError> {
    let mut coder = unwrap(bytes)?;
    let Preface::Frame { slice, generation } = coder.preface(None)? else {
        return Err(damaged("it is a catalogue message"));
    };
    let mut header = Header { slice, generation, additions: coder.additions(None)?, ..Header::default() };
    catalogue.extend(&header.additions)?;
    let edition = catalogue.as_of(header.additions.end());
    coder.summary(edition, &mut header, None)?;
    check::header(&header)?;
    let (mut groups, mut checks) = (Groups::new(coder, edition, &header), check::Groups::new(edition));
    while let Some(group) = groups.next(None)? {
        checks.check(&group)?;
        visitor(group);
    }
    ensure(groups.coder.channel.is_at_end(), "it does not end where it should")?;
    Ok(header)
}

pub(super) fn encode_catalogue(generation: u32, additions: &Additions) -> Vec<u8> {
    let mut coder = Coder::new(range::Encoder::new());
    coder.preface(Some(Preface::Catalogue { generation })).expect(VALID);
    coder.additions(Some(additions)).expect("the entries come from a catalogue and fit one message");
    wrap(coder.channel)
}

/// Writes everything up to a frame's groups.
fn begin<'a, C: Channel>(channel: C, header: &Header, catalogue: &'a Catalogue) -> Groups<'a, C> {
    let (mut coder, edition) = (Coder::new(channel), catalogue.as_of(header.additions.end()));
    coder.preface(Some(Preface::Frame { slice: header.slice, generation: header.generation })).expect(VALID);
    coder.additions(Some(&header.additions)).expect(VALID);
    coder
        .summary(edition, &mut Header { slice: header.slice, ..Header::default() }, Some(header))
        .expect(VALID);
    Groups::new(coder, edition, header)
}

pub(super) struct Writer<'a>(Groups<'a, range::Encoder>);

impl<'a> Writer<'a> {
    pub fn new(header: &Header, catalogue: &'a Catalogue) -> Self {
        Self(begin(range::Encoder::new(), header, catalogue))
    }

    pub fn group(&mut self, group: &Group) {
        let coded = self.0.next(Some(Some(group))).expect(VALID);
        debug_assert_eq!(coded.as_ref(), Some(group));
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.next(Some(None)).expect(VALID);
        wrap(self.0.coder.channel)
    }
}
