//! Medians, spread and ratios.

use crate::entrant::Role;
use crate::rows::Row;

/// One entrant's runs at one point, in nanoseconds.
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

/// How pinwire did at one point.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    /// Its median ÷ the best peer's.
    pub(crate) ratio: f64,
    pub(crate) verdict: Verdict,
    best_peer: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    Met,
    /// The medians miss the target, but the two programs' best runs meet it.
    WithinSpread,
    Missed,
}

impl Outcome {
    pub(crate) fn of(all: &[Times], target: f64) -> Option<Self> {
        let ours = all.iter().find(|times| times.role == Role::Ours)?;
        let peers = all.iter().filter(|times| times.role == Role::Peer);
        let best = peers.min_by(|a, b| a.median.total_cmp(&b.median))?;
        let verdict = if ours.median <= target * best.median {
            Verdict::Met
        } else if ours.least <= target * best.least {
            Verdict::WithinSpread
        } else {
            Verdict::Missed
        };
        Some(Self { ratio: ours.median / best.median, verdict, best_peer: best.name })
    }
}

/// The lines for one point of a row.
pub(crate) fn lines(row: &Row, (work, size): (&str, usize), all: &[Times]) -> Vec<String> {
    let ours = all.iter().find(|times| times.role == Role::Ours);
    let shortest = all.iter().map(|times| times.median).fold(f64::MAX, f64::min);
    let outcome = Outcome::of(all, row.target);
    let has_size = !work.ends_with("barrier") && work != "start";
    let size = if has_size { format!(" of {}", size_text(size)) } else { String::new() };
    let title = format!("{}: {work}{size}, {} ranks", row.name, row.ranks);
    let line = |times: &Times| {
        let line = times.line(ours, shortest);
        let verdict = match outcome.filter(|outcome| outcome.best_peer == times.name) {
            None => return line.trim_end().into(),
            Some(_) if row.target.is_infinite() => return format!("{line}  best peer"),
            Some(Outcome { verdict: Verdict::Met, .. }) => "met",
            Some(Outcome { verdict: Verdict::WithinSpread, .. }) => "missed, within the spread",
            Some(Outcome { verdict: Verdict::Missed, .. }) => "MISSED",
        };
        format!("{line}  best peer; target {:.2} {verdict}", row.target)
    };
    [title].into_iter().chain(all.iter().map(line)).collect()
}

pub(crate) fn size_text(size: usize) -> String {
    match size {
        _ if size.trailing_zeros() >= 20 => format!("{} MiB", size >> 20),
        _ if size.trailing_zeros() >= 10 => format!("{} KiB", size >> 10),
        _ if size.is_multiple_of(1_000_000) => format!("{} MB", size / 1_000_000),
        _ if size.is_multiple_of(1000) => format!("{} kB", size / 1000),
        _ => format!("{size} B"),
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
            ([60.0, 45.0, 90.0], "0.60  best peer; target 0.50 missed, within the spread"),
            ([60.0, 46.0, 90.0], "0.60  best peer; target 0.50 MISSED"),
        ] {
            let all = [
                Times::of("pinwire", Role::Ours, ours.into()),
                Times::of("erratic", Role::Peer, vec![10.0, 200.0, 300.0]),
                Times::of("steady", Role::Peer, vec![110.0, 90.0]),
                Times::of("bare", Role::Floor, vec![5.0]),
            ];
            let lines = lines(&row, ("pingpong", 8), &all.map(Option::unwrap));
            assert_eq!(lines.len(), 5);
            assert!(lines[3].contains("steady") && lines[3].ends_with(ending), "{lines:#?}");
        }
    }
}
