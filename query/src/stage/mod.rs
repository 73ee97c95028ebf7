//! The second stage of a query, which works on rows of intervals.
//!
//! The first stage (`scan`) turns stored items into rows. A value in such a [`Row`] is a set of possible values, and the
//! row itself may be only *possible*. Every step here keeps one promise: each true row is held by a row of its own, and
//! each certain row holds a true one. The steps can therefore follow one another in any way that SQL allows.
//!
//! A plan's tables are read by the first stage if it can, or else by [`from`], which joins the rows of other plans, and
//! [`groups`]. The rows then pass through the [`pipeline`] of HAVING, gap filling, window functions, DISTINCT, ORDER BY
//! and LIMIT. Where the order of rows matters but their sort keys overlap, a [`ranking`] says what is known of it.

mod as_of;
mod candidates;
mod from;
mod gap_fill;
mod groups;
mod held_rows;
mod join;
mod membership;
mod pipeline;
mod range_search;
mod ranking;
mod row;
mod sorter;
mod subqueries;
mod window;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use pipeline::Pipeline;
pub use row::{Emit, Row};

use crate::answer::WantedBlock;
use crate::error::Result;
use crate::options::{Options, ResourceMeter};
use crate::plan::{Plan, Subquery};
use crate::scan::{self, Findings, RowSink};
use crate::source::{DataSource, Missing};

/// Runs the plans of one statement.
pub struct Executor<'a> {
    source: &'a dyn DataSource,
    options: &'a Options<'a>,
    meter: &'a ResourceMeter<'a>,
    subqueries: &'a [Subquery],
    /// What all the scans so far have found.
    findings: RefCell<Findings>,
    /// The same as in `findings`, to tell what is new.
    known_missing: RefCell<HashSet<Missing>>,
    /// The blocks behind the inexact rows that have gone into later steps. Any of them may widen any cell.
    blocks_in_doubt: RefCell<BTreeSet<WantedBlock>>,
}

/// Who takes a plan's rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Consumer {
    /// The user, who gets no more rows than LIMIT says.
    User,
    /// Another plan, which needs every row that may truly be within the limit.
    Plan,
}

impl<'a> Executor<'a> {
    pub fn new(
        source: &'a dyn DataSource,
        options: &'a Options<'a>,
        meter: &'a ResourceMeter<'a>,
        subqueries: &'a [Subquery],
    ) -> Self {
        let (findings, known_missing, blocks_in_doubt) = Default::default();
        Self { source, options, meter, subqueries, findings, known_missing, blocks_in_doubt }
    }

    /// Runs the statement's outermost plan. Returns what its scans found, and the blocks whose raw detail could narrow
    /// the rows, besides those that each row names.
    pub fn execute(self, plan: Plan, emit: Emit<'_>) -> Result<(Findings, BTreeSet<WantedBlock>)> {
        self.run(plan, Consumer::User, emit)?;
        Ok((self.findings.into_inner(), self.blocks_in_doubt.into_inner()))
    }

    /// Runs a plan that has been bound but not prepared. Returns false if `emit` has asked to stop.
    fn run(&self, mut plan: Plan, consumer: Consumer, emit: Emit<'_>) -> Result<bool> {
        self.meter.step()?;
        self.resolve_subqueries(&mut plan)?;
        plan.prepare(self.options.window.clone())?;
        let mut pipeline = Pipeline::new(self, &plan, consumer, emit);
        if plan.inputs.is_empty() {
            let findings = scan::run(&plan, self.source, self.options, self.meter, &mut pipeline)?;
            self.record(findings, consumer);
        } else if pipeline.is_full() {
            // LIMIT 0 needs none of the inputs.
        } else if plan.grouped {
            self.aggregate_rows(&plan, &mut pipeline)?;
        } else {
            self.list_rows(&plan, &mut pipeline)?;
        }
        pipeline.finish()
    }

    /// Runs a plan for another, and returns all its rows. They are not counted as held.
    fn collect(&self, plan: Plan) -> Result<Vec<Row>> {
        self.meter.with_scratch_memory(|| {
            let mut rows = Vec::new();
            self.run(plan, Consumer::Plan, &mut |row| {
                self.meter.hold(row.bytes())?;
                rows.push(row);
                Ok(true)
            })?;
            Ok(rows)
        })
    }

    fn record(&self, mut new: Findings, consumer: Consumer) {
        let mut findings = self.findings.borrow_mut();
        let mut known = self.known_missing.borrow_mut();
        new.missing.retain(|missing| !known.contains(missing));
        known.extend(new.missing.iter().cloned());
        findings.missing.append(&mut new.missing);
        findings.has_merged_items |= new.has_merged_items && consumer == Consumer::User;
        findings.has_readings_from_totals |= new.has_readings_from_totals;
    }
}
