//! Continuous queries: which windows are due, and what comes of each answer.
//!
//! A window is answered as soon as it is complete, or when its tolerable delay has passed. Whenever
//! its answer changes after that, it is answered again under the next revision.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Result;
use serde::Serialize;
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::time::{self, DAY, MINUTE, SECOND, Time, rfc3339};
use weir_cdm::topic::check_name;
use weir_mqtt::Publication;
use weir_query::{Answer, Cell, Options};

use crate::api::{ContinuousQuery, Sizing, Window};
use crate::controller::sharpening::Sharpening;
use crate::store::{Standing, Tables};
use crate::{Refusal, refuse};

/// Begins the name of a query that lasts only as long as one client follows it.
pub const TEMPORARY: &str = "follow-";
const MOST_QUERIES: usize = 1_000;
/// How many windows may overlap.
pub(crate) const MOST_OVERLAP: i64 = 1_000;
/// How far back a query catches up after central was down, and how many windows one change may touch.
const MOST_WINDOWS: i64 = 10_000;
/// For each query in one round, so that none starves the others.
const WINDOWS_PER_ROUND: usize = 32;
const LARGEST_RESULT: usize = 1 << 20;

/// A window to be answered.
#[derive(Clone, Debug)]
pub struct Job {
    pub query: Standing,
    pub window: Range<Time>,
}

#[derive(Serialize)]
struct Published<'a> {
    query: &'a str,
    /// Rises with every result of any query.
    id: i64,
    from: String,
    to: String,
    revision: u32,
    /// Whether the intervals are as narrow as the query wants them.
    #[serde(skip_serializing_if = "Option::is_none")]
    precise: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sizing: Option<Sizing>,
    #[serde(flatten)]
    answer: &'a Answer,
}

impl ContinuousQuery {
    /// How far apart windows end.
    pub fn step(&self) -> i64 {
        match (self.slide, self.window) {
            (Some(step), _) | (None, Window::Fixed(step)) => step.nanos(),
            (None, Window::Auto) => MINUTE,
        }
    }

    /// The least that a window's length can be.
    fn shortest(&self) -> i64 {
        if let Window::Fixed(length) = self.window { length.nanos() } else { self.step() }
    }

    pub fn check_windows(&self) -> Result<()> {
        let (length, step) = (self.shortest(), self.step());
        if step < SECOND || step > length || length / step > MOST_OVERLAP {
            refuse!(
                "the window must be at least 1s, and the slide from 1s and a thousandth of the window up to the window"
            );
        }
        match (self.window, self.max_distance) {
            (Window::Fixed(_), None) => Ok(()),
            (Window::Fixed(_), Some(_)) => refuse!("a max distance is for the window \"auto\""),
            (Window::Auto, _) if step > 31 * DAY => refuse!("an automatic window may slide by 31d at most"),
            (Window::Auto, Some(distance)) if distance > Decimal::ZERO => Ok(()),
            (Window::Auto, _) => refuse!(
                "an automatic window needs a max distance above 0: how far its answers may be from the whole history's, on average"
            ),
        }
    }

    fn patience(&self) -> i64 {
        self.delay.map_or(self.shortest().max(120 * SECOND), |delay| delay.nanos())
    }
}

impl Standing {
    /// False if the query has been replaced since.
    pub fn is_same_query(&self, other: &Self) -> bool {
        (&self.name, &self.definition) == (&other.name, &other.definition)
    }
}

/// Replaces any query of that name. Its first window is the one that is open now.
pub fn register(tables: &Tables, name: &str, query: &ContinuousQuery, now: Time) -> Result<()> {
    check_name("a continuous query's name", name).map_err(Refusal)?;
    query.check_windows()?;
    let own = |topic: &&String| {
        ["cdm", "control", "status", "centrals"].contains(&topic.split('/').next().unwrap_or_default())
    };
    if let Some(topic) = query.topic.as_ref().filter(|topic| {
        topic.is_empty() || topic.len() > 1_024 || topic.contains(['+', '#', '\0']) || own(topic)
    }) {
        refuse!(
            "results cannot be published on {topic:?}; use no wildcard, and stay outside cdm/, control/, status/ and centrals/"
        );
    }
    if let Some(webhook) = &query.webhook
        && tables.webhooks()?.iter().all(|known| known.0 != *webhook)
    {
        refuse!("there is no webhook {webhook:?}; an admin registers one with `weir webhook add`");
    }
    if tables.standing()?.iter().filter(|other| other.name != name).count() >= MOST_QUERIES {
        refuse!("there are {MOST_QUERIES} continuous queries already; drop one");
    }
    if query.precision.is_some_and(|precision| !(Decimal::ZERO..=Decimal::new(1, 300)).contains(&precision)) {
        refuse!("a precision is the width of an interval, from 0 to 1e300");
    }
    if query.alarm {
        check_alarm(tables, name, query, now)?;
    }
    tables.add_standing(name, query, time::next_multiple(now, query.step()).unwrap_or(Time::MAX))?;
    tables.set_sharpening(name, Sharpening::from(now))
}

fn check_alarm(tables: &Tables, name: &str, query: &ContinuousQuery, now: Time) -> Result<()> {
    if query.delay.is_some() || query.precision.is_some() || query.window == Window::Auto {
        refuse!("an alarm is told at once and exactly, so it takes no delay, precision or automatic window");
    }
    let needs = weir_query::needs(&query.sql, &tables.as_source(now)?, &Options::new(now));
    let rules = needs.and_then(|needs| needs.into_iter().next().unwrap_or_default().alarm_rules(name));
    rules.map(drop).map_err(|error| Refusal(error.to_string()).into())
}

/// A name for a query that one client of this central follows.
pub fn temporary_name(central: u32, random: u64) -> String {
    format!("{TEMPORARY}{central:x}-{random:x}")
}

/// The temporary queries of other centrals than these.
pub fn orphans(tables: &Tables, centrals: &[u32]) -> Result<Vec<String>> {
    let is_orphan = |name: &String| {
        name.strip_prefix(TEMPORARY)
            .is_some_and(|rest| centrals.iter().all(|central| !rest.starts_with(&format!("{central:x}-"))))
    };
    Ok(tables.standing()?.into_iter().map(|query| query.name).filter(is_orphan).collect())
}

/// Finds the windows that have ended or whose readings have changed.
pub fn plan(tables: &Tables, now: Time) -> Result<Vec<Job>> {
    plan_except(tables, &HashSet::new(), now)
}

/// As [`plan`], while the `busy` queries are still at work. Their changes are kept for later, because
/// an answer that is under way may not have seen them. Each query's jobs are together.
pub fn plan_except(tables: &Tables, busy: &HashSet<String>, now: Time) -> Result<Vec<Job>> {
    let (changes, deferred) = (tables.take_changes()?, tables.queries_with_deferred_changes()?);
    let (statics, mut jobs) = (tables.static_names()?, Vec::new());
    let is_same_name = |one: &str, other: &str| one.to_lowercase() == other.to_lowercase();
    for mut query in tables.standing()?.into_iter().filter(|query| !query.definition.alarm) {
        let (is_busy, has_deferred) = (busy.contains(&query.name), deferred.contains(&query.name));
        let reads = if changes.is_empty() && !has_deferred {
            Vec::new()
        } else {
            weir_query::tables_of(&query.definition.sql).unwrap_or_default()
        };
        let own = changes.iter().filter(|(stream, _)| reads.iter().any(|table| is_same_name(table, stream)));
        let mut changed: Vec<_> = own.map(|(_, times)| times.clone()).collect();
        if is_busy {
            changed.iter().try_for_each(|times| tables.defer_change(&query.name, times))?;
            continue;
        }
        if has_deferred {
            changed.extend(tables.take_deferred_changes(&query.name)?);
        }
        let streams = reads.iter().filter(|table| !statics.iter().any(|name| is_same_name(name, table)));
        mark_changed_windows(tables, &query, changed, streams.count() > 1)?;
        mark_ended_windows(tables, &mut query, now)?;
        for end in tables.due(&query.name, now, WINDOWS_PER_ROUND)? {
            jobs.push(Job { query: query.clone(), window: end.saturating_sub(query.length(end))..end });
        }
    }
    Ok(jobs)
}

/// Makes the windows that have ended due again if they hold any of these times, which may be any at all.
fn mark_changed_windows(
    tables: &Tables,
    query: &Standing,
    mut changed: Vec<Range<Time>>,
    is_join: bool,
) -> Result<()> {
    let (name, length, step) = (&query.name, query.longest(), query.definition.step());
    if !changed.is_empty() {
        tables.wake_oldest(name)?;
    }
    changed.retain(|times| !times.is_empty());
    changed.sort_by_key(|times| times.start);
    // A reading pairs with later ones, which belong to later windows.
    if let Some(earliest) = changed.first().filter(|_| is_join) {
        tables.set_answered_due(name, earliest.start)?;
    }
    // A counter's reading may judge a fall in the window before, and later growth is reckoned from it.
    if let Some(earliest) = changed.first().filter(|_| weir_query::uses_counters(&query.definition.sql)) {
        tables.set_answered_due(name, earliest.start.saturating_sub(length))?;
    }
    let (mut marked, mut unmarked_from) = (0, Time::MIN);
    for times in &changed {
        // Ingest waits meanwhile, so readings that are scattered over the centuries take several rounds.
        if marked >= MOST_WINDOWS {
            tables.defer_change(name, times)?;
            continue;
        }
        let Some(first) = time::next_multiple(times.start, step) else { continue };
        let ends = first.max(unmarked_from)..times.end.saturating_add(length).min(query.next_end);
        for end in ends.step_by(step as usize).take(MOST_WINDOWS as usize) {
            tables.set_due(name, end, Some(0))?;
            marked += 1;
            unmarked_from = end.saturating_add(step);
        }
    }
    Ok(())
}

fn mark_ended_windows(tables: &Tables, query: &mut Standing, now: Time) -> Result<()> {
    let step = query.definition.step();
    let open_end = time::next_multiple(now, step).unwrap_or(Time::MAX);
    // The second case is a clock that was far ahead and has been set right.
    if query.next_end <= now || query.next_end > open_end.saturating_add(step) {
        let first =
            query.next_end.max(time::floor(now, step).saturating_sub(step.saturating_mul(MOST_WINDOWS)));
        (first..=now).step_by(step as usize).try_for_each(|end| tables.set_due(&query.name, end, Some(0)))?;
        query.next_end = open_end;
        tables.set_next_end(&query.name, open_end)?;
    }
    Ok(())
}

/// Records a window's answer, and gives what is to be published for it.
pub fn conclude(
    tables: &Tables,
    Job { query, window }: &Job,
    answer: Result<Answer, String>,
    now: Time,
) -> Result<Vec<Publication>> {
    let Standing { name, definition, .. } = query;
    let Some(current) = tables.standing()?.into_iter().find(|current| current.is_same_query(query)) else {
        return Ok(Vec::new());
    };
    let gist = |answer: &Answer| {
        serde_json::to_vec(&(&answer.rows, &answer.possible, answer.complete)).unwrap_or_default()
    };
    let answer = answer.and_then(|answer| match gist(&answer) {
        gist if gist.len() > LARGEST_RESULT => Err(format!(
            "a result is over the limit of {LARGEST_RESULT} bytes; aggregate more, or add a LIMIT"
        )),
        gist => Ok((answer, ring::digest::digest(&ring::digest::SHA256, &gist))),
    });
    tables.set_standing_error(name, answer.as_ref().err().map(String::as_str))?;
    let (last, deadline) =
        (tables.last_result(name, window.end)?, window.end.saturating_add(definition.patience()));
    let (answer, gist) = match answer {
        Err(error) => {
            tracing::warn!(
                "continuous query {name} cannot answer its window to {}: {error}",
                rfc3339(window.end)
            );
            // The wait grows with the window's age, so that lasting failures do not pile up work.
            let retry = now.saturating_add(now.saturating_sub(window.end).max(60 * SECOND));
            return tables
                .set_failed(name, window.end, retry)
                .and_then(|()| tables.wake_oldest(name))
                .map(|()| Vec::new());
        }
        Ok((answer, _)) if !answer.complete && last.is_none() && now < deadline => {
            return tables.set_due(name, window.end, Some(deadline)).map(|()| Vec::new());
        }
        Ok(answered) => answered,
    };
    if answer.complete {
        tables.clear_due(name, window.end)?;
        sharpen(tables, &current, window.start, &answer, now)?;
        tables.wake_oldest(name)?;
    } else {
        tables.set_due(name, window.end, None)?;
    }
    if last.as_ref().is_some_and(|(_, before, _)| before == gist.as_ref()) {
        return Ok(Vec::new());
    }
    let (revision, has_rows) = (last.as_ref().map_or(0, |last| last.0 + 1), !answer.rows.is_empty());
    let (from, to) = (rfc3339(window.start), rfc3339(window.end));
    let precise = definition.precision.map(|width| answer.is_within(width));
    let sizing = query.sizes.latest.filter(|sizing| sizing.window.nanos() == window.end - window.start);
    let text = |id| {
        Ok(serde_json::to_string(&Published {
            query: name,
            id,
            from,
            to,
            revision,
            precise,
            sizing,
            answer: &answer,
        })?)
    };
    let (id, text) = tables.add_result(name, window.end, (revision, gist.as_ref(), has_rows), text)?;

    let own =
        (!name.starts_with(TEMPORARY)).then(|| Publication::new(format!("results/{name}"), text.clone()));
    // An action is taken for rows, and again if they are taken back.
    let acts = has_rows || last.is_some_and(|(_, _, had_rows)| had_rows);
    Ok(own.into_iter().chain(if acts { act(tables, definition, id, &text)? } else { None }).collect())
}

/// Queues the query's webhook call for a result, and gives the message for its topic.
pub(crate) fn act(
    tables: &Tables,
    query: &ContinuousQuery,
    id: i64,
    text: &str,
) -> Result<Option<Publication>> {
    if let Some(webhook) = &query.webhook {
        let key = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
        tables.add_call(id, webhook, &hex::encode(&key.as_ref()[..16]), text)?;
    }
    Ok(query.topic.clone().map(|topic| Publication::new(topic, text.to_owned())))
}

/// Times are left out of the width, as no tolerance narrows them.
fn sharpen(tables: &Tables, query: &Standing, start: Time, answer: &Answer, now: Time) -> Result<()> {
    let precision = query.definition.precision.filter(|_| !query.name.starts_with(TEMPORARY));
    let numbers = answer.rows.iter().flatten().filter(|cell| matches!(cell, Cell::Number(_)));
    let widest = numbers.filter_map(Cell::width).max().map(|width| width.to_decimal(Rounding::Up));
    let Some((precision, widest)) = precision.zip(widest) else { return Ok(()) };
    let is_held_back = tables.conflicts()?.iter().any(|conflict| conflict.queries.contains(&query.name));
    let next = query.sharpening.after(start, widest, precision, is_held_back, now);
    if next == query.sharpening { Ok(()) } else { tables.set_sharpening(&query.name, next) }
}
