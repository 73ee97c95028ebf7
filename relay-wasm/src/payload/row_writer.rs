//! Writes the rows of one message to a [`Decoded`], once the policy has been applied to their names and values,
//! and holds the message to its limits.

use weir_cdm::cause::Cause;
use weir_cdm::policy::DecimalMark;
use weir_cdm::time::Time;

use super::dimensions::Dimensions;
use super::names::NameTemplate;
use super::text::{self, Raw};
use super::{MAX_VALUES, too_many_values};
use crate::{Decoded, MAX_NAME_BYTES, Rejection, Value};

/// The most bytes of names, dimensions and texts in one message's rows. Rows repeat their dimensions and
/// fields their paths, so a small payload can expand a great deal.
const MAX_EXPANDED_BYTES: usize = 8 << 20;

/// Why a row takes its message's arrival time. It is noted only if the row gets a value.
pub struct RetimingNote {
    cause: Cause,
    key: String,
    text: String,
}

impl RetimingNote {
    /// `text` is what the payload has under `key`.
    pub fn new(cause: Cause, key: &str, text: &str) -> Self {
        let short = |text: &str| text[..text.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
        Self { cause, key: short(key), text: short(text) }
    }
}

/// Writes rows to the output. It begins each at its first value, so that no row is empty.
pub struct RowWriter<'a> {
    pub out: &'a mut Decoded,
    arrival: Time,
    /// The current row's time, unless it takes the arrival.
    own_time: Option<Time>,
    retiming: Option<RetimingNote>,
    /// Whether the current row has been begun in the output.
    begun: bool,
    /// The values written for this message.
    values: usize,
    /// The bytes that this message has used of [`MAX_EXPANDED_BYTES`].
    bytes: usize,
}

impl<'a> RowWriter<'a> {
    pub fn new(out: &'a mut Decoded, arrival: Time) -> Self {
        Self { out, arrival, own_time: None, retiming: None, begun: false, values: 0, bytes: 0 }
    }

    /// Starts the next row. Without a time of its own, it takes the arrival.
    pub fn start(&mut self, own_time: Option<Time>, retiming: Option<RetimingNote>) {
        self.own_time = own_time;
        self.retiming = retiming;
        self.begun = false;
    }

    /// Returns whether the current row has had a value.
    pub fn has_values(&self) -> bool {
        self.begun
    }

    /// Writes one value, after the row's time and dimensions if it is the first, and returns whether it became a
    /// field. A name that a dimension or a reserved column has gains underscores.
    pub fn put(
        &mut self,
        name: &str,
        raw: Raw<'_>,
        dimensions: &Dimensions,
        template: Option<&NameTemplate>,
    ) -> Result<bool, Rejection> {
        let (value, length) = match raw {
            Raw::Number(number) => (Value::Number(number), 0),
            Raw::Flag(flag) => (Value::Flag(flag), 0),
            Raw::Text(text) | Raw::State(text) => (Value::Text(text), text.len()),
            Raw::Absent | Raw::Refused | Raw::LeftOut(..) => {
                self.leave_out(name, raw);
                return Ok(false);
            }
        };
        let mut free_name = String::new();
        if dimensions.is_taken(name) {
            // Devices often repeat their topic's id in the payload. The dimension holds it already.
            if dimensions.get(name).is_some_and(|known| {
                raw == Raw::Text(known) || raw == text::interpret(known, DecimalMark::Point)
            }) {
                return Ok(false);
            }
            free_name.push_str(name);
            while dimensions.is_taken(&free_name) {
                free_name.push('_');
            }
        }
        if !self.begun {
            self.begin(dimensions, template)?;
        }
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(too_many_values());
        }
        self.charge(name.len() + length)?;
        self.out.field(if free_name.is_empty() { name } else { &free_name }, value);
        Ok(true)
    }

    fn begin(&mut self, dimensions: &Dimensions, template: Option<&NameTemplate>) -> Result<(), Rejection> {
        self.begun = true;
        if let Some(note) = self.retiming.take() {
            self.out.note(note.cause, &note.key, &note.text);
        }
        self.out.begin_row(self.own_time.unwrap_or(self.arrival), self.own_time.is_some());
        for (name, value) in dimensions.iter().filter(|(name, _)| !template.is_some_and(|it| it.uses(name))) {
            self.charge(name.len() + value.len() + 16)?;
            self.out.dimension(name, value);
        }
        Ok(())
    }

    /// Notes that `raw` is not stored as a value of the measure `name`.
    fn leave_out(&mut self, name: &str, raw: Raw<'_>) {
        match raw {
            Raw::LeftOut(cause, detail) => self.out.note(cause, name, detail),
            Raw::Absent => self.out.note(Cause::NoValue, name, ""),
            _ => self.out.note(Cause::Unsupported, name, ""),
        }
    }

    /// Charges `bytes` to the message, and rejects it if that passes [`MAX_EXPANDED_BYTES`].
    pub fn charge(&mut self, bytes: usize) -> Result<(), Rejection> {
        self.bytes += bytes;
        if self.bytes > MAX_EXPANDED_BYTES {
            return Err(Rejection(format!(
                "the names and dimensions of the payload's rows come to more than {MAX_EXPANDED_BYTES} bytes; send it in parts"
            )));
        }
        Ok(())
    }
}
