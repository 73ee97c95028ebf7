//! WindowSized: continuous queries whose window is the smallest that stays near the whole history's answer.
//!
//! A query is sized again whenever the history that it was sized on has grown by a tenth. A new size
//! holds for the windows that have not come due. Earlier ones keep theirs, also when they are revised.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use weir_cdm::time::{self, Time};
use weir_cdm::units::Span;
use weir_query::sizing::History;
use weir_query::source::Source;
use weir_query::{Options, QueryError};

use crate::api::{ContinuousQuery, Sizing, Window};
use crate::continuous::MOST_OVERLAP;
use crate::store::{Standing, Tables};

/// How many of the latest slides have their results compared. Older behaviour no longer decides the size.
const COMPARED: usize = 1_000;
/// Enough for all the results that are kept, as sizings come to be 100 slides apart.
const LENGTHS_KEPT: usize = 200;

/// What is stored of a query's sizings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sizes {
    pub latest: Option<Sizing>,
    /// Why the last attempt failed.
    pub error: Option<String>,
    next: Time,
    /// Each length, after the end of the first window that has it. Rising.
    lengths: Vec<(Time, Span)>,
}

/// A sizing, unless there were no results to compare, and on how many slides it rests.
pub struct Measured(Option<Sizing>, usize);

impl Standing {
    /// Of the window with this end. Until a query has been sized, that is one slide.
    pub fn length(&self, end: Time) -> i64 {
        let lengths = &self.sizes.lengths;
        match self.definition.window {
            Window::Fixed(length) => length.nanos(),
            Window::Auto => (lengths.iter().rfind(|(since, _)| *since <= end).or(lengths.first()))
                .map_or(self.definition.step(), |(_, length)| length.nanos()),
        }
    }

    /// Of any window that may yet be revised.
    pub fn longest(&self) -> i64 {
        self.sizes.lengths.iter().map(|(_, length)| length.nanos()).fold(self.length(Time::MAX), i64::max)
    }

    /// Just before a window is answered, so that it has the benefit.
    pub fn needs_sizing(&self, now: Time) -> bool {
        // No sizing is put off for so long, unless the clock was far ahead at the last one.
        let too_late = now.saturating_add(self.definition.step().saturating_mul(COMPARED as i64));
        let is_due = now >= self.sizes.next || self.sizes.next > too_late;
        self.definition.window == Window::Auto && now >= self.next_end && is_due
    }
}

/// Sizes a query on the slides that have ended by `options.now`.
pub fn measure(
    query: &ContinuousQuery,
    source: &dyn Source,
    options: &Options<'_>,
) -> Result<Measured, QueryError> {
    let (step, epsilon) = (query.step(), query.max_distance.unwrap_or_default().to_f64());
    let (end, largest) = (time::floor(options.now, step), MOST_OVERLAP as usize);
    let times = end.saturating_sub(step.saturating_mul((COMPARED + largest) as i64))..end;
    let history = History::read(&query.sql, source, options, (times, step), COMPARED)?;
    let sizing = history.search(epsilon, largest, options)?.map(|(size, distance)| {
        let (window_rows, history_rows) = (history.rows_in_window(size), history.rows());
        Sizing {
            window: Span::from_nanos(step * size as i64),
            distance: distance.is_finite().then_some(distance),
            met: distance < epsilon,
            window_rows,
            history_rows,
            memory_saved: 1.0 - window_rows as f64 / history_rows.max(1) as f64,
        }
    });
    Ok(Measured(sizing, history.steps_with_history().min(COMPARED)))
}

/// A query that cannot be sized keeps its window.
pub fn record(tables: &Tables, query: &Standing, outcome: Result<Measured, String>, now: Time) -> Result<()> {
    let Some(Standing { name, definition, next_end, mut sizes, .. }) =
        tables.standing()?.into_iter().find(|current| current.is_same_query(query))
    else {
        return Ok(());
    };
    sizes.error = outcome.as_ref().err().map(|error| format!("its window cannot be sized: {error}"));
    let Measured(sizing, slides) = outcome.unwrap_or(Measured(None, COMPARED / 10));
    let step = definition.step();
    sizes.next = time::floor(now, step).saturating_add(step * (slides as i64 / 10).max(1));
    if let Some(Sizing { window, .. }) = sizing {
        if sizes.lengths.is_empty() {
            sizes.lengths.push((Time::MIN, Span::from_nanos(step)));
        }
        if sizes.lengths.last().is_some_and(|(_, length)| *length != window) {
            tracing::info!("continuous query {name} now has a window of {window}");
            sizes.lengths.push((next_end, window));
            sizes.lengths.drain(..sizes.lengths.len().saturating_sub(LENGTHS_KEPT));
        }
        sizes.latest = sizing;
    }
    tables.set_sizes(&name, &sizes)
}
