//! The receiving ends of gateways' chains, in bounded memory.
//!
//! A *chain* is the state that a stream's earlier frames have built up at both ends, and against which the next
//! frame is coded. It is not part of the store. Without it a frame cannot be read, but nothing is lost: the gateway
//! sends that frame again in a form that stands alone, and begins a new chain.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use weir_cdm::frame::{Chain, Slice};
use weir_cdm::time::{Time, TimeExt};

use crate::features::fleet::ChainKeeper;

/// The most memory that chains take: in all, and of one gateway.
const MAX_BYTES: usize = 256 << 20;
const MAX_BYTES_PER_GATEWAY: usize = 16 << 20;
/// What a chain takes besides its state, with its names and its latest frames.
const ENTRY_BYTES: usize = 600;
/// How many of a chain's latest frames are recognised if they arrive again.
const MAX_RECENT_FRAMES: usize = 8;
/// When memory is short, the chains of a gateway that has sent nothing for this long are dropped.
const STALE_AFTER: Duration = Duration::from_secs(86_400);
/// A gateway whose chain did not fit is told for this long to send frames that stand alone.
const CROWDED_FOR: Duration = Duration::from_secs(3_600);

pub(crate) struct Chains {
    by_gateway: HashMap<String, GatewayChains>,
    bytes: usize,
    max_bytes: usize,
    /// When stale chains were last looked for.
    last_swept: Option<Time>,
    /// Whether a gateway's frames may go to any of several centrals, so that none can follow a chain.
    pub is_subscription_shared: bool,
}

#[derive(Default)]
struct GatewayChains {
    by_stream: BTreeMap<String, StreamChain>,
    bytes: usize,
    last_used: Time,
    /// When a chain of this gateway last did not fit.
    crowded_at: Option<Time>,
}

#[derive(Clone, Default)]
pub(super) struct StreamChain {
    pub chain: Chain,
    /// The latest frames that were stored, oldest first.
    recent: VecDeque<RecentFrame>,
}

#[derive(Clone)]
struct RecentFrame {
    message_id: i64,
    slice: Slice,
    generation: u32,
}

impl StreamChain {
    /// Returns the slice of the frame with this id, if it is one of the latest.
    pub fn recent_slice(&self, message_id: i64) -> Option<Slice> {
        self.recent.iter().find(|frame| frame.message_id == message_id).map(|frame| frame.slice)
    }

    /// Returns whether the latest frame has ended its run.
    pub fn has_ended_run(&self) -> bool {
        self.recent.back().is_some_and(|frame| frame.slice.last)
    }

    pub fn handle_stored(&mut self, message_id: i64, slice: Slice, generation: u32) {
        if self.recent.len() == MAX_RECENT_FRAMES {
            self.recent.pop_front();
        }
        self.recent.push_back(RecentFrame { message_id, slice, generation });
    }

    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.chain.memory_bytes()
    }
}

impl From<Chain> for StreamChain {
    fn from(chain: Chain) -> Self {
        Self { chain, recent: VecDeque::new() }
    }
}

impl Default for Chains {
    fn default() -> Self {
        Self {
            by_gateway: HashMap::new(),
            bytes: 0,
            max_bytes: MAX_BYTES,
            last_swept: None,
            is_subscription_shared: false,
        }
    }
}

impl ChainKeeper for Chains {
    fn keeps_chains(&self, gateway: &str, now: Time) -> bool {
        let crowded_at = self.by_gateway.get(gateway).and_then(|chains| chains.crowded_at);
        !self.is_subscription_shared && crowded_at.is_none_or(|time| now.since(time) >= CROWDED_FOR)
    }

    fn forget_chains(&mut self, gateway: &str) {
        if let Some(chains) = self.by_gateway.get_mut(gateway) {
            chains.by_stream.clear();
            self.bytes -= std::mem::take(&mut chains.bytes);
        }
    }
}

impl Chains {
    pub fn set_max_bytes(&mut self, max_bytes: usize) {
        self.max_bytes = max_bytes;
    }

    /// Stops recognising frames as stored, because a transaction has been rolled back.
    pub(super) fn forget_recent(&mut self) {
        for chains in self.by_gateway.values_mut() {
            chains.by_stream.values_mut().for_each(|stream| stream.recent.clear());
        }
    }

    /// Returns each of a gateway's streams with its chain.
    pub(super) fn of_gateway(&self, gateway: &str) -> impl Iterator<Item = (&String, &StreamChain)> {
        self.by_gateway.get(gateway).into_iter().flat_map(|chains| &chains.by_stream)
    }

    /// Returns the slice and the catalogue's generation of the latest frame of a stream's chain.
    pub(super) fn latest_frame(&self, gateway: &str, stream: &str) -> Option<(Slice, u32)> {
        let latest = self.by_gateway.get(gateway)?.by_stream.get(stream)?.recent.back()?;
        Some((latest.slice, latest.generation))
    }

    /// Removes and returns a stream's chain, which is empty if there is none.
    pub(super) fn take(&mut self, gateway: &str, stream: &str) -> StreamChain {
        let Some(chains) = self.by_gateway.get_mut(gateway) else { return StreamChain::default() };
        let Some(chain) = chains.by_stream.remove(stream) else { return StreamChain::default() };
        chains.bytes -= chain.bytes();
        self.bytes -= chain.bytes();
        chain
    }

    /// Keeps the chain of a stream that has none, if it fits. A chain in use is never dropped for another, as
    /// both would then keep breaking.
    pub(super) fn put(&mut self, gateway: &str, stream: &str, chain: StreamChain, now: Time) {
        if self.is_subscription_shared || chain.chain.is_empty() {
            return;
        }
        let bytes = chain.bytes();
        if self.bytes + bytes > self.max_bytes {
            self.sweep(now);
        }
        let chains = self.by_gateway.entry(gateway.into()).or_default();
        chains.last_used = now;
        if self.bytes + bytes > self.max_bytes || chains.bytes + bytes > MAX_BYTES_PER_GATEWAY {
            chains.crowded_at = Some(now);
            return;
        }
        chains.by_stream.insert(stream.into(), chain);
        chains.bytes += bytes;
        self.bytes += bytes;
    }

    /// Drops the stale chains, unless that was done a short while ago.
    fn sweep(&mut self, now: Time) {
        if self.last_swept.is_none_or(|swept| now.since(swept) >= CROWDED_FOR) {
            self.last_swept = Some(now);
            self.by_gateway.retain(|_, chains| now.since(chains.last_used) < STALE_AFTER);
            self.bytes = self.by_gateway.values().map(|chains| chains.bytes).sum();
        }
    }
}
