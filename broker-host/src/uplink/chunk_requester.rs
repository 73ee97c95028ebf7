//! Asks central for the next chunk of a module that is being downloaded, and asks again if none comes.

use weir_cdm::control::{Digest, Status};

use super::Elapsed;
use super::backoff::retry_timeout;

/// The first timeout is doubled this often. A chunk takes a while on a slow link, and asking twice would
/// pay for it twice.
const INITIAL_DOUBLINGS: u32 = 4;

#[derive(Default)]
pub(super) struct ChunkRequester {
    last: Option<ChunkRequest>,
}

struct ChunkRequest {
    digest: Digest,
    offset: u64,
    doublings: u32,
    retry_at: Elapsed,
}

impl ChunkRequester {
    /// Returns the request to send now, if any. `wanted` is the module and the offset that the download needs.
    pub fn poll(&mut self, wanted: Option<(Digest, u64)>, now: Elapsed) -> Option<Status> {
        let (digest, offset) = wanted?;
        let doublings = match &self.last {
            Some(last) if last.digest == digest && last.offset == offset => {
                if now < last.retry_at {
                    return None;
                }
                last.doublings + 1
            }
            _ => INITIAL_DOUBLINGS,
        };
        self.last =
            Some(ChunkRequest { digest, offset, doublings, retry_at: now + retry_timeout(doublings) });
        Some(Status::Want { digest, offset })
    }

    /// Returns when the last request times out.
    pub fn deadline(&self) -> Option<Elapsed> {
        self.last.as_ref().map(|last| last.retry_at)
    }
}
