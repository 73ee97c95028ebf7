//! Automatic windows: finds the shortest window whose answers stay near those over the whole history.
//!
//! This is the WindowSized method. A window is a whole number of *steps*, the time between the ends of
//! two windows. A query is sized again whenever the history that it was sized on has grown by a tenth.
//! A new size holds for the windows that have not come due. Earlier ones keep theirs, also when they are revised.

use anyhow::Result;
use weir_cdm::time::{self, Time};
use weir_cdm::units::Span;
use weir_query::sizing::History;
use weir_query::source::DataSource;
use weir_query::{Options, QueryError};

use super::MAX_OVERLAPPING_WINDOWS;
use crate::database::Transaction;
use crate::model::continuous::{QueryDefinition, StoredContinuousQuery, StoredSizing, Window};
use crate::repository::continuous;

/// How many of the latest steps have their results compared. Older behaviour does not decide the size.
const MAX_COMPARED_STEPS: usize = 1_000;
/// Enough for all the results that are kept, as sizings come to be 100 steps apart.
const MAX_KEPT_LENGTHS: usize = 200;

/// The outcome of [`measure`].
pub struct Measured {
    /// `None` if there were no results to compare.
    sizing: Option<StoredSizing>,
    /// How many steps of history the sizing rests on.
    steps: usize,
}

/// Returns whether to size the query now. That is done just before a window is answered, so that the window benefits.
pub fn needs_sizing(query: &StoredContinuousQuery, now: Time) -> bool {
    // No sizing is put off for so long, unless the clock was far ahead at the last one.
    let too_late =
        now.saturating_add(query.definition.step_nanos().saturating_mul(MAX_COMPARED_STEPS as i64));
    let is_due = now >= query.sizes.next_sizing || query.sizes.next_sizing > too_late;
    query.definition.window == Window::Auto && now >= query.next_end && is_due
}

/// Sizes a query on the steps that have ended by `options.now`. This is slow, and only reads.
pub fn measure(
    query: &QueryDefinition,
    source: &dyn DataSource,
    options: &Options<'_>,
) -> Result<Measured, QueryError> {
    let step = query.step_nanos();
    let max_distance = query.max_distance.unwrap_or_default().to_f64();
    let max_window_steps = MAX_OVERLAPPING_WINDOWS as usize;
    let end = time::floor(options.now, step);
    let times = end.saturating_sub(step.saturating_mul((MAX_COMPARED_STEPS + max_window_steps) as i64))..end;
    let history = History::read(&query.sql, source, options, (times, step), MAX_COMPARED_STEPS)?;
    let sizing = history.search(max_distance, max_window_steps, options)?.map(|(window_steps, distance)| {
        let window_rows = history.rows_in_window(window_steps);
        let history_rows = history.rows();
        StoredSizing {
            window: Span::from_nanos(step * window_steps as i64),
            distance: distance.is_finite().then_some(distance),
            met: distance < max_distance,
            window_rows,
            history_rows,
            memory_saved: 1.0 - window_rows as f64 / history_rows.max(1) as f64,
        }
    });
    Ok(Measured { sizing, steps: history.steps_with_history().min(MAX_COMPARED_STEPS) })
}

/// Stores the outcome of [`measure`], and when to size again. A query that cannot be sized keeps its window.
/// Does nothing if the query has been dropped or replaced meanwhile.
pub fn record(
    tx: &Transaction<'_>,
    query: &StoredContinuousQuery,
    outcome: Result<Measured, String>,
    now: Time,
) -> Result<()> {
    let Some(StoredContinuousQuery { name, definition, next_end, mut sizes, .. }) =
        continuous::all(tx)?.into_iter().find(|current| current.is_same_query(query))
    else {
        return Ok(());
    };
    sizes.error = outcome.as_ref().err().map(|error| format!("its window cannot be sized: {error}"));
    // After a failure, the next attempt is ten steps later.
    let measured = outcome.unwrap_or(Measured { sizing: None, steps: MAX_COMPARED_STEPS / 10 });
    let step = definition.step_nanos();
    sizes.next_sizing = time::floor(now, step).saturating_add(step * (measured.steps as i64 / 10).max(1));
    if let Some(StoredSizing { window, .. }) = measured.sizing {
        // The windows from before the first sizing stay one step long.
        if sizes.lengths.is_empty() {
            sizes.lengths.push((Time::MIN, Span::from_nanos(step)));
        }
        if sizes.lengths.last().is_some_and(|(_, length)| *length != window) {
            tracing::info!("continuous query {name} now has a window of {window}");
            sizes.lengths.push((next_end, window));
            sizes.lengths.drain(..sizes.lengths.len().saturating_sub(MAX_KEPT_LENGTHS));
        }
        sizes.latest = measured.sizing;
    }
    continuous::set_sizes(tx, &name, &sizes)
}
