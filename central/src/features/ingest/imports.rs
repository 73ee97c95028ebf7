//! Chains of frames that come from files.
//!
//! A chained frame can be read only after the one before it, and does not say which stream it belongs to. A file
//! may be cut in two and imported by two commands, so a chain that is unfinished at the end of an import is kept
//! in the store.

use anyhow::Result;
use weir_cdm::control::link::message_id;
use weir_cdm::frame::Chain;

use super::intake::Intake;
use crate::repository::{import_chains, sources};

impl Intake<'_> {
    /// Returns the stream whose chain a frame follows, among those that this import has read. Now and then a frame
    /// passes another chain's checksum too, so the stream of the frame before it, `previous`, is preferred.
    pub fn stream_followed_by(&self, gateway: &str, previous: Option<&str>, frame: &[u8]) -> Option<String> {
        let id = message_id(frame);
        let chains = self.ingest.chains.of_gateway(gateway);
        let followed =
            chains.filter(|(_, known)| known.recent_slice(id).is_some() || known.chain.open(frame).is_ok());
        followed.map(|(stream, _)| stream).max_by_key(|stream| Some(stream.as_str()) == previous).cloned()
    }

    /// Takes up the chain of an earlier import that a frame follows, if there is one, and returns its stream.
    pub fn resume_chain(&mut self, gateway: &str, frame: &[u8]) -> Result<Option<String>> {
        for (stream, state) in import_chains::of_gateway(self.tx, gateway)? {
            if let Some(chain) = Chain::from_bytes(&state).filter(|chain| chain.open(frame).is_ok()) {
                self.drop_chain(gateway, &stream);
                self.ingest.chains.put(gateway, &stream, chain.into(), self.now);
                return Ok(Some(stream));
            }
        }
        Ok(None)
    }

    /// Drops a stream's chain, so that no later frame is mistaken for its next.
    pub fn drop_chain(&mut self, gateway: &str, stream: &str) {
        self.ingest.chains.take(gateway, stream);
    }

    /// Stores the chains whose runs have not ended, for a later import to go on with.
    pub fn save_chains(&self, gateway: &str) -> Result<()> {
        for (stream, known) in
            self.ingest.chains.of_gateway(gateway).filter(|(_, known)| !known.has_ended_run())
        {
            import_chains::add(
                self.tx,
                sources::find_or_add(self.tx, gateway, stream)?,
                &known.chain.to_bytes(),
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use weir_cdm::frame::{Ack, Catalogue, TimedFrame};

    use super::super::frames::Ingest;
    use super::*;
    use crate::database::Store;

    #[test]
    fn a_frame_that_passes_several_checksums_goes_to_the_stream_of_the_frame_before() {
        let mut timed = TimedFrame::default();
        timed.frame.header.slice.length = 1;
        let mut chain = Chain::default();
        chain.encode(&timed, &Catalogue::default(), Ack::Lazy);
        let mut ingest = Ingest::default();
        for stream in ["a", "b", "c"] {
            ingest.chains.put("g", stream, chain.clone().into(), 0);
        }
        let next = chain.encode(&timed, &Catalogue::default(), Ack::Lazy);
        let store = Store::in_memory().unwrap();
        for stream in ["a", "b", "c"] {
            let followed = store.write(|tx| {
                ingest.write(tx, 0, |intake| Ok(intake.stream_followed_by("g", Some(stream), &next)))
            });
            assert_eq!(followed.unwrap().as_deref(), Some(stream));
        }
    }
}
