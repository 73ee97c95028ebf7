//! A published page as central stores it.

use serde::{Deserialize, Serialize};

/// A query whose answer anyone may see as a web page, without a token. It is stored as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredPage {
    pub title: String,
    #[serde(default)]
    pub description: String,
    pub sql: String,
    /// Whether the answer is drawn as a chart above its table.
    #[serde(default)]
    pub chart: bool,
}
