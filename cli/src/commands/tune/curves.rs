//! Shows the curves of `weir tune window` and `weir tune sieve` as a table and as a chart.
//!
//! Both commands ask how few rows a query can do with: a shorter window, or a *sieve* of `k`, which keeps one
//! row in every `k`. A curve's points are the window sizes or sieves 1, 2, 3 and so on. Each holds the average
//! distance of the query's answers from those over all the rows.

use weir_analysis::tuning::curves::DistanceCurves;
use weir_query::sizing::Choice;

use crate::output::chart::{Axis, Line, MAX_LINES, Panel};
use crate::output::{self, figure};

const MAX_CURVES_IN_TABLE: usize = 3;

/// Returns a table of the distances at 1, 2, 3, 5, 10 and so on, at the last point, and at the points of the
/// `choice`. Each row begins with the cells that `label` returns for its point, under `label_header`.
pub fn table(
    curves: &DistanceCurves,
    choice: Choice,
    label_header: &[&str],
    label: impl Fn(usize) -> Vec<String>,
) -> String {
    let last_point = curves.distances.len();
    let round = (0..6).flat_map(|power| [1, 2, 3, 5].map(|digit| digit * 10_usize.pow(power)));
    let mut points: Vec<_> = round.filter(|point| *point < last_point).collect();
    points.extend([choice.best, choice.safe, last_point]);
    points.sort_unstable();
    points.dedup();

    let mut header: Vec<_> = label_header.iter().map(ToString::to_string).collect();
    let mut columns = Vec::new();
    for curve in curves.curves.iter().take(MAX_CURVES_IN_TABLE) {
        header.push(curve.name());
        columns.push(&curve.distances);
    }
    if curves.curves.len() > 1 {
        header.push(format!("worst of {}", curves.curves.len()));
        columns.push(&curves.distances);
    }
    // The last column points at the best row.
    header.push(String::new());

    let mut rows = vec![header];
    for point in points {
        let mut row = label(point);
        row.extend(columns.iter().map(|distances| figure(distances[point - 1])));
        row.push(if point == choice.best { "<" } else { "" }.into());
        rows.push(row);
    }
    output::table(&rows)
}

/// Returns a chart's panel, in which successive points are `x_step` apart.
pub fn panel(curves: &DistanceCurves, x_step: f64) -> Panel {
    let line = |name, distances: &[f64]| Line {
        name,
        points: (1..).map(|point| f64::from(point) * x_step).zip(distances.iter().copied()).collect(),
    };
    let mut lines = Vec::new();
    if curves.curves.len() > MAX_LINES {
        lines.push(line(format!("worst of {}", curves.curves.len()), &curves.distances));
    }
    let room = MAX_LINES - lines.len();
    lines.extend(curves.curves.iter().take(room).map(|curve| line(curve.name(), &curve.distances)));
    Panel {
        y: Axis::linear("average distance"),
        lines,
        limit: Some((format!("max distance {}", curves.max_distance), curves.max_distance)),
    }
}
