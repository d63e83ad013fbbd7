//! The report as text.

use std::fmt::{self, Display, Formatter};

use super::Report;
use super::units::{bandwidth_text, rate_text, size_text, time_text};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}. Times are for {}.", self.title(), self.operation)?;
        line(f, ["size", "mean", "p50", "p99", "p99.9", "rate", "bandwidth"])?;
        let time = |time: Option<f64>| time.map_or("-".into(), time_text);
        self.results.iter().try_for_each(|row| {
            let cells = [
                size_text(row.bytes),
                time_text(row.mean_ns),
                time(row.p50_ns),
                time(row.p99_ns),
                time(row.p999_ns),
                rate_text(row.operations_per_second),
                bandwidth_text(row.bytes_per_second),
            ];
            line(f, cells)
        })
    }
}

fn line(f: &mut Formatter<'_>, cells: [impl Display; 7]) -> fmt::Result {
    cells.iter().try_for_each(|cell| write!(f, " {cell:>10}"))?;
    writeln!(f)
}
