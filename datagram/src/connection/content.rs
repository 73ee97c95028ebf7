//! The encrypted part of a datagram: two numbers, perhaps a receipt, and perhaps a segment made of pieces.

use crate::overhead::further_message_bytes;

/// The most segments from the oldest that is unacknowledged to the newest.
pub const WINDOW: usize = 64;
/// The bits of the acknowledgement that are sent.
pub const ACK_MASK: u8 = 0x7f;
const ASK: u8 = 0x80;

/// The top two bits of a head byte.
const FORM_MASK: u8 = 0xc0;
const FORM_LAST: u8 = 0x00;
const FORM_WITH_LENGTH: u8 = 0x40;
const FORM_UNFINISHED: u8 = 0x80;
const FORM_RECEIPT: u8 = 0xc0;
const RECEIPT_PROMPT: u8 = 0x20;

/// The low six bits of a piece's head byte.
const CODE_PLAIN: u8 = 0;
const CODE_CONTINUATION: u8 = 1;
const CODE_NAME: u8 = 2;
const CODE_CLOSE: u8 = 3;
const CODE_LONG_STREAM: u8 = 4;
const CODE_FIRST_STREAM: u8 = 5;
const SHORT_STREAMS: u8 = 64 - CODE_FIRST_STREAM;

/// The other end sent something authentic that the protocol does not allow.
#[derive(Debug)]
pub struct Violation;

pub struct Content<'a> {
    /// The low bits of the segment's number, or without a segment those of the next one's.
    pub sequence: u8,
    /// The low bits of the number of the first segment that the sender of this datagram lacks.
    pub ack: u8,
    /// Whether the datagram asks for an acknowledgement.
    pub asks: bool,
    pub receipt: Option<Receipt>,
    /// Empty if there is none.
    pub segment: &'a [u8],
}

/// A selective acknowledgement, which says exactly what has arrived.
#[derive(Clone, Copy)]
pub struct Receipt {
    /// The low bits of one more than the highest packet number received.
    pub packet_end: u16,
    /// Whether that packet has only just arrived, so that the receipt measures a round trip.
    pub is_prompt: bool,
    /// Bit `n` is set if the segment `n + 1` after the first missing one has arrived.
    pub held: u64,
}

/// What a piece begins or continues.
#[derive(Clone, Copy)]
pub enum Kind {
    /// A message on the status channel, or any message from central.
    Plain,
    /// More of the latest message that is unfinished.
    Continuation,
    /// A stream's name, which takes the next number.
    Name,
    /// The end of the session.
    Close,
    /// A message of the stream with this number.
    Stream(u8),
}

/// A message or a part of one. Only a segment's last piece can be unfinished.
pub struct Piece<B> {
    pub kind: Kind,
    pub bytes: B,
    pub is_finished: bool,
}

impl<'a> Content<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Violation> {
        let (&[sequence, ack], mut segment) = bytes.split_first_chunk().ok_or(Violation)?;
        let mut receipt = None;
        if segment.first().is_some_and(|head| head & FORM_MASK == FORM_RECEIPT) {
            let (&[head, high, low], rest) = segment.split_first_chunk().ok_or(Violation)?;
            let length = usize::from(head & !(FORM_MASK | RECEIPT_PROMPT));
            let (bitmap, rest) = rest.split_at_checked(length).ok_or(Violation)?;
            let mut held = [0; 8];
            held.get_mut(..length).ok_or(Violation)?.copy_from_slice(bitmap);
            receipt = Some(Receipt {
                packet_end: u16::from_be_bytes([high, low]),
                is_prompt: head & RECEIPT_PROMPT != 0,
                held: u64::from_le_bytes(held),
            });
            segment = rest;
        }
        Ok(Self { sequence, ack: ack & ACK_MASK, asks: ack & ASK != 0, receipt, segment })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.sequence, self.ack & ACK_MASK | if self.asks { ASK } else { 0 }];
        if let Some(receipt) = self.receipt {
            let length = receipt.bitmap_bytes();
            bytes.push(FORM_RECEIPT | length as u8 | if receipt.is_prompt { RECEIPT_PROMPT } else { 0 });
            bytes.extend(receipt.packet_end.to_be_bytes());
            bytes.extend(&receipt.held.to_le_bytes()[..length]);
        }
        bytes.extend(self.segment);
        bytes
    }
}

impl Receipt {
    pub fn encoded_bytes(self) -> usize {
        3 + self.bitmap_bytes()
    }

    fn bitmap_bytes(self) -> usize {
        (u64::BITS - self.held.leading_zeros()).div_ceil(8) as usize
    }
}

impl Kind {
    /// Returns what a piece of this kind adds to its bytes when it is a segment's last.
    pub fn head_bytes(self) -> usize {
        if matches!(self, Self::Stream(SHORT_STREAMS..)) { 2 } else { 1 }
    }
}

/// Returns the size of the length that a piece needs when another follows it.
pub fn length_bytes(length: usize) -> usize {
    further_message_bytes(length) - 1
}

/// Returns the segment that holds these pieces.
pub fn encode_pieces(pieces: &[Piece<Vec<u8>>]) -> Vec<u8> {
    let mut segment = Vec::new();
    for (index, piece) in pieces.iter().enumerate() {
        let form = match (index + 1 == pieces.len(), piece.is_finished) {
            (false, _) => FORM_WITH_LENGTH,
            (true, true) => FORM_LAST,
            (true, false) => FORM_UNFINISHED,
        };
        match piece.kind {
            Kind::Plain => segment.push(form | CODE_PLAIN),
            Kind::Continuation => segment.push(form | CODE_CONTINUATION),
            Kind::Name => segment.push(form | CODE_NAME),
            Kind::Close => segment.push(form | CODE_CLOSE),
            Kind::Stream(number @ ..SHORT_STREAMS) => segment.push(form | (CODE_FIRST_STREAM + number)),
            Kind::Stream(number) => segment.extend([form | CODE_LONG_STREAM, number]),
        }
        match piece.bytes.len() {
            _ if form != FORM_WITH_LENGTH => {}
            length @ ..128 => segment.push(length as u8),
            length => segment.extend((length as u16 | 0x8000).to_be_bytes()),
        }
        segment.extend(&piece.bytes);
    }
    segment
}

/// Takes the first piece off what remains of a segment.
pub fn take_piece<'a>(rest: &mut &'a [u8]) -> Result<Piece<&'a [u8]>, Violation> {
    let head = take_byte(rest)?;
    let kind = match head & !FORM_MASK {
        CODE_PLAIN => Kind::Plain,
        CODE_CONTINUATION => Kind::Continuation,
        CODE_NAME => Kind::Name,
        CODE_CLOSE => Kind::Close,
        CODE_LONG_STREAM => Kind::Stream(take_byte(rest)?),
        code => Kind::Stream(code - CODE_FIRST_STREAM),
    };
    let length = match head & FORM_MASK {
        FORM_LAST | FORM_UNFINISHED => rest.len(),
        FORM_WITH_LENGTH => match take_byte(rest)? {
            short @ ..128 => usize::from(short),
            high => usize::from(u16::from_be_bytes([high & 0x7f, take_byte(rest)?])),
        },
        _ => return Err(Violation),
    };
    let bytes = rest.split_off(..length).ok_or(Violation)?;
    Ok(Piece { kind, bytes, is_finished: head & FORM_MASK != FORM_UNFINISHED })
}

fn take_byte(rest: &mut &[u8]) -> Result<u8, Violation> {
    rest.split_off_first().copied().ok_or(Violation)
}
