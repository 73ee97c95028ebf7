//! The status of sinks. It is worked out from the store, so every central of a cluster gives the same.

use anyhow::Result;
use weir_cdm::time::{self, SECOND, Time, TimeExt, rfc3339};

use super::order::{Coverage, Order};
use crate::api::SinkStatus;
use crate::config::topic_template::{self, Part};
use crate::database::Reader;
use crate::model::{SinkDefinition, SinkProgress, StoredSink};
use crate::repository::{sinks, sources};

/// This many slices are looked at for a source's oldest unsent reading, as some have none.
const LAG_SLICES: usize = 4;

/// Returns the status of every sink.
pub(crate) fn statuses(db: &Reader, now: Time) -> Result<Vec<SinkStatus>> {
    sinks::all(db)?.into_iter().map(|sink| status(db, sink, now)).collect()
}

/// Returns a warning for each stream that no gateway has, and for each name in the topic that a stream lacks.
pub(crate) fn warnings(db: &Reader, definition: &SinkDefinition) -> Result<Vec<String>> {
    let parts = definition.topic.as_deref().and_then(topic_template::parse).unwrap_or_default();
    let names = parts.iter().filter_map(|part| match part {
        Part::Name(name) if !["gateway", "stream", "measure"].contains(&name.as_str()) => Some(name),
        _ => None,
    });
    let mut warnings = Vec::new();
    for stream in &definition.streams {
        if sinks::source_ids(db, stream, 1)?.is_empty() {
            warnings
                .push(format!("no gateway has a stream named {stream:?} yet; check streams if one should"));
            continue;
        }
        for name in names.clone() {
            // A dimension that is part of measures' names is in the policy, and not among the columns.
            let is_in_policy = |text: String| text.contains(&format!("{{{name}}}"));
            if sinks::lacks_dimension(db, stream, name)?
                && !sinks::any_policy(db, stream)?.is_some_and(is_in_policy)
            {
                warnings.push(format!(
                    "{stream} has no dimension {name:?}, so its topics have _ there; check topic"
                ));
            }
        }
    }
    Ok(warnings)
}

fn status(
    db: &Reader,
    StoredSink { name, definition, progress }: StoredSink,
    now: Time,
) -> Result<SinkStatus> {
    let mut pending_frames = 0;
    let mut oldest = now;
    let mut waiting_for = Vec::new();
    for stream in &definition.streams {
        for (id, frames) in sinks::sources_behind(db, &name, stream)? {
            let Some(source) = sources::find(db, id)? else { continue };
            let (cursor, _) = sinks::cursor(db, &name, id)?;
            let next = Coverage::read(db, &source)?.choose(db, &cursor, Order::OldestFirst, LAG_SLICES)?;
            oldest = next.slices.iter().filter_map(|stored| Some(stored.times?.0)).fold(oldest, Time::min);
            pending_frames += frames;
            waiting_for.extend(cursor.waiting_since.map(|_| source.gateway));
        }
    }
    waiting_for.sort();
    waiting_for.dedup();
    let SinkProgress { counts, last_sent, error, failing_since, last_refusal, .. } = progress;
    let text = |time: Option<Time>| time.map(|time| rfc3339(time::floor(time, SECOND)));
    Ok(SinkStatus {
        warnings: warnings(db, &definition)?,
        name,
        streams: definition.streams,
        target: definition.target,
        format: definition.format.as_str().into(),
        send: definition.send.as_str().into(),
        pending_frames,
        lag_seconds: now.since(oldest).as_secs(),
        waiting_for,
        last_sent: text(last_sent),
        error,
        failing_since: text(failing_since),
        sent_readings: counts.sent,
        coarse_readings: counts.coarse,
        late_readings: counts.late,
        refused_readings: counts.refused,
        last_refusal,
        expired_messages: counts.expired,
        deleted_messages: counts.deleted,
    })
}
