//! Stores the alarms that a gateway has sent, and decides which of them are late.
//!
//! A *late* alarm tells of the past, and pages nobody. The gateway marks those that come from old readings. Central also
//! marks one that an outage has held up, if it was over by the time that it arrived.

use std::time::Duration;

use anyhow::{Result, anyhow};
use weir_cdm::alarm::{Alarm, AlarmMessage, Definition};
use weir_cdm::time::{Time, TimeExt};
use weir_cdm::topic::check_name;

use crate::database::Transaction;
use crate::model::GatewayState;
use crate::repository::{alarms, gateways, sources};

/// The alarms that have waited for a connection arrive within this time of it.
const BACKLOG_TIME: Duration = Duration::from_secs(120);

/// Stores each alarm of one message, unless it is stored already.
pub(crate) fn record(
    tx: &Transaction<'_>,
    gateway: &str,
    sent: &[(u64, String, AlarmMessage)],
    now: Time,
) -> Result<()> {
    let known = gateways::require(tx, gateway)?;
    let may_have_waited = known.state != GatewayState::Online
        || known.since.is_some_and(|since| now.since(since) < BACKLOG_TIME);
    for (index, (_, stream, AlarmMessage { alarm, details })) in sent.iter().enumerate() {
        check_name("a stream's name", stream).map_err(|error| anyhow!(error))?;
        // The name becomes a level of a topic.
        check_name("an alarm's name", &alarm.name).map_err(|error| anyhow!(error))?;
        let is_old = now.since(alarm.time) > Definition::DEFAULT_LATE_AFTER.duration();
        let mut later = sent[index + 1..].iter();
        let is_over = later.any(|(_, other, next)| other == stream && has_same_subject(alarm, &next.alarm));
        // The first release does not say when a reading arrived.
        let is_backfill = details.as_ref().map_or(is_old && !may_have_waited, |details| details.is_late);
        let mut details = details.clone().unwrap_or_default();
        details.is_late = is_backfill || (is_old && may_have_waited && (is_over || !alarm.raised));
        alarms::add(tx, sources::find_or_add(tx, gateway, stream)?, alarm, details, now)?;
    }
    Ok(())
}

fn has_same_subject(one: &Alarm, other: &Alarm) -> bool {
    (&one.name, &one.measure, &one.dimensions, one.limit)
        == (&other.name, &other.measure, &other.dimensions, other.limit)
}
