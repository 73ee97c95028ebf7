//! Datagrams to both ends of a session: raw, damaged, and encrypted so that their content reaches its parser.
//!
//! `fuzzed.rs` describes an input. The crate's own tests run the same code.

#![no_main]

#[path = "../../datagram/tests/link/fuzzed.rs"]
mod fuzzed;
#[path = "../../datagram/tests/link/peer.rs"]
mod peer;

use libfuzzer_sys::fuzz_target;
use weir_fuzz::sow;

fuzz_target!(init: sow("datagrams", fuzzed::seeds()), |input: &[u8]| fuzzed::run(input));
