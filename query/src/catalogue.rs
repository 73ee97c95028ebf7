//! Answers `SHOW TABLES`, `DESCRIBE` and `EXPLAIN`, which describe tables or plans and read no stored readings.
//! "Catalogue" has its SQL sense here, and is unrelated to the catalogue of ids that gateways send.

use crate::answer::{Answer, Cell};
use crate::error::Result;
use crate::plan::{Plan, Relation};
use crate::source::DataSource;

/// Returns an answer whose cells are all text, with `None` as NULL.
fn listing<const N: usize>(columns: [&str; N], rows: Vec<[Option<&str>; N]>) -> Answer {
    let cells = |row: [Option<&str>; N]| {
        row.map(|text| text.map_or(Cell::Null, |text| Cell::Text(text.into()))).into()
    };
    Answer::new(columns.map(String::from).into(), rows.into_iter().map(cells).collect(), Vec::new())
}

pub fn show_tables(source: &dyn DataSource) -> Result<Answer> {
    let streams = source.tables()?;
    let statics = source.static_tables()?;
    let streams = streams.iter().map(|table| [Some(table.name.as_str()), Some("stream")]);
    let mut rows: Vec<_> =
        streams.chain(statics.iter().map(|name| [Some(name.as_str()), Some("static")])).collect();
    rows.sort();
    Ok(listing(["table", "kind"], rows))
}

pub fn describe(relation: &Relation) -> Answer {
    let row = |name, kind, role, unit| [Some(name), Some(kind), Some(role), unit];
    let rows = match relation {
        Relation::Static(table) => table
            .columns
            .iter()
            .map(|column| row(column.name.as_str(), column.kind.sql_type().name(), "static", None))
            .collect(),
        Relation::Stream(table) => {
            [row("time", "time", "time", None), row("gateway", "text", "dimension", None)]
                .into_iter()
                .chain(table.dimensions.iter().map(|name| row(name, "text", "dimension", None)))
                .chain(table.measures.iter().map(|measure| {
                    row(
                        &measure.name,
                        if measure.text { "text" } else { "number" },
                        "measure",
                        measure.unit.as_deref(),
                    )
                }))
                .collect()
        }
    };
    listing(["column", "type", "role", "unit"], rows)
}

pub fn explain(plan: &Plan) -> Answer {
    let steps = plan.explain();
    listing(
        ["step", "detail"],
        steps.iter().map(|(step, detail)| [Some(*step), Some(detail.as_str())]).collect(),
    )
}
