//! Works out a lossless policy for a capture that comes with none. It reads the messages as `weir init` would.

use std::path::Path;

use anyhow::{Context, Result};
use weir_cdm::settings::quoted;
use weir_relay::files::capture::Lines;
use weir_relay::suggest::{SuggestedStream, Suggestion, Survey};

use crate::output::{count, escape_controls};

/// Returns the policy of the stream `name` in TOML, or `None` if the file is no capture or has no readings.
/// `chosen` is the name that `weir init` would give the stream to read, which then keeps that name.
pub fn suggest(path: &Path, name: &str, chosen: Option<&str>) -> Result<Option<String>> {
    let mut survey = Survey::default();
    // The first line of a CSV file ends this loop. Any fault in a capture is reported when it is read again.
    for line in Lines::open(super::open(path)?).into_iter().flatten().map_while(|line| line.ok()) {
        survey.observe_at(&line.topic, &line.payload, line.arrival.filter(|_| !line.retain));
    }
    let Suggestion { streams, left_out, .. } = survey.suggest();
    let stream = match (chosen, &streams[..]) {
        (Some(chosen), _) => streams.iter().find(|stream| stream.name() == chosen).with_context(|| {
            let known = if streams.is_empty() { "none".into() } else { describe(&streams) };
            format!(
                "--stream names a stream of a capture, and {} has no {chosen:?}; it has {known}",
                path.display()
            )
        })?,
        (None, []) => return Ok(None),
        (None, [only]) => only,
        (None, _) if !streams.iter().any(SuggestedStream::needs_own_policy) => {
            return Ok(Some(format!(
                "name = {}\ntopic = {}\n",
                quoted(name),
                quoted(&common_pattern(&streams))
            )));
        }
        (None, [busiest, others @ ..]) => {
            eprintln!(
                "note: the capture's streams need different policies, so only the busiest is read. `weir simulate --stream NAME` reads another: {}",
                describe(others)
            );
            busiest
        }
    };
    for check in stream.checks() {
        eprintln!("note: {}", escape_controls(check));
    }
    for line in left_out {
        eprintln!("note: left out: {}", escape_controls(&line));
    }
    Ok(Some(stream.lossless_policy_toml(chosen.unwrap_or(name))))
}

fn describe(streams: &[SuggestedStream]) -> String {
    let one = |stream: &SuggestedStream| {
        format!(
            "{} ({} messages on {})",
            stream.name(),
            count(stream.messages()),
            escape_controls(stream.topic())
        )
    };
    streams.iter().map(one).collect::<Vec<_>>().join(", ")
}

/// Returns a pattern that matches the topics of all the streams, and keeps the levels on which they agree.
fn common_pattern(streams: &[SuggestedStream]) -> String {
    let patterns: Vec<Vec<_>> = streams.iter().map(|stream| stream.topic().split('/').collect()).collect();
    let first = &patterns[0];
    if patterns.iter().any(|levels| levels.len() != first.len() || levels.contains(&"#")) {
        return "#".into();
    }
    let levels = first.iter().enumerate().map(|(index, &level)| {
        if patterns.iter().all(|levels| levels[index] == level) {
            level.to_owned()
        } else {
            format!("{{level{}}}", index + 1)
        }
    });
    levels.collect::<Vec<_>>().join("/")
}
