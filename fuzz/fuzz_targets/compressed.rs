//! Compressed Sparkplug through the relay. A payload's first byte says how the rest is packed, so that changes reach
//! both the inflater and the code behind its checksums.

#![no_main]

use std::borrow::Cow;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use miniz_oxide::deflate::{compress_to_vec, compress_to_vec_zlib};
use weir_cdm::policy::PayloadFormat;
use weir_fuzz::samples::{self, Sample};
use weir_fuzz::script::Scripts;
use weir_fuzz::sow;

/// The first bytes that ask for compression. After any other, the rest is taken to be compressed already.
const DEFLATE: u8 = 0;
const ZLIB: u8 = 1;
const GZIP: u8 = 2;
const UNCHANGED: u8 = 3;
const LEVEL: u8 = 1;

static SCRIPTS: LazyLock<Scripts> = LazyLock::new(|| {
    let sparkplug =
        samples::payloads().into_iter().filter(|sample| sample.format() == PayloadFormat::Sparkplug);
    Scripts::new(sparkplug.flat_map(|sample| variants(&sample)).collect())
});

fuzz_target!(init: sow("compressed", SCRIPTS.seeds()), |input: &[u8]| {
    SCRIPTS.play_with(input, envelope);
});

/// Returns the sample in each compression, both to be compressed and compressed already.
fn variants(sample: &Sample) -> Vec<Sample> {
    let variant = |change: &dyn Fn(&[u8]) -> Vec<u8>| Sample {
        policy: sample.policy.clone(),
        messages: sample.messages.iter().map(|(topic, payload)| (topic.clone(), change(payload))).collect(),
    };
    let mut variants = Vec::new();
    for method in [DEFLATE, ZLIB, GZIP] {
        variants.push(variant(&|payload| [&[method][..], payload].concat()));
        variants.push(variant(&|payload| [vec![UNCHANGED], compress(method, payload)].concat()));
    }
    variants
}

fn compress(method: u8, data: &[u8]) -> Vec<u8> {
    match method {
        DEFLATE => compress_to_vec(data, LEVEL),
        ZLIB => compress_to_vec_zlib(data, LEVEL),
        GZIP => {
            let mut member = vec![0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
            member.extend(compress_to_vec(data, LEVEL));
            member.extend(crc32fast::hash(data).to_le_bytes());
            member.extend((data.len() as u32).to_le_bytes());
            member
        }
        _ => data.to_vec(),
    }
}

/// Returns a Sparkplug payload with the `uuid` (field 4) that marks compression, and a `body` (field 5).
fn envelope(payload: &[u8]) -> Cow<'_, [u8]> {
    let Some((&method, data)) = payload.split_first() else { return payload.into() };
    let body = compress(method, data);
    let mut outer = b"\x22\x12SPBV1.0_COMPRESSED\x2a".to_vec();
    let mut length = body.len();
    while length >= 0x80 {
        outer.push(length as u8 | 0x80);
        length >>= 7;
    }
    outer.push(length as u8);
    outer.extend(body);
    outer.into()
}
