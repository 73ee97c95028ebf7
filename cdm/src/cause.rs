//! The causes for which a value is left out, or a row does not keep its own time. The ledger in a frame has only
//! the sums of these; the gateway and the command line count each cause by itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ledger::Ledger;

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

impl Effect {
    /// Returns the name that JSON output and metrics use. Names never change.
    pub fn name(self) -> &'static str {
        match self {
            Self::Absent => "absent",
            Self::Refused => "refused",
            Self::Repeated => "repeated",
            Self::Retimed => "retimed",
        }
    }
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
    RepeatedRow = "repeated_row", Repeated, "The device sent the same row within repeat_window.";
    UnknownAlias = "unknown_alias", Refused, "No current Sparkplug birth defines the value's alias.";
    UnknownType = "unknown_type", Refused, "The value's type is unknown, and its meaning depends on the type.";
    NotANumber = "not_a_number", Refused, "The policy makes the measure numeric, and the value is not a number.";
    WrongUnit = "wrong_unit", Refused, "The value has a unit other than its measure's.";
    Misaligned = "misaligned", Refused, "The values do not match the columns, or the times beside them, in number.";
    ExtraTime = "extra_time", Refused, "The row has several time keys, and only one gives its time.";
    Unsupported = "unsupported", Refused, "No reading can hold a value of this type or size.";
    OverLimit = "over_limit", Refused, "The value is past one of the stream's limits.";
    TooManySeries = "too_many_series", Refused, "The value would begin a series, and the stream has max_series already.";
    InvalidName = "invalid_name", Refused, "The measure's name or the row's dimensions cannot be stored.";
    RepeatedField = "repeated_field", Refused, "The row has the field twice, and only the first counts.";
    UnreadableTime = "unreadable_time", Retimed, "The row's time is unreadable or incomplete.";
    MissingTime = "missing_time", Retimed, "The row lacks the time that time_field names.";
    TimeTooEarly = "time_too_early", Retimed, "The row's time is before earliest_time.";
    TimeAhead = "time_ahead", Retimed, "The row's time is more than max_time_ahead after its arrival.";
    UnchangedTime = "unchanged_time", Retimed, "A value changed while the device's time did not.";
    OtherAbsent = "other_absent", Absent, "The module found no value, and gave no cause that this version knows.";
    OtherRefused = "other_refused", Refused, "The module refused the value, and gave no cause that this version knows.";
    OtherRetimed = "other_retimed", Retimed, "The module retimed the row, and gave no cause that this version knows.";
}

/// A count for each [`Cause`]. All sums saturate.
///
/// It is serialized as a map from [`Cause::name`] to count, without the zeros. Unknown names, which a newer relay
/// module may send, are ignored when it is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CauseCounts([u64; Cause::ALL.len()]);

impl Default for CauseCounts {
    fn default() -> Self {
        Self([0; Cause::ALL.len()])
    }
}

impl CauseCounts {
    /// Returns the count of one cause.
    pub fn get(&self, cause: Cause) -> u64 {
        self.0[cause as usize]
    }

    /// Adds to the count of one cause.
    pub fn add(&mut self, cause: Cause, count: u64) {
        self.0[cause as usize] = self.get(cause).saturating_add(count);
    }

    /// Returns whether every count is 0.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Returns each cause whose count is not 0, in the order of [`Cause::ALL`].
    pub fn iter(&self) -> impl Iterator<Item = (Cause, u64)> {
        Cause::ALL.iter().map(|&cause| (cause, self.get(cause))).filter(|&(_, count)| count > 0)
    }

    /// Returns the sum over the causes that have this effect.
    pub fn total(&self, effect: Effect) -> u64 {
        let counts = self.iter().filter(|(cause, _)| cause.effect() == effect);
        counts.fold(0, |sum, (_, count)| sum.saturating_add(count))
    }

    /// Returns a ledger with the three sums of these counts, and no messages.
    pub fn to_ledger(&self) -> Ledger {
        Ledger {
            absent_values: self.total(Effect::Absent),
            refused_values: self.total(Effect::Refused),
            retimed_rows: self.total(Effect::Retimed),
            ..Ledger::default()
        }
    }

    /// Returns counts that add up to the ledger's three sums. What these counts lack goes under the `Other` causes,
    /// and what they have in excess is dropped. The ledger has no sum of repeats, so those stay as they are.
    pub fn reconciled_with(&self, ledger: &Ledger) -> Self {
        let mut reconciled = self.clone();
        for (other, mut rest) in [
            (Cause::OtherAbsent, ledger.absent_values),
            (Cause::OtherRefused, ledger.refused_values),
            (Cause::OtherRetimed, ledger.retimed_rows),
        ] {
            for (cause, count) in self.iter().filter(|(cause, _)| cause.effect() == other.effect()) {
                let count = count.min(rest);
                reconciled.0[cause as usize] = count;
                rest -= count;
            }
            reconciled.add(other, rest);
        }
        reconciled
    }
}

impl std::ops::AddAssign<&CauseCounts> for CauseCounts {
    fn add_assign(&mut self, other: &Self) {
        other.iter().for_each(|(cause, count)| self.add(cause, count));
    }
}

impl Serialize for CauseCounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let by_name: BTreeMap<_, _> = self.iter().map(|(cause, count)| (cause.name(), count)).collect();
        by_name.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for CauseCounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let by_name = BTreeMap::<String, u64>::deserialize(deserializer)?;
        Ok(Self(std::array::from_fn(|index| by_name.get(Cause::ALL[index].name()).copied().unwrap_or(0))))
    }
}
