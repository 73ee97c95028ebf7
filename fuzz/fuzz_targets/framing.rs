//! The journal's records and MQTT's packets, each cut out of a run of bytes.
//!
//! An input is MQTT's packet limit, the size of each read, and the bytes.

#![no_main]

#[allow(dead_code, reason = "the splitter needs it")]
#[path = "../../mqtt/src/alias.rs"]
mod alias;
#[allow(dead_code, reason = "only the format is wanted")]
#[path = "../../broker-host/src/journal/record.rs"]
mod record;
#[allow(dead_code, unfulfilled_lint_expectations, reason = "the splitter's file needs it")]
#[path = "../../mqtt/src/tcp.rs"]
mod tcp;
#[allow(dead_code, reason = "only the splitter is wanted")]
#[path = "../../mqtt/src/wire.rs"]
mod wire;

use libfuzzer_sys::fuzz_target;
use record::{HEADER, Parsed, Record};
use weir_fuzz::{NOW, sow};
use wire::{Inbound, Splitter};

/// What `wire` needs of its crate.
mod tls {
    pub trait Socket: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin {}
}

#[derive(Default)]
struct Publication {
    topic: String,
    retain: bool,
    oversize: Option<usize>,
}

const RUN: u32 = 7;

fuzz_target!(init: sow("framing", seeds()), |input: &[u8]| {
    let Some((&[limit, read], bytes)) = input.split_first_chunk() else { return };
    records(bytes.to_vec());
    let whole = packets(bytes, limit.into(), usize::MAX);
    assert_eq!(packets(bytes, limit.into(), usize::from(read) + 1), whole);
});

fn records(mut bytes: Vec<u8>) {
    let mut rest = &mut bytes[..];
    while let Some(length) = rest.get(4..8) {
        let stated = HEADER + u32::from_le_bytes(length.try_into().unwrap()) as usize;
        // Damage is tried as it is, and then with a checksum that hides it.
        record::parse(rest, RUN, 0..u64::MAX);
        if let Some(covered) = rest.get(4..stated) {
            let mut hasher = crc32fast::Hasher::new_with_initial(RUN);
            hasher.update(covered);
            rest[..4].copy_from_slice(&hasher.finalize().to_le_bytes());
        }
        match record::parse(rest, RUN, 0..u64::MAX) {
            Parsed::Record { record, index, size } => {
                assert_eq!(size, stated);
                let mut again = Vec::new();
                record.encode(RUN, index, &mut again);
                let expected = Parsed::Record { record, index, size: again.len() };
                assert_eq!(record::parse(&again, RUN, index..index + 1), expected);
            }
            Parsed::Short(needed) => return assert!(needed > rest.len()),
            Parsed::Invalid => return,
        }
        rest = &mut rest[stated..];
    }
}

/// All that the splitter gives, up to any error.
fn packets(bytes: &[u8], limit: usize, read: usize) -> Vec<String> {
    let (mut splitter, mut seen) = (Splitter::default(), Vec::new());
    splitter.max_packet = limit;
    for chunk in bytes.chunks(read) {
        splitter.received.extend_from_slice(chunk);
        while let Some(outcome) = splitter.next().transpose() {
            seen.push(match outcome {
                Ok(Inbound::Packet(packet)) => {
                    assert!(packet.len() <= limit);
                    format!("{packet:?} {:?}", wire::publish_head(&packet).map(|head| head.receipt))
                }
                Ok(Inbound::Oversize(Publication { topic, retain, oversize }, receipt)) => {
                    assert!(oversize.is_some_and(|size| size > limit && topic.chars().count() < size));
                    format!("{topic} {retain} {oversize:?} {receipt:?}")
                }
                Err(error) => return [seen, vec![error.to_string()]].concat(),
            });
        }
    }
    seen
}

fn seeds() -> [Vec<u8>; 2] {
    let mut journal = vec![50, 3];
    let records = [
        Record::Message { topic: "a/é", payload: b"21.5", arrival: NOW, retain: true },
        Record::Oversize { topic: "a", size: 1 << 30, arrival: NOW },
        Record::Cut { watermark: NOW, periodic: true },
    ];
    records.iter().zip(0..).for_each(|(record, index)| record.encode(RUN, index, &mut journal));
    let (small, large, ping) = (b"\x30\x04\0\x01t1", b"\x32\x85\x01\0\x01t\0\x07", b"\xc0\0");
    [journal, [&[50, 3][..], small, large, &[0; 128], ping].concat()]
}
