//! The controller's orders, and what a gateway says of its spending.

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
    #[serde(rename = "v")]
    pub version: u64,
    #[serde(rename = "g", skip_serializing_if = "is_default")]
    pub grant: Option<Grant>,
    /// A stream that is left out runs its policy as it stands.
    #[serde(rename = "s", skip_serializing_if = "is_default")]
    pub streams: BTreeMap<String, Steering>,
}

/// A budget from central: the gateway's own, or its share of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    #[serde(rename = "b")]
    pub budget: Budget,
    /// Takes the budget's place in one window.
    #[serde(rename = "q", default, skip_serializing_if = "is_default")]
    pub quota: Option<Spending>,
}

/// Metered bytes in one window of a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spending {
    /// The window's start.
    #[serde(rename = "w")]
    pub window: Time,
    #[serde(rename = "l")]
    pub limit: u64,
    /// In a quota this is what the gateway last reported, in case it has lost its count.
    #[serde(rename = "s")]
    pub spent: u64,
}

impl Spending {
    /// The part of a limit that frames are planned for. The rest is for what cannot be foreseen.
    pub fn plannable(limit: u64) -> f64 {
        0.96 * limit as f64
    }
}

impl Grant {
    /// What may be spent in the window that starts then.
    pub fn limit(&self, window: Time) -> u64 {
        self.quota.filter(|quota| quota.window == window).map_or(self.budget.bytes, |quota| quota.limit)
    }
}
