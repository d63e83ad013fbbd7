//! Ranks that disagree or die make every other rank fail, and none hang.

use pinwire_sim::for_seeds;

use super::case::{Case, Item};
use super::cluster::Rank;
use super::reference::{any_case, any_cluster, vary};
use crate::collective::parts::Offer;
use crate::collective::signature::{Kind, Signature};
use crate::{ErrorKind, Plain};

#[test]
fn any_two_different_calls_fail_on_every_rank_and_leave_the_group_usable() {
    for_seeds(300, |chooser| {
        let cluster = any_cluster(&chooser, 2);
        let size = cluster.size();
        let (usual, other, next) = [(); 3].map(|()| any_case(&chooser, size)).into();
        let variants = [
            other,
            Case { len: usual.len + chooser.pick(&[1, 500]), ..usual },
            Case { root: (usual.root + 1) % size, ..usual },
            Case { is_commutative: !usual.is_commutative, ..usual },
        ];
        let words = |case: &Case| case.signature().to_string();
        let different: Vec<_> =
            variants.into_iter().filter(|odd| words(odd) != words(&usual)).collect();
        let Some(&odd) = different.get(chooser.below(different.len().max(1))) else { return };
        let dissenter = chooser.below(size);
        cluster.run(async |rank| {
            let case = if rank.number() == dissenter { odd } else { usual };
            let (data, result) = case.run(rank).await;
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Disagreement, "{error}");
            let witness = usize::from(dissenter == 0);
            for (rank, case) in [(dissenter, odd), (witness, usual)] {
                let named = format!("rank {rank} called {}", words(&case));
                assert!(error.to_string().contains(&named), "{error}");
            }
            assert!(data == case.buffers(rank.number()).1, "{case:?} changed its buffer");

            let (data, result) = next.run(rank).await;
            result.unwrap();
            assert!(data == next.expected(rank.number()), "{next:?}");
        });
    });
}

#[test]
fn a_death_at_any_moment_gives_each_survivor_the_right_result_or_the_dead_ranks_number() {
    for_seeds(400, |chooser| {
        let cluster = any_cluster(&chooser, 2);
        let size = cluster.size();
        let (case, dead) = (any_case(&chooser, size), chooser.below(size));
        let barrier = Case::new(Kind::Barrier, size, 0);
        let program = async |rank: &Rank| {
            let first = case.run(rank).await;
            if rank.number() == dead {
                std::future::pending::<()>().await;
            }
            (first, barrier.run(rank).await.1)
        };
        let mut run = cluster.start(&program);
        run.step_at_most(chooser.below(chooser.pick(&[10, 40, 200]) * size));
        run.kill(dead);
        for survivor in (0..size).filter(|&rank| rank != dead) {
            run.step_at_most(chooser.below(20));
            cluster.report_death(survivor, dead);
            run.advance(survivor);
        }
        while run.step() {}

        for (rank, outcome) in run.results.into_iter().enumerate().filter(|&(rank, _)| rank != dead)
        {
            let ((data, first), second) =
                outcome.unwrap_or_else(|| panic!("{rank} hangs in {case:?}"));
            assert_eq!(data.len(), case.expected(rank).len());
            assert!(first.is_err() || data == case.expected(rank), "{case:?}");
            for error in first.err().into_iter().chain([second.unwrap_err()]) {
                assert_eq!(
                    (error.kind(), error.rank()),
                    (ErrorKind::PeerLost, Some(dead)),
                    "{error}"
                );
            }
        }
    });
}

#[test]
fn a_length_that_is_no_whole_number_of_elements_fails_the_ranks_that_are_told_it() {
    for_seeds(20, |chooser| {
        let cluster = any_cluster(&chooser, 2);
        let kind = chooser.pick(&[Kind::Broadcast, Kind::AllGather]);
        let program = async |rank: &Rank| {
            let bytes = || vec![0u8; if rank.number() == 0 { 13 } else { 0 }];
            let offer =
                Offer { dealt: Offer::parts([bytes()]).dealt, ..Offer::owned_input(bytes()) };
            vary(rank, Signature::varying(kind, Item::INFO), offer).await
        };
        let mut run = cluster.start(&program);
        while run.step() {}
        for outcome in run.results.into_iter().skip(1) {
            assert_eq!(outcome.expect("it hangs").unwrap_err().kind(), ErrorKind::PeerFailed);
        }
    });
}
