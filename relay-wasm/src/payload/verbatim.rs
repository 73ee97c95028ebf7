//! The format `verbatim`, which makes each message one row whose only field is its whole payload.

use weir_cdm::frame::MAX_PAYLOAD_TEXT_BYTES;
use weir_cdm::policy::{PAYLOAD_HEX_MEASURE, PAYLOAD_MEASURE};

use super::clock::RowTime;
use super::sink::Sink;
use crate::Rejection;

/// Writes the payload as text if that loses nothing, and otherwise as hexadecimal digits. SQL clients cannot take
/// a NUL in text.
pub fn read(payload: &[u8], sink: &mut Sink<'_>) -> Result<(), Rejection> {
    let text = str::from_utf8(payload).ok().filter(|text| !text.contains('\0'));
    let length = text.map_or(2 * payload.len(), str::len);
    if length > MAX_PAYLOAD_TEXT_BYTES {
        return Err(Rejection(format!(
            "the payload takes {length} bytes as text, and a verbatim stream carries at most {MAX_PAYLOAD_TEXT_BYTES}"
        )));
    }
    sink.begin(RowTime::Missing);
    match text {
        Some(text) => sink.untouched_field(PAYLOAD_MEASURE, text)?,
        None => sink.untouched_field(PAYLOAD_HEX_MEASURE, &hex::encode(payload))?,
    }
    sink.end()
}
