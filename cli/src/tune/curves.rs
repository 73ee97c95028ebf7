//! What the reports on windows and on sieves share: curves of average distance.

use anyhow::{Result, ensure};
use serde::Serialize;
use weir_query::sizing::{Curve, worst};

use crate::output::figure;
use crate::plot::{Axis, Line, MOST_LINES, Panel};

/// Curves over sizes or sieves 1, 2, 3... In JSON an infinite distance is null.
#[derive(Serialize)]
pub struct Curves {
    pub max_distance: f64,
    /// The greatest of all the curves' distances.
    pub distances: Vec<f64>,
    /// The one that needs the most readings first.
    pub curves: Vec<Judged>,
}

#[derive(Serialize)]
pub struct Judged {
    group: Vec<String>,
    column: String,
    /// The size or sieve that this curve alone would allow.
    pub best: usize,
    distances: Vec<f64>,
}

impl Judged {
    pub fn name(&self) -> String {
        self.group.iter().chain([&self.column]).map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}

impl Curves {
    pub fn new(curves: Vec<Curve>, max_distance: f64, best: impl Fn(&[f64]) -> usize) -> Result<Self> {
        ensure!(
            !curves.is_empty(),
            "the query gives no numbers on this file; check its WHERE and its columns"
        );
        let distances = worst(&curves);
        let judge =
            |Curve { group, column, distances }| Judged { best: best(&distances), group, column, distances };
        Ok(Self { max_distance, distances, curves: curves.into_iter().map(judge).collect() })
    }

    /// The distances at 1, 2, 3, 5, 10... and at the `chosen`, after the cells that `lead` gives.
    pub fn table(&self, header: &[&str], chosen: &[usize], lead: impl Fn(usize) -> Vec<String>) -> String {
        const MOST_COLUMNS: usize = 3;
        let round = (0..6).flat_map(|power| [1, 2, 3, 5].map(|digit| digit * 10_usize.pow(power)));
        let mut points: Vec<_> = round.filter(|point| *point < self.distances.len()).collect();
        points.extend(chosen.iter().chain([&self.distances.len()]));
        points.sort_unstable();
        points.dedup();

        let mut columns: Vec<_> =
            self.curves.iter().take(MOST_COLUMNS).map(|curve| (curve.name(), &curve.distances)).collect();
        columns.extend(
            (self.curves.len() > 1).then(|| (format!("worst of {}", self.curves.len()), &self.distances)),
        );
        let names =
            header.iter().map(ToString::to_string).chain(columns.iter().map(|column| column.0.clone()));
        let row = |point: usize| {
            let cells = columns.iter().map(|column| figure(column.1[point - 1]));
            lead(point)
                .into_iter()
                .chain(cells)
                .chain([if point == chosen[0] { "<" } else { "" }.into()])
                .collect()
        };
        let rows = [names.chain([String::new()]).collect()].into_iter().chain(points.into_iter().map(row));
        crate::output::table(&rows.collect::<Vec<_>>())
    }

    /// `unit` is the x of the first point.
    pub fn panel(&self, unit: f64) -> Panel {
        let line = |name, distances: &[f64]| Line {
            name,
            points: (1..).map(|point| f64::from(point) * unit).zip(distances.iter().copied()).collect(),
        };
        let all = (self.curves.len() > MOST_LINES)
            .then(|| line(format!("worst of {}", self.curves.len()), &self.distances));
        let own = self.curves.iter().map(|curve| line(curve.name(), &curve.distances));
        Panel {
            y: Axis::linear("average distance"),
            lines: all.into_iter().chain(own).take(MOST_LINES).collect(),
            limit: Some((format!("max distance {}", self.max_distance), self.max_distance)),
        }
    }
}
