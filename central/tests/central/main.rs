//! Central's hub and store, fed with frames that the tests write out. No gateway, socket or clock takes part.
//! `WEIR_TEST_STORE=postgres` runs them on PostgreSQL.

mod compaction;
mod deletion;
mod ingest;
mod isolation;
mod jitter;
mod random_frames;
mod retention;
mod subtotals;
mod views;

use weir_cdm::time::{SECOND, Time};
use weir_central::api::StreamStatus;
use weir_central::features::fleet;
use weir_central::hub::Hub;

/// The time throughout these tests.
const NOW: Time = 1_780_000_000 * SECOND;

fn new_hub() -> Hub {
    let (store, _) = weir_testkit::central::new_store();
    Hub::new(store, 0, NOW).unwrap()
}

/// Returns what `weir status` shows of the first gateway's first stream.
fn stream_status(hub: &Hub) -> StreamStatus {
    fleet::status(hub.store(), NOW).unwrap().gateways.remove(0).streams.remove(0)
}
