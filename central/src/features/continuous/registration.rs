//! Checking and storing the definition of a continuous query.
//!
//! A query is either registered under a user's name for it, or *temporary*: made for one client that
//! follows its results over HTTP, and dropped when the client leaves.

use anyhow::Result;
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{self, DAY, SECOND, Time};
use weir_cdm::topic::check_name;

use super::{MAX_OVERLAPPING_WINDOWS, alarm_queries};
use crate::config::RESERVED_TOPICS;
use crate::database::{Reader, Transaction};
use crate::features::webhooks;
use crate::model::continuous::{QueryDefinition, Sharpening, TEMPORARY_PREFIX, Window};
use crate::model::{BadRequest, bad_request};
use crate::repository::{alarm_rules, continuous};

const MAX_QUERIES: usize = 1_000;
const MAX_TOPIC_BYTES: usize = 1_024;

/// Stores a query in place of any with its name. Its first window is the one that is open at `now`.
pub fn register(tx: &Transaction<'_>, name: &str, query: &QueryDefinition, now: Time) -> Result<()> {
    check_name("a continuous query's name", name).map_err(BadRequest)?;
    check_windows(query)?;
    if let Some(topic) = &query.topic {
        check_topic(topic)?;
    }
    query.webhook.iter().try_for_each(|webhook| webhooks::require(tx, webhook))?;
    if alarm_rules::all(tx)?.iter().any(|named| named.name == name && !named.is_of_query) {
        bad_request!(
            "an alarm is called {name}, and both would publish on results/{name}; choose another name"
        );
    }
    if continuous::all(tx)?.iter().filter(|other| other.name != name).count() >= MAX_QUERIES {
        bad_request!("there are {MAX_QUERIES} continuous queries already; drop one");
    }
    if query.precision.is_some_and(|precision| !(Decimal::ZERO..=Decimal::new(1, 300)).contains(&precision)) {
        bad_request!("a precision is the width of an interval, from 0 to 1e300");
    }
    let first_end = time::next_multiple(now, query.step_nanos()).unwrap_or(Time::MAX);
    continuous::add(tx, name, query, first_end)?;
    if query.alarm {
        alarm_queries::register(tx, name, query, now)?;
    }
    continuous::set_sharpening(tx, name, Sharpening::new(0, now))
}

/// Fails unless the query's window, slide and max distance go together.
fn check_windows(query: &QueryDefinition) -> Result<()> {
    let length = query.min_window_nanos();
    let step = query.step_nanos();
    if step < SECOND || step > length || length / step > MAX_OVERLAPPING_WINDOWS {
        bad_request!(
            "the window must be at least 1s, and the slide from 1s and a thousandth of the window up to the window"
        );
    }
    match (query.window, query.max_distance) {
        (Window::Fixed(_), None) => Ok(()),
        (Window::Fixed(_), Some(_)) => bad_request!("a max distance is for the window \"auto\""),
        (Window::Auto, _) if step > 31 * DAY => bad_request!("an automatic window may slide by 31d at most"),
        (Window::Auto, Some(distance)) if distance > Decimal::ZERO => Ok(()),
        (Window::Auto, _) => bad_request!(
            "an automatic window needs a max distance above 0: how far its answers may be from the whole history's, on average"
        ),
    }
}

fn check_topic(topic: &str) -> Result<()> {
    let is_reserved = RESERVED_TOPICS.contains(&topic.split('/').next().unwrap_or_default());
    if topic.is_empty() || topic.len() > MAX_TOPIC_BYTES || topic.contains(['+', '#', '\0']) || is_reserved {
        bad_request!(
            "results cannot be published on {topic:?}; use no wildcard, and stay outside cdm/, control/, status/ and centrals/"
        );
    }
    Ok(())
}

/// Returns a name for a temporary query. The name says which central its client is connected to.
pub(crate) fn temporary_name(central: u32, random: u64) -> String {
    format!("{TEMPORARY_PREFIX}{central:x}-{random:x}")
}

/// Returns the names of the temporary queries that belong to none of these centrals.
pub(crate) fn orphans(db: &Reader, centrals: &[u32]) -> Result<Vec<String>> {
    let is_orphan = |name: &String| {
        name.strip_prefix(TEMPORARY_PREFIX)
            .is_some_and(|rest| centrals.iter().all(|central| !rest.starts_with(&format!("{central:x}-"))))
    };
    Ok(continuous::all(db)?.into_iter().map(|query| query.name).filter(is_orphan).collect())
}
