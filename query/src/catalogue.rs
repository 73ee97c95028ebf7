//! Answers `SHOW TABLES`, `DESCRIBE` and `EXPLAIN`, which describe tables or plans and read no stored readings.
//! "Catalogue" has its SQL sense here, and is unrelated to the catalogue of ids that gateways send.

use crate::answer::{Answer, Cell};
use crate::error::Result;
use crate::options::Options;
use crate::plan::{Plan, Relation, Steps, Subquery};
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
        Relation::Derived(_) => unreachable!("only stored tables can be named"),
        Relation::Stream(table) | Relation::Items(table) => {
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

pub fn explain(plan: &Plan, subqueries: &[Subquery], options: &Options<'_>) -> Result<Answer> {
    fn steps_of(plan: &Plan, options: &Options<'_>) -> Result<Steps> {
        let mut plan = plan.clone();
        plan.prepare(options.window.clone())?;
        plan.explain(&|input| steps_of(input, options))
    }
    let mut steps = Vec::new();
    for (index, subquery) in subqueries.iter().enumerate() {
        steps.extend(steps_of(&subquery.plan, options)?);
        steps.push(("take rows", format!("as subquery {}", index + 1)));
    }
    steps.extend(steps_of(plan, options)?);
    let rows = steps.iter().map(|(step, detail)| [Some(*step), Some(detail.as_str())]);
    Ok(listing(["step", "detail"], rows.collect()))
}
