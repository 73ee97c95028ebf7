//! Which policy each stream runs: the config file's or central's, with the controller's steering over it.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use weir_cdm::control::{MAX_POLICY_BYTES, Steer};
use weir_cdm::policy::{Policy, Steering};
use weir_cdm::time::Time;

use crate::stream::{PolicyText, running_key};
use crate::{Gateway, lock};

/// The spool's setting that holds the controller's last orders.
pub(crate) const STEER: &str = "steer";

/// What central last set for a stream: a version, and a text unless it went back to the config file.
type RemotePolicy = (u64, Option<String>);

fn remote_key(stream: &str) -> String {
    format!("policy/{stream}")
}

impl Gateway {
    /// What is left of earlier runs is merged under the policy that it arrived under.
    pub(crate) fn last_policy(&self, stream: &str) -> Result<Option<Arc<PolicyText>>> {
        let text = self.spool.setting::<String>(&running_key(stream))?;
        Ok(text.and_then(|text| PolicyText::parse(&text, 0).ok()))
    }

    /// Central's policy if it has set one that fits the config file, or else the file's.
    pub(crate) fn effective_policy(&self, configured: &PolicyText) -> Result<Arc<PolicyText>> {
        let name = &configured.policy.name;
        let (version, text) = self.spool.setting::<RemotePolicy>(&remote_key(name))?.unwrap_or_default();
        let remote = text.and_then(|text| {
            check_remote(configured, &text, version)
                .inspect_err(|error| tracing::warn!("central's policy for {name} is set aside: {error}"))
                .ok()
        });
        let own = remote.map_or_else(|| PolicyText::parse(&configured.text, version), Ok)?;
        let steering = lock(&self.steer).streams.get(name).cloned().unwrap_or_default();
        Ok(own.steered(&steering).unwrap_or_else(|error| {
            tracing::warn!("the controller's steering of {name} is set aside: {error}");
            if let Some(stream) = self.stream(name) {
                stream.notice("", &format!("steering is set aside: {error}"), None);
            }
            own
        }))
    }

    /// Takes a policy from central. A refusal goes into the stream's state, to be reported.
    pub fn set_policy(&self, name: &str, version: u64, text: Option<&str>, now: Time) -> Result<()> {
        let Some(stream) = self.stream(name) else { return Ok(()) };
        let Some(configured) = stream.state().configured.clone() else { return Ok(()) };
        if version <= self.spool.setting::<RemotePolicy>(&remote_key(name))?.unwrap_or_default().0 {
            return Ok(());
        }
        match check_remote(&configured, text.unwrap_or(&configured.text), version) {
            Ok(_) => {
                self.spool.set_setting(&remote_key(name), &(version, text))?;
                let policy = self.effective_policy(&configured)?;
                self.intake().change_policy(name, policy, true, now);
            }
            Err(error) => {
                tracing::error!("refused policy {version} for {name}: {error}");
                stream.state().policy_error = Some((version, error.to_string()));
            }
        }
        Ok(())
    }

    /// Takes the controller's orders.
    pub fn set_steering(&self, steer: Steer, now: Time) -> Result<()> {
        let mut current = lock(&self.steer);
        if steer.version <= current.version {
            return Ok(());
        }
        self.spool.set_setting(STEER, &steer)?;
        lock(&self.purse).set_granted(steer.grant, now);
        let before = std::mem::replace(&mut *current, steer.clone());
        drop(current);
        for stream in self.streams() {
            let Some(configured) = stream.state().configured.clone() else { continue };
            let [old, new] =
                [&before, &steer].map(|steer| steer.streams.get(&stream.name).cloned().unwrap_or_default());
            if old != new {
                // A frame out of turn is paid for, and coarseness can wait for the next.
                let at_once = Steering { coarseness: new.coarseness, ..old } != new;
                let policy = self.effective_policy(&configured)?;
                self.intake().change_policy(&stream.name, policy, at_once, now);
            }
        }
        Ok(())
    }
}

/// The gateway's own limits outrank central: what it listens to, and how many series it keeps.
fn check_remote(configured: &PolicyText, text: &str, version: u64) -> Result<Arc<PolicyText>> {
    ensure!(text.len() <= MAX_POLICY_BYTES, "the policy is over the limit of {MAX_POLICY_BYTES} bytes");
    let remote = PolicyText::parse(text, version).map_err(|error| anyhow!("{error}"))?;
    let (ours, theirs): (&Policy, &Policy) = (&configured.policy, &remote.policy);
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
    crate::config::check_live(theirs)?;
    Ok(remote)
}
