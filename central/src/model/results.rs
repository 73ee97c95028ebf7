//! What goes into and comes out of continuous queries: changed readings, results and webhook calls.
//!
//! A continuous query is SQL over streams (tables of readings that gateways send), which central answers for one
//! window of time after another. Readings can arrive late, so an answer also says whether it is *complete*,
//! meaning that no more are expected. An answer that is published is a *result*. If the window's answer changes
//! later, a new *revision* of the result replaces it. A query may name a webhook, a URL to which results are
//! posted.

use std::ops::Range;

use weir_cdm::time::Time;

/// A note that a stream's stored readings have changed, so that windows may have to be answered again.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StreamChange {
    pub stream: String,
    /// The times of the readings. It is empty if no reading has changed, but fewer may now be on their way, so
    /// that a window which is waiting may have become complete.
    pub times: Range<Time>,
}

/// What is kept of a window's result in order to tell whether a later answer revises it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ResultRevision {
    /// Rises each time that the window's result is replaced.
    pub revision: u32,
    /// A digest of the rows, and of whether they are complete.
    pub digest: Vec<u8>,
    /// Whether the result has any rows. Only results with rows go to the query's webhook and its own MQTT topic,
    /// except that an empty revision goes too if the one before had rows, so that the receiver learns they are
    /// gone.
    pub has_rows: bool,
}

/// A continuous query's result for one window.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredResult {
    /// Rises with every result of any query.
    pub id: i64,
    /// The JSON that is published.
    pub text: String,
}

/// The state of a webhook. Its URL is left out, as that may hold a secret.
#[derive(Clone, Debug, PartialEq)]
pub struct WebhookRow {
    pub name: String,
    /// The number of calls that have not succeeded yet.
    pub waiting: u64,
    /// Why the last call failed, if it did.
    pub error: Option<String>,
}

/// A webhook call that has not succeeded yet.
#[derive(Clone, Debug)]
pub(crate) struct WebhookCall {
    /// The id of the [`StoredResult`] that the call delivers. A query has at most one webhook, and each revision
    /// gets a new id, so no two calls share it. A webhook's calls are made in the order of this id.
    pub result: i64,
    pub webhook: String,
    pub url: String,
    /// The `Idempotency-Key` header. It is the same for every attempt, so the receiver can recognise a repeat.
    pub key: String,
    pub body: String,
    /// The number of attempts that have failed.
    pub attempts: u32,
    /// The earliest time for the next attempt.
    pub not_before: Time,
}
