//! Aggregates over a window: central's own SQL engine, asked of the merged and of the raw readings.

use std::ops::Range;

use serde_json::{Value, json};
use weir_cdm::time::{Time, rfc3339};
use weir_query::{Cell, Number, Options};

use crate::store::Store;
use crate::{Result, cause};

const AGGREGATES: [&str; 7] = ["count", "avg", "min", "max", "sum", "median", "stddev"];

/// Numbers pass as text, so that no digit is lost.
pub fn aggregates(merged: &Store, truth: &Store, series: u32, window: Range<Time>) -> Result<String> {
    if series >= merged.catalogue.series_count() {
        return Err("the series is not in the file".into());
    }
    let sql = statement(merged, series, &window);
    let ask = |store: &Store| -> Result<Vec<Cell>> {
        let answer = weir_query::run(&sql, store, &Options::new(window.end)).map_err(cause)?;
        Ok(answer.rows.into_iter().flatten().collect())
    };
    let rows: Vec<_> = AGGREGATES.into_iter().zip(ask(merged)?.iter().zip(&ask(truth)?)).map(row).collect();
    Ok(json!({"sql": sql, "rows": rows}).to_string())
}

fn row((name, (answer, truth)): (&str, (&Cell, &Cell))) -> Value {
    let text = |number: &Option<Number>| number.as_ref().map(Number::to_string);
    let answer = match answer {
        Cell::Number(bounds) => {
            json!({"value": bounds.value.to_string(), "low": text(&bounds.low), "high": text(&bounds.high)})
        }
        _ => Value::Null,
    };
    let truth = if let Cell::Number(bounds) = truth { Some(bounds.value.to_string()) } else { None };
    json!({"name": name, "answer": answer, "truth": truth})
}

fn statement(store: &Store, series: u32, window: &Range<Time>) -> String {
    let info = store.catalogue.series(series);
    let values = store.catalogue.dimensions(info.device);
    let mut conditions = Vec::new();
    for dimension in store.dimensions() {
        conditions.push(match values.iter().find(|(known, _)| *known == dimension) {
            Some((_, value)) => format!("{} = '{}'", name(&dimension), value.replace('\'', "''")),
            None => format!("{} IS NULL", name(&dimension)),
        });
    }
    conditions.push(format!("time >= '{}' AND time < '{}'", rfc3339(window.start), rfc3339(window.end)));
    format!(
        "SELECT {}\nFROM {}\nWHERE {}",
        AGGREGATES.map(|aggregate| format!("{aggregate}({})", name(info.measure))).join(", "),
        name(store.catalogue.stream().unwrap_or_default()),
        conditions.join("\n  AND ")
    )
}

fn name(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}
