//! Tells the devices of a CSV file apart, by the columns that hold dimensions.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;

use super::cells::{ColumnContent, ColumnParser, is_missing_value, is_number};
use super::headers::sql_name;
use super::sample::Sample;
use super::table::CsvRow;

/// The usual names of the one column of values in a file that has a row for each device and quantity.
const VALUE_NAMES: [&str; 3] = ["value", "_value", "state"];

/// The columns whose cells together identify a row's device.
pub struct Devices {
    columns: Vec<usize>,
}

impl Devices {
    pub fn new(columns: Vec<usize>) -> Self {
        Self { columns }
    }

    /// Returns a hash of the row's dimensions, so that what is remembered about a device has a fixed size.
    pub fn key(&self, row: &CsvRow) -> u64 {
        let mut hasher = FixedState::default().build_hasher();
        self.columns.iter().for_each(|&column| row.cell(column).hash(&mut hasher));
        hasher.finish()
    }

    /// Returns the devices that have numbers in a column, if other devices have words there, or may have below the
    /// sample. Returns `None` if the column holds the same for all.
    pub fn with_numbers(&self, sample: &Sample, column: usize) -> Option<BTreeSet<u64>> {
        let holds_values = VALUE_NAMES.contains(&sql_name(sample.header.cell(column)).as_str());
        let may_change = holds_values && !sample.is_whole;
        let has_words = || sample.column(column).any(|cell| !is_number(cell) && !is_missing_value(cell));
        if self.columns.is_empty() || !(may_change || has_words()) {
            return None;
        }
        let mut cells_by_device = BTreeMap::<u64, Vec<&str>>::new();
        for row in sample.rows.iter().filter(|row| !row.cell(column).is_empty()) {
            cells_by_device.entry(self.key(row)).or_default().push(row.cell(column));
        }
        let mut with_numbers = BTreeSet::new();
        let mut has_device_with_words = false;
        let mut numbers_vary = false;
        for (device, cells) in cells_by_device {
            match ColumnParser::examine(cells.iter().copied(), &[]).content {
                ColumnContent::Numbers => {
                    with_numbers.insert(device);
                    numbers_vary |= cells.iter().any(|cell| *cell != cells[0]);
                }
                ColumnContent::Text | ColumnContent::Flags => has_device_with_words = true,
                ColumnContent::Unknown => {}
            }
        }
        // A column in which each device has one constant, such as the rooms `101` and `lobby`, holds labels.
        let is_mixed = has_device_with_words && !with_numbers.is_empty() && (holds_values || numbers_vary);
        (is_mixed || may_change).then_some(with_numbers)
    }
}
