//! The one source of a simulation's choices: a seed, or a walk over all of them.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, panic};

use crate::deadline;

/// Makes choices. Clones share one sequence.
#[derive(Clone, Debug)]
pub struct Chooser(Arc<Mutex<Source>>);

#[derive(Debug)]
enum Source {
    Seed(fastrand::Rng),
    /// Repeats the forks of an earlier run, and past them takes each first option.
    Trail {
        forks: Vec<Fork>,
        next: usize,
    },
}

#[derive(Clone, Copy, Debug)]
struct Fork {
    taken: usize,
    options: usize,
}

impl Chooser {
    /// The same seed gives the same choices.
    pub fn seeded(seed: u64) -> Self {
        Self::new(Source::Seed(fastrand::Rng::with_seed(seed)))
    }

    /// One of `0..options`, of which there is at least one.
    pub fn below(&self, options: usize) -> usize {
        match &mut *self.lock() {
            _ if options == 1 => 0,
            Source::Seed(random) => random.u64(..options as u64) as usize,
            Source::Trail { forks, next } => {
                if *next == forks.len() {
                    forks.push(Fork { taken: 0, options });
                }
                let fork = forks[*next];
                assert_eq!(fork.options, options, "a run depends on more than its choices");
                *next += 1;
                fork.taken
            }
        }
    }

    /// A number in `range`.
    pub fn within(&self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    /// True for one in `odds` seeds. An exploration tries it once each way.
    pub fn one_in(&self, odds: usize) -> bool {
        let is_seeded = matches!(*self.lock(), Source::Seed(_));
        self.below(if is_seeded { odds } else { odds.min(2) }) == 0
    }

    /// One of `options`.
    pub fn pick<T: Clone>(&self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    fn new(source: Source) -> Self {
        Self(Arc::new(Mutex::new(source)))
    }

    fn lock(&self) -> MutexGuard<'_, Source> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn forks(&self) -> Vec<Fork> {
        match &*self.lock() {
            Source::Seed(_) => Vec::new(),
            Source::Trail { forks, .. } => forks.clone(),
        }
    }
}

/// Runs `body` for the seeds `0..count`, each under a deadline, and prints the one that fails.
///
/// `SIM_SEED=n` runs only that seed, and `SIM_SEEDS=n` replaces `count`.
pub fn for_seeds(count: u64, body: impl Fn(Chooser) + Clone + Send + 'static) {
    let seeds = match setting("SIM_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("SIM_SEEDS").unwrap_or(count),
    };
    for seed in seeds {
        let body = body.clone();
        let run = || deadline(Duration::from_secs(60), move || body(Chooser::seeded(seed)));
        or_explain(run, || format!("replay this failure with SIM_SEED={seed}"));
    }
}

/// Runs `body` once for every sequence of choices that it can make, and returns their number.
pub fn explore(mut body: impl FnMut(Chooser)) -> usize {
    let mut forks = Vec::new();
    for run in 1.. {
        let chooser = Chooser::new(Source::Trail { forks, next: 0 });
        let taken = || chooser.forks().iter().map(|fork| fork.taken).collect::<Vec<_>>();
        or_explain(|| body(chooser.clone()), || format!("run {run} chose {:?}", taken()));
        forks = chooser.forks();
        let Some(last) = forks.iter().rposition(|fork| fork.taken + 1 < fork.options) else {
            return run;
        };
        forks.truncate(last + 1);
        forks[last].taken += 1;
    }
    unreachable!("the count of runs overflows first")
}

fn or_explain(run: impl FnOnce(), explain: impl FnOnce() -> String) {
    if let Err(cause) = panic::catch_unwind(panic::AssertUnwindSafe(run)) {
        eprintln!("{}", explain());
        panic::resume_unwind(cause);
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok().filter(|text| !text.trim().is_empty())?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{name} is {text:?}, not a whole number")))
}
