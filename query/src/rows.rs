//! The last steps of a query: HAVING, the select list, ORDER BY and LIMIT.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use crate::answer::{Answer, Cell, Wanted};
use crate::error::Result;
use crate::expr::all_hold;
use crate::number::Number;
use crate::options::{Meter, Options};
use crate::plan::{Plan, Sort};
use crate::source::Missing;
use crate::value::{Known, Part, Value};

/// Takes each row as the values of the plan's slots.
pub type Sink<'a> = &'a dyn Fn(&[Value]) -> Result<()>;

pub struct Rows<'a> {
    plan: &'a Plan,
    meter: &'a Meter<'a>,
    /// Takes the rows in place of the answer.
    pub sink: Option<Sink<'a>>,
    within: Option<Number>,
    /// Whether each output's digits may never end.
    divides: Vec<bool>,
    rows: Vec<Row>,
    /// The earliest that any row cut off by LIMIT could have sorted by the first term.
    rival: Option<Part>,
    /// Some row's place in the order is in doubt.
    order_in_doubt: bool,
}

struct Row {
    cells: Vec<Cell>,
    ranks: Vec<Rank>,
    certain: bool,
    too_wide: Vec<Wanted>,
}

/// A row's value of one ORDER BY term.
struct Rank {
    estimate: Part,
    /// The first and the last place that it could take, unless that is the estimate.
    range: Option<Box<[Part; 2]>>,
}

impl Sort {
    fn compare(&self, left: &Part, right: &Part) -> Ordering {
        let reversed =
            if *left == Part::Null || *right == Part::Null { self.nulls_first } else { self.descending };
        if reversed { right.cmp(left) } else { left.cmp(right) }
    }

    fn rank(&self, value: &Value) -> Rank {
        let mut parts = match &value.known {
            Known::Number(interval) => [&interval.estimate, &interval.low, &interval.high]
                .map(|number| Part::Number(number.clone()))
                .into_iter()
                .chain(value.nullable.then_some(Part::Null))
                .collect(),
            _ => value.parts().unwrap_or_else(|| vec![Part::Null]),
        };
        let estimate = parts[0].clone();
        parts.sort_by(|left, right| self.compare(left, right));
        Rank {
            estimate,
            range: (!value.is_settled())
                .then(|| Box::new([parts[0].clone(), parts[parts.len() - 1].clone()])),
        }
    }
}

impl Rank {
    fn end(&self, end: usize) -> &Part {
        self.range.as_ref().map_or(&self.estimate, |range| &range[end])
    }
}

impl Row {
    fn bytes(&self) -> usize {
        let cells: usize = self.cells.iter().map(Cell::bytes).sum();
        size_of::<Self>() + cells + size_of_val(&self.ranks[..]) + size_of_val(&self.too_wide[..])
    }
}

impl<'a> Rows<'a> {
    /// Rows gathered beyond twice the limit before the worst are dropped.
    const SORT_BATCH: usize = 1024;

    pub fn new(plan: &'a Plan, options: &Options<'_>, meter: &'a Meter<'a>) -> Self {
        let divides = plan.outputs.iter().map(|output| plan.divides(&output.expr)).collect();
        let within = options.within.map(Number::from);
        Self {
            plan,
            meter,
            sink: None,
            within,
            divides,
            rows: Vec::new(),
            rival: None,
            order_in_doubt: false,
        }
    }

    fn needed(&self) -> usize {
        self.plan.limit.map_or(usize::MAX, |limit| limit.saturating_add(self.plan.offset))
    }

    /// Whether further rows could not change the answer.
    pub fn is_full(&self) -> bool {
        self.plan.order.is_empty() && self.rows.len() >= self.needed()
    }

    /// `blocks_behind` gives the blocks whose raw detail could narrow a slot.
    pub fn push(
        &mut self,
        slots: &[Value],
        exists: bool,
        blocks_behind: impl Fn(usize) -> Vec<Wanted>,
    ) -> Result<()> {
        if let Some(sink) = self.sink {
            return sink(slots);
        }
        let plan = self.plan;
        let having = all_hold(&plan.having, slots);
        if !having.yes {
            return Ok(());
        }
        let outputs = plan.outputs.iter().zip(&self.divides);
        let cells: Vec<_> = outputs
            .map(|(output, divides)| Cell::new(&output.expr.eval(slots), output.kind, *divides))
            .collect();
        let mut too_wide = Vec::new();
        if let Some(within) = &self.within {
            let wide = plan
                .outputs
                .iter()
                .zip(&cells)
                .filter(|(_, cell)| cell.width().is_none_or(|width| width > *within));
            let undecided = plan.having.iter().filter(|_| !having.is_certain());
            too_wide.extend(
                wide.map(|(output, _)| &output.expr)
                    .chain(undecided)
                    .flat_map(|expr| expr.slots())
                    .flat_map(blocks_behind),
            );
        }
        let ranks: Vec<_> = plan.order.iter().map(|sort| sort.rank(&sort.expr.eval(slots))).collect();
        self.order_in_doubt |= ranks.iter().any(|rank| rank.range.is_some());
        let row = Row { cells, ranks, certain: exists && having.is_certain(), too_wide };
        self.meter.hold(row.bytes())?;
        self.rows.push(row);
        if self.rows.len() > self.needed().saturating_mul(2).saturating_add(Self::SORT_BATCH) {
            self.sort_and_cut();
        }
        self.meter.check_rows(self.rows.len().min(self.needed()))
    }

    fn sort_and_cut(&mut self) {
        let order = &self.plan.order;
        self.rows.sort_by(|left, right| {
            let mut terms = order.iter().zip(left.ranks.iter().zip(&right.ranks));
            let differing = terms.find_map(|(sort, (left, right))| {
                Some(sort.compare(&left.estimate, &right.estimate)).filter(|ordering| ordering.is_ne())
            });
            differing.unwrap_or(Ordering::Equal)
        });
        for row in self.rows.split_off(self.needed().min(self.rows.len())) {
            self.meter.release(row.bytes());
            if let Some((sort, rank)) = order.first().zip(row.ranks.first())
                && self.rival.as_ref().is_none_or(|rival| sort.compare(rank.end(0), rival).is_lt())
            {
                self.rival = Some(rank.end(0).clone());
            }
        }
    }

    /// A row is only possible if another, cut off or skipped, might truly have its place.
    fn doubt_places(&mut self) {
        if self.plan.offset > 0 && (self.order_in_doubt || self.rows.iter().any(|row| !row.certain)) {
            self.rows.iter_mut().for_each(|row| row.certain = false);
        }
        if let Some((sort, rival)) =
            self.plan.order.first().zip(self.rival.as_ref()).filter(|_| self.order_in_doubt)
        {
            for row in &mut self.rows {
                let lead = sort.compare(row.ranks[0].end(1), rival);
                row.certain &= lead.is_lt() || (lead.is_eq() && self.plan.order.len() == 1);
            }
        }
    }

    pub fn into_answer(mut self, missing: Vec<Missing>) -> Answer {
        self.sort_and_cut();
        self.doubt_places();
        let columns = self.plan.outputs.iter().map(|output| output.name.clone()).collect();
        let (mut answer, mut too_wide) = (Answer::new(columns, Vec::new(), missing), BTreeSet::new());
        for (index, row) in self.rows.into_iter().skip(self.plan.offset).enumerate() {
            answer.rows.push(row.cells);
            answer.possible.extend((!row.certain).then_some(index));
            too_wide.extend(row.too_wide);
        }
        Answer { too_wide: too_wide.into_iter().collect(), ..answer }
    }
}
