//! Writes a commented `[[stream]]` table for a gateway's configuration, from the statistics of a group of MQTT
//! topics that carry the same kind of data. A gateway merges readings lossily, so the table also proposes
//! tolerances: for each measure (a named quantity), the largest error that merging may add.

use std::collections::{BTreeMap, BTreeSet};

use weir_cdm::decimal::Decimal;
use weir_cdm::settings::{key, quoted};

use super::observed::NumberStats;
use super::patterns::TopicGroup;
use super::{is_identity_name, period_for};

/// The most measures that get a tolerance. The rest are merged without loss, as any with no tolerance is.
const MAX_TOLERANCES: usize = 100;

/// Returns the group's table in TOML. `names` holds the names of the streams so far, and gains this one's.
pub fn write(group: &TopicGroup<'_>, names: &mut Vec<String>) -> String {
    let (example, first) = group.members[0];
    let mut intervals: Vec<_> = group.members.iter().filter_map(|(_, topic)| topic.interval()).collect();
    intervals.sort_unstable();
    let interval = intervals.get(intervals.len() / 2).copied();
    let pace = interval
        .map(|interval| format!(", about {} s apart", Decimal::new(interval.as_millis().cast_signed(), -3)));
    let plural = |count: u64, word: &str| format!("{count} {word}{}", if count == 1 { "" } else { "s" });
    let messages = plural(group.messages(), "message");
    let topics = plural(group.members.len() as u64, "topic");

    let mut lines = vec![
        format!("# {messages} on {topics}{}, as on {}", pace.unwrap_or_default(), quoted(example)),
        "[[stream]]".into(),
        format!("name = {}", quoted(&unique_name(&group.name, names))),
        format!("topic = {}", quoted(&group.pattern)),
        format!(
            "period = \"{}\"  # the usual delay; totals over whole periods are exact",
            period_for(interval)
        ),
    ];
    lines.extend(first.recognised.settings.lines().map(String::from));
    if group.quantity_level.is_some() {
        lines.push("measure_name = \"{quantity}\"  # that level of the topic names the column".into());
    }
    let dimensions = payload_dimensions(group);
    if !dimensions.is_empty() {
        let list: Vec<_> = dimensions.iter().map(|name| quoted(name)).collect();
        lines.push(format!("dimensions = [{}]  # several devices share a topic", list.join(", ")));
    }
    if let Some(last_rejection) = group.members.iter().find_map(|(_, topic)| topic.last_rejection.as_ref()) {
        lines.push(format!("# Not every message could be read: {}", quoted(last_rejection)));
    }
    let measures = measures(group);
    if !measures.is_empty() {
        lines.push(
            "[stream.tolerance]  # how far a merged value may lie from a reading; with none, nothing is lost"
                .into(),
        );
        lines.extend(
            measures.iter().take(MAX_TOLERANCES).map(|(name, numbers)| tolerance_line(name, numbers)),
        );
    }
    lines.join("\n") + "\n"
}

/// Makes a name that SQL takes without quotes and that is not in `taken`, and adds it there.
fn unique_name(words: &str, taken: &mut Vec<String>) -> String {
    let lower = words.to_lowercase();
    let words: Vec<_> =
        lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut stem = words.join("_");
    stem.truncate(40);
    if !stem.starts_with(char::is_alphabetic) {
        stem = format!("readings_{stem}").trim_end_matches('_').into();
    }
    let numbered = (2..).map(|number| format!("{stem}_{number}"));
    let name = [stem.clone()].into_iter().chain(numbered).find(|name| !taken.contains(name)).unwrap_or(stem);
    taken.push(name.clone());
    name
}

/// Returns the fields that tell apart devices which share a topic. Only plain JSON is considered, since other
/// formats and presets have their own ways of naming devices.
fn payload_dimensions<'a>(group: &TopicGroup<'a>) -> Vec<&'a str> {
    let plain = group.members.iter().filter(|(_, topic)| topic.recognised.settings.is_empty());
    let fields = plain.flat_map(|(_, topic)| &topic.fields).filter(|(_, field)| field.tells_devices_apart());
    let mut seen = BTreeSet::new();
    let is_free = |name: &&str| {
        let name = name.to_lowercase();
        !group.pattern.contains(&format!("{{{name}}}")) && seen.insert(name)
    };
    fields.map(|(name, _)| name.as_str()).filter(is_free).collect()
}

/// Returns the statistics of each numeric measure, over all the group's topics.
fn measures<'a>(group: &TopicGroup<'a>) -> BTreeMap<&'a str, NumberStats> {
    let mut measures = BTreeMap::<&str, NumberStats>::new();
    for (topic_name, topic) in &group.members {
        for (name, field) in &topic.fields {
            let name =
                group.quantity_level.and_then(|level| topic_name.split('/').nth(level)).unwrap_or(name);
            // In a policy, a name with these marks would be a glob over other measures.
            if let Some(numbers) =
                field.numbers.filter(|_| !is_identity_name(name) && !name.contains(['*', '?']))
            {
                measures.entry(name).and_modify(|known| *known = known.merged(numbers)).or_insert(numbers);
            }
        }
    }
    measures
}

/// Returns a line that sets a measure's tolerance to the usual change between readings, which is mostly
/// noise, but to at most 1% of their size. It is commented out if the measure is constant or may be a
/// counter.
fn tolerance_line(name: &str, numbers: &NumberStats) -> String {
    let name = key(name);
    let seen = format!("seen from {} to {}", short(numbers.low), short(numbers.high));
    let size = numbers.low.abs().max(numbers.high.abs());
    let usual_change = numbers.total_change / numbers.steps.max(1) as f64;
    match round_down(usual_change.min(size / 100.0)) {
        None => format!("# {name} = 0  # {seen}, with no change to judge by"),
        Some(_) if !numbers.ever_fell && numbers.steps >= 5 => {
            format!(
                "# {name} = 0  # {seen} and never falling; if it is a counter, list it under [stream.counters]"
            )
        }
        Some(tolerance) => format!("{name} = {tolerance}  # {seen}"),
    }
}

/// Rounds down to 1, 2 or 5 times a power of ten. Returns `None` for zero and for extreme sizes.
fn round_down(amount: f64) -> Option<Decimal> {
    let amount = Decimal::from_f64(amount).filter(|_| (1e-12..1e15).contains(&amount))?;
    let exponent = amount.magnitude()? - 1;
    [5, 2, 1].into_iter().map(|digit| Decimal::new(digit, exponent)).find(|&round| round <= amount)
}

/// Formats a number to six significant digits.
fn short(number: f64) -> String {
    format!("{number:.5e}")
        .parse::<Decimal>()
        .map_or_else(|_| number.to_string(), |rounded| rounded.to_string())
}
