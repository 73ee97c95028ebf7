//! Version 2 of the packed encoding, which carries the whole payloads of a verbatim stream.
//!
//! A payload is a state, that is, one of the *words* of a block. Version 1 codes each word by itself, and limits
//! its length. Version 2 wraps a frame of version 1 in which every word is empty, and adds all the words as one
//! DEFLATE stream (RFC 1951), so that what repeats from one payload to the next is sent once. Its content is:
//!
//! 1. one byte, whose first three bits are the version;
//! 2. the length of the wrapped frame, as a CBOR unsigned integer;
//! 3. the wrapped frame, without a checksum;
//! 4. the DEFLATE stream.
//!
//! The stream inflates to the words in the order of the frame's blocks. A word is either its UTF-8 and then
//! [`END_OF_TEXT`], or [`HEXADECIMAL`], a CBOR unsigned integer, and that many bytes.

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_with_limit};

use crate::frame::error::{FrameError, MAX_FRAME_BYTES, PAYLOAD_VERSION, Quota, damaged, ensure};
use crate::frame::model::Group;

const FIRST_BYTE: u8 = (PAYLOAD_VERSION as u8) << 5;
/// Ends a word. No UTF-8 text has this byte.
const END_OF_TEXT: u8 = 0xFF;
/// Begins a word of lowercase hexadecimal digits, which is stored as the bytes that they spell, because those
/// compress better. No UTF-8 text has this byte either.
const HEXADECIMAL: u8 = 0xFE;
/// A shorter run of hexadecimal digits is stored as text, as it may well be a decimal number.
const MIN_HEXADECIMAL_DIGITS: usize = 16;
/// On the scale of zlib. Higher levels save little, and take several times as long on some logs.
const COMPRESSION_LEVEL: u8 = 7;
/// What a frame has too much of if its texts pass [`MAX_FRAME_BYTES`].
const TEXT_BYTES: &str = "bytes of text";

/// The content of a packed message of any version.
pub(super) struct Parts<'a> {
    /// The range-coded part.
    pub coded: &'a [u8],
    /// The DEFLATE stream, or `None` unless the version is 2.
    pub texts: Option<&'a [u8]>,
}

impl<'a> Parts<'a> {
    pub fn split(content: &'a [u8]) -> Result<Self, FrameError> {
        let [FIRST_BYTE, rest @ ..] = content else { return Ok(Self { coded: content, texts: None }) };
        let mut rest = rest;
        let coded = read_bytes(&mut rest)?;
        Ok(Self { coded, texts: Some(rest) })
    }
}

/// Appends a length and then the bytes.
fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    ciborium::into_writer(&bytes.len(), &mut *out).expect("writing to memory does not fail");
    out.extend_from_slice(bytes);
}

/// Reads what [`write_bytes`] wrote, and advances past it.
fn read_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], FrameError> {
    let length: Option<usize> = ciborium::from_reader(&mut *input).ok();
    length.and_then(|length| input.split_off(..length)).ok_or_else(|| damaged("it is cut short"))
}

/// Returns the bytes that a word spells, or `None` if it is to be stored as text.
fn spelled_bytes(word: &str) -> Option<Vec<u8>> {
    let is_lowercase_digit = |digit: u8| matches!(digit, b'0'..=b'9' | b'a'..=b'f');
    if word.len() < MIN_HEXADECIMAL_DIGITS || !word.bytes().all(is_lowercase_digit) {
        return None;
    }
    hex::decode(word).ok()
}

/// Collects the words of a frame's groups.
#[derive(Default)]
pub(super) struct TextWriter {
    texts: Vec<u8>,
}

impl TextWriter {
    /// Returns the size of the words so far, before compression.
    pub fn bytes(&self) -> usize {
        self.texts.len()
    }

    /// Adds a group's words, and returns a copy of the group in which they are empty.
    pub fn take_from(&mut self, group: &Group) -> Group {
        let mut blanked = group.clone();
        for word in blanked.words_mut().map(std::mem::take) {
            if let Some(bytes) = spelled_bytes(&word) {
                self.texts.push(HEXADECIMAL);
                write_bytes(&mut self.texts, &bytes);
            } else {
                self.texts.extend_from_slice(word.as_bytes());
                self.texts.push(END_OF_TEXT);
            }
        }
        blanked
    }

    /// Returns the content of a message of version 2, given that of the frame with empty words.
    pub fn wrap(self, blanked: &[u8]) -> Vec<u8> {
        let mut content = vec![FIRST_BYTE];
        write_bytes(&mut content, blanked);
        content.extend(compress_to_vec(&self.texts, COMPRESSION_LEVEL));
        content
    }
}

/// Hands the words back to a frame's groups.
pub(super) struct TextReader {
    texts: Vec<u8>,
    position: usize,
    /// Hexadecimal words are twice as long as they are in `texts`, so the words have a limit of their own.
    word_bytes: Quota,
}

impl TextReader {
    /// Stops as soon as the stream has inflated to [`MAX_FRAME_BYTES`].
    pub fn inflate(stream: &[u8]) -> Result<Self, FrameError> {
        let texts =
            decompress_to_vec_with_limit(stream, MAX_FRAME_BYTES).map_err(|error| match error.status {
                TINFLStatus::HasMoreOutput => {
                    FrameError::TooLarge { what: TEXT_BYTES, limit: MAX_FRAME_BYTES as u64 }
                }
                _ => damaged("its texts do not inflate"),
            })?;
        Ok(Self { texts, position: 0, word_bytes: Quota::new(TEXT_BYTES, MAX_FRAME_BYTES as u32) })
    }

    /// Replaces the group's empty words with the next ones.
    pub fn fill_in(&mut self, group: &mut Group) -> Result<(), FrameError> {
        for word in group.words_mut() {
            ensure(word.is_empty(), "a state has two texts")?;
            *word = self.next_word()?;
            self.word_bytes.take(word.len() as u64)?;
        }
        Ok(())
    }

    pub fn is_at_end(&self) -> bool {
        self.position == self.texts.len()
    }

    fn next_word(&mut self) -> Result<String, FrameError> {
        let mut rest = &self.texts[self.position..];
        let word = if let [HEXADECIMAL, after @ ..] = rest {
            rest = after;
            hex::encode(read_bytes(&mut rest)?)
        } else {
            let length = rest.iter().position(|&byte| byte == END_OF_TEXT);
            let length = length.ok_or_else(|| damaged("it has fewer texts than states"))?;
            let text = str::from_utf8(&rest[..length]).map_err(|_| damaged("a text is not UTF-8"))?;
            rest = &rest[length + 1..];
            text.to_owned()
        };
        self.position = self.texts.len() - rest.len();
        Ok(word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_inflates_past_the_limit_is_refused() {
        let stream = |length: usize| compress_to_vec(&vec![b'a'; length], 1);
        assert!(TextReader::inflate(&stream(MAX_FRAME_BYTES - 1)).is_ok());
        let outcome = TextReader::inflate(&stream(MAX_FRAME_BYTES + 1));
        assert!(matches!(outcome, Err(FrameError::TooLarge { what: TEXT_BYTES, .. })));
    }

    #[test]
    fn a_malformed_word_is_an_error() {
        let cases: [&[u8]; 5] =
            [b"", b"no end", &[0xC3, END_OF_TEXT], &[HEXADECIMAL], &[HEXADECIMAL, 3, 0xAB, 0xCD]];
        for texts in cases {
            let mut reader = TextReader::inflate(&compress_to_vec(texts, 1)).unwrap();
            assert!(matches!(reader.next_word(), Err(FrameError::Damaged(_))), "{texts:?}");
        }
    }
}
