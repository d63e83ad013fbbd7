//! The report as a picture. Every axis is logarithmic: the points are plotted as their logarithms.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::units::{bandwidth_text, size_text, time_text};
use super::{Report, Row};

const FONT: &str = "sans-serif";
const BELOW: Pos = Pos { h_pos: HPos::Center, v_pos: VPos::Top };
const BESIDE: Pos = Pos { h_pos: HPos::Right, v_pos: VPos::Center };
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(230, 159, 0),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
];

struct Panel {
    title: &'static str,
    x: Axis,
    y: Axis,
    curves: Vec<(String, Vec<(f64, f64)>)>,
    has_dots: bool,
}

/// Has a tick at whole logarithms.
#[derive(Clone, Copy)]
struct Axis {
    name: &'static str,
    label: fn(f64) -> String,
}

const SIZE: Axis =
    Axis { name: "size", label: |log| size_text(if log < 0.0 { 0 } else { 1 << log as u32 }) };
const TIME: Axis = Axis { name: "", label: |log| time_text(10_f64.powf(log)) };
const BANDWIDTH: Axis = Axis { name: "", label: |log| bandwidth_text(10_f64.powf(log)) };
const PERCENTILE: Axis = Axis {
    name: "percentile",
    label: |log| format!("{:.*}", (log - 2.0).max(0.0) as usize, 100.0 - 10_f64.powf(2.0 - log)),
};

impl Report {
    /// An SVG image of latency and bandwidth against size, and of the latency's distribution.
    pub fn plot(&self) -> Result<String> {
        let mut panels = vec![self.latency(), self.bandwidth(), self.distribution()];
        for panel in &mut panels {
            panel.curves.retain(|(_, points)| !points.is_empty());
        }
        panels.retain(|panel| !panel.curves.is_empty());
        let mut svg = String::new();
        {
            let size = (560 * panels.len().max(2) as u32, 460);
            let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
            page.fill(&WHITE)?;
            let title = format!("{}: {}", self.title(), self.operation);
            let body = page.margin(10, 0, 0, 0).titled(&title, (FONT, 22))?;
            for (panel, area) in panels.iter().zip(body.split_evenly((1, panels.len()))) {
                panel.draw(&area)?;
            }
            page.present()?;
        }
        Ok(svg)
    }

    fn latency(&self) -> Panel {
        let curves = vec![
            self.against_size("mean", |row| Some(row.mean_ns)),
            self.against_size("p50", |row| row.p50_ns),
            self.against_size("p99", |row| row.p99_ns),
            self.against_size("p99.9", |row| row.p999_ns),
        ];
        Panel { title: "Time", x: SIZE, y: TIME, curves, has_dots: true }
    }

    fn bandwidth(&self) -> Panel {
        let curves = vec![self.against_size("mean", |row| Some(row.bytes_per_second))];
        Panel { title: "Bandwidth", x: SIZE, y: BANDWIDTH, curves, has_dots: true }
    }

    fn distribution(&self) -> Panel {
        // As many sizes as there are colours, spread from the first to the last.
        let (last, gaps) = (self.results.len().saturating_sub(1), COLOURS.len() - 1);
        let mut shown: Vec<_> = (0..=gaps).map(|index| index * last / gaps).collect();
        shown.dedup();
        let curves = shown.into_iter().filter_map(|index| self.results.get(index)).map(|row| {
            let points = row.distribution.iter().filter(|(_, time)| *time > 0.0);
            (size_text(row.bytes), points.map(|&(nines, time)| (nines, time.log10())).collect())
        });
        let curves = curves.collect();
        Panel { title: "Distribution of times", x: PERCENTILE, y: TIME, curves, has_dots: false }
    }

    fn against_size(
        &self,
        name: &str,
        value: fn(&Row) -> Option<f64>,
    ) -> (String, Vec<(f64, f64)>) {
        let point = |row: &Row| {
            // Size zero has no logarithm, and takes the place before one byte.
            let x = (row.bytes as f64).log2().max(-1.0);
            Some((x, value(row).filter(|&value| value > 0.0)?.log10()))
        };
        (name.into(), self.results.iter().filter_map(point).collect())
    }
}

impl Panel {
    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<()> {
        let points = || self.curves.iter().flat_map(|(_, points)| points.iter().copied());
        let (xs, ys) = (ticks(points().map(|(x, _)| x)), ticks(points().map(|(_, y)| y)));
        let range = |ticks: &[f64]| ticks[0]..ticks[ticks.len() - 1];
        // The legend gets a margin of its own, where it can hide no curve.
        let (area, legend) = area.split_horizontally(area.dim_in_pixel().0 - 90);
        let mut chart = ChartBuilder::on(&area)
            .caption(self.title, (FONT, 19))
            .margin(12)
            .x_label_area_size(45)
            .y_label_area_size(75)
            .build_cartesian_2d(range(&xs), range(&ys))?;
        let label = |side| TextStyle::from((FONT, 15)).pos(side);
        let (grid, (left, bottom)) = (BLACK.mix(0.15), (xs[0], ys[0]));
        let (right, top) = (range(&xs).end, range(&ys).end);
        for &x in &xs {
            chart.draw_series([PathElement::new([(x, bottom), (x, top)], grid)])?;
            let text = Text::new((self.x.label)(x), (0, 8), label(BELOW));
            chart.draw_series([EmptyElement::at((x, bottom)) + text])?;
        }
        for &y in &ys {
            chart.draw_series([PathElement::new([(left, y), (right, y)], grid)])?;
            let text = Text::new((self.y.label)(y), (-8, 0), label(BESIDE));
            chart.draw_series([EmptyElement::at((left, y)) + text])?;
        }
        let name = Text::new(self.x.name, (0, 30), label(BELOW));
        chart.draw_series([EmptyElement::at((left.midpoint(right), bottom)) + name])?;
        for (index, ((name, points), colour)) in self.curves.iter().zip(COLOURS).enumerate() {
            let line = LineSeries::new(points.iter().copied(), colour.filled().stroke_width(2));
            chart.draw_series(line.point_size(if self.has_dots { 3 } else { 0 }))?;
            let y = 55 + 20 * index as i32;
            legend.draw(&PathElement::new([(0, y), (16, y)], colour.stroke_width(3)))?;
            legend.draw(&Text::new(name.as_str(), (21, y - 6), (FONT, 15)))?;
        }
        Ok(())
    }
}

/// Two to seven evenly spaced whole numbers that enclose the values, of which there are some.
fn ticks(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), x| (low.min(x), high.max(x)));
    let span = (high.ceil() - low.floor()).max(1.0);
    let step = (span / 6.0).ceil();
    (0..=(span / step).ceil() as u32).map(|tick| low.floor() + f64::from(tick) * step).collect()
}
