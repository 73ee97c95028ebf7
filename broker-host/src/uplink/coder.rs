//! Codes the spool's frames again as they are sent: against a chain, or in version 1 for an old central.
//!
//! The spool keeps frames that stand alone. A *chain* is the state that both ends build up from a stream's
//! earlier frames, and against which the next one takes fewer bytes. A frame that is lost breaks its chain, so it
//! goes again as the spool has it, and a new chain begins. A *catalogue* gives meaning to the ids in frames, and
//! has another *generation* number whenever it is begun anew.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use weir_cdm::frame::{self, Ack, Catalogue, Chain, Envelope, FrameError, TimedFrame};

use super::Elapsed;
use super::backoff::RateLimiter;
use crate::spool::Spool;

/// Tells a stream's chains apart. It rises with each new one.
pub(super) type ChainNumber = u64;

/// The frame version that has chains.
const CHAINED_VERSION: u32 = 2;

pub(super) struct Coder {
    /// The highest frame version that central reads.
    pub central_version: u32,
    /// The highest frame version that the config file allows.
    pub configured_version: u32,
    /// Whether central keeps chains. If not, every chained frame is a chain's first, which stands alone.
    pub keeps_chains: bool,
    streams: BTreeMap<String, StreamCoder>,
}

#[derive(Default)]
struct StreamCoder {
    chain: Chain,
    chain_number: ChainNumber,
    /// While central keeps finding the chain broken, there are longer and longer times without one.
    breaks: RateLimiter,
    /// The generation of the last frame that was decoded, and its catalogue.
    catalogue: Option<(u32, Catalogue)>,
}

impl Coder {
    /// Goes on with the chains that [`Coder::saved_chains`] has returned. One that is unreadable begins anew.
    pub fn resume<'a>(chains: impl Iterator<Item = (&'a String, &'a [u8])>) -> Self {
        let streams = chains.filter_map(|(stream, bytes)| {
            Some((stream.clone(), StreamCoder { chain: Chain::from_bytes(bytes)?, ..StreamCoder::default() }))
        });
        Self { central_version: 1, configured_version: 1, keeps_chains: false, streams: streams.collect() }
    }

    /// Returns each stream's chain as bytes.
    pub fn saved_chains(&self) -> impl Iterator<Item = (&String, Vec<u8>)> {
        self.streams.iter().map(|(stream, coder)| (stream, coder.chain.to_bytes()))
    }

    /// Returns whether a message from the spool may be passed to [`Coder::chain`].
    pub fn can_chain(&self, message: &[u8]) -> bool {
        self.version() >= CHAINED_VERSION && frame::is_chainable(message)
    }

    /// Returns a frame as the next of its stream's chain, and the number of that chain.
    pub fn chain(
        &mut self,
        spool: &Spool,
        stream: &str,
        message: &[u8],
        ack: Ack,
        now: Elapsed,
    ) -> Result<(Vec<u8>, ChainNumber)> {
        let coder = self.streams.entry(stream.into()).or_default();
        if !self.keeps_chains || !coder.breaks.allows(now) {
            coder.begin_chain();
        }
        let (timed, catalogue) = decode(&mut coder.catalogue, spool, stream, message)?;
        Ok((coder.chain.encode(&timed, catalogue, ack), coder.chain_number))
    }

    /// Returns a message that stands alone in a version that central reads, or `None` if there is no such form.
    pub fn standing_alone(&mut self, spool: &Spool, stream: &str, message: Vec<u8>) -> Option<Vec<u8>> {
        let version_of = |message: &[u8]| frame::version(message).unwrap_or(1);
        if version_of(&message) <= self.version() {
            return Some(message);
        }
        // Version 1 would spell out payloads at many times their size.
        if !frame::has_payloads(&message) {
            let coder = self.streams.entry(stream.into()).or_default();
            match decode(&mut coder.catalogue, spool, stream, &message) {
                Ok((timed, catalogue)) => {
                    let recoded = timed.frame.encode(catalogue, frame::encoding(&message));
                    if version_of(&recoded) == 1 && recoded.len() <= frame::MAX_FRAME_BYTES {
                        return Some(recoded);
                    }
                }
                Err(error) => tracing::error!("cannot put a frame of {stream} into version 1: {error:#}"),
            }
        }
        (version_of(&message) <= self.central_version).then_some(message)
    }

    /// Begins a new chain for a stream, if the one with this number is still in use.
    pub fn end_chain(&mut self, stream: &str, number: ChainNumber) {
        if let Some(coder) = self.streams.get_mut(stream).filter(|coder| coder.chain_number == number) {
            coder.begin_chain();
        }
    }

    /// Begins a new chain for a stream.
    pub fn end_any_chain(&mut self, stream: &str) {
        if let Some(coder) = self.streams.get_mut(stream) {
            coder.begin_chain();
        }
    }

    /// As [`Coder::end_chain`], for a chain that central has found broken.
    pub fn handle_broken(&mut self, stream: &str, number: ChainNumber, now: Elapsed) {
        if let Some(coder) = self.streams.get_mut(stream).filter(|coder| coder.chain_number == number) {
            coder.breaks.record(now, 0);
            coder.begin_chain();
        }
    }

    /// Begins a new chain for every stream, as for a central that has restarted.
    pub fn end_all_chains(&mut self) {
        self.streams.values_mut().for_each(StreamCoder::begin_chain);
    }

    fn version(&self) -> u32 {
        self.central_version.min(self.configured_version)
    }
}

impl StreamCoder {
    fn begin_chain(&mut self) {
        self.chain = Chain::default();
        self.chain_number += 1;
    }
}

/// Decodes a frame that stands alone. The spool's catalogue is read only if the `cached` one will not do.
fn decode<'a>(
    cached: &'a mut Option<(u32, Catalogue)>,
    spool: &Spool,
    stream: &str,
    message: &[u8],
) -> Result<(TimedFrame, &'a Catalogue)> {
    let Envelope::Frame { generation, .. } = frame::open(message)? else { bail!("it is not a frame") };
    let known = cached.take().filter(|(known, _)| *known == generation);
    let mut catalogue = known.map(|(_, catalogue)| catalogue).unwrap_or_default();
    let timed = match TimedFrame::decode(message, &mut catalogue) {
        Err(FrameError::MissingCatalogue { .. }) => {
            catalogue = spool.catalogue(stream, generation)?;
            TimedFrame::decode(message, &mut catalogue)?
        }
        decoded => decoded?,
    };
    Ok((timed, &cached.insert((generation, catalogue)).1))
}
