//! The modules that a gateway has before any is deployed to it, and the engine that loads the others.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::host::{Fault, Host, Instance, Kind, Limits, Message, Module};
use crate::policy_text::PolicyText;
use crate::replay::Decoding;

/// The engine, and the modules that every other falls back to. Gateways may share one.
pub struct Compiler {
    pub(super) host: Host,
    pub(super) built_in: Arc<Module>,
    /// Stands for every decoder that is not installed. Only simulations have one.
    pub(super) fallback_decoder: Option<Arc<Module>>,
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
        Ok(Arc::new(Self { host, built_in, fallback_decoder: of_kind(Kind::Decoder) }))
    }

    pub fn built_in(&self) -> &Arc<Module> {
        &self.built_in
    }

    /// Returns what reads messages under a policy as a gateway would, beginning with no memory of earlier ones.
    pub fn describer(&self, policy: &PolicyText) -> Result<Describer> {
        let decoding = match &policy.policy.decoder {
            Some(name) => {
                let decoder = self
                    .fallback_decoder
                    .clone()
                    .with_context(|| format!("the decoder {name} is missing"))?;
                Some(Decoding::new(Some(decoder), &[], &policy.text))
            }
            None => None,
        };
        let mut describer =
            Describer { relay: self.built_in.clone(), policy: policy.text.clone(), instance: None, decoding };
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
    decoding: Option<Decoding>,
}

impl Describer {
    /// Returns how a message is read, as the JSON that `weir decode` prints.
    pub fn describe(&mut self, message: Message<'_>) -> Result<String, Fault> {
        let batch = self.decoding.as_ref().map(|decoding| decoding.decode(std::slice::from_ref(&message)));
        let (decoded, failure) = batch.unwrap_or_default();
        if let Some(failure) = failure {
            return Err(failure.fault);
        }
        let payload = decoded.first().map_or(message.payload, |decoded| &decoded.envelope);
        let mut instance = self.instance.take().map_or_else(|| self.open(), Ok)?;
        let description = instance.describe(Message { payload, ..message })?;
        self.instance = Some(instance);
        if let Some(decoding) = &mut self.decoding {
            decoding.handle_taken(decoded.into_iter());
        }
        Ok(description)
    }

    fn open(&self) -> Result<Instance, Fault> {
        // No frame is made, so the number that would identify the catalogue of names does not matter.
        let generation = 0;
        self.relay.open(Limits::default(), &self.policy, &[], generation)
    }
}
