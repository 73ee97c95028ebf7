//! Joins the streams and alarms that central adds, its *setup*, to those of the config file, as far as `[remote]`
//! allows.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, anyhow, ensure};
use weir_cdm::control::MAX_POLICY_BYTES;
use weir_cdm::control::site::{Refusal, Remote, Setup, SetupReport};
use weir_mqtt::broker::covers;

use super::Gateway;
use crate::clock::Clock;
use crate::lock;
use crate::policy_text::{PolicyText, check_live};
use crate::settings::Settings;
use crate::stream::Worker;

impl Gateway {
    /// Stores central's setup. It takes effect with the next [`Gateway::apply_setup`].
    ///
    /// If it changes a stream in a way that is refused, the earlier policy is stored after the new one, and keeps running.
    pub(crate) fn set_setup(&self, mut setup: Setup) -> Result<()> {
        let settings = lock(&self.settings).clone();
        let is_allowed =
            |(name, text): &(String, String)| check_added(&settings, &settings.streams, name, text).is_ok();
        let mut earlier = self.policies.setup().streams;
        earlier.retain(|old| {
            is_allowed(old) && setup.streams.iter().any(|new| new.0 == old.0 && !is_allowed(new))
        });
        setup.streams.extend(earlier);
        if self.policies.set_setup(setup)? {
            self.has_new_setup.store(true, SeqCst);
            self.wakeups.jobs.notify();
        }
        Ok(())
    }

    /// Returns whether [`Gateway::apply_setup`] has anything to do.
    pub fn has_new_setup(&self) -> bool {
        self.has_new_setup.load(SeqCst) && !self.is_closing()
    }

    /// Starts and ends streams as central's latest setup says. It has the contract of [`Gateway::configure`], and must
    /// not run at the same time as that.
    pub fn apply_setup(&self, clock: impl Clock) -> Result<Vec<Worker>> {
        let settings = lock(&self.settings).clone();
        self.configure(&settings, clock)
    }

    /// Returns what the config file lets central do.
    pub(crate) fn remote(&self) -> Remote {
        lock(&self.settings).remote.clone()
    }

    pub(crate) fn takes_commands(&self) -> bool {
        !lock(&self.settings).remote.commands.is_empty()
    }

    pub(crate) fn setup_report(&self) -> SetupReport {
        let mut report = lock(&self.applied_setup).clone();
        report.refusals.extend(self.policies.refused_alarms());
        report
    }
}

/// Returns the config file's streams and those of the setup that may run beside them, and a report on the others.
pub(super) fn all_streams(settings: &Settings, setup: &Setup) -> (Vec<Arc<PolicyText>>, SetupReport) {
    let mut streams = settings.streams.clone();
    let mut report = SetupReport { version: setup.version, ..SetupReport::default() };
    for (name, text) in &setup.streams {
        if report.streams.contains(name) {
            continue;
        }
        match check_added(settings, &streams, name, text) {
            Ok(stream) => {
                streams.push(stream);
                report.streams.push(name.clone());
            }
            Err(error) => {
                tracing::warn!("the stream {name:?} that central adds is refused: {error}");
                report.refusals.push(Refusal { stream: name.clone(), alarm: None, cause: error.to_string() });
            }
        }
    }
    (streams, report)
}

fn check_added(
    settings: &Settings,
    others: &[Arc<PolicyText>],
    name: &str,
    text: &str,
) -> Result<Arc<PolicyText>> {
    ensure!(text.len() <= MAX_POLICY_BYTES, "its policy is over the limit of {MAX_POLICY_BYTES} bytes");
    let stream = PolicyText::parse(text, 0).map_err(|error| anyhow!("{error}"))?;
    check_live(&stream.policy)?;
    ensure!(stream.policy.name == name, "its policy has another name");
    ensure!(
        others.iter().all(|other| other.policy.name != name),
        "the gateway's config file has a stream of that name; `weir policy set` changes that one"
    );
    let (filter, allowed) = (stream.policy.topic.filter(), &settings.remote.streams);
    ensure!(
        allowed.iter().any(|allowed| covers(allowed, &filter)),
        "{filter} is outside remote.streams in the gateway's config file, which is {allowed:?}"
    );
    settings.check_room_for(others.len() + 1)?;
    Ok(stream)
}
