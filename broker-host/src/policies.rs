//! Works out which policy each stream should run.
//!
//! A stream's policy comes from the config file, unless central has set another. Over either lie the alarms
//! of central's *setup*, and *steering*: adjustments that central's controller orders, such as a coarser tolerance. A
//! stream that the setup adds counts as one of the config file. What central
//! sends is kept in the spool, so it outlasts a restart. The policy that actually runs is the worker's.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, bail, ensure};
use weir_cdm::alarm::Definition;
use weir_cdm::control::site::{Refusal, Setup};
use weir_cdm::control::{MAX_POLICY_BYTES, Steer};

use crate::lock;
use crate::policy_text::{PolicyText, check_live};
use crate::spool::Spool;
use crate::stream::{Stream, running_policy_key};

/// The key of the spool's setting that holds the controller's last orders.
const STEER_KEY: &str = "steer";
const SETUP_KEY: &str = "setup";

/// What central last set for a stream, as it is stored: a version, and a text. The text is `None` if
/// central has told the stream to go back to the config file.
type RemotePolicy = (u64, Option<String>);

fn remote_policy_key(stream: &str) -> String {
    format!("policy/{stream}")
}

/// What has become of a policy that central has sent.
pub(crate) enum RemoteOutcome {
    Stored,
    /// The same or a later version is stored already.
    Outdated,
    /// The policy is invalid or passes the config file's limits, for this reason.
    Refused(String),
}

/// The sources of the streams' policies.
pub(crate) struct PolicyStore {
    spool: Arc<Spool>,
    /// The config file's policy for each stream that is in it.
    configured: Mutex<HashMap<String, Arc<PolicyText>>>,
    steer: Mutex<Steer>,
    setup: Mutex<Setup>,
    /// By the stream's name.
    alarms: Mutex<BTreeMap<String, AddedAlarms>>,
}

/// The alarms that the setup adds to one stream.
#[derive(Default)]
struct AddedAlarms {
    definitions: Vec<Definition>,
    /// Those that the stream's policy cannot take.
    refusals: Vec<Refusal>,
}

impl PolicyStore {
    pub fn open(spool: Arc<Spool>) -> Result<Self> {
        let steer = spool.setting(STEER_KEY)?.unwrap_or_default();
        let setup = Mutex::new(spool.setting(SETUP_KEY)?.unwrap_or_default());
        Ok(Self {
            spool,
            configured: Mutex::default(),
            steer: Mutex::new(steer),
            setup,
            alarms: Mutex::default(),
        })
    }

    pub fn setup(&self) -> Setup {
        lock(&self.setup).clone()
    }

    /// Stores central's setup. Returns false, and changes nothing, if it is no newer than the last.
    pub fn set_setup(&self, setup: Setup) -> Result<bool> {
        let mut current = lock(&self.setup);
        if setup.version <= current.version {
            return Ok(false);
        }
        self.spool.set_setting(SETUP_KEY, &setup)?;
        *current = setup;
        Ok(true)
    }

    /// Takes a stream's alarms from a setup. Returns whether they have changed.
    pub fn set_alarms(&self, stream: &str, setup: &Setup) -> bool {
        let own = setup.alarms.iter().filter(|(name, _)| name == stream);
        let definitions: Vec<_> = own.map(|(_, definition)| definition.clone()).collect();
        let mut alarms = lock(&self.alarms);
        let added = alarms.entry(stream.into()).or_default();
        std::mem::replace(&mut added.definitions, definitions) != added.definitions
    }

    pub fn refused_alarms(&self) -> Vec<Refusal> {
        lock(&self.alarms).values().flat_map(|added| added.refusals.clone()).collect()
    }

    /// Returns the policy with each of the setup's alarms that it can take.
    fn add_alarms(&self, mut policy: Arc<PolicyText>) -> Arc<PolicyText> {
        let stream = policy.policy.name.clone();
        let mut alarms = lock(&self.alarms);
        let Some(AddedAlarms { definitions, refusals }) = alarms.get_mut(&stream) else { return policy };
        refusals.clear();
        for definition in definitions.iter() {
            match policy.with_alarm(definition) {
                Ok(extended) => policy = extended,
                Err(error) => {
                    tracing::warn!("the alarm {} on {stream} is set aside: {error}", definition.name);
                    refusals.push(Refusal {
                        stream: stream.clone(),
                        alarm: Some(definition.name.clone()),
                        cause: error.0,
                    });
                }
            }
        }
        policy
    }

    /// Returns the config file's policy for a stream, or `None` if the stream is not in the file.
    pub fn configured(&self, stream: &str) -> Option<Arc<PolicyText>> {
        lock(&self.configured).get(stream).cloned()
    }

    /// Records a policy from the config file. Returns whether it is new or has changed.
    pub fn set_configured(&self, policy: &Arc<PolicyText>) -> bool {
        let before = lock(&self.configured).insert(policy.policy.name.clone(), policy.clone());
        before.as_ref() != Some(policy)
    }

    pub fn remove_configured(&self, stream: &str) {
        lock(&self.configured).remove(stream);
        lock(&self.alarms).remove(stream);
    }

    /// Returns the controller's latest orders.
    pub fn steer(&self) -> Steer {
        lock(&self.steer).clone()
    }

    /// Stores the controller's orders, and returns those that they replace. Returns `None`, and
    /// changes nothing, if they are no newer.
    pub fn set_steer(&self, steer: &Steer) -> Result<Option<Steer>> {
        let mut current = lock(&self.steer);
        if steer.version <= current.version {
            return Ok(None);
        }
        self.spool.set_setting(STEER_KEY, steer)?;
        Ok(Some(std::mem::replace(&mut *current, steer.clone())))
    }

    /// Checks and stores central's policy for a stream. A `text` of `None` goes back to `configured`.
    pub fn set_remote(
        &self,
        configured: &PolicyText,
        version: u64,
        text: Option<&str>,
    ) -> Result<RemoteOutcome> {
        let name = &configured.policy.name;
        let (stored_version, _) = self.remote(name)?;
        if version <= stored_version {
            return Ok(RemoteOutcome::Outdated);
        }
        if let Err(error) = check_remote(configured, text.unwrap_or(&configured.text), version) {
            return Ok(RemoteOutcome::Refused(error.to_string()));
        }
        self.spool.set_setting(&remote_policy_key(name), &(version, text))?;
        Ok(RemoteOutcome::Stored)
    }

    fn remote(&self, stream: &str) -> Result<RemotePolicy> {
        Ok(self.spool.setting(&remote_policy_key(stream))?.unwrap_or_default())
    }

    /// Returns the policy that a stream last ran. A worker starts with it, so that what is left of
    /// earlier runs is merged under the policy that it arrived under.
    pub fn last_running_policy(&self, stream: &str) -> Result<Option<Arc<PolicyText>>> {
        let text = self.spool.setting::<String>(&running_policy_key(stream))?;
        Ok(text.and_then(|text| PolicyText::parse(&text, 0).ok()))
    }

    /// Returns the policy that a stream should run: central's if that fits the config file, or else
    /// the file's, with central's alarms and steering. Steering that cannot be applied leaves a notice on `stream`.
    pub fn effective(&self, configured: &PolicyText, stream: Option<&Stream>) -> Result<Arc<PolicyText>> {
        let name = &configured.policy.name;
        let (version, text) = self.remote(name)?;
        let remote = text.and_then(|text| {
            check_remote(configured, &text, version)
                .inspect_err(|error| tracing::warn!("central's policy for {name} is set aside: {error}"))
                .ok()
        });
        let unsteered = self.add_alarms(match remote {
            Some(remote) => remote,
            None => PolicyText::parse(&configured.text, version)?,
        });
        let steering = lock(&self.steer).streams.get(name).cloned().unwrap_or_default();
        match unsteered.steered(&steering) {
            Ok(steered) => Ok(steered),
            Err(error) => {
                tracing::warn!("the controller's steering of {name} is set aside: {error}");
                if let Some(stream) = stream {
                    stream.add_notice("", &format!("steering is set aside: {error}"), None);
                }
                Ok(unsteered)
            }
        }
    }
}

/// Parses a policy from central, and checks it against the config file's. The gateway's own limits
/// outrank central: which topics it listens to, and how many series it keeps.
fn check_remote(configured: &PolicyText, text: &str, version: u64) -> Result<Arc<PolicyText>> {
    ensure!(text.len() <= MAX_POLICY_BYTES, "the policy is over the limit of {MAX_POLICY_BYTES} bytes");
    let remote = PolicyText::parse(text, version).map_err(|error| anyhow!("{error}"))?;
    let ours = &configured.policy;
    let theirs = &remote.policy;
    if theirs.name != ours.name || theirs.topic.filter() != ours.topic.filter() {
        bail!(
            "a stream's name and topic filter are set in the gateway's config file, as {} on {}",
            ours.name,
            ours.topic.filter()
        );
    }
    ensure!(
        theirs.max_series <= ours.max_series,
        "the gateway's config file limits max_series to {}",
        ours.max_series
    );
    check_live(theirs)?;
    Ok(remote)
}
