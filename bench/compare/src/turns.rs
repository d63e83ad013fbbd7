//! Entrants take turns, which spreads the machine's drift over all of them.
//!
//! A hypervisor also moves virtual cores between dies, which changes the time of a cache line several
//! times over. So that time is taken around each run, and only runs that had the same are compared.

use anyhow::{Result, ensure};

use crate::entrant::Entrant;
use crate::rows::Row;

/// How many times the wanted number of turns are taken, at most.
const PATIENCE: usize = 6;

/// An entrant's runs, each with a time for every point, or none if one of them failed.
pub(crate) type Runs = Option<Vec<Vec<f64>>>;
/// The nanoseconds of a cache line between the cores, where that matters.
type Distance = Option<f64>;

/// The runs that began and ended with the cores about equally far apart.
#[derive(Debug, PartialEq)]
pub(crate) struct Placement {
    pub(crate) distance: Distance,
    /// For each entrant.
    pub(crate) runs: Vec<Runs>,
}

impl Placement {
    /// Among the entrants that have not failed.
    pub(crate) fn fewest_runs(&self) -> usize {
        self.runs.iter().flatten().map(Vec::len).min().unwrap_or(0)
    }
}

/// Takes turns until one placement has `wanted` runs of every entrant.
///
/// Returns every placement that has a run, nearest first, and how many entrants failed.
pub(crate) fn take(
    row: &Row,
    entrants: &mut [Entrant],
    wanted: usize,
    mut distance: impl FnMut() -> Result<Distance>,
) -> Result<(Vec<Placement>, usize)> {
    let mut has_failed = vec![false; entrants.len()];
    let mut placements = Vec::new();
    let mut now = place(&mut placements, distance()?, &has_failed);
    for _ in 0..wanted * PATIENCE {
        for (index, entrant) in entrants.iter_mut().enumerate() {
            if placements[now].runs[index].as_ref().is_none_or(|runs| runs.len() >= wanted) {
                continue;
            }
            let (before, times) = (now, run(row, entrant));
            now = place(&mut placements, distance()?, &has_failed);
            match (times, &mut placements[now].runs[index]) {
                (Ok(times), Some(runs)) if before == now => runs.push(times),
                (Ok(_), _) => {}
                (Err(error), _) => {
                    eprintln!("compare: {} failed in {}: {error:#}", entrant.name, row.name);
                    has_failed[index] = true;
                    placements.iter_mut().for_each(|placement| placement.runs[index] = None);
                }
            }
        }
        if placements.iter().any(|placement| placement.fewest_runs() >= wanted) {
            break;
        }
    }
    placements.retain(|placement| placement.runs.iter().flatten().any(|runs| !runs.is_empty()));
    placements.sort_by_key(|placement| placement.distance.map(|time| time as u64));
    ensure!(
        !has_failed.contains(&false) || placements.iter().any(|one| one.fewest_runs() > 0),
        "the cores kept moving during {}; is anything else running?",
        row.name
    );
    Ok((placements, has_failed.iter().filter(|&&failed| failed).count()))
}

/// The index of the placement that `distance` belongs to, which is added if it is new.
fn place(placements: &mut Vec<Placement>, distance: Distance, has_failed: &[bool]) -> usize {
    placements.iter().position(|known| is_like(known.distance, distance)).unwrap_or_else(|| {
        let runs = has_failed.iter().map(|failed| (!failed).then(Vec::new)).collect();
        placements.push(Placement { distance, runs });
        placements.len() - 1
    })
}

fn is_like(one: Distance, other: Distance) -> bool {
    one.zip(other).is_none_or(|(one, other)| one.max(other) < 2.0 * one.min(other))
}

fn run(row: &Row, entrant: &mut Entrant) -> Result<Vec<f64>> {
    let times = (entrant.run)()?;
    ensure!(times.len() == row.points().count(), "it printed {} times", times.len());
    // perftest prints infinity when it could not calibrate its clock.
    let is_time = |time: &f64| time.is_finite() && *time > 0.0;
    ensure!(times.iter().all(is_time), "it measured {times:?} ns");
    Ok(times)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entrant::Role;
    use crate::rows::HOST_ROWS;

    /// Its time is the number of its turn.
    fn counter() -> Entrant {
        let mut turns = (1..).map(|turn| Ok(vec![f64::from(turn)]));
        Entrant { name: "counter", role: Role::Ours, run: Box::new(move || turns.next().unwrap()) }
    }

    #[test]
    fn each_placement_keeps_its_own_runs_and_a_run_across_a_move_is_left_out() {
        let mut distances = [400.0, 380.0, 50.0, 55.0, 60.0].into_iter();
        let taken = take(&HOST_ROWS[0], &mut [counter()], 2, || Ok(distances.next())).unwrap();
        let near = Placement { distance: Some(50.0), runs: vec![Some(vec![vec![3.0], vec![4.0]])] };
        let far = Placement { distance: Some(400.0), runs: vec![Some(vec![vec![1.0]])] };
        assert_eq!(taken, (vec![near, far], 0));
    }

    #[test]
    fn cores_that_move_during_every_run_are_an_error() {
        let mut distances = [50.0, 400.0].into_iter().cycle();
        let error = take(&HOST_ROWS[0], &mut [counter()], 2, || Ok(distances.next())).unwrap_err();
        assert!(error.to_string().contains("kept moving"), "{error}");
    }

    #[test]
    fn an_entrant_that_fails_is_counted_and_the_rest_go_on() {
        let broken = Entrant { run: Box::new(|| Ok(Vec::new())), ..counter() };
        let taken = take(&HOST_ROWS[0], &mut [broken, counter()], 1, || Ok(None)).unwrap();
        let runs = vec![None, Some(vec![vec![1.0]])];
        assert_eq!(taken, (vec![Placement { distance: None, runs }], 1));
    }
}
