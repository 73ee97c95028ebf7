//! Writes what becomes of a message as the JSON that `weir decode` prints, so that a user can see how a payload is
//! read. A decoded message is rows, each with a time, dimensions (which say what device it is from) and fields
//! (its named values). Every key but `readings` or `rejected` is written only if it has something to say.
//!
//! To tell what the relay would refuse or drop as a duplicate, described messages go through the real intake, but
//! into a [`Preview`] that makes no frames.

use weir_cdm::cause::CauseCounts;
use weir_cdm::policy::Policy;
use weir_cdm::time::rfc3339;

use super::alarm_rate::AlarmRateLimiter;
use super::alarms::AlarmChecker;
use super::duplicates::DuplicateFilter;
use super::intake::{Findings, Intake, Verdict};
use super::registry::Registry;
use crate::decoded::{Decoded, Event, Message, Rejection, Row, Value};
use crate::json::json_string;
use crate::notes::{Note, Notes};

/// What the relay would remember if the messages that it has described had been pushed.
#[derive(Default)]
pub(super) struct Preview {
    registry: Registry,
    duplicates: DuplicateFilter,
}

impl Preview {
    /// Returns the JSON for a message, given the decoder's result and output.
    pub fn describe(
        &mut self,
        policy: &Policy,
        message: &Message<'_>,
        outcome: Result<(), Rejection>,
        decoded: &Decoded,
    ) -> String {
        let mut members = Vec::new();
        if outcome.is_ok() {
            let rows = decoded.rows().filter(|row| row.fields().len() > 0);
            members.push(("readings", array(rows.map(reading))));
            members.extend(units(decoded).map(|units| ("units", units)));
        }
        self.make_room(policy, message);
        let mut causes = CauseCounts::default();
        let mut relay_notes = Notes::default();
        let mut alarm_limiter = AlarmRateLimiter::default();
        let mut intake = Intake {
            policy,
            registry: &mut self.registry,
            duplicates: &mut self.duplicates,
            alarm_checker: AlarmChecker::new(policy, &mut alarm_limiter, message.arrival),
            key: &mut Vec::new(),
            causes: &mut causes,
            notes: Some(&mut relay_notes),
            findings: Findings::default(),
        };
        let verdict = intake.take(message, outcome, decoded);
        let unit_advice = intake.findings.unit_advice;
        match verdict {
            Verdict::Counted | Verdict::Empty => {}
            Verdict::Duplicate(reason) => members.push(("duplicate", json_string(reason))),
            Verdict::Rejected(reason) => members.push(("rejected", json_string(&reason))),
        }
        let notes: Vec<_> = decoded.notes().chain(relay_notes.iter()).map(note).collect();
        if !notes.is_empty() {
            members.push(("notes", array(notes)));
        }
        if !causes.is_empty() {
            members.push((
                "causes",
                object(causes.iter().map(|(cause, count)| (cause.name(), count.to_string()))),
            ));
        }
        let decoders_advice = decoded.events.iter().filter_map(|event| match event {
            Event::Warning { advice, .. } => Some(advice),
            _ => None,
        });
        let warnings: Vec<_> =
            decoders_advice.chain(&unit_advice).map(|advice| json_string(advice)).collect();
        if !warnings.is_empty() {
            members.push(("warnings", array(warnings)));
        }
        object(members)
    }

    /// Discards the logged rows at the point where a host would have to cut.
    fn make_room(&mut self, policy: &Policy, message: &Message<'_>) {
        if !self.registry.frame_budget.may_take(message.payload.len()) {
            self.registry.take_logs();
            self.duplicates.expire(policy);
        }
    }
}

/// Returns a JSON array of encoded values.
fn array(elements: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", elements.into_iter().collect::<Vec<_>>().join(","))
}

/// Returns a JSON object of names and encoded values. If a name comes twice the first counts, as in the relay.
fn object<'a>(members: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let mut seen = std::collections::BTreeSet::new();
    let members = members.into_iter().filter(|(name, _)| seen.insert(*name));
    let members: Vec<_> = members.map(|(name, value)| format!("{}:{value}", json_string(name))).collect();
    format!("{{{}}}", members.join(","))
}

/// Returns one row as JSON, with numbers and flags under `values` and texts under `states`.
fn reading(row: Row<'_>) -> String {
    let dimensions = object(row.dimensions().map(|(name, value)| (name, json_string(value))));
    let values = object(row.fields().filter_map(|(name, value)| match value {
        Value::Number(number) => Some((name, number.to_string())),
        Value::Flag(flag) => Some((name, u8::from(flag).to_string())),
        Value::Text(_) => None,
    }));
    let states = object(row.fields().filter_map(|(name, value)| match value {
        Value::Text(text) => Some((name, json_string(text))),
        _ => None,
    }));
    let time = rfc3339(row.time);
    format!(r#"{{"time":"{time}","dimensions":{dimensions},"values":{values},"states":{states}}}"#)
}

/// Returns the units that the payload gives, by measure, or `None` if it gives none.
fn units(decoded: &Decoded) -> Option<String> {
    let mut units = Vec::new();
    for row in decoded.rows() {
        for (index, (name, _)) in row.fields().enumerate() {
            units.extend(row.unit(index).map(|unit| (name, json_string(unit))));
        }
    }
    (!units.is_empty()).then(|| object(units))
}

fn note(Note { cause, field, detail }: Note<'_>) -> String {
    let members = [
        ("field", field),
        ("effect", cause.effect().name()),
        ("cause", cause.name()),
        ("detail", detail),
        ("reason", cause.explanation()),
    ];
    object(
        members
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| (name, json_string(text))),
    )
}
