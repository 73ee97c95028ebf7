//! Asks the same aggregates of a merged run and of a lossless one, with central's own SQL engine. This
//! shows the interval that a query would return beside the true value.
//!
//! A *run* is the frames made from one file. Merging keeps only a range for successive readings, so a query
//! over a merged run answers with an interval that holds the true value. A *series* is one measure of one
//! device.

use std::ops::Range;

use weir_cdm::time::{Time, rfc3339};
use weir_query::{Cell, Options};

use crate::memory_store::MemoryStore;
use crate::{AnalysisError, Result};

const FUNCTIONS: [&str; 7] = ["count", "avg", "min", "max", "sum", "median", "stddev"];

pub struct AggregateComparison {
    /// The query that both runs were asked.
    pub sql: String,
    pub rows: Vec<AggregateRow>,
}

pub struct AggregateRow {
    /// The aggregate function's name in SQL.
    pub function: &'static str,
    pub merged: Cell,
    pub lossless: Cell,
}

/// Returns the aggregates of one series over a window of time.
pub fn compare_aggregates(
    merged: &MemoryStore,
    lossless: &MemoryStore,
    series: u32,
    window: Range<Time>,
) -> Result<AggregateComparison> {
    if series >= merged.catalogue.series_count() {
        return Err(AnalysisError::UnknownSeries);
    }
    let sql = select_statement(merged, series, &window);
    let ask = |store: &MemoryStore| -> Result<Vec<Cell>> {
        let answer = weir_query::run(&sql, store, &Options::new(window.end))?;
        Ok(answer.rows.into_iter().flatten().collect())
    };
    let cells = ask(merged)?.into_iter().zip(ask(lossless)?);
    let rows = FUNCTIONS
        .into_iter()
        .zip(cells)
        .map(|(function, (merged, lossless))| AggregateRow { function, merged, lossless })
        .collect();
    Ok(AggregateComparison { sql, rows })
}

/// Returns a query that selects the series by all of its device's dimensions.
fn select_statement(store: &MemoryStore, series: u32, window: &Range<Time>) -> String {
    let info = store.catalogue.series(series);
    let values = store.catalogue.dimensions(info.device);
    let mut conditions = Vec::new();
    for dimension in store.dimensions() {
        conditions.push(match values.iter().find(|(known, _)| *known == dimension) {
            Some((_, value)) => format!("{} = '{}'", quote_identifier(&dimension), value.replace('\'', "''")),
            None => format!("{} IS NULL", quote_identifier(&dimension)),
        });
    }
    conditions.push(format!("time >= '{}' AND time < '{}'", rfc3339(window.start), rfc3339(window.end)));
    format!(
        "SELECT {}\nFROM {}\nWHERE {}",
        FUNCTIONS.map(|aggregate| format!("{aggregate}({})", quote_identifier(info.measure))).join(", "),
        quote_identifier(store.catalogue.stream().unwrap_or_default()),
        conditions.join("\n  AND ")
    )
}

fn quote_identifier(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::SECOND;

    use super::*;
    use crate::test_data::{START, merged_and_lossless, noisy_records};

    #[test]
    fn every_interval_holds_the_true_value() {
        let (merged, lossless) = merged_and_lossless("tolerance = { level = 2 }", &noisy_records());
        let window = START + 17 * SECOND..START + 200 * SECOND;
        let comparison = compare_aggregates(&merged, &lossless, 0, window.clone()).unwrap();
        assert_eq!(comparison.rows.len(), FUNCTIONS.len());
        for row in comparison.rows {
            let (Cell::Number(answer), Cell::Number(truth)) = (row.merged, row.lossless) else {
                panic!("{} is not a number", row.function)
            };
            let interval = answer.low.unwrap().to_f64()..=answer.high.unwrap().to_f64();
            assert!(interval.contains(&truth.value.to_f64()), "{}", row.function);
        }
        assert!(matches!(
            compare_aggregates(&merged, &lossless, 9, window),
            Err(AnalysisError::UnknownSeries)
        ));
    }
}
