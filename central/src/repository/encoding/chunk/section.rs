//! A section of a chunk: numbered columns of integers, and some text, under a checksum.
//!
//! A section is a length, that many bytes of content, and the content's CRC-32. The content begins with a
//! mask of the columns that have values. Each of those follows as one number for its length and its [`Form`],
//! and then its [`packing`]. The length is given as 0 if it is that of the column before. Then comes the
//! length of the text and, if there is any, the text as counted bytes. They are compressed with Zstandard if
//! they are fewer than that length. Anything after them is padding.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

use super::super::leb128::{DAMAGED, Decoder, Encoder};
use super::packing::{self, Form};

const MAX_COLUMNS: usize = 24;
/// The most values and bytes of text that one byte of content may stand for. It bounds a reader's memory. The
/// writer pads content that would be denser.
const MAX_EXPANSION: usize = 256;
/// Shorter text is not worth the time that Zstandard takes to start.
const MIN_COMPRESSED_TEXT_BYTES: usize = 64;

/// A column's number in its section, below [`MAX_COLUMNS`]. The numbers are part of the stored format.
#[derive(Clone, Copy)]
pub struct Column(pub usize);

/// Gathers the values of one section after another, and reuses its memory.
#[derive(Default)]
pub struct Writer {
    columns: [Vec<i128>; MAX_COLUMNS],
    pub text: Encoder,
    content: Encoder,
}

impl Writer {
    pub fn push(&mut self, column: Column, value: impl Into<i128>) {
        self.columns[column.0].push(value.into());
    }

    /// Appends the section to a chunk, and begins the next one.
    pub fn finish(&mut self, chunk: &mut Encoder) -> Result<()> {
        let Self { columns, text: Encoder(text), content } = self;
        content.0.clear();
        content
            .natural(columns.iter().rev().fold(0, |mask, column| mask << 1 | u32::from(!column.is_empty())));
        let mut expanded = text.len();
        let mut previous_length = 0;
        for column in columns.iter_mut().filter(|column| !column.is_empty()) {
            expanded += column.len();
            let form = Form::of(column);
            let stated_length = if column.len() == previous_length { 0 } else { column.len() };
            content.count(stated_length * Form::ALL.len() + form as usize);
            packing::pack(form, column, content);
            previous_length = column.len();
            column.clear();
        }
        content.count(text.len());
        if !text.is_empty() {
            content.counted_bytes(&compress(text)?);
            text.clear();
        }
        content.0.resize(content.0.len().max(expanded.div_ceil(MAX_EXPANSION)), 0);
        chunk.counted_bytes(&content.0);
        chunk.0.extend(crc32fast::hash(&content.0).to_le_bytes());
        Ok(())
    }
}

/// Returns the text compressed if that is shorter, and otherwise as it is.
fn compress(text: &[u8]) -> Result<Cow<'_, [u8]>> {
    if text.len() < MIN_COMPRESSED_TEXT_BYTES {
        return Ok(text.into());
    }
    let compressed = zstd::bulk::compress(text, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    Ok(if compressed.len() < text.len() { compressed.into() } else { text.into() })
}

/// A section that has been checked and unpacked.
pub struct Section {
    columns: [Vec<i128>; MAX_COLUMNS],
    text: Vec<u8>,
}

impl Section {
    /// Reads the next section of a chunk.
    pub fn read(chunk: &mut Decoder<'_>) -> Result<Self> {
        let mut content = Decoder(chunk.counted_bytes()?);
        ensure!(chunk.bytes(size_of::<u32>())? == crc32fast::hash(content.0).to_le_bytes(), DAMAGED);
        let mut allowance = content.0.len().saturating_mul(MAX_EXPANSION);

        let mask: u32 = content.natural()?;
        let mut columns = <[Vec<i128>; MAX_COLUMNS]>::default();
        let mut length = 0;
        for (_, column) in columns.iter_mut().enumerate().filter(|(number, _)| mask >> number & 1 == 1) {
            let description: usize = content.natural()?;
            let stated_length = description / Form::ALL.len();
            if stated_length > 0 {
                length = stated_length;
            }
            allowance = allowance.checked_sub(length).context(DAMAGED)?;
            *column = packing::unpack(Form::ALL[description % Form::ALL.len()], length, &mut content)?;
        }

        let length: usize = content.natural()?;
        ensure!(length <= allowance, DAMAGED);
        let stored = if length == 0 { &[] } else { content.counted_bytes()? };
        let text = if stored.len() < length {
            zstd::bulk::decompress(stored, length).context(DAMAGED)?
        } else {
            stored.to_vec()
        };
        Ok(Self { columns, text })
    }

    pub fn column(&self, column: Column) -> &[i128] {
        &self.columns[column.0]
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { columns: self.columns.each_ref().map(Vec::as_slice), text: Decoder(&self.text) }
    }
}

/// The values of a section that are yet to be read.
pub struct Reader<'a> {
    columns: [&'a [i128]; MAX_COLUMNS],
    pub text: Decoder<'a>,
}

impl<'a> Reader<'a> {
    /// Takes the next value of a column.
    pub fn next(&mut self, column: Column) -> Result<i128> {
        self.columns[column.0].split_off_first().copied().context(DAMAGED)
    }

    /// Takes the next values of a column. The count may be any number that was read from the section.
    pub fn take(&mut self, column: Column, count: i128) -> Result<&'a [i128]> {
        let count = usize::try_from(count).ok();
        count.and_then(|count| self.columns[column.0].split_off(..count)).context(DAMAGED)
    }
}
