//! Conversions between the stored records of `model` and the JSON of the HTTP API.

use weir_cdm::control::Spending;
use weir_cdm::time::{Time, rfc3339};
use weir_cdm::units::Budget;

use super::{
    BudgetKind, BudgetStatus, Conflict, ContinuousQuery, ContinuousStatus, Decision, Notice, Page, Sizing,
    WebhookStatus,
};
use crate::model::continuous::{QueryDefinition, StoredContinuousQuery, StoredSizing};
use crate::model::controller::{StoredConflict, StoredDecision};
use crate::model::{StoredNotice, StoredPage, WebhookRow};

impl BudgetStatus {
    /// Returns a budget's status in the window that contains `now`. Spending in another window is ignored.
    pub(crate) fn new(kind: BudgetKind, budget: Budget, reported: Option<Spending>, now: Time) -> Self {
        let window = budget.window(now);
        let current = reported.filter(|spending| spending.window == window.start);
        Self {
            kind,
            budget,
            from: rfc3339(window.start),
            to: rfc3339(window.end),
            limit: budget.bytes,
            spent: current.map_or(0, |spending| spending.spent),
        }
    }
}

impl From<StoredDecision> for Decision {
    fn from(StoredDecision { time, gateway, stream, change, reason }: StoredDecision) -> Self {
        Self { time, gateway, stream, change, reason }
    }
}

impl From<StoredConflict> for Conflict {
    fn from(StoredConflict { queries, gateways, cause, remedy }: StoredConflict) -> Self {
        Self { queries, gateways, cause, remedy }
    }
}

impl From<ContinuousQuery> for QueryDefinition {
    fn from(query: ContinuousQuery) -> Self {
        let ContinuousQuery {
            sql,
            window,
            max_distance,
            slide,
            delay,
            precision,
            alarm,
            latest,
            topic,
            webhook,
        } = query;
        Self { sql, window, max_distance, slide, delay, precision, alarm, latest, topic, webhook }
    }
}

impl From<QueryDefinition> for ContinuousQuery {
    fn from(query: QueryDefinition) -> Self {
        let QueryDefinition {
            sql,
            window,
            max_distance,
            slide,
            delay,
            precision,
            alarm,
            latest,
            topic,
            webhook,
        } = query;
        Self { sql, window, max_distance, slide, delay, precision, alarm, latest, topic, webhook }
    }
}

impl From<StoredSizing> for Sizing {
    fn from(sizing: StoredSizing) -> Self {
        let StoredSizing { window, distance, met, window_rows, history_rows, memory_saved } = sizing;
        Self { window, distance, met, window_rows, history_rows, memory_saved }
    }
}

impl From<StoredContinuousQuery> for ContinuousStatus {
    fn from(query: StoredContinuousQuery) -> Self {
        Self {
            name: query.name,
            definition: query.definition.into(),
            sizing: query.sizes.latest.map(Into::into),
            error: query.error.or(query.sizes.error),
        }
    }
}

impl From<StoredNotice> for Notice {
    fn from(StoredNotice { time, topic, cause, sample }: StoredNotice) -> Self {
        Self { time: rfc3339(time), topic, cause, sample }
    }
}

impl From<StoredPage> for Page {
    fn from(StoredPage { title, description, sql, chart }: StoredPage) -> Self {
        Self { title, description, sql, chart }
    }
}

impl From<Page> for StoredPage {
    fn from(Page { title, description, sql, chart }: Page) -> Self {
        Self { title, description, sql, chart }
    }
}

impl From<WebhookRow> for WebhookStatus {
    fn from(WebhookRow { name, format, waiting, error }: WebhookRow) -> Self {
        Self { name, format, waiting, error }
    }
}
