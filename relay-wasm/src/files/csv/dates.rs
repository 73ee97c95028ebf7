//! Works out the order of day, month and year in a column of dates, and reads its cells.

use std::collections::BTreeSet;

use jiff::civil::Date;
use weir_cdm::policy::DateOrder;

use super::cells::{DATE_ORDERS, is_date};
use crate::files::notes::Notes;
use crate::files::{FileError, Remedy, excerpt};
use crate::payload::timestamp::{self, WrittenTime};

/// Reads the dates of one column, each with any time after it.
#[derive(Default)]
pub struct DateParser {
    /// The orders that fit every date in the sample.
    fitting: Vec<DateOrder>,
    /// The orders that the column may have. They must agree on each date.
    orders: Vec<DateOrder>,
}

impl DateParser {
    /// Examines a sample of a column. Each date comes with its row's time of day, if that is in another column.
    pub fn examine(cells: &[(&str, &str)], declared: Option<DateOrder>, notes: &mut Notes) -> Self {
        let dates = || cells.iter().map(|cell| cell.0);
        let fitting = fitting_orders(dates());
        let mut orders = declared.map_or_else(|| fitting.clone(), |order| vec![order]);
        if orders.len() > 1
            && orders.contains(&DateOrder::DayFirst)
            && dates().all(timestamp::has_dotted_date)
        {
            let differs = |cell: &&str| {
                let day_first = timestamp::read(cell, Some(DateOrder::DayFirst));
                orders.iter().any(|&order| timestamp::read(cell, Some(order)) != day_first)
            };
            if let Some(cell) = dates().find(differs)
                && !orders.iter().any(|&order| is_likelier_than_day_first(order, cells))
            {
                notes.assume(&format!(
                    "dates such as {} were read with the day first; if that is wrong, set csv.date_order",
                    excerpt(cell)
                ));
                orders = vec![DateOrder::DayFirst];
            }
        }
        Self { fitting, orders }
    }

    /// Reads a cell on `line`. Returns `None` if it is not a date in any order.
    pub fn read(&self, cell: &str, line: u64) -> Result<Option<WrittenTime>, FileError> {
        let only_order = if let [order] = self.orders[..] { Some(order) } else { None };
        if let Some(written) = timestamp::read(cell, only_order) {
            return Ok(Some(written));
        }
        let mut readings = self.orders.iter().filter_map(|&order| timestamp::read(cell, Some(order)));
        let problem = match readings.next() {
            Some(first) if readings.all(|other| other == first) => return Ok(Some(first)),
            Some(_) => "could have its day, month and year in more than one order",
            None if is_date(cell) => "does not have its day, month and year in the order of the other dates",
            None => return Ok(None),
        };
        let remedies = self.fitting.iter().filter_map(|&order| {
            let date = timestamp::read(cell, Some(order))?.date;
            let name = match order {
                DateOrder::DayFirst => "dmy",
                DateOrder::MonthFirst => "mdy",
                DateOrder::YearFirst => "ymd",
            };
            Some(Remedy::new(
                format!("It is {}.", date.strftime("%-d %B %Y")),
                format!("csv.date_order = \"{name}\""),
            ))
        });
        Err(FileError::at(line, format!("{} {problem}", excerpt(cell))).with_remedies(remedies))
    }
}

/// Returns the orders of day, month and year that fit all the dates. If the dates contradict each other,
/// the earlier ones win, so that reading reports the first misfit.
fn fitting_orders<'a>(cells: impl Iterator<Item = &'a str>) -> Vec<DateOrder> {
    let mut orders = DATE_ORDERS.to_vec();
    for cell in cells {
        let fits = |order: &DateOrder| timestamp::read(cell, Some(*order)).is_some();
        if orders.iter().any(fits) {
            orders.retain(fits);
        }
    }
    orders
}

/// Returns whether `order` puts dates with dots much closer together than their usual order does.
fn is_likelier_than_day_first(order: DateOrder, cells: &[(&str, &str)]) -> bool {
    let dates = |order: DateOrder| -> BTreeSet<Date> {
        cells.iter().filter_map(|cell| Some(timestamp::read(cell.0, Some(order))?.date)).collect()
    };
    let hours = |dates: &BTreeSet<Date>| {
        dates.first().zip(dates.last()).map_or(0, |(first, last)| last.duration_since(*first).as_hours())
    };
    let day_first = dates(DateOrder::DayFirst);
    // One reading on the first of each month is common, and with the month first it would look daily.
    let has_times_within_a_day = cells.iter().collect::<BTreeSet<_>>().len() > day_first.len();
    hours(&dates(order)) * 2 < hours(&day_first) && (order == DateOrder::YearFirst || has_times_within_a_day)
}
