//! The reasons for which the relay leaves out a field that the decoder has read, and how they are put to the
//! operator.

use weir_cdm::cause::Cause;
use weir_cdm::frame::MAX_DIMENSIONS;
use weir_cdm::policy::Policy;

use super::frame_budget::max_text_bytes;
use crate::decoded::{MAX_NAME_BYTES, Row};

/// Why a field is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The stream has `max_series` series already.
    TooManySeries,
    /// The measure's name is empty or too long.
    Name,
    /// There are too many dimensions, or one is repeated, unnamed or too long.
    Dimensions,
    /// A dimension has the name of a column that every table has.
    ReservedDimension,
    /// The number is out of range.
    Number,
    /// The text is too long.
    Text,
    /// The time is too far from the epoch.
    Time,
    /// The row has this field already.
    Twice,
    /// The frame is full.
    NoRoom,
}

impl Refusal {
    /// Returns the cause under which the field is counted.
    pub fn cause(self) -> Cause {
        match self {
            Self::TooManySeries => Cause::TooManySeries,
            Self::Name | Self::Dimensions | Self::ReservedDimension => Cause::InvalidName,
            Self::Number => Cause::Unsupported,
            Self::Text | Self::Time | Self::NoRoom => Cause::OverLimit,
            Self::Twice => Cause::RepeatedField,
        }
    }

    /// Returns the rule that was broken, with the remedy if there is one.
    pub fn explanation(self, policy: &Policy) -> String {
        match self {
            Self::TooManySeries => format!(
                "the stream has its {} series already; raise max_series, or use fewer dimensions",
                policy.max_series
            ),
            Self::Name => format!("a measure's name has 1 to {MAX_NAME_BYTES} bytes; shorten it"),
            Self::Dimensions => format!(
                "a device has at most {MAX_DIMENSIONS} dimensions, each named once, with names and values of at \
                 most {MAX_NAME_BYTES} bytes"
            ),
            Self::ReservedDimension => "no dimension may be called time or gateway; rename it".into(),
            Self::Number => "a number lies between 1e-400 and 1e400".into(),
            Self::Text if policy.is_verbatim() => {
                format!("a verbatim payload has at most {} bytes; send it in parts", max_text_bytes(policy))
            }
            Self::Text => format!(
                "a state has at most {} bytes; exclude it, or carry the message with format = \"verbatim\"",
                max_text_bytes(policy)
            ),
            Self::Time => "its time is outside the years 1678 to 2261; check the device's clock".into(),
            Self::Twice => "the row has it twice, and only the first counts".into(),
            Self::NoRoom => "the message has more readings than a frame holds; send smaller messages".into(),
        }
    }

    /// Returns a sentence for the operator on why the field `name` of `row` was left out.
    pub fn complaint(self, policy: &Policy, row: Row<'_>, name: &str) -> String {
        let dimensions: Vec<_> =
            row.dimensions().take(8).map(|(name, value)| format!("{name:.40}={value:.40}")).collect();
        format!("\"{name:.80}\" of {{{}}} is left out: {}", dimensions.join(", "), self.explanation(policy))
    }
}
