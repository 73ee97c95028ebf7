//! Pairs the rows of Weir's answer with the true rows that they hold.
//!
//! One matching must cover the true rows, and one the certain rows. If both exist, a single matching covers both
//! (Mendelsohn and Dulmage, 1958), so they are sought separately.

use std::collections::VecDeque;

use crate::rows::{Cell, Row, Value, rounding_error};

/// Which of Weir's rows hold which true rows.
pub struct Graph {
    /// For each of Weir's rows, the indices of the true rows that it holds.
    held: Vec<Vec<usize>>,
    /// For each true row, the indices of Weir's rows that hold it.
    holders: Vec<Vec<usize>>,
}

impl Graph {
    /// `hides_nulls` says whether the cells of a row may also stand for NULL.
    pub fn new(rows: &[Row], truth: &[Vec<Value>], hides_nulls: impl Fn(&Row) -> bool) -> Self {
        let columns: Vec<_> =
            (0..truth.first().map_or(0, Vec::len)).map(|at| Column::new(truth, at)).collect();
        let mut graph = Self { held: vec![Vec::new(); rows.len()], holders: vec![Vec::new(); truth.len()] };
        for (index, row) in rows.iter().enumerate() {
            let hides_nulls = hides_nulls(row);
            let candidates = columns.iter().zip(&row.cells).map(|(column, cell)| column.candidates(cell));
            let fewest = candidates.min_by_key(|[nulls, others]| nulls.len() + others.len());
            for &(_, true_index) in fewest.into_iter().flatten().flatten() {
                if row.holds(&truth[true_index], hides_nulls) {
                    graph.held[index].push(true_index);
                    graph.holders[true_index].push(index);
                }
            }
        }
        graph
    }

    /// Returns the index of a true row that is left without a row of its own, if there must be one.
    pub fn missed_true_row(&self) -> Option<usize> {
        first_unmatched(&self.holders, 0..self.holders.len(), self.held.len())
    }

    /// Returns the index of a certain row that is left without a true row of its own, if there must be one.
    pub fn invented_row(&self, rows: &[Row]) -> Option<usize> {
        first_unmatched(&self.held, (0..rows.len()).filter(|index| rows[*index].certain), self.holders.len())
    }
}

/// A true value with the index of its row.
type Entry<'a> = (&'a Value, usize);

/// One column's true values in rising order, so that a long answer is not compared with every true row.
struct Column<'a>(Vec<Entry<'a>>);

impl<'a> Column<'a> {
    fn new(truth: &'a [Vec<Value>], at: usize) -> Self {
        let mut entries: Vec<_> = truth.iter().map(|row| &row[at]).zip(0..).collect();
        entries.sort_by(|left, right| left.partial_cmp(right).expect("no true value is NaN"));
        Self(entries)
    }

    /// Returns the NULLs, and the other values that the cell may hold.
    fn candidates(&self, cell: &Cell) -> [&[Entry<'a>]; 2] {
        let (nulls, others) = self.0.split_at(self.0.partition_point(|(value, _)| **value == Value::Null));
        let others = match cell {
            Cell::Null => &[],
            Cell::OneOf(_) => others,
            Cell::Number { low, high, .. } => {
                let [low, high] =
                    [low - rounding_error(*low), high + rounding_error(*high)].map(Value::Number);
                let others = &others[others.partition_point(|(value, _)| **value < low)..];
                &others[..others.partition_point(|(value, _)| **value <= high)]
            }
        };
        [nulls, others]
    }
}

/// Matches each of the `wanted` vertices along a shortest augmenting path, and returns the first that has none.
/// `edges` lead to the `others` vertices of the opposite side.
fn first_unmatched(
    edges: &[Vec<usize>],
    wanted: impl Iterator<Item = usize>,
    others: usize,
) -> Option<usize> {
    let mut owner: Vec<Option<usize>> = vec![None; others];
    let mut partner: Vec<Option<usize>> = vec![None; edges.len()];
    // For each opposite vertex, the start of the last search that reached it, and the vertex that it came from.
    let mut reached: Vec<Option<(usize, usize)>> = vec![None; others];
    for start in wanted {
        let mut queue = VecDeque::from([start]);
        let mut free = None;
        'search: while let Some(vertex) = queue.pop_front() {
            for &other in &edges[vertex] {
                if reached[other].is_some_and(|(search, _)| search == start) {
                    continue;
                }
                reached[other] = Some((start, vertex));
                let Some(next) = owner[other] else {
                    free = Some(other);
                    break 'search;
                };
                queue.push_back(next);
            }
        }
        if free.is_none() {
            return Some(start);
        }
        while let Some(other) = free {
            let (_, vertex) = reached[other].expect("the search has reached every vertex of its path");
            owner[other] = Some(vertex);
            free = partner[vertex].replace(other);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether a true row is missed, and whether a certain row is invented.
    fn faults(rows: &[(f64, f64, bool)], truth: &[f64]) -> (bool, bool) {
        let row = |&(low, high, certain): &(f64, f64, bool)| Row {
            cells: vec![Cell::Number { low, estimate: low, high, is_point: low == high }],
            certain,
        };
        let rows: Vec<_> = rows.iter().map(row).collect();
        let truth: Vec<_> = truth.iter().map(|number| vec![Value::Number(*number)]).collect();
        let graph = Graph::new(&rows, &truth, |_| false);
        (graph.missed_true_row().is_some(), graph.invented_row(&rows).is_some())
    }

    #[test]
    fn a_wide_row_gives_way_to_a_narrow_one() {
        assert_eq!(
            faults(&[(0.0, 9.0, true), (0.0, 2.0, true), (1.0, 1.0, true)], &[1.0, 2.0, 3.0]),
            (false, false)
        );
    }

    #[test]
    fn one_row_cannot_hold_two_true_rows() {
        assert_eq!(faults(&[(0.0, 9.0, true), (7.0, 8.0, false)], &[1.0, 2.0]), (true, false));
    }

    #[test]
    fn only_a_possible_row_may_lack_a_true_row() {
        assert_eq!(faults(&[(0.0, 9.0, true), (0.0, 9.0, false)], &[1.0]), (false, false));
        assert_eq!(faults(&[(0.0, 9.0, true), (0.0, 9.0, true)], &[1.0]), (false, true));
        assert_eq!(faults(&[(0.0, 9.0, true)], &[]), (false, true));
    }
}
