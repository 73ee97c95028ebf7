//! Keeps the store's sinks in step with the config, and records their errors.

use anyhow::Result;
use weir_cdm::time::Time;

use super::batch::sources_behind;
use super::order::Coverage;
use crate::config::{Sink, SinkStart};
use crate::database::Transaction;
use crate::model::{SinkDefinition, SinkMode, SinkProgress};
use crate::repository::{sinks, sources};

/// Adds a sink, or the streams that it has gained. Every central does this before it stores a frame, so that a sink
/// which starts from now misses none.
pub fn register(tx: &Transaction<'_>, sink: &Sink) -> Result<()> {
    let mut definition = match sinks::find(tx, &sink.name)? {
        Some(stored) => stored.definition,
        None => SinkDefinition { streams: Vec::new(), ..sink.definition()? },
    };
    let mut skipped_until = None;
    for stream in &sink.streams {
        if definition.streams.contains(stream) {
            continue;
        }
        definition.streams.push(stream.clone());
        if sink.start == SinkStart::Now {
            // The count of frames is read first. A frame that another central stores meanwhile is then looked for.
            for source in sources::of_stream(tx, stream)? {
                let coverage = Coverage::read(tx, &source)?;
                sinks::set_cursor(tx, &sink.name, source.id, &coverage.cursor_at_end(), source.frames)?;
                skipped_until = skipped_until.max(coverage.newest_watermark());
            }
        }
    }
    sinks::define(tx, &sink.name, &definition)?;
    match sinks::find(tx, &sink.name)? {
        Some(stored) if stored.progress.skipped_until < skipped_until => {
            sinks::set_progress(tx, &sink.name, &SinkProgress { skipped_until, ..stored.progress })
        }
        _ => Ok(()),
    }
}

/// Makes the leader's sinks the only ones, and deletes all that is stored of other sinks and streams.
pub fn adopt(tx: &Transaction<'_>, configured: &[Sink]) -> Result<()> {
    configured.iter().try_for_each(|sink| register(tx, sink))?;
    for stored in sinks::all(tx)? {
        let Some(sink) = configured.iter().find(|sink| sink.name == stored.name) else {
            tracing::info!("the sink {} is no longer in the config, so its cursors are deleted", stored.name);
            sinks::remove(tx, &stored.name)?;
            continue;
        };
        let definition = sink.definition()?;
        for stream in stored.definition.streams.iter().filter(|stream| !sink.streams.contains(stream)) {
            sinks::remove_stream(tx, &sink.name, stream)?;
        }
        restart_waits(tx, sink)?;
        // Totals are no values of single readings, while the other modes can go on from each other's.
        if (stored.definition.send == SinkMode::Totals) != (definition.send == SinkMode::Totals) {
            sinks::remove_current_values(tx, &sink.name)?;
        }
        if stored.definition != definition {
            sinks::define(tx, &sink.name, &definition)?;
        }
    }
    Ok(())
}

/// Begins each wait for a backlog anew, because no backlog could arrive while no central was running.
fn restart_waits(tx: &Transaction<'_>, sink: &Sink) -> Result<()> {
    for source in sources_behind(tx, sink)? {
        let (mut cursor, frames) = sinks::cursor(tx, &sink.name, source)?;
        if cursor.waiting_since.take().is_some() {
            sinks::set_cursor(tx, &sink.name, source, &cursor, frames)?;
        }
    }
    Ok(())
}

/// Records why a sink's last attempt has failed, or with `None` that it has succeeded.
pub fn record_error(tx: &Transaction<'_>, sink: &str, error: Option<String>, now: Time) -> Result<()> {
    let Some(stored) = sinks::find(tx, sink)? else { return Ok(()) };
    let failing_since = error.is_some().then(|| stored.progress.failing_since.unwrap_or(now));
    sinks::set_progress(tx, sink, &SinkProgress { error, failing_since, ..stored.progress })
}
