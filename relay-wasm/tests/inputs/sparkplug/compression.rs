//! Tests compressed payloads.

use miniz_oxide::deflate::{compress_to_vec, compress_to_vec_zlib};
use weir_relay::payload::MAX_PAYLOAD_BYTES;

use super::*;

/// Returns a gzip member whose header has the given flags and optional fields.
fn gzip(data: &[u8], flags: u8, optional: &[u8]) -> Vec<u8> {
    let header = [0x1f, 0x8b, 8, flags, 0, 0, 0, 0, 0, 255];
    let trailer = [crc32fast::hash(data), data.len() as u32].map(u32::to_le_bytes).concat();
    [&header[..], optional, &compress_to_vec(data, 1), &trailer].concat()
}

/// Encodes the payload that holds a compressed one.
pub fn wrapped(algorithm: Option<&str>, body: &[u8]) -> Vec<u8> {
    let named =
        algorithm.map(|name| metric(&[bytes(NAME, "algorithm"), number(TYPE, 12), bytes(TEXT, name)]));
    [named.unwrap_or_default(), bytes(4, "SPBV1.0_COMPRESSED"), bytes(5, body)].concat()
}

/// Returns the data in each encoding.
pub fn bodies(data: &[u8]) -> [Vec<u8>; 3] {
    [compress_to_vec_zlib(data, 1), compress_to_vec(data, 1), gzip(data, 0, &[])]
}

fn rejection(payload: Vec<u8>) -> String {
    send(&mut decoder("#", ""), "spBv1.0/g/NDATA/n", payload, NOW).0.unwrap_err().0
}

#[test]
fn each_encoding_is_read_with_or_without_its_name() {
    let inner = metric(&[bytes(NAME, "t"), double(80.5)]);
    for (body, name) in bodies(&inner).iter().zip(["DEFLATE", "deflate", "GZIP"]) {
        assert_eq!(values(wrapped(Some(name), body)), "t=80.5");
        assert_eq!(values(wrapped(None, body)), "t=80.5");
    }
    let with_every_field = gzip(&inner, 2 | 4 | 8 | 16, b"\x02\0\0\0name\0comment\0\xaa\xbb");
    assert_eq!(values(wrapped(None, &with_every_field)), "t=80.5");
}

#[test]
fn the_outer_payload_may_hold_the_time_and_the_number() {
    let packed = |second, seq, inner: Vec<u8>| numbered(second, seq, wrapped(None, &bodies(&inner)[0]));
    let mut stream = Stream::new("#", "");
    let out = stream.deliver("NBIRTH/n", &packed(5, 0, birth("t", 1, 3)), false);
    assert_eq!(rows(&out), ["08:00:05Z [group=g node=n] t=0"]);
    assert_eq!(stream.read("NDATA/n", packed(6, 1, data(1, 5))), "t=5");
    assert_eq!(stream.read("NDATA/n", packed(7, 3, data(1, 6))), "");
}

#[test]
fn damaged_nested_and_unknown_compression_is_rejected() {
    let inner = metric(&[bytes(NAME, "t"), double(80.5)]);
    let [zlib, _, mut gzip] = bodies(&inner);
    for body in bodies(&inner) {
        for end in 0..body.len() {
            assert!(rejection(wrapped(None, &body[..end])).contains("cut off"), "{end}");
        }
    }
    let checksum = gzip.len() - 8;
    gzip[checksum] ^= 1;
    assert!(rejection(wrapped(None, &gzip)).contains("invalid"));
    assert!(rejection(wrapped(Some("LZ4"), &zlib)).contains("LZ4"));
    assert!(rejection(wrapped(None, &bodies(&wrapped(None, &zlib))[0])).contains("twice"));
}

#[test]
fn the_limit_on_the_inflated_size_holds_exactly() {
    let of_size = |size: usize| {
        let reading = metric(&[bytes(NAME, "t"), double(1.0)]);
        // The padding is an unused body, whose tag and length take four bytes.
        let payload = [bytes(5, vec![0; size - reading.len() - 4]), reading].concat();
        assert_eq!(payload.len(), size);
        bodies(&payload)
    };
    for body in of_size(MAX_PAYLOAD_BYTES) {
        assert_eq!(values(wrapped(None, &body)), "t=1");
    }
    for body in of_size(MAX_PAYLOAD_BYTES + 1) {
        assert!(rejection(wrapped(None, &body)).contains("inflates to more than 2097152 bytes"));
    }
}

#[test]
fn inflating_stops_at_the_limit() {
    // The end of this body is missing, which an inflater that went on would report instead.
    let body = compress_to_vec_zlib(&vec![0; 2 * MAX_PAYLOAD_BYTES], 1);
    assert!(rejection(wrapped(None, &body[..body.len() * 3 / 4])).contains("inflates to more than"));
}
