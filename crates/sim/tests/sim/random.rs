//! Seeded random programs, on seeded random fabrics.

use pinwire_engine::Config;
use pinwire_memory::Pool;
use pinwire_sim::{Chooser, Profile, for_seeds};

use crate::harness::{Action, Job, Setup};

fn run(chooser: Chooser, has_mishaps: bool) {
    let setup = Setup {
        ranks: chooser.within(2..=4),
        profile: Profile::choose(&chooser),
        budget: chooser.pick(&[0, 600, 5_000, 12_000, 40_000, 1 << 20]),
        receive_limit: chooser.pick(&[300, 17 << 10, 17 << 10]),
        turn: chooser.pick(&[600, 4096, Config::TURN]),
        has_mishaps,
    };
    let mut job = Job::new(setup, Pool::default(), chooser.clone());
    let pace = chooser.pick(&[2, 6, 25]);
    for _ in 0..chooser.pick(&[10, 40, 200]) {
        job.act(chooser.below(setup.ranks), Action::choose(&chooser, &setup));
        (0..chooser.below(pace)).for_each(|_| job.pass_a_moment());
    }
    job.finish();
}

#[test]
fn programs_follow_the_model_and_give_everything_back() {
    for_seeds(2000, |chooser| run(chooser, false));
}

#[test]
fn so_do_programs_whose_ranks_leave_crash_and_are_cut_off() {
    for_seeds(2000, |chooser| run(chooser, true));
}
