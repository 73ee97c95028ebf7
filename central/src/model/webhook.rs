//! Webhooks, which are URLs that central posts alarms and results to, and the calls that wait for them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_cdm::time::Time;

/// The form in which a webhook wants its calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WebhookFormat {
    /// Weir's own JSON.
    #[default]
    Json,
    Slack,
    Teams,
    Pagerduty,
    Alertmanager,
    /// The webhook's template.
    Template,
}

/// How a webhook is called. Its headers may hold secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct WebhookSettings {
    pub format: WebhookFormat,
    pub template: Option<String>,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    /// In PEM, the only certificate authorities to trust.
    pub ca: Option<String>,
}

/// The state of a webhook. Its URL is left out, as that may hold a secret.
#[derive(Clone, Debug, PartialEq)]
pub struct WebhookRow {
    pub name: String,
    pub format: WebhookFormat,
    /// The number of calls that have not succeeded yet.
    pub waiting: u64,
    /// Why the last call failed, if it did.
    pub error: Option<String>,
}

/// A webhook call that has not succeeded yet.
#[derive(Clone)]
pub(crate) struct WebhookCall {
    /// A webhook's calls are made in the order of this number.
    pub number: i64,
    pub webhook: String,
    pub url: String,
    pub settings: WebhookSettings,
    /// The `Idempotency-Key` header. It is the same for every attempt, so the receiver can recognise a repeat.
    pub key: String,
    /// The alarm or the result in Weir's own JSON. It is put into the webhook's format at each attempt.
    pub body: String,
    /// The number of attempts that have failed.
    pub attempts: u32,
    /// The earliest time for the next attempt.
    pub not_before: Time,
}
