//! Tests that released names which have been replaced still compile at their old paths, with their values.

#![expect(deprecated, reason = "the old names are what is tested")]

use weir_relay::payload::{MOST_CBOR_BYTES, MOST_DEPTH, MOST_NAME_BYTES, MOST_PAYLOAD_BYTES, MOST_VALUES};

#[test]
fn the_payload_limits_keep_their_old_names() {
    assert_eq!(
        [MOST_PAYLOAD_BYTES, MOST_CBOR_BYTES, MOST_DEPTH, MOST_VALUES, MOST_NAME_BYTES],
        [2 << 20, 256 << 10, 32, 100_000, 255]
    );
}
