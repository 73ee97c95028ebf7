//! Watches the columns that give the unit or the quality of a row's values. Unless the policy makes use of such a
//! column, it is only one more state, and the user is told what that mixes into a series.

use std::collections::BTreeMap;

use weir_cdm::policy::Policy;

use super::cells::{is_missing_value, is_number};
use super::fields::Field;
use super::headers::sql_name;
use super::remedies;
use super::sample::Sample;
use super::table::CsvRow;
use crate::files::excerpt;
use crate::files::notes::Notes;
use crate::payload::quality::{OPC_DA_GOOD, is_good_word};
use crate::quantity::power_of_ten_between;

const UNIT_NAMES: [&str; 4] = ["unit", "units", "uom", "unit_of_measurement"];
const QUALITY_NAMES: [&str; 4] = ["quality", "data_quality", "status", "q"];
/// The most devices whose unit is remembered.
const MAX_DEVICES: usize = 10_000;
const MAX_UNIT_BYTES: usize = 64;

/// A column that qualifies the other values of its row.
pub struct Qualifier {
    index: usize,
    name: String,
    kind: Kind,
}

enum Kind {
    /// The first unit of each device.
    Unit(BTreeMap<u64, String>),
    Quality,
}

impl Qualifier {
    /// Returns `None` unless the field is a column of units, or of qualities that `quality_field` would understand.
    pub fn of(field: &Field, sample: &Sample) -> Option<Self> {
        let name = sql_name(&field.name);
        let mut cells = sample.column(field.index);
        let kind = if UNIT_NAMES.contains(&name.as_str()) && !cells.clone().any(is_number) {
            Kind::Unit(BTreeMap::new())
        } else if QUALITY_NAMES.contains(&name.as_str())
            && cells.any(|cell| is_good_word(cell) || (name.ends_with("quality") && is_good(cell)))
        {
            Kind::Quality
        } else {
            return None;
        };
        Some(Self { index: field.index, name: field.name.clone(), kind })
    }

    /// Looks at a row of the device whose key is `device`. Returns whether it made a note, of which one is enough.
    pub fn notes_row(&mut self, row: &CsvRow, device: u64, policy: &Policy, notes: &mut Notes) -> bool {
        let cell = row.cell(self.index);
        if is_missing_value(cell) {
            return false;
        }
        let (problem, line) = match &mut self.kind {
            Kind::Quality if is_good(cell) => return false,
            Kind::Quality => {
                let paths = policy.quality_fields().iter().chain([&self.name]);
                (
                    "and that row's values are kept as readings; to leave out those that are not good"
                        .to_owned(),
                    format!("quality_field = {}", remedies::list(paths)),
                )
            }
            Kind::Unit(units) => {
                if units.len() < MAX_DEVICES && cell.len() <= MAX_UNIT_BYTES {
                    units.entry(device).or_insert_with(|| cell.into());
                }
                let differs = |first: &&String| power_of_ten_between(first, cell) != Some(0);
                let Some(first) = units.get(&device).filter(differs) else { return false };
                (
                    format!(
                        "after {} in the same series, and the numbers are not converted; to keep them apart",
                        excerpt(first)
                    ),
                    remedies::dimensions_line(policy, &[&self.name]),
                )
            }
        };
        notes.assume(&format!(
            "the column {} has {} on line {}, {problem}, set {line} and take it out of any states or tolerance",
            excerpt(&self.name),
            excerpt(cell),
            row.line
        ));
        true
    }
}

fn is_good(cell: &str) -> bool {
    is_good_word(cell) || cell.parse() == Ok(OPC_DA_GOOD)
}
