//! The modules that a gateway has before any is deployed to it, and the engine that loads the others.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::host::{Fault, Host, Instance, Kind, Limits, Message, Module};
use crate::policy_text::PolicyText;

/// The engine, and the modules that every other falls back to. Gateways may share one.
pub struct Compiler {
    pub(super) host: Host,
    pub(super) built_in: Arc<Module>,
    /// Stands for every decoder that is not installed. Only simulations have one.
    pub(super) decoder: Option<Arc<Module>>,
}

impl Compiler {
    pub fn new(host: Host) -> Result<Arc<Self>> {
        Self::with_modules(host, Vec::new())
    }

    /// Takes a relay to run in place of the built-in one, a decoder, or both.
    pub fn with_modules(host: Host, modules: Vec<Arc<Module>>) -> Result<Arc<Self>> {
        let of_kind = |kind| modules.iter().find(|module| module.kind == kind).cloned();
        let built_in = match of_kind(Kind::Relay) {
            Some(relay) => relay,
            None => host.built_in().context("cannot load the built-in module")?,
        };
        Ok(Arc::new(Self { host, built_in, decoder: of_kind(Kind::Decoder) }))
    }

    pub fn built_in(&self) -> &Arc<Module> {
        &self.built_in
    }

    /// Returns what reads messages under a policy as a gateway would, beginning with no memory of earlier ones.
    pub fn describer(&self, policy: &PolicyText) -> Result<Describer> {
        let decoder = match &policy.policy.decoder {
            Some(name) => {
                Some(self.decoder.clone().with_context(|| format!("the decoder {name} is missing"))?)
            }
            None => None,
        };
        let mut describer = Describer {
            relay: self.built_in.clone(),
            policy: policy.text.clone(),
            instance: None,
            decoder,
            decoder_state: Vec::new(),
        };
        describer.instance = Some(describer.open()?);
        Ok(describer)
    }
}

/// Passes messages through a stream's decoder, if it has one, and its relay, without making frames.
pub struct Describer {
    relay: Arc<Module>,
    policy: String,
    /// `None` after a fault, because an instance that has trapped cannot be used again.
    instance: Option<Instance>,
    decoder: Option<Arc<Module>>,
    decoder_state: Vec<u8>,
}

impl Describer {
    /// Returns how a message is read, as the JSON that `weir decode` prints.
    pub fn describe(&mut self, message: Message<'_>) -> Result<String, Fault> {
        let decoded = self.decoder.as_ref().map(|decoder| decoder.decode(&message, &self.decoder_state));
        let decoded = decoded.transpose()?;
        let payload = decoded.as_ref().map_or(message.payload, |decoded| &decoded.envelope);
        let mut instance = self.instance.take().map_or_else(|| self.open(), Ok)?;
        let description = instance.describe(Message { payload, ..message })?;
        self.instance = Some(instance);
        if let Some(state) = decoded.and_then(|decoded| decoded.state) {
            self.decoder_state = state;
        }
        Ok(description)
    }

    fn open(&self) -> Result<Instance, Fault> {
        // No frame is made, so the number that would identify the catalogue of names does not matter.
        let generation = 0;
        self.relay.open(Limits::default(), &self.policy, &[], generation)
    }
}
