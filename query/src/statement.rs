//! A statement as a client sends it, and the three things that can be done with it: to describe its result, to
//! stream its rows, and to collect them in a report.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use crate::answer::{Answer, Cell, Column, Report, Row, Summary, WantedBlock};
use crate::catalogue;
use crate::column_type::ColumnType;
use crate::error::{Result, invalid};
use crate::number::Number;
use crate::options::{Options, ResourceMeter};
use crate::parameter::Parameter;
use crate::source::{DataSource, MissingState};
use crate::sql::{self, BoundStatement, Client, Tables};
use crate::stage::Executor;
use crate::value::ValueSet;

const ITEMS_NOTICE: &str = "Each row here is an item, which stands for one or more merged readings, so counts and means of these \
    rows are not those of the readings.";
const TOTALS_NOTICE: &str = "Some of these readings are known only by the totals of their periods, so they may be further than \
    the tolerance from their estimates.";
const FILLED_NOTICE: &str =
    "Some rows were filled in, and their values were not measured. Select filled() to tell which.";

/// The text of one statement, with what is needed to interpret it.
#[derive(Clone, Copy, Debug)]
pub struct Statement<'a> {
    sql: &'a str,
    client: Client,
    parameters: &'a [Parameter],
}

/// What a statement takes and returns.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Description {
    /// The type that the statement needs for `$1`, `$2` and so on.
    pub parameters: Vec<ColumnType>,
    /// The columns of the result.
    pub columns: Vec<Column>,
}

/// Takes the result of a statement as it is produced.
pub trait RowReceiver {
    /// Takes the result's columns. It is called once, before any row.
    fn columns(&mut self, columns: &[Column]);

    /// Takes a row, and returns `Break` to end the statement early.
    fn row(&mut self, row: Row) -> ControlFlow<()>;
}

/// A statement that is ready to give its rows.
enum Ready {
    Query(Box<BoundStatement>),
    /// The answer of a statement that describes tables or a plan. Its cells are all text.
    Text(Answer),
}

impl<'a> Statement<'a> {
    /// Returns a statement of the command line or the HTTP API, where a plain listing of a stream gives its items.
    pub fn new(sql: &'a str) -> Self {
        Self { sql, client: Client::Weir, parameters: &[] }
    }

    /// Returns a statement of a PostgreSQL client. A stream's rows are always its readings, and the columns are named
    /// as PostgreSQL names them. `parameters` has the values of `$1`, `$2` and so on.
    pub fn postgres(sql: &'a str, parameters: &'a [Parameter]) -> Self {
        Self { sql, client: Client::Postgres, parameters }
    }

    /// Checks the statement without reading any readings. The parameters need not have been given.
    pub fn describe(&self, source: &dyn DataSource, options: &Options<'_>) -> Result<Description> {
        let ready = self.bind(Some(self.parameters).filter(|given| !given.is_empty()), source, options)?;
        let parameters = match &ready {
            Ready::Query(bound) => bound.parameters.iter().map(|kind| (*kind).into()).collect(),
            Ready::Text(_) => Vec::new(),
        };
        Ok(Description { parameters, columns: ready.columns() })
    }

    /// Passes each row to `receiver` as soon as it is final. [`crate::Limits::rows`] limits only the groups.
    pub fn stream(
        &self,
        source: &dyn DataSource,
        options: &Options<'_>,
        receiver: &mut dyn RowReceiver,
    ) -> Result<Summary> {
        let ready = self.bind(Some(self.parameters), source, options)?;
        receiver.columns(&ready.columns());
        let meter = ResourceMeter::new(options);
        let (summary, _) = ready.run(source, options, &meter, |row| Ok(receiver.row(row).is_continue()))?;
        Ok(summary)
    }

    /// Answers the statement.
    pub fn report(&self, source: &dyn DataSource, options: &Options<'_>) -> Result<Report> {
        let ready = self.bind(Some(self.parameters), source, options)?;
        let columns = ready.columns().into_iter().map(|column| column.name).collect();
        let meter = ResourceMeter::new(options);
        let (mut rows, mut possible, mut filled) = (Vec::new(), Vec::new(), Vec::new());
        let (Summary { complete, missing, notices }, too_wide) =
            ready.run(source, options, &meter, |row| {
                meter.check_rows(rows.len() + 1)?;
                meter.hold(size_of::<Vec<Cell>>() + row.cells.iter().map(Cell::bytes).sum::<usize>())?;
                possible.extend((!row.certain).then_some(rows.len()));
                filled.extend(row.filled.then_some(rows.len()));
                rows.push(row.cells);
                Ok(true)
            })?;
        let too_wide = too_wide.into_iter().collect();
        Ok(Report {
            answer: Answer { columns, rows, complete, possible, missing, too_wide },
            filled,
            notices,
        })
    }

    fn bind(
        &self,
        parameters: Option<&[Parameter]>,
        source: &dyn DataSource,
        options: &Options<'_>,
    ) -> Result<Ready> {
        let statement = sql::parse(self.sql, parameters, &options.limits)?;
        let tables = Tables::load(&statement, source)?;
        Ok(match statement {
            sql::Statement::Select(query) => {
                Ready::Query(sql::bind(&query, tables, self.client, options)?.into())
            }
            sql::Statement::Explain(query) => {
                let BoundStatement { plan, subqueries, .. } =
                    sql::bind(&query, tables, self.client, options)?;
                Ready::Text(catalogue::explain(&plan, &subqueries, options)?)
            }
            sql::Statement::ShowTables => Ready::Text(catalogue::show_tables(source)?),
            sql::Statement::Describe(name) => {
                Ready::Text(catalogue::describe(&tables.find(&sql::parts_of(&name))?))
            }
        })
    }
}

impl Ready {
    fn columns(&self) -> Vec<Column> {
        match self {
            Self::Query(bound) => (0..bound.plan.outputs.len())
                .map(|index| bound.plan.derived_column(index))
                .map(|column| Column { name: column.name, kind: column.column_type })
                .collect(),
            Self::Text(answer) => answer
                .columns
                .iter()
                .map(|name| Column { name: name.clone(), kind: ColumnType::Text })
                .collect(),
        }
    }

    /// Passes the rows to `each` for as long as it returns true. Also returns [`Answer::too_wide`].
    fn run(
        self,
        source: &dyn DataSource,
        options: &Options<'_>,
        meter: &ResourceMeter<'_>,
        mut each: impl FnMut(Row) -> Result<bool>,
    ) -> Result<(Summary, BTreeSet<WantedBlock>)> {
        let BoundStatement { plan, subqueries, .. } = match self {
            Self::Query(bound) => *bound,
            Self::Text(answer) => {
                for cells in answer.rows {
                    if !each(Row { cells, certain: true, filled: false })? {
                        break;
                    }
                }
                return Ok((
                    Summary { complete: true, missing: Vec::new(), notices: Vec::new() },
                    BTreeSet::new(),
                ));
            }
        };
        let columns: Vec<_> = (0..plan.outputs.len()).map(|index| plan.derived_column(index)).collect();
        let stream =
            plan.relations.iter().find_map(|relation| Some(sql::quoted_name(&relation.stream()?.name)));
        // An item or a plain aggregate has its interval provided that some readings match, and is NULL otherwise.
        let is_plain_grouping =
            plan.grouped && plan.windows.is_empty() && plan.gap_fill.is_none() && subqueries.is_empty();
        let marks_possible_nulls = if plan.grouped { !is_plain_grouping } else { !plan.lists_items };
        let within = options.within.map(Number::from);
        let (mut too_wide, mut has_wide_cell, mut has_filled_row) = (BTreeSet::new(), false, false);

        let (findings, blocks_in_doubt) = Executor::new(source, options, meter, &subqueries).execute(plan, &mut |row| {
            let mut cells = Vec::with_capacity(columns.len());
            for (value, column) in row.values.iter().zip(&columns) {
                if value.known == ValueSet::Any {
                    return invalid(format!(
                        "\"{}\" comes from text that is too long or has too many possible values; round a number before it becomes text, or take its low() or high(), and give string_agg fewer or more certain rows",
                        column.name
                    ));
                }
                cells.push(Cell::new(value, column.kind, column.divides));
            }
            // A cell cannot show that it may also be NULL.
            let may_be_null = marks_possible_nulls && row.values.iter().any(|value| value.nullable && !value.is_null());
            let certain = row.certain && !may_be_null;
            if let Some(within) = &within {
                has_wide_cell |= !certain || cells.iter().any(|cell| cell.width().is_none_or(|width| width > *within));
            }
            has_filled_row |= row.filled;
            too_wide.extend(row.too_wide);
            each(Row { cells, certain, filled: row.filled })
        })?;
        if has_wide_cell {
            too_wide.extend(blocks_in_doubt);
        }
        let mut notices = Vec::new();
        if let Some(stream) = stream.filter(|_| findings.has_merged_items) {
            notices.push(format!("{ITEMS_NOTICE} For one row per reading, select FROM readings({stream})."));
        }
        notices.extend(findings.has_readings_from_totals.then(|| TOTALS_NOTICE.into()));
        notices.extend(has_filled_row.then(|| FILLED_NOTICE.into()));
        let complete = findings.missing.iter().all(|missing| missing.state != MissingState::Outstanding);
        Ok((Summary { complete, missing: findings.missing, notices }, too_wide))
    }
}
