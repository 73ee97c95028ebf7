//! The gateway's shedder, with its limits and what it has decided about each stream.

use std::collections::HashMap;
use std::sync::Mutex;

use super::{LoadLimits, Shedder, StreamLoad, Throttle, Usage};
use crate::lock;

/// What the shedder has decided about one stream.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LoadDecision {
    pub throttle: Throttle,
    /// The stream has passed the limit on lag, and is not yet back within a tenth of it.
    pub is_lagging: bool,
}

/// Lets one thread run the shedder while others read its decisions.
#[derive(Default)]
pub(crate) struct LoadMonitor(Mutex<State>);

#[derive(Default)]
struct State {
    limits: LoadLimits,
    shedder: Shedder,
    /// By the stream's name.
    decisions: HashMap<String, LoadDecision>,
}

impl LoadMonitor {
    /// Returns the limits in the config file.
    pub fn limits(&self) -> LoadLimits {
        lock(&self.0).limits
    }

    pub fn set_limits(&self, limits: LoadLimits) {
        lock(&self.0).limits = limits;
    }

    pub fn decision(&self, stream: &str) -> LoadDecision {
        lock(&self.0).decisions.get(stream).copied().unwrap_or_default()
    }

    /// Forgets the decision about a stream whose worker is new, and so runs unthrottled.
    pub fn forget(&self, stream: &str) {
        lock(&self.0).decisions.remove(stream);
    }

    /// Returns whether no stream is throttled or lagging, so that there is nothing to undo.
    pub fn is_at_rest(&self) -> bool {
        let state = lock(&self.0);
        !state.shedder.is_throttling() && state.decisions.values().all(|decision| !decision.is_lagging)
    }

    /// Takes one measurement of the named streams. Returns the decisions that have changed.
    pub fn handle_load<'a>(
        &self,
        limits: LoadLimits,
        usage: Usage,
        streams: &[(&'a str, StreamLoad)],
    ) -> Vec<(&'a str, LoadDecision)> {
        let mut state = lock(&self.0);
        let loads: Vec<_> = streams.iter().map(|&(_, load)| load).collect();
        let throttles = state.shedder.handle_load(limits, usage, &loads);
        let mut changed = Vec::new();
        for (&(name, load), throttle) in streams.iter().zip(throttles) {
            let before = state.decisions.get(name).copied().unwrap_or_default();
            let max_lag = if before.is_lagging { limits.lag / 10 } else { limits.lag };
            let decision = LoadDecision { throttle, is_lagging: load.lag > max_lag };
            match (before.is_lagging, decision.is_lagging) {
                (false, true) => tracing::warn!("stream {name} lags in its journal"),
                (true, false) => tracing::info!("stream {name} has caught up"),
                _ => {}
            }
            if decision != before {
                state.decisions.insert(name.into(), decision);
                changed.push((name, decision));
            }
        }
        changed
    }
}
