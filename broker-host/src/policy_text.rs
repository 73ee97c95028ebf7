//! A stream's policy in both of its forms: parsed for the gateway, and as TOML for the relay module.
//!
//! A *policy* is a stream's settings: its topic filter, how payloads are read and how readings are merged. The
//! *relay module* is the WebAssembly code that does the reading and merging.

use std::sync::Arc;

use anyhow::{Result, bail};
use weir_cdm::alarm::Definition;
use weir_cdm::policy::{self, Policy, Steering};
use weir_cdm::schedule::Schedule;
use weir_cdm::settings::SettingsError;

/// A policy, with the text that it was parsed from.
#[derive(Debug, PartialEq)]
pub struct PolicyText {
    pub policy: Policy,
    /// The text that modules are given. It includes any steering, and central's alarms.
    pub text: String,
    /// Central's number for this policy. A policy that central has never replaced has version 0.
    pub version: u64,
    /// The text before those were applied, if any were.
    unsteered: Option<String>,
}

impl PolicyText {
    pub fn parse(text: &str, version: u64) -> Result<Arc<Self>, SettingsError> {
        Ok(Arc::new(Self { policy: Policy::from_toml(text)?, text: text.into(), version, unsteered: None }))
    }

    /// Returns this policy with `steering`, the adjustments that central's controller has ordered.
    pub fn steered(&self, steering: &Steering) -> Result<Arc<Self>, SettingsError> {
        self.derive(steering.apply(&self.text)?)
    }

    /// Returns this policy with an alarm that central has added.
    pub(crate) fn with_alarm(&self, alarm: &Definition) -> Result<Arc<Self>, SettingsError> {
        self.derive(policy::with_alarm(&self.text, alarm)?)
    }

    fn derive(&self, text: String) -> Result<Arc<Self>, SettingsError> {
        let unsteered = Some(self.own_text().into());
        Ok(Arc::new(Self { policy: Policy::from_toml(&text)?, text, version: self.version, unsteered }))
    }

    /// Returns the text as the user wrote it, without steering and central's alarms.
    pub fn own_text(&self) -> &str {
        self.unsteered.as_ref().unwrap_or(&self.text)
    }

    /// Returns when this policy's cuts are due.
    pub(crate) fn schedule(&self) -> Schedule {
        Schedule::new(&self.policy)
    }
}

/// Fails if the policy has a key that only a drill-down may use, and a live stream may not.
pub(crate) fn check_live(policy: &Policy) -> Result<()> {
    if policy.only_series.is_some() {
        bail!("only_series is for drill-downs, and would leave every other series unsent");
    }
    Ok(())
}
