//! What goes into and comes out of continuous queries: changed readings and results.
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
