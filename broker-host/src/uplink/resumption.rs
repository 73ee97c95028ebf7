//! What a gateway that stops cleanly leaves in the spool, so that its next start costs few bytes.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::spool::Spool;

const KEY: &str = "resumption";

/// The spool stores this type by the names of its fields.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Resumption {
    /// Each stream's chain, the state against which its next frame is coded.
    pub chains: BTreeMap<String, ByteBuf>,
    /// The mean size of each stream's messages, which central need then not be told when the first arrives.
    pub message_sizes: BTreeMap<String, u64>,
}

impl Resumption {
    /// Returns what the last stop has left, and removes it, as it is out of date once a frame is sent.
    /// All of it can be done without, so a failure is only logged.
    pub fn take(spool: &Spool) -> Self {
        let take = || -> Result<Self> {
            let Some(Some(saved)) = spool.setting::<Option<Self>>(KEY)? else { return Ok(Self::default()) };
            spool.set_setting(KEY, &None::<Self>)?;
            Ok(saved)
        };
        take().inspect_err(|error| tracing::warn!("the chains begin anew: {error:#}")).unwrap_or_default()
    }

    pub fn save(&self, spool: &Spool) -> Result<()> {
        spool.set_setting(KEY, self)
    }
}
