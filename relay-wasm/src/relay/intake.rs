//! Takes in one decoded message: drops it if it is a duplicate, and appends its rows (a device's readings at one
//! time) to the devices' in-memory logs. There they wait to be merged into a frame, the message that goes to the
//! server. The registry holds those logs, and admits each new series (one measure of one device). Every message
//! gets exactly one [`Verdict`], and every value that is left out is counted under exactly one cause.

use weir_cdm::cause::{Cause, CauseCounts, Effect};
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, Time};

use super::alarms::AlarmChecker;
use super::duplicates::DuplicateFilter;
use super::frame_budget::max_text_bytes;
use super::refusal::Refusal;
use super::registry::{Registry, write_key};
use super::retained::Delivery;
use crate::decoded::{Decoded, Message, Rejection, Row, Value};
use crate::notes::{Note, Notes};
use crate::quantity::power_of_ten_between;

/// How far from the epoch a reading may be. Any period that holds such a time has both its ends in range.
const MAX_TIME_NANOS: u64 = (i64::MAX - 2 * Policy::MAX_PERIOD.nanos()) as u64;

/// The entry of the ledger under which a message is counted.
pub(super) enum Verdict {
    Counted,
    Empty,
    /// It has the reason, in words.
    Duplicate(&'static str),
    /// It has the reason, in words.
    Rejected(String),
}

/// The parts of a relay that a message changes, borrowed for one message.
pub(super) struct Intake<'a> {
    pub policy: &'a Policy,
    pub registry: &'a mut Registry,
    pub duplicates: &'a mut DuplicateFilter,
    pub alarm_checker: AlarmChecker<'a>,
    /// A buffer for the key of the current row's device.
    pub key: &'a mut Vec<u8>,
    /// The counts to which the message's causes are added.
    pub causes: &'a mut CauseCounts,
    /// If this is given, it gets a note on each field that the relay itself leaves out.
    pub notes: Option<&'a mut Notes>,
    pub findings: Findings,
}

/// What became of a message's rows.
#[derive(Default)]
pub(super) struct Findings {
    /// Whether any field was logged.
    has_kept: bool,
    /// Whether any row was dropped as a repeat of a recent one.
    has_repeated_row: bool,
    /// The relay's first refusal, in words.
    pub complaint: Option<String>,
    /// Advice on the first field whose unit is not its measure's.
    pub unit_advice: Option<String>,
}

impl Intake<'_> {
    /// Adds a message to those that the next frame covers, given the decoder's result and output.
    pub fn take(
        &mut self,
        message: &Message<'_>,
        outcome: Result<(), Rejection>,
        decoded: &Decoded,
    ) -> Verdict {
        if let Err(Rejection(reason)) = outcome {
            // The rows are ignored, but refused values may be why the decoder gave up, as with unknown aliases.
            let refused = decoded.noted().iter().filter(|(cause, _)| cause.effect() == Effect::Refused);
            refused.for_each(|(cause, count)| self.causes.add(cause, count));
            return Verdict::Rejected(reason);
        }
        if self.is_repeated_replay(message, decoded) {
            return Verdict::Duplicate("the broker replayed a retained message that was counted before");
        }
        if self.duplicates.is_resend(self.policy, message, decoded) {
            return Verdict::Duplicate("it is a resend of a message that was counted before");
        }
        self.log_rows(decoded, message.arrival);
        let Findings { has_kept, has_repeated_row, complaint, .. } = &self.findings;
        if !has_kept && *has_repeated_row {
            // The decoder's notes were counted with the message that this one repeats.
            return Verdict::Duplicate("its rows came before within repeat_window");
        }
        let verdict = if *has_kept {
            Verdict::Counted
        } else if decoded.noted().total(Effect::Repeated) > 0 {
            Verdict::Duplicate("it has no new sample")
        } else if complaint.is_some() || decoded.refused_values > 0 {
            Verdict::Rejected(complaint.clone().unwrap_or_else(|| decoders_complaint(decoded)))
        } else {
            Verdict::Empty
        };
        let is_rejected = matches!(verdict, Verdict::Rejected(_));
        if decoded.has_causes() {
            // A custom decoder may change the public sums without a note, so those have the last word.
            let sums = Ledger {
                absent_values: decoded.absent_values,
                refused_values: decoded.refused_values,
                retimed_rows: if is_rejected { 0 } else { decoded.retimed_rows },
                ..Ledger::default()
            };
            *self.causes += &decoded.noted().reconciled_with(&sums);
        }
        if !is_rejected {
            self.duplicates.note_id(self.policy, message, decoded);
        }
        verdict
    }

    /// Remembers the decoded message, and returns whether it is a retained one that was seen before.
    fn is_repeated_replay(&mut self, message: &Message<'_>, decoded: &Decoded) -> bool {
        if decoded.rows().all(|row| row.fields().len() == 0) {
            return false;
        }
        match self.duplicates.topics.observe(message, self.policy.max_series as usize) {
            Delivery::First => false,
            Delivery::Repeated => true,
            // Had the message been counted, its series would be known.
            Delivery::Unknown => self.has_known_series(decoded),
        }
    }

    /// Returns whether any reading of the decoded message belongs to a series that has been admitted.
    fn has_known_series(&mut self, decoded: &Decoded) -> bool {
        decoded.rows().any(|row| {
            write_key(self.key, row.dimensions());
            let Some(device) = self.registry.device(self.key) else { return false };
            let first_slot = 0;
            row.fields().any(|(name, value)| {
                self.registry.find(device, first_slot, name, matches!(value, Value::Text(_))).is_some()
            })
        })
    }

    /// Appends the decoded rows to their devices' logs, except repeats.
    fn log_rows(&mut self, decoded: &Decoded, arrival: Time) {
        for row in decoded.rows().filter(|row| row.fields().len() > 0) {
            write_key(self.key, row.dimensions());
            if self.duplicates.is_repeat(self.policy, self.key, row, arrival) {
                self.findings.has_repeated_row = true;
                self.causes.add(Cause::RepeatedRow, row.fields().len() as u64);
                if let Some(notes) = &mut self.notes {
                    row.fields().for_each(|(name, _)| notes.add(Cause::RepeatedRow, name, ""));
                }
            } else if self.log_row(row) {
                self.findings.has_kept = true;
                self.duplicates.note_row(self.policy, self.key, row);
            }
        }
        self.duplicates.end_message(arrival);
    }

    /// Appends a row to the log of the device with the current key, checks it for alarms, and returns whether any
    /// of its fields was kept.
    fn log_row(&mut self, row: Row<'_>) -> bool {
        let policy = self.policy;
        let mut open = self.registry.open_row(policy, time::floor(row.time, policy.time_step.nanos()));
        let mut device = self.registry.device(self.key);
        // A slot is an index into the device's list of series. Fields usually come in the same order each time, so
        // the series in the next slot is tried first.
        let mut slot = 0;
        for (index, (name, value)) in row.fields().enumerate() {
            let text = matches!(value, Value::Text(_));
            let registry = &mut *self.registry;
            let mut log_field = || {
                check_storable(policy, row.time, value)?;
                if !registry.frame_budget.has_space() {
                    return Err(Refusal::NoRoom);
                }
                let id = match device.and_then(|device| registry.find(device, slot, name, text)) {
                    Some(id) => id,
                    None => registry.admit(policy, device, row, name, text)?,
                };
                let series = &mut registry.series[id as usize];
                series.day = registry.today;
                device = Some(series.device);
                slot = series.slot + 1;
                registry.add_field(&mut open, id, value)?;
                if !policy.alarm_definitions().is_empty() {
                    self.alarm_checker.observe(registry, id, row.time, value);
                }
                Ok(id)
            };
            match (log_field(), row.unit(index)) {
                (Ok(_), None) => {}
                (Ok(series), Some(unit)) => self.learn_unit(series, name, unit),
                (Err(refusal), _) => self.refuse(refusal, row, name),
            }
        }
        if let Some(device) = device {
            self.alarm_checker.end_row(&mut self.registry.devices[device as usize], row.time);
        }
        self.registry.close_row(open)
    }

    fn learn_unit(&mut self, series: u32, name: &str, unit: &str) {
        let known = self.registry.learn_unit(series, unit);
        if known != unit && power_of_ten_between(unit, known) != Some(0) {
            self.findings.unit_advice.get_or_insert_with(|| {
                format!(
                    "\"{name:.80}\" came in {known:.20} and now comes in {unit:.20}, and its values are stored as \
                     they are; if they are different quantities, give them different names or streams"
                )
            });
        }
    }

    #[cold]
    fn refuse(&mut self, refusal: Refusal, row: Row<'_>, name: &str) {
        self.causes.add(refusal.cause(), 1);
        self.findings.complaint.get_or_insert_with(|| refusal.complaint(self.policy, row, name));
        if let Some(notes) = &mut self.notes {
            notes.add(refusal.cause(), name, &refusal.explanation(self.policy));
        }
    }
}

/// Checks that a frame can hold this time and value.
pub(super) fn check_storable(policy: &Policy, time: Time, value: Value<'_>) -> Result<(), Refusal> {
    match value {
        _ if time.unsigned_abs() > MAX_TIME_NANOS => Err(Refusal::Time),
        Value::Number(number) if !number.is_valid() => Err(Refusal::Number),
        Value::Text(text) if text.len() > max_text_bytes(policy) => Err(Refusal::Text),
        _ => Ok(()),
    }
}

/// Returns a sentence for the operator on the first value that the decoder refused.
fn decoders_complaint(decoded: &Decoded) -> String {
    let Some(Note { cause, field, detail }) =
        decoded.notes().find(|note| note.cause.effect() == Effect::Refused)
    else {
        return "the decoder refused its values, and gave no cause".into();
    };
    let subject = if field.is_empty() { "a value".into() } else { format!("\"{field:.80}\"") };
    let detail = if detail.is_empty() { String::new() } else { format!(" ({detail:.80})") };
    format!("{subject}{detail} is left out as {}: {}", cause.name(), cause.explanation())
}
