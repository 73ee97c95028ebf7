//! Unpacks compressed Sparkplug payloads. By the convention of Eclipse Tahu, such a payload has a special `uuid`,
//! the real payload compressed in its `body`, and perhaps a metric that names the algorithm.

use miniz_oxide::inflate::{self, DecompressError, TINFLStatus};

use super::wire::{self, Metric, MetricValue, Payload};
use crate::Rejection;
use crate::payload::MAX_PAYLOAD_BYTES;

const COMPRESSED_UUID: &[u8] = b"SPBV1.0_COMPRESSED";

/// Decodes a payload, or the one inside it if it is compressed.
pub fn decode(bytes: &[u8]) -> Result<Payload, Rejection> {
    if bytes.len() > MAX_PAYLOAD_BYTES {
        return Err(Rejection(format!("the payload is longer than {MAX_PAYLOAD_BYTES} bytes")));
    }
    let outer: Payload = wire::decode(bytes)?;
    if outer.uuid != COMPRESSED_UUID {
        return Ok(outer);
    }
    check_algorithm(&outer)?;
    let mut inner: Payload = wire::decode(&decompress(&outer.body)?)?;
    if inner.uuid == COMPRESSED_UUID {
        return Err(Rejection("the Sparkplug payload is compressed twice; compress it only once".into()));
    }
    inner.timestamp = inner.timestamp.or(outer.timestamp);
    inner.seq = inner.seq.or(outer.seq);
    Ok(inner)
}

fn check_algorithm(payload: &Payload) -> Result<(), Rejection> {
    match payload.find("algorithm") {
        Some(Metric { content: Some(MetricValue::Text(name)), .. })
            if !name.eq_ignore_ascii_case("DEFLATE") && !name.eq_ignore_ascii_case("GZIP") =>
        {
            Err(Rejection(format!(
                "the Sparkplug payload is compressed with {name:.40}; use DEFLATE or GZIP"
            )))
        }
        _ => Ok(()),
    }
}

/// Inflates gzip, zlib or raw DEFLATE data. Its first bytes tell which it is, since encoders call the last two by
/// the same name, and need not give a name at all. Inflating stops as soon as it reaches the limit.
fn decompress(body: &[u8]) -> Result<Vec<u8>, Rejection> {
    match *body {
        [0x1f, 0x8b, ..] => {
            let member = GzipMember::parse(body).ok_or_else(damaged)?;
            let data =
                inflate::decompress_to_vec_with_limit(member.deflated, MAX_PAYLOAD_BYTES).map_err(failure)?;
            if crc32fast::hash(&data) == member.checksum { Ok(data) } else { Err(damaged()) }
        }
        // A zlib header names method 8, and is a multiple of 31 (RFC 1950).
        [method, flags, ..]
            if method & 0x0f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31) =>
        {
            inflate::decompress_to_vec_zlib_with_limit(body, MAX_PAYLOAD_BYTES).map_err(failure)
        }
        _ => inflate::decompress_to_vec_with_limit(body, MAX_PAYLOAD_BYTES).map_err(failure),
    }
}

/// The parts of a gzip member (RFC 1952) that matter here.
struct GzipMember<'a> {
    deflated: &'a [u8],
    /// The CRC-32 of the inflated data.
    checksum: u32,
}

impl<'a> GzipMember<'a> {
    // The flags that announce the header's optional fields.
    const HEADER_CRC: u8 = 2;
    const EXTRA: u8 = 4;
    const NAME: u8 = 8;
    const COMMENT: u8 = 16;

    /// Returns `None` if the header or the trailer is cut off.
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, mut rest) = bytes.split_first_chunk::<10>()?;
        let has = |flag: u8| header[3] & flag != 0;
        if has(Self::EXTRA) {
            let (length, extra) = rest.split_first_chunk()?;
            rest = extra.get(usize::from(u16::from_le_bytes(*length))..)?;
        }
        for text in [Self::NAME, Self::COMMENT] {
            if has(text) {
                rest = &rest[rest.iter().position(|&byte| byte == 0)? + 1..];
            }
        }
        if has(Self::HEADER_CRC) {
            rest = rest.get(2..)?;
        }
        let (deflated, trailer) = rest.split_last_chunk::<8>()?;
        Some(Self { deflated, checksum: u32::from_le_bytes(*trailer.first_chunk()?) })
    }
}

fn failure(error: DecompressError) -> Rejection {
    if error.status == TINFLStatus::HasMoreOutput {
        Rejection(format!(
            "the compressed Sparkplug payload inflates to more than {MAX_PAYLOAD_BYTES} bytes; send it in parts"
        ))
    } else {
        damaged()
    }
}

fn damaged() -> Rejection {
    Rejection("invalid Sparkplug B: the compressed body is cut off, or is neither DEFLATE nor GZIP".into())
}
