//! What goes into and comes out of continuous queries: changed readings, results and webhook calls.

use std::ops::Range;

use weir_cdm::time::Time;

/// A note that a stream's stored readings have changed, so that windows may have to be answered again.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StreamChange {
    pub stream: String,
    /// The times of the readings. It is empty if only the stream's completeness has changed.
    pub times: Range<Time>,
}

/// What is kept of a window's result in order to tell whether a later answer revises it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ResultRevision {
    /// Rises each time that the window's result is replaced.
    pub revision: u32,
    /// A digest of the rows, and of whether they are complete.
    pub digest: Vec<u8>,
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
    /// The id of the result that the call delivers, which also identifies the call.
    pub result: i64,
    pub webhook: String,
    pub url: String,
    /// The idempotency key, which is the same for every attempt.
    pub key: String,
    pub body: String,
    /// The number of attempts that have failed.
    pub attempts: u32,
    /// The earliest time for the next attempt.
    pub not_before: Time,
}
