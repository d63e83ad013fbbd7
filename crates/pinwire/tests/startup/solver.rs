//! The example solver gives the same residuals however it is spread.

#[path = "../../examples/conjugate_gradients.rs"]
#[expect(dead_code, reason = "only its solver is run")]
mod example;

use pinwire::{Builder, Group, Transport};

use crate::harness::with_deadline;

const SIDE: usize = 16;
const TOLERANCE: f64 = 1e-6;

fn residuals(world: Group) -> Vec<f64> {
    example::solve(&world, SIDE, TOLERANCE).unwrap().1
}

fn alone() -> Vec<f64> {
    Builder::new().transport(Transport::Shm).local(1, residuals).unwrap().remove(0)
}

/// Only the order of the sums in a dot product differs.
#[track_caller]
fn assert_agree(ours: &[f64], alone: &[f64]) {
    let is_close = |(ours, alone): (&f64, &f64)| (ours - alone).abs() < 1e-6 * alone;
    assert!(alone.len() > 10 && ours.len() == alone.len(), "{ours:?}\n{alone:?}");
    assert!(ours.iter().zip(alone).all(is_close), "{ours:?}\n{alone:?}");
}

#[test]
fn one_to_eight_ranks_agree_on_shm_and_tcp() {
    with_deadline(|| {
        let alone = alone();
        for (transport, ranks) in (1..=8).flat_map(|n| [(Transport::Shm, n), (Transport::Tcp, n)]) {
            let all = Builder::new().transport(transport).local(ranks, residuals).unwrap();
            all.iter().for_each(|ours| assert_agree(ours, &alone));
        }
    });
}

#[test]
#[cfg(feature = "verbs")]
#[ignore = "boots guests"]
fn one_to_eight_ranks_agree_between_two_guests() {
    let program = crate::harness::Program::new(|| {
        let (world, alone) = (pinwire::init()?, alone());
        // The guests' ranks take turns, so that even two are on both.
        let place = world.rank() % 4 * 2 + world.rank() / 4;
        assert_eq!(world.transport_to((world.rank() + 4) % 8)?, Transport::Verbs);
        for ranks in 1..=8 {
            let group = world.split(usize::from(place < ranks), place)?;
            if place < ranks {
                assert_agree(&residuals(group), &alone);
            }
        }
        println!("rank {} agrees.", world.rank());
        world.close()
    });
    let command = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("pinwire");
    let prefix = format!("{} soft-roce --hosts 2 --ranks-per-host 4 --", command.display());
    assert_eq!(program.start(&prefix).succeeds().matches("agrees.").count(), 8);
}
