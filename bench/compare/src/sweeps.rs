//! The ratios of the sweeps, as a grid of text and as a picture.

use std::ops::Range;

use crate::rows::{Fabric, Row, SWEEP_SIZES};
use crate::table::{Outcome, Verdict, size_text};

/// The picture's measures, in pixels.
const CELL: (usize, usize) = (44, 15);
const LABEL_WIDTH: usize = 150;
const HEADER_HEIGHT: usize = 44;

/// One loop at every size of a sweep.
pub(crate) struct Line {
    work: &'static str,
    fabric: Fabric,
    ranks: usize,
    outcomes: Vec<Option<Outcome>>,
}

impl Line {
    /// `outcomes` has one for each of the row's points.
    pub(crate) fn all_of(row: &Row, outcomes: impl Iterator<Item = Option<Outcome>>) -> Vec<Self> {
        let points: Vec<_> = row.points().map(|(work, _)| work).zip(outcomes).collect();
        let line = |points: &[(&'static str, Option<Outcome>)]| {
            let outcomes = points.iter().map(|&(_, outcome)| outcome).collect();
            Self { work: points[0].0, fabric: row.fabric, ranks: row.ranks, outcomes }
        };
        points.chunk_by(|a, b| a.0 == b.0).map(line).collect()
    }

    pub(crate) fn heading() -> String {
        let sizes = SWEEP_SIZES.iter().map(|&size| format!("{:>7} ", size_text(size)));
        format!("  {:<22}{}", "", sizes.collect::<String>())
    }

    /// A loss beyond the spread has a star.
    pub(crate) fn text(&self) -> String {
        let cell = |outcome: &Option<Outcome>| match outcome {
            Some(Outcome { ratio, verdict: Verdict::Missed, .. }) => format!("{ratio:>7.2}*"),
            Some(Outcome { ratio, .. }) => format!("{ratio:>7.2} "),
            None => format!("{:>7} ", "-"),
        };
        format!("  {:<22}{}", self.work, self.outcomes.iter().map(cell).collect::<String>())
    }
}

/// An SVG with a panel for each fabric and number of ranks, the fabrics side by side.
pub(crate) fn picture(lines: &[Line]) -> String {
    let panel_width = LABEL_WIDTH + SWEEP_SIZES.len() * CELL.0 + 12;
    let mut body = String::new();
    let (mut width, mut height) = (0, 0);
    for column in lines.chunk_by(|a, b| a.fabric == b.fabric) {
        let mut top = 24;
        for lines in column.chunk_by(|a, b| a.ranks == b.ranks) {
            body += &format!("<g transform='translate({width} {top})'>\n{}</g>\n", panel(lines));
            top += HEADER_HEIGHT + lines.len() * CELL.1;
        }
        (width, height) = (width + panel_width, height.max(top + 8));
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' font-size='10' \
         font-family='sans-serif' text-anchor='end'>\n<rect width='100%' height='100%' fill='white'/>\n\
         <text x='8' y='18' font-size='12' text-anchor='start'>pinwire's time ÷ the best peer's. Blue wins, \
         grey ties or is within the spread of the runs, and red loses.</text>\n{body}</svg>\n"
    )
}

fn panel(lines: &[Line]) -> String {
    let fabric = if lines[0].fabric == Fabric::Shm { "Shared memory" } else { "TCP" };
    let mut svg = format!(
        "<text x='{LABEL_WIDTH}' y='24' font-size='13' font-weight='bold' text-anchor='start'>\
         {fabric}, {} ranks</text>\n",
        lines[0].ranks
    );
    let text =
        |x: usize, y: usize, text: &str| format!("<text x='{}' y='{}'>{text}</text>", x - 4, y - 4);
    let left = |column: usize| LABEL_WIDTH + column * CELL.0;
    for (column, &size) in SWEEP_SIZES.iter().enumerate() {
        svg += &text(left(column + 1), HEADER_HEIGHT, &size_text(size));
    }
    for (line, y) in lines.iter().zip((HEADER_HEIGHT..).step_by(CELL.1)) {
        svg += &format!("\n{}", text(LABEL_WIDTH, y + CELL.1, line.work));
        for (column, outcome) in line.outcomes.iter().enumerate() {
            let Some(outcome) = outcome else { continue };
            let (x, (width, height), fill) =
                (left(column), (CELL.0 - 1, CELL.1 - 1), colour(outcome));
            svg += &format!("<path d='M{x} {y}h{width}v{height}H{x}' fill='{fill}'/>");
            svg += &text(left(column + 1), y + CELL.1, &format!("{:.2}", outcome.ratio));
        }
    }
    svg
}

/// The farther from a tie, the deeper, up to a factor of four.
fn colour(&Outcome { ratio, verdict, .. }: &Outcome) -> String {
    let depth = (ratio.log2().abs() / 2.0).min(1.0);
    let shade = |range: Range<f64>| (range.end - depth * (range.end - range.start)) as u8;
    match verdict {
        Verdict::Missed => format!("#ff{0:02x}{0:02x}", shade(60.0..170.0)),
        _ if ratio > 0.95 => "#e6e6e6".into(),
        _ => format!("#{:02x}{:02x}ff", shade(130.0..225.0), shade(185.0..238.0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entrant::Role;
    use crate::rows::SWEEP_ROWS;
    use crate::table::Times;

    #[test]
    fn only_a_loss_beyond_the_spread_stands_out() {
        let outcome = |ours: [f64; 3]| {
            let all = [("pinwire", Role::Ours, ours.into()), ("peer", Role::Peer, vec![100.0])];
            Outcome::of(&all.map(|(name, role, runs)| Times::of(name, role, runs).unwrap()), 1.05)
        };
        let outcomes = [[50.0; 3], [90.0, 130.0, 140.0], [400.0; 3]].map(outcome);
        let lines = Line::all_of(&SWEEP_ROWS[0], outcomes.into_iter());
        assert!(lines[0].text().ends_with("0.50    1.30    4.00*"), "{}", lines[0].text());
        let svg = picture(&lines);
        assert_eq!(svg.matches("fill='#ff").count(), 1);
        assert!(svg.contains("fill='#ff3c3c'/><text x='278' y='55'>4.00<"), "{svg}");
    }
}
