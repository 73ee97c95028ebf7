//! Prepares a file for the readers of CSV and of captures (recorded MQTT messages). It converts a declared
//! encoding to UTF-8, makes every line end in `\n`, limits the length of a line, and lets the start be
//! inspected before it is read.

use std::borrow::Cow;
use std::io::{self, Chain, Cursor, Read};

use encoding_rs::{Encoding, WINDOWS_1252};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use weir_cdm::settings::unmarked_utf16;

use super::FileError;

/// How much of the file [`TextSource::head`] can show.
const HEAD_BYTES: u64 = 1 << 20;
/// This leaves room for the longest payload in hexadecimal. Without a limit, a quote that never closes
/// would take in the whole file.
const MAX_LINE_BYTES: usize = 8 << 20;

/// A reader with the bytes that were already taken from it put back in front.
type Rewound<R> = Chain<Cursor<Vec<u8>>, R>;

pub struct TextSource<R> {
    text: Rewound<LineEnds<DecodeReaderBytes<Rewound<R>, Vec<u8>>>>,
    /// The bytes read since [`TextSource::begin_line`].
    line_bytes: usize,
    ended: bool,
}

impl<R: Read> TextSource<R> {
    /// Opens a file whose encoding is named by `label` or shown by its first bytes. With neither, the bytes
    /// pass through unchanged, for [`decode`]. Fails if the file is empty or an archive.
    pub fn open(mut reader: R, label: Option<&str>) -> Result<Self, FileError> {
        let start = read_up_to(&mut reader, 4)?;
        match start[..] {
            [b'P', b'K', 3, 4] | [0xd0, 0xcf, 0x11, 0xe0] => {
                return Err(FileError::whole("this is a workbook or a zip archive; save the sheet as CSV"));
            }
            [0x1f, 0x8b, ..] => {
                return Err(FileError::whole("this file is compressed with gzip; unpack it first"));
            }
            // Anything else is taken for text.
            _ => {}
        }
        let named = label.map(|label| {
            Encoding::for_label(label.as_bytes()).ok_or_else(|| {
                FileError::whole(format!(
                    "csv.encoding is \"{label}\"; use a label such as \"windows-1251\" or \"shift_jis\""
                ))
            })
        });
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(named.transpose()?.or(unmarked_utf16(&start)))
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(Cursor::new(start).chain(reader));
        let mut lines = LineEnds { inner: decoded, last: b'\n' };
        let head = read_up_to(&mut lines, HEAD_BYTES)?;
        if head.trim_ascii().is_empty() {
            return Err(FileError::whole("the file is empty"));
        }
        Ok(Self { text: Cursor::new(head).chain(lines), line_bytes: 0, ended: false })
    }

    /// Returns the whole lines in the file's first megabyte.
    pub fn head(&self) -> &[u8] {
        let head = self.text.get_ref().0.get_ref();
        &head[..head.iter().rposition(|&byte| byte == b'\n').map_or(head.len(), |end| end + 1)]
    }

    /// Returns whether [`TextSource::head`] is the whole file.
    pub fn is_head_whole(&self) -> bool {
        (self.text.get_ref().0.get_ref().len() as u64) < HEAD_BYTES
    }

    /// Restarts the count of bytes toward the limit on a line's length.
    pub fn begin_line(&mut self) {
        self.line_bytes = 0;
    }

    /// Returns whether a read has reached the end of the file. Reading a whole line never does, since even
    /// the last one ends in `\n`.
    pub fn has_ended(&self) -> bool {
        self.ended
    }
}

impl<R: Read> Read for TextSource<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line_bytes > MAX_LINE_BYTES {
            return Err(io::Error::other(format!(
                "a line or a quoted cell runs on for more than {MAX_LINE_BYTES} bytes"
            )));
        }
        let length = self.text.read(buffer)?;
        self.line_bytes += length;
        self.ended = length == 0;
        Ok(length)
    }
}

fn read_up_to(reader: &mut impl Read, limit: u64) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    reader.take(limit).read_to_end(&mut bytes).map_err(FileError::whole)?;
    Ok(bytes)
}

/// Decodes bytes as UTF-8 if they are valid, and otherwise as Windows-1252, in which case the text is owned.
/// Callers decide this for each line or cell, since a file may be ASCII for long before it shows which.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

/// Turns `\r\n` and `\r` into `\n`, and ends the last line, so that lines can be counted.
struct LineEnds<R> {
    inner: R,
    /// The last byte that `inner` gave.
    last: u8,
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut kept = 0;
        while kept == 0 && !buffer.is_empty() {
            let length = self.inner.read(buffer)?;
            if length == 0 {
                buffer[0] = b'\n';
                let was_line_ended = matches!(self.last, b'\n' | b'\r');
                self.last = b'\n';
                return Ok(if was_line_ended { 0 } else { 1 });
            }
            for index in 0..length {
                let byte = buffer[index];
                let completes_crlf = self.last == b'\r' && byte == b'\n';
                self.last = byte;
                if !completes_crlf {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
        }
        Ok(kept)
    }
}
