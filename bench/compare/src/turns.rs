//! Entrants take turns, which spreads the machine's drift over all of them.
//!
//! A hypervisor also moves virtual cores between dies, which changes the time of a cache line several
//! times over. So that time is taken around each run, and only runs that had the same are compared.

use anyhow::{Result, bail, ensure};

use crate::entrant::Entrant;
use crate::rows::Row;

/// How many times the wanted number of turns are taken, at most.
const PATIENCE: usize = 6;

/// An entrant's runs, each with a time for every size, or none if one of them failed.
pub(crate) type Runs = Option<Vec<Vec<f64>>>;
/// The nanoseconds of a cache line between the cores, where that matters.
type Distance = Option<f64>;

/// Returns each entrant's runs, and the distance that they had in common.
pub(crate) fn take(
    row: &Row,
    entrants: &mut [Entrant],
    wanted: usize,
    mut distance: impl FnMut() -> Result<Distance>,
) -> Result<(Vec<Runs>, Distance)> {
    let mut results = vec![Some(Vec::new()); entrants.len()];
    let mut now = distance()?;
    let like = |runs: &[(Distance, Vec<f64>)], now| -> Vec<_> {
        runs.iter().filter(|run| is_like(run.0, now)).map(|run| run.1.clone()).collect()
    };
    for _ in 0..wanted * PATIENCE {
        for (entrant, result) in entrants.iter_mut().zip(&mut results) {
            let Some(runs) = result.as_mut().filter(|runs| like(runs, now).len() < wanted) else {
                continue;
            };
            let (before, times) = (now, run(row, entrant));
            now = distance()?;
            match times {
                Ok(times) => runs.extend(is_like(before, now).then_some((now, times))),
                Err(error) => {
                    eprintln!("compare: {} failed in {}: {error:#}", entrant.name, row.name);
                    *result = None;
                }
            }
        }
        if results.iter().flatten().all(|runs| like(runs, now).len() >= wanted) {
            return Ok((results.iter().map(|runs| Some(like(runs.as_ref()?, now))).collect(), now));
        }
    }
    bail!("the cores kept moving during {}; is anything else running?", row.name)
}

fn is_like(one: Distance, other: Distance) -> bool {
    one.zip(other).is_none_or(|(one, other)| one.max(other) < 2.0 * one.min(other))
}

fn run(row: &Row, entrant: &mut Entrant) -> Result<Vec<f64>> {
    let times = (entrant.run)()?;
    ensure!(times.len() == row.sizes.len(), "it printed {} times", times.len());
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

    #[test]
    fn runs_from_before_the_cores_moved_are_left_out() {
        let mut turns = (1..).map(|turn| Ok(vec![f64::from(turn)]));
        let run = Box::new(move || turns.next().unwrap());
        let mut distances = [50.0, 55.0, 400.0, 380.0, 390.0].into_iter();
        let entrants = &mut [Entrant { name: "one", role: Role::Ours, run }];
        let taken = take(&HOST_ROWS[0], entrants, 2, || Ok(distances.next())).unwrap();
        assert_eq!(taken, (vec![Some(vec![vec![3.0], vec![4.0]])], Some(390.0)));
    }
}
