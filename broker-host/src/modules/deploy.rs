//! Getting a new module: its signature, its transfer in chunks, and its trial.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use ring::signature::{ED25519, UnparsedPublicKey};
use weir_cdm::control::{Digest, MAX_MODULE_BYTES, ModuleOffer, signed_text};
use weir_cdm::frame::{self, Catalogue, Slice};

use super::Modules;
use crate::host::{self, Fault, Module};
use crate::lock;
use crate::spool::{Recipe, SliceRecord};
use crate::stream::{Stream, Trouble, run_again};

/// An Ed25519 public key, written as 64 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct TrustedKey([u8; 32]);

impl TryFrom<String> for TrustedKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = hex::decode(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("a trusted key is the 64 hexadecimal digits that `weir keygen` prints")
    }
}

#[derive(Clone, PartialEq)]
struct Order {
    version: u64,
    offer: Option<ModuleOffer>,
    /// How much of the deflated module is here, until all of it is.
    received: Option<u64>,
}

pub struct Deployer {
    modules: Arc<Modules>,
    trusted: Mutex<Vec<TrustedKey>>,
    order: Mutex<Option<Order>>,
}

const PARTIAL: &str = "partial.";

fn partial_name(digest: &Digest) -> String {
    format!("{PARTIAL}{}", hex::encode(digest.as_slice()))
}

impl Deployer {
    pub fn new(modules: Arc<Modules>) -> Self {
        Self { modules, trusted: Mutex::default(), order: Mutex::default() }
    }

    pub fn trust(&self, keys: Vec<TrustedKey>) {
        *lock(&self.trusted) = keys;
    }

    /// The signature is checked before a byte of the module is paid for.
    pub fn handle_order(&self, version: u64, offer: Option<ModuleOffer>) -> Result<()> {
        let mut order = lock(&self.order);
        if version <= order.as_ref().map_or(self.modules.choice().deployment, |order| order.version) {
            return Ok(());
        }
        let received = match &offer {
            Some(offer) => {
                if let Err(fault) = self.check(offer) {
                    tracing::error!("refused a module: {fault}");
                    *order = None;
                    return self.modules.settle(Err(fault), |choice| choice.deployment = version);
                }
                self.resume(offer)?
            }
            None => None,
        };
        *order = Some(Order { version, offer, received });
        Ok(())
    }

    fn check(&self, offer: &ModuleOffer) -> Result<(), Fault> {
        let signed_by = |key: &TrustedKey| {
            UnparsedPublicKey::new(&ED25519, key.0)
                .verify(&signed_text(&offer.digest), &offer.signature)
                .is_ok()
        };
        if !lock(&self.trusted).iter().any(signed_by) {
            return Err(Fault("it is not signed by any of the gateway's module.trusted_keys".into()));
        }
        if offer.size > MAX_MODULE_BYTES as u64 {
            return Err(Fault(format!("it is over the limit of {} MiB", MAX_MODULE_BYTES >> 20)));
        }
        Ok(())
    }

    /// Where the transfer goes on from, unless there is no need of one.
    fn resume(&self, offer: &ModuleOffer) -> Result<Option<u64>> {
        let (files, name) = (&self.modules.files, partial_name(&offer.digest));
        if self.modules.ready(&offer.digest).is_some() || self.modules.stored(&offer.digest).is_some() {
            return Ok(None);
        }
        let mut received = 0;
        for (other, length) in files.list(PARTIAL)? {
            if other == name { received = length } else { files.remove(&other)? }
        }
        if received == 0 {
            files.create(&name)?;
        }
        Ok(Some(received).filter(|&received| received < offer.size))
    }

    /// The chunk to ask for.
    pub fn wanted_chunk(&self) -> Option<(Digest, u64)> {
        lock(&self.order).as_ref().and_then(|order| Some((order.offer.as_ref()?.digest, order.received?)))
    }

    pub fn is_busy(&self) -> bool {
        lock(&self.order).is_some()
    }

    pub fn handle_chunk(&self, digest: Digest, offset: u64, bytes: &[u8]) -> Result<()> {
        if let Some(Order { offer: Some(offer), received, .. }) = &mut *lock(&self.order)
            && (offer.digest, *received) == (digest, Some(offset))
        {
            let file = self.modules.files.open(&partial_name(&digest))?;
            file.write_at(offset, bytes)?;
            file.sync()?;
            *received = Some(offset + bytes.len() as u64).filter(|&received| received < offer.size);
        }
        Ok(())
    }

    /// Compiles and tries a module that has all arrived. Says whether there was one.
    pub fn install_ordered(&self, streams: &[Arc<Stream>]) -> Result<bool> {
        let Some(order) = lock(&self.order).clone().filter(|order| order.received.is_none()) else {
            return Ok(false);
        };
        let outcome = match &order.offer {
            None => Ok(self.modules.choice().own.unwrap_or(self.modules.compiler.built_in.digest)),
            Some(offer) => self.assemble(offer).and_then(|module| self.try_out(&module, streams)),
        };
        self.settle(outcome, |choice| choice.deployment = order.version)?;
        lock(&self.order).take_if(|latest| *latest == order);
        Ok(true)
    }

    /// The same for the watched file, which needs no signature. Says whether its content is new.
    pub fn install_watched(&self, bytes: &[u8], streams: &[Arc<Stream>]) -> Result<bool> {
        let digest = host::digest(bytes);
        if self.modules.choice().watched == Some(digest) {
            return Ok(false);
        }
        let outcome = self.take_in(bytes).and_then(|module| self.try_out(&module, streams));
        let passed = outcome.as_ref().ok().copied();
        self.settle(outcome, |choice| (choice.watched, choice.own) = (Some(digest), passed.or(choice.own)))?;
        Ok(true)
    }

    /// A disk's failure is no verdict on the module, so that is tried again.
    fn settle(&self, outcome: Result<Digest, Trouble>, note: impl FnOnce(&mut super::Choice)) -> Result<()> {
        let outcome = match outcome {
            Ok(digest) => Ok(digest),
            Err(Trouble::Fault(fault)) => Err(fault),
            Err(Trouble::Storage(error)) => return Err(error),
        };
        match &outcome {
            Ok(digest) => tracing::info!("switching to module {}", hex::encode(&digest[..6])),
            Err(fault) => tracing::error!("refused a module: {fault}"),
        }
        self.modules.settle(outcome, note)
    }

    fn assemble(&self, offer: &ModuleOffer) -> Result<Arc<Module>, Trouble> {
        let (files, name) = (&self.modules.files, partial_name(&offer.digest));
        let Ok(deflated) = files.read(&name) else { return Ok(self.modules.get(&offer.digest)?) };
        let bytes = miniz_oxide::inflate::decompress_to_vec_with_limit(&deflated, MAX_MODULE_BYTES)
            .ok()
            .filter(|bytes| host::digest(bytes) == offer.digest);
        let module = bytes
            .ok_or_else(|| Fault("what arrived is not the module that was signed".into()).into())
            .and_then(|bytes| self.take_in(&bytes));
        if !matches!(module, Err(Trouble::Storage(_))) {
            files.remove(&name).map_err(anyhow::Error::from)?;
        }
        module
    }

    fn take_in(&self, bytes: &[u8]) -> Result<Arc<Module>, Trouble> {
        let module = self.modules.compile(bytes)?;
        self.modules.keep(bytes)?;
        Ok(module)
    }

    /// Runs each stream's last slice through the module.
    fn try_out(&self, module: &Module, streams: &[Arc<Stream>]) -> Result<Digest, Trouble> {
        for stream in streams {
            self.try_on(module, stream).map_err(|trouble| match trouble {
                Trouble::Fault(fault) => {
                    Fault(format!("in its trial on stream {}, {fault}", stream.name)).into()
                }
                storage => storage,
            })?;
        }
        Ok(module.digest)
    }

    fn try_on(&self, module: &Module, stream: &Stream) -> Result<(), Trouble> {
        let (spool, limits) = (&self.modules.spool, self.modules.limits());
        let policy = stream.state().running.text.clone();
        let state = spool.recipe(&stream.name)?.map(|recipe| recipe.state).unwrap_or_default();
        let recipe = Recipe { module: module.digest, policy, state };
        let slice = Slice { last: true, ..Slice::default() };
        let nothing = SliceRecord { slice, recipe, ..SliceRecord::default() };
        run_again(module, limits, &stream.journal, &nothing, &mut Catalogue::default())?;

        let Some((last, last_frame)) = spool.newest_slice(&stream.name)? else { return Ok(()) };
        let before = frame::visit(&last_frame, &mut spool.catalogue(&stream.name, last.generation)?, drop)
            .map_err(anyhow::Error::from)?
            .ledger;
        // Under another generation the trial's catalogue is its own.
        let last = SliceRecord { generation: !last.generation, ..last };
        match run_again(module, limits, &stream.journal, &last, &mut Catalogue::default())?
            .map(|cut| cut.made.header.ledger)
        {
            Some(after) if after.rejected > before.rejected => Err(Fault(format!(
                "it rejected {} messages where the running module rejected {}",
                after.rejected, before.rejected
            ))
            .into()),
            _ => Ok(()),
        }
    }
}
