//! What central's controller orders of a gateway (a byte budget and overrides of its policies), and the
//! spending that the gateway reports back.
//!
//! A *budget* limits the bytes on a gateway's link in each *window*, a day or a month. Gateways may share one
//! budget, a *pool*, and each then has a *quota* of it. A *policy* is a stream's settings; the overrides
//! change, among other things, how often it is sent and how much error merging may add.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::policy::Steering;
use crate::time::Time;
use crate::units::Budget;

/// All that the controller wants of one gateway. It replaces any of a lower version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steer {
    /// Rises with each change. The gateway reports the version that is in force.
    #[serde(rename = "v")]
    pub version: u64,
    /// The budget that central grants, if any.
    #[serde(rename = "g", skip_serializing_if = "is_default")]
    pub grant: Option<Grant>,
    /// The overrides by stream. A stream that is left out runs its policy unchanged.
    #[serde(rename = "s", skip_serializing_if = "is_default")]
    pub streams: BTreeMap<String, Steering>,
}

/// A budget from central: the gateway's own, or its share of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The bytes allowed in each window, which is a day or a month.
    #[serde(rename = "b")]
    pub budget: Budget,
    /// A limit that replaces the budget's in the one window that it names.
    #[serde(rename = "q", default, skip_serializing_if = "is_default")]
    pub quota: Option<Spending>,
}

/// Metered bytes in one window of a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spending {
    /// The window's start.
    #[serde(rename = "w")]
    pub window: Time,
    /// The bytes allowed in the window.
    #[serde(rename = "l")]
    pub limit: u64,
    /// The bytes spent in the window. In a quota this is what the gateway last reported, in case it has
    /// lost its count.
    #[serde(rename = "s")]
    pub spent: u64,
}

impl Spending {
    /// Returns the bytes after each of which a gateway reports its spending: a twentieth of the budget's `limit`,
    /// but at least 30 kB.
    pub fn report_step(limit: u64) -> u64 {
        (limit / 20).max(30_000)
    }

    /// Returns the part of a limit that frames are planned for. The rest is for what cannot be foreseen.
    pub fn plannable(limit: u64) -> f64 {
        0.96 * limit as f64
    }
}

impl Grant {
    /// Returns the bytes that may be spent in the window that starts at `window`.
    pub fn limit(&self, window: Time) -> u64 {
        match self.quota {
            Some(quota) if quota.window == window => quota.limit,
            _ => self.budget.bytes,
        }
    }
}
