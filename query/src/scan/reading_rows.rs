//! Gives the rows of one stored group one by one, for a caller that passes readings on and has no SQL to ask.

use super::group_view::GroupView;
use crate::answer::Cell;
use crate::plan::Side;
use crate::source::TimedGroup;
use crate::value::Type;
use weir_cdm::time::Time;

/// One row of a stored group: a device's readings at one time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ReadingRow {
    /// The estimate of the row's time, which is exact for evenly spaced rows. It never falls from row to row.
    pub time: Time,
    /// The reading of each series that was asked for, or NULL if the row has none. A flag is 1 or 0.
    pub cells: Vec<Cell>,
}

impl TimedGroup {
    /// Returns the rows in their order, as `readings()` gives them in SQL.
    pub fn reading_rows(&self, series: &[i64]) -> impl Iterator<Item = ReadingRow> + use<'_> {
        self.reading_rows_from(0, series)
    }

    /// Returns the same rows as [`TimedGroup::reading_rows`], without the cost of those before `first_row`.
    pub fn reading_rows_from(
        &self,
        first_row: u32,
        series: &[i64],
    ) -> impl Iterator<Item = ReadingRow> + use<'_> {
        let side = Side { measures: (0..series.len()).collect(), ..Side::default() };
        let ids: Vec<_> = series.iter().copied().map(Some).collect();
        let rank = 0;
        let view = GroupView::new(self, &side, &ids, rank);
        let mut values = vec![crate::value::Value::NULL; series.len()];
        (first_row..self.group.rows).map(move |row| {
            let for_comparison = false;
            view.load(row, for_comparison, &mut values);
            let divides = false;
            ReadingRow {
                time: view.estimated_time(row, view.stretch(row).timed.times_of(row)),
                cells: values.iter().map(|value| Cell::new(value, Type::Number, divides)).collect(),
            }
        })
    }
}
