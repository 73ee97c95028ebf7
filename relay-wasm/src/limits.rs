//! The limits on what the built-in decoder reads from one message. They are public as part of `payload`.

/// A longer payload is rejected. With the limits below, this bounds the module's memory.
pub const MAX_PAYLOAD_BYTES: usize = 2 << 20;
/// A longer CBOR payload is rejected. CBOR is unpacked before it is read, which can take 35 times its size.
pub const MAX_CBOR_BYTES: usize = 256 << 10;
/// A payload whose objects and arrays nest deeper than this is rejected.
pub const MAX_DEPTH: usize = 32;
/// A message with more values than this, objects and arrays included, is rejected.
pub const MAX_VALUES: usize = 100_000;
/// A field with a longer name is refused, and the rest of its message is kept.
pub const MAX_FIELD_NAME_BYTES: usize = 255;
