//! Draws line charts as SVG. A chart is one or more panels, one above the other, that share their x axis.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::prelude::*;

use super::escape_controls;

const WIDTH: u32 = 900;
const LEGEND_WIDTH: u32 = 230;
const FONT: &str = "sans-serif";
/// The palette of Okabe and Ito, whose colours colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
const GREY: RGBColor = RGBColor(110, 110, 110);
pub const MAX_LINES: usize = COLOURS.len();

pub struct Chart {
    pub title: String,
    pub x: Axis,
    /// The label and the x of a dashed vertical line.
    pub mark: Option<(String, f64)>,
    pub panels: Vec<Panel>,
}

pub struct Panel {
    pub y: Axis,
    pub lines: Vec<Line>,
    /// The label and the y of a dashed horizontal line.
    pub limit: Option<(String, f64)>,
}

/// Points that the axes cannot show, such as 0 on a logarithmic axis, are left out.
pub struct Line {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

pub struct Axis {
    pub name: String,
    pub logarithmic: bool,
    pub format_tick: fn(f64) -> String,
    /// Where ticks are preferred. If fewer than two of these are in range, round numbers are used.
    pub ticks: Vec<f64>,
}

impl Axis {
    pub fn linear(name: impl Into<String>) -> Self {
        Self { name: name.into(), logarithmic: false, format_tick: crate::output::figure, ticks: Vec::new() }
    }

    pub fn logarithmic(name: impl Into<String>) -> Self {
        Self { logarithmic: true, ..Self::linear(name) }
    }

    fn shows(&self, value: f64) -> bool {
        value.is_finite() && (value > 0.0 || !self.logarithmic)
    }

    /// Returns a range that holds `values`, and the ticks within it. A linear scale begins at 0.
    fn scale(&self, values: impl Iterator<Item = f64>) -> Scale {
        const MAX_TICKS: usize = 9;
        let shown = values.filter(|value| self.shows(*value));
        let (min, max) = shown
            .map(|value| (value, value))
            .reduce(|(min, max), (value, _)| (min.min(value), max.max(value)))
            .unwrap_or((1.0, 1.0));
        let range = if self.logarithmic {
            min / 1.15..max * 1.15
        } else if max > 0.0 {
            0.0..max * 1.04
        } else {
            0.0..1.0
        };
        let inside =
            |ticks: Vec<f64>| ticks.into_iter().filter(|tick| range.contains(tick)).collect::<Vec<_>>();
        let powers = |digits: &[f64]| {
            inside(
                (-12..=12)
                    .flat_map(|power| digits.iter().map(move |digit| digit * 10_f64.powi(power)))
                    .collect(),
            )
        };
        let mut ticks = inside(self.ticks.clone());
        if ticks.is_empty() && self.logarithmic {
            ticks = powers(&[1.0, 2.0, 5.0]);
            if ticks.len() > MAX_TICKS {
                ticks = powers(&[1.0]);
            }
        }
        if ticks.len() < 2 {
            ticks = plotters::coord::types::RangedCoordf64::from(range.clone()).key_points(MAX_TICKS - 2);
        }
        let stride = ticks.len().div_ceil(MAX_TICKS).max(1);
        Scale { range, logarithmic: self.logarithmic, ticks: ticks.into_iter().step_by(stride).collect() }
    }
}

/// A linear or a logarithmic scale. plotters has a type for each, which would fix the choice at compile time.
#[derive(Clone)]
struct Scale {
    range: Range<f64>,
    logarithmic: bool,
    ticks: Vec<f64>,
}

impl Ranged for Scale {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let [start, at, end] = [self.range.start, *value, self.range.end]
            .map(|value| if self.logarithmic { value.ln() } else { value });
        from + (f64::from(to - from) * (at - start) / (end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl Chart {
    pub fn write(&self, path: &Path) -> Result<()> {
        let mut svg = String::new();
        self.draw(&mut svg)?;
        std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
    }

    fn draw(&self, svg: &mut String) -> Result<()> {
        let height = 40 + (260 * self.panels.len() as u32).max(400);
        let page = SVGBackend::with_string(svg, (WIDTH, height)).into_drawing_area();
        page.fill(&WHITE)?;
        page.draw(&Text::new(shortened(&self.title, 105), (20, 14), (FONT, 19)))?;
        let lines = self.panels.iter().flat_map(|panel| &panel.lines);
        let xs = lines.flat_map(|line| &line.points).map(|point| point.0);
        let x = self.x.scale(xs.chain(self.mark.iter().map(|mark| mark.1)));
        let areas = page.margin(40, 0, 0, 0).split_evenly((self.panels.len(), 1));
        self.panels.iter().zip(areas).try_for_each(|(panel, area)| self.draw_panel(panel, &x, &area))?;
        Ok(page.present()?)
    }

    fn draw_panel(&self, panel: &Panel, x: &Scale, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<()> {
        // A line with more points than this is drawn without a dot at each.
        const MAX_DOTS: usize = 30;
        let ys = panel.lines.iter().flat_map(|line| &line.points).map(|point| point.1);
        let y = panel.y.scale(ys.chain(panel.limit.iter().map(|limit| limit.1)));
        let (plot, legend) = area.split_horizontally(WIDTH - LEGEND_WIDTH);
        let mut chart = ChartBuilder::on(&plot)
            .margin(12)
            .x_label_area_size(44)
            .y_label_area_size(76)
            .build_cartesian_2d(x.clone(), y.clone())?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.1))
            .label_style((FONT, 15))
            .x_desc(&self.x.name)
            .y_desc(&panel.y.name)
            .x_label_formatter(&|value| (self.x.format_tick)(*value))
            .y_label_formatter(&|value| (panel.y.format_tick)(*value))
            .draw()?;

        let mut entries = Vec::new();
        for (line, colour) in panel.lines.iter().zip(COLOURS) {
            let points: Vec<_> = line
                .points
                .iter()
                .copied()
                .filter(|point| self.x.shows(point.0) && panel.y.shows(point.1))
                .collect();
            let dots = if points.len() <= MAX_DOTS { 3 } else { 0 };
            chart.draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(dots))?;
            entries.push((&line.name, colour.stroke_width(3)));
        }
        let mut guides = Vec::new();
        if let Some((name, at)) = &panel.limit
            && panel.y.shows(*at)
        {
            guides.push((name, [(x.range.start, *at), (x.range.end, *at)], BLACK));
        }
        if let Some((name, at)) = &self.mark
            && self.x.shows(*at)
        {
            guides.push((name, [(*at, y.range.start), (*at, y.range.end)], GREY));
        }
        for (name, ends, colour) in guides {
            chart.draw_series(DashedLineSeries::new(ends, 6, 4, colour.into()))?;
            entries.push((name, colour.into()));
        }
        for ((name, style), top) in entries.into_iter().zip((16..).step_by(21)) {
            legend.draw(&PathElement::new([(0, top + 5), (18, top + 5)], style))?;
            legend.draw(&Text::new(shortened(name, 30), (25, top), (FONT, 15)))?;
        }
        Ok(())
    }
}

/// Returns text on one line, cut off with an ellipsis if it is too long.
fn shortened(text: &str, max_chars: usize) -> String {
    let text = escape_controls(&text.split_whitespace().collect::<Vec<_>>().join(" "));
    if text.chars().count() <= max_chars {
        text
    } else {
        text.chars().take(max_chars - 1).chain(['…']).collect()
    }
}
