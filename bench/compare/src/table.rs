//! Medians, spread and ratios.

use crate::entrant::Role;
use crate::rows::Row;

/// One entrant's runs at one size, in nanoseconds.
pub(crate) struct Times {
    name: &'static str,
    role: Role,
    least: f64,
    median: f64,
    most: f64,
}

impl Times {
    pub(crate) fn of(name: &'static str, role: Role, mut runs: Vec<f64>) -> Option<Self> {
        runs.sort_by(f64::total_cmp);
        let (&least, &most) = (runs.first()?, runs.last()?);
        let median = runs[runs.len() / 2].midpoint(runs[(runs.len() - 1) / 2]);
        Some(Self { name, role, least, median, most })
    }

    /// `shortest` chooses the unit, so that lines can be compared at a glance.
    fn line(&self, ours: Option<&Self>, shortest: f64) -> String {
        let (scale, unit) = match shortest {
            ..1e4 => (1.0, "ns"),
            ..1e7 => (1e3, "µs"),
            _ => (1e6, "ms"),
        };
        let [least, median, most] = [self.least, self.median, self.most].map(|time| time / scale);
        let floor = if self.role == Role::Floor { " (floor)" } else { "" };
        let (name, spread) = (format!("{}{floor}", self.name), format!("{least:.1} to {most:.1}"));
        let ratio = ours.filter(|_| self.role != Role::Ours).map(|ours| ours.median / self.median);
        let ratio = ratio.map_or(String::new(), |ratio| format!("{ratio:.2}"));
        format!("  {name:<20} {median:>10.1} {unit} {spread:>22} {ratio:>8}")
    }
}

pub(crate) fn heading() -> String {
    format!("  {:<20} {:>13} {:>22} {:>8}", "", "median", "spread", "pinwire÷")
}

/// The lines for one size of a row. A brief one leaves out all peers but the best.
pub(crate) fn lines(row: &Row, size: usize, all: &[Times], is_brief: bool) -> Vec<String> {
    let ours = all.iter().find(|times| times.role == Role::Ours);
    let peers = all.iter().filter(|times| times.role == Role::Peer);
    let best = peers.min_by(|a, b| a.median.total_cmp(&b.median));
    let shortest = all.iter().map(|times| times.median).fold(f64::MAX, f64::min);
    let mut lines = vec![title(row, size)];
    for times in all {
        let line = times.line(ours, shortest);
        match ours.zip(best.filter(|best| best.name == times.name)) {
            Some((ours, best)) => {
                let verdict = verdict(ours, best, row.target);
                lines.push(format!("{line}  best peer; target {:.2} {verdict}", row.target));
            }
            None if is_brief && ours.is_some() && times.role == Role::Peer => {}
            None => lines.push(line.trim_end().into()),
        }
    }
    lines
}

fn title(Row { name, work, ranks, .. }: &Row, size: usize) -> String {
    let size = match size.trailing_zeros() {
        _ if ["barrier", "tested-barrier", "start"].contains(work) => String::new(),
        20.. => format!(" of {} MiB", size >> 20),
        10.. => format!(" of {} KiB", size >> 10),
        _ => format!(" of {size} B"),
    };
    format!("{name}: {work}{size}, {ranks} ranks")
}

fn verdict(ours: &Times, best: &Times, target: f64) -> &'static str {
    if ours.median <= target * best.median {
        "met"
    } else if ours.least <= target * best.median {
        "missed, within the spread"
    } else {
        "MISSED"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::HOST_ROWS;

    #[test]
    fn the_verdict_is_against_the_peer_with_the_least_median_and_never_a_floor() {
        let row = Row { target: 0.5, ..HOST_ROWS[0] };
        for (ours, ending) in [
            ([50.0, 40.0, 90.0], "0.50  best peer; target 0.50 met"),
            ([60.0, 50.0, 90.0], "0.60  best peer; target 0.50 missed, within the spread"),
            ([60.0, 51.0, 90.0], "0.60  best peer; target 0.50 MISSED"),
        ] {
            let all = [
                Times::of("pinwire", Role::Ours, ours.into()),
                Times::of("erratic", Role::Peer, vec![10.0, 200.0, 300.0]),
                Times::of("steady", Role::Peer, vec![110.0, 90.0]),
                Times::of("bare", Role::Floor, vec![5.0]),
            ];
            let lines = lines(&row, 8, &all.map(Option::unwrap), true);
            assert_eq!(lines.len(), 4);
            assert!(lines[2].contains("steady") && lines[2].ends_with(ending), "{lines:#?}");
        }
    }
}
