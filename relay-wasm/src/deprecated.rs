//! Released names that have since been replaced. Each is re-exported at its old path, so that programs
//! written against it keep compiling.

use crate::limits;

/// The old name of [`limits::MAX_PAYLOAD_BYTES`].
#[deprecated(note = "use `payload::MAX_PAYLOAD_BYTES`")]
pub const MOST_PAYLOAD_BYTES: usize = limits::MAX_PAYLOAD_BYTES;

/// The old name of [`limits::MAX_CBOR_BYTES`].
#[deprecated(note = "use `payload::MAX_CBOR_BYTES`")]
pub const MOST_CBOR_BYTES: usize = limits::MAX_CBOR_BYTES;

/// The old name of [`limits::MAX_DEPTH`].
#[deprecated(note = "use `payload::MAX_DEPTH`")]
pub const MOST_DEPTH: usize = limits::MAX_DEPTH;

/// The old name of [`limits::MAX_VALUES`].
#[deprecated(note = "use `payload::MAX_VALUES`")]
pub const MOST_VALUES: usize = limits::MAX_VALUES;

/// The old name of [`limits::MAX_FIELD_NAME_BYTES`].
#[deprecated(note = "use `payload::MAX_FIELD_NAME_BYTES`")]
pub const MOST_NAME_BYTES: usize = limits::MAX_FIELD_NAME_BYTES;
