//! The causes for which a value is left out, or a row does not keep its own time. The ledger in a frame has only
//! the sums of these; the gateway and the command line count each cause by itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What happens to a value or a row for some [`Cause`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// The device had no reading to give. The ledger counts this in `absent_values`.
    Absent,
    /// The device gave a value that could not be used. The ledger counts this in `refused_values`.
    Refused,
    /// The reading is stored already, so nothing is lost.
    Repeated,
    /// The row has its message's arrival time. The ledger counts this in `retimed_rows`.
    Retimed,
}

macro_rules! causes {
    ($($variant:ident = $name:literal, $effect:ident, $explanation:literal;)*) => {
        /// Why a value was left out, or a row was given its message's arrival time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Cause {
            $(#[doc = $explanation] $variant,)*
        }

        impl Cause {
            /// Every cause, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Returns the name that JSON output and metrics use. Names never change.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Returns what happens to the value or the row.
            pub fn effect(self) -> Effect {
                match self {
                    $(Self::$variant => Effect::$effect,)*
                }
            }

            /// Returns a sentence for the operator.
            pub fn explanation(self) -> &'static str {
                match self {
                    $(Self::$variant => $explanation,)*
                }
            }
        }
    };
}

causes! {
    NoValue = "no_value", Absent, "The field is null, empty, or a word such as nan.";
    Sentinel = "sentinel", Absent, "The policy lists the value under sentinels.";
    BadQuality = "bad_quality", Absent, "The device marks the value as bad.";
    StaleQuality = "stale_quality", Absent, "The device marks the value as stale.";
    RepeatedSample = "repeated_sample", Repeated, "An earlier message had the same value with the same time.";
    UnknownAlias = "unknown_alias", Refused, "No current Sparkplug birth defines the value's alias.";
    UnknownType = "unknown_type", Refused, "The value's type is unknown, and its meaning depends on the type.";
    NotANumber = "not_a_number", Refused, "The policy makes the measure numeric, and the value is not a number.";
    WrongUnit = "wrong_unit", Refused, "The value has a unit other than its measure's.";
    Unsupported = "unsupported", Refused, "No reading can hold a value of this type or size.";
    OverLimit = "over_limit", Refused, "The value is past one of the stream's limits.";
    UnreadableTime = "unreadable_time", Retimed, "The row's time is unreadable or incomplete.";
    MissingTime = "missing_time", Retimed, "The row lacks the time that time_field names.";
    TimeTooEarly = "time_too_early", Retimed, "The row's time is before earliest_time.";
    TimeAhead = "time_ahead", Retimed, "The row's time is more than max_time_ahead after its arrival.";
    UnchangedTime = "unchanged_time", Retimed, "A value changed while the device's time did not.";
}

/// Counts by [`Cause::name`]. A relay module that is newer than its host may report names that the host does not
/// know, so the keys are text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CauseCounts(pub BTreeMap<String, u64>);

impl CauseCounts {
    /// Adds `count` under `name`. A count of 0 adds no entry.
    pub fn add(&mut self, name: &str, count: u64) {
        if let Some(total) = self.0.get_mut(name) {
            *total = total.saturating_add(count);
        } else if count > 0 {
            self.0.insert(name.into(), count);
        }
    }
}
