//! Compares the names that a policy uses, in keys such as `tolerance` and `scale`, with the fields that payloads
//! have, and warns of a name that matches none. It also warns of a measure that gets both numbers and states. It
//! stops once the stream's fields are known, so that it costs a running stream's numbers nothing, and starts again
//! if a measure gets its first state. It gives only warnings, so none of it is carried across a restart.

use std::collections::BTreeMap;

use weir_cdm::policy::{ByMeasure, Policy};
use wildmatch::WildMatch;

use super::text::Raw;
use super::values::{Reading, Warn, excerpt};

/// The watch ends after this many messages in a row have brought no new field.
const MAX_QUIET_MESSAGES: u32 = 200;
/// A stream is taken to have no other fields once this many messages have had all the same ones.
const MIN_UNIFORM_MESSAGES: u32 = 3;
/// The watch ends when it has seen this many fields.
const MAX_FIELDS: usize = 1_024;
/// The most names that a warning lists.
pub const MAX_LISTED_NAMES: usize = 12;

/// A name or glob in the policy that no field has matched yet.
struct Unmatched {
    key: &'static str,
    glob: String,
    pattern: WildMatch,
    /// Whether the key also accepts a field's name before renaming.
    takes_old_name: bool,
}

#[derive(Default)]
struct SeenField {
    has_had_number: bool,
    /// The start of the first state that is a fault if the field has numbers too.
    first_state: Option<String>,
    /// The last message that had the field, counted from 1.
    last_message: u32,
}

pub struct NameWatch {
    is_active: bool,
    unmatched: Vec<Unmatched>,
    /// The fields so far, by their final names.
    seen: BTreeMap<String, SeenField>,
    /// The messages that have had fields.
    messages: u32,
    /// The last message that brought a new field.
    last_news: u32,
    /// How many different fields the current message has had.
    fields_in_message: usize,
    /// Whether every message has had every field. Names from a template depend on the topic, so they never count.
    is_uniform: bool,
    /// The warnings about mixed measures that are still to be given.
    pending: Vec<String>,
}

impl NameWatch {
    pub fn new(policy: &Policy) -> Self {
        fn keys<T>(table: &ByMeasure<T>) -> Vec<&str> {
            table.iter().map(|(key, _)| key).collect()
        }
        let by_final_name = [
            ("tolerance", keys(&policy.tolerance)),
            ("resolution", keys(policy.resolutions())),
            ("thresholds", keys(&policy.thresholds)),
            ("counters", keys(&policy.counters)),
            ("units", keys(&policy.units)),
            ("alarm", policy.alarms.iter().map(|rule| &*rule.measure).collect()),
        ];
        let by_either_name = [
            ("scale", keys(&policy.scale)),
            ("offset", keys(&policy.offset)),
            ("sentinels", keys(&policy.sentinels)),
            ("rename", keys(&policy.rename)),
            ("states", policy.states.0.iter().map(String::as_str).collect()),
            ("include", policy.include.iter().flat_map(|globs| &globs.0).map(String::as_str).collect()),
        ];
        let mut unmatched = Vec::new();
        for (lists, takes_old_name) in [(by_final_name, false), (by_either_name, true)] {
            for (key, globs) in lists {
                let new = |glob: &str| Unmatched {
                    key,
                    glob: glob.into(),
                    pattern: WildMatch::new(glob),
                    takes_old_name,
                };
                unmatched.extend(globs.into_iter().map(new));
            }
        }
        let is_active = !unmatched.is_empty();
        // A measure with a default gets values even if no payload has it.
        unmatched.retain(|entry| policy.defaults.iter().all(|(name, _)| !entry.pattern.matches(name)));
        Self {
            is_active,
            unmatched,
            seen: BTreeMap::new(),
            messages: 0,
            last_news: 0,
            fields_in_message: 0,
            is_uniform: policy.measure_name.is_none(),
            pending: Vec::new(),
        }
    }

    /// Takes note of a field, whose final name is `name`.
    #[inline]
    pub fn observe(&mut self, field: &str, name: &str, reading: &Reading<'_>) {
        if self.is_active || (reading.warn == Warn::IfMixed && self.lacks_state(name)) {
            self.record(field, name, reading);
        }
    }

    /// Returns whether the measure has had no state so far, and there is room to remember one.
    fn lacks_state(&self, name: &str) -> bool {
        self.seen.get(name).map_or(self.seen.len() < MAX_FIELDS, |seen| seen.first_state.is_none())
    }

    /// Takes note of a field that the policy leaves out.
    #[inline]
    pub fn observe_excluded(&mut self, field: &str) {
        self.observe(field, field, &Raw::Absent.into());
    }

    #[cold]
    fn record(&mut self, field: &str, name: &str, reading: &Reading<'_>) {
        let message = self.messages + 1;
        // Several fields may be renamed alike, so the old name is checked even if the new one is known.
        if field != name {
            self.unmatched.retain(|entry| !(entry.takes_old_name && entry.pattern.matches(field)));
        }
        let is_new = !self.seen.contains_key(name);
        if is_new {
            self.unmatched.retain(|entry| !entry.pattern.matches(name));
            self.seen.insert(name.into(), SeenField::default());
        }
        if is_new || !self.is_active {
            self.last_news = message;
            self.is_active = self.seen.len() < MAX_FIELDS;
        }
        let seen = self.seen.get_mut(name).expect("the field has been added");
        if seen.last_message != message {
            seen.last_message = message;
            self.fields_in_message += 1;
        }
        match reading.value {
            Raw::Number(_) if !seen.has_had_number => seen.has_had_number = true,
            Raw::Text(text) if reading.warn == Warn::IfMixed && seen.first_state.is_none() => {
                seen.first_state = Some(excerpt(text).into());
            }
            _ => return,
        }
        if seen.has_had_number
            && let Some(state) = &seen.first_state
        {
            self.pending.push(format!(
                "\"{name}\" has had numbers, and {state:?} is stored apart from them as a state; to leave such text \
                 out, list it in sentinels or give the measure a tolerance under its own name"
            ));
        }
    }

    /// Ends a message, and returns the warnings that are now due.
    pub fn end_message(&mut self) -> Vec<String> {
        let mut warnings = std::mem::take(&mut self.pending);
        warnings.append(&mut self.unmatched_warnings());
        warnings
    }

    /// Counts the message that has ended, and returns a warning for each name that is now taken to match nothing.
    fn unmatched_warnings(&mut self) -> Vec<String> {
        if !self.is_active || self.fields_in_message == 0 {
            return Vec::new();
        }
        self.messages += 1;
        self.is_uniform &= self.last_news == 1 && self.fields_in_message == self.seen.len();
        self.fields_in_message = 0;
        self.is_active = self.messages - self.last_news < MAX_QUIET_MESSAGES;
        let is_settled = !self.is_active || (self.is_uniform && self.messages >= MIN_UNIFORM_MESSAGES);
        let has_news = self.last_news == self.messages;
        let seen = &self.seen;
        let is_due = |entry: &mut Unmatched| {
            // A state such as a remark is often in only a few messages, so uniform ones do not rule it out.
            let is_ruled_out = if entry.key == "states" { !self.is_active } else { is_settled };
            is_ruled_out || (has_news && seen.keys().any(|name| is_other_spelling(&entry.glob, name)))
        };
        let warning = |entry: Unmatched| {
            let mut names: Vec<_> = seen.keys().map(String::as_str).collect();
            names.sort_by_key(|name| !is_other_spelling(&entry.glob, name));
            format!(
                "{} names \"{}\", which no field has matched so far; the fields are {}",
                entry.key,
                entry.glob,
                listed(&names)
            )
        };
        self.unmatched.extract_if(.., is_due).map(warning).collect()
    }
}

/// Returns whether the policy's `glob` is `name` but for letter case, or for the path before it.
fn is_other_spelling(glob: &str, name: &str) -> bool {
    fn last_step(path: &str) -> &str {
        path.rsplit_once('.').map_or(path, |(_, step)| step)
    }
    glob.eq_ignore_ascii_case(name)
        || last_step(name).eq_ignore_ascii_case(glob)
        || last_step(glob).eq_ignore_ascii_case(name)
}

/// Joins the first few names for a warning.
pub fn listed(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> =
        names.iter().take(MAX_LISTED_NAMES).map(|name| format!("{:.60}", name.as_ref())).collect();
    match names.len() {
        0 => "none".into(),
        length if length > MAX_LISTED_NAMES => format!("{} and more", shown.join(", ")),
        _ => shown.join(", "),
    }
}
