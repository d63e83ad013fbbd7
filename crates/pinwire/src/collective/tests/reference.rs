//! Every collective gives what a sequential program gives.

use std::collections::BTreeSet;

use pinwire_memory::Span;
use pinwire_sim::conformance::TIME_LIMIT;
use pinwire_sim::{Chooser, Profile, deadline, for_seeds};

use super::case::{Case, ITEM, Item, ROOTED, UNROOTED, items};
use super::cluster::{Cluster, Hosts, Rank, SMALL};
use crate::collective::algorithm::Tuning;
use crate::collective::operator::{Operation, by_operator};
use crate::collective::parts::{Offer, Source};
use crate::collective::signature::{Kind, Signature};
use crate::{Plain, Result, Sum};

pub(super) const PLACEMENTS: [Hosts; 4] =
    [Hosts::One, Hosts::Each, Hosts::RunsOf(3), Hosts::DealtTo(3)];

/// The shortest lengths, and those on either side of each switch that `kind` has.
pub(super) fn lengths(kind: Kind, size: usize) -> Vec<usize> {
    let Tuning { dealt, pooled, reduced, forwarded, ring_part, block, .. } = SMALL;
    let (short, pipelined) = (reduced.min(pooled * size), block * (size - 1));
    let switches = match kind {
        Kind::Barrier => return vec![0],
        Kind::Broadcast => vec![pooled, block, pipelined],
        Kind::Reduce => vec![pooled, block, 4 * block],
        Kind::AllReduce => vec![short, reduced, ring_part * size - 1, block * size, 16 * block * 3],
        Kind::ReduceScatter => vec![short, reduced, block * size],
        Kind::Scan | Kind::ExclusiveScan => vec![pooled / size, 2 * block, pipelined],
        Kind::AllGather => vec![pooled / size, ring_part / 3 - 1, ring_part - 1],
        Kind::AllToAll => vec![pooled / size / size, forwarded],
        _ => vec![pooled / size, forwarded],
    };
    let direct = [dealt, 2 * reduced].map(|longest| [longest, 2 * longest / (size - 1).max(1)]);
    let direct = direct.into_iter().flatten().filter(|_| size <= 4);
    let sides =
        switches.into_iter().chain(direct).flat_map(|bytes| [bytes / ITEM, bytes / ITEM + 1]);
    BTreeSet::from_iter(sides.chain([0, 1, size - 1])).into_iter().collect()
}

fn check(cluster: &Cluster, case: Case) {
    cluster.run(async |rank| {
        let (me, mut data) = (rank.number(), case.data(rank.number()));
        let address = data.as_ptr();
        case.run_on(rank, &mut data).await.unwrap();
        assert!(data.is_empty() || data.as_ptr() == address, "{case:?} moved rank {me}'s buffer");
        assert!(data.into_vec::<Item>() == case.expected(me), "{case:?} is wrong on rank {me}");
    });
}

fn check_every_call(hosts: Hosts) {
    deadline(TIME_LIMIT, move || {
        for size in 1..=17 {
            let chooser = Chooser::seeded(size as u64);
            let profile = Profile { gives: true, reads: size % 2 == 0, ..Profile::STEADY };
            let cluster = Cluster::new(size, hosts, SMALL, profile, chooser.clone());
            for kind in ROOTED.into_iter().chain(UNROOTED) {
                let roots = if ROOTED.contains(&kind) { size } else { 1 };
                for (root, len) in (0..roots)
                    .flat_map(|root| lengths(kind, size).into_iter().map(move |len| (root, len)))
                {
                    let bufs = chooser.pick(&[0, u64::MAX, 0b0110_1001]);
                    let case = Case { root, bufs, ..Case::new(kind, size, len) };
                    check(&cluster, case);
                    if case.reduces() {
                        check(&cluster, Case { is_commutative: false, ..case });
                    }
                }
            }
        }
    });
}

#[test]
fn every_size_root_and_length_is_right_on_one_host() {
    check_every_call(Hosts::One);
}

#[test]
fn every_size_root_and_length_is_right_with_a_host_for_each_rank() {
    check_every_call(Hosts::Each);
}

#[test]
fn every_size_root_and_length_is_right_with_consecutive_ranks_on_a_host() {
    check_every_call(Hosts::RunsOf(3));
}

#[test]
fn every_size_root_and_length_is_right_with_ranks_dealt_to_hosts() {
    check_every_call(Hosts::DealtTo(3));
}

pub(super) fn any_cluster(chooser: &Chooser, smallest: usize) -> Cluster {
    let (size, hosts) = (chooser.within(smallest..=17), chooser.pick(&PLACEMENTS));
    Cluster::new(size, hosts, SMALL, Profile::choose(chooser), chooser.clone())
}

pub(super) fn any_case(chooser: &Chooser, size: usize) -> Case {
    let kind = chooser.pick(&[&ROOTED[..], &UNROOTED].concat());
    Case {
        root: chooser.below(size),
        is_commutative: chooser.one_in(2),
        bufs: chooser.pick(&[0, u64::MAX, 0b0110_1001]),
        ..Case::new(kind, size, chooser.pick(&lengths(kind, size)))
    }
}

#[test]
fn calls_in_a_row_are_right_on_any_fabric() {
    for_seeds(150, |chooser| {
        let cluster = any_cluster(&chooser, 1);
        let cases = [(); 4].map(|()| any_case(&chooser, cluster.size()));
        cluster.run(async |rank| {
            for case in cases {
                let (data, result) = case.run(rank).await;
                result.unwrap();
                assert!(data == case.expected(rank.number()), "{case:?}");
            }
        });
    });
}

pub(super) async fn vary(
    rank: &Rank,
    signature: Signature,
    offer: Offer,
) -> Result<Vec<Vec<Item>>> {
    let Offer { input, dealt } = offer;
    let (dealt, result) =
        rank.call(signature, async |call| call.run_varying(&input, dealt, 1 << 20).await).await;
    result.map(|()| dealt.parts.into_iter().map(Span::into_vec).collect())
}

#[test]
fn parts_of_varying_lengths_arrive_whole_and_in_rank_order() {
    for_seeds(120, |chooser| {
        let cluster = any_cluster(&chooser, 1);
        let (size, longest) = (cluster.size(), chooser.pick(&[0, 1, 4, 60]));
        let root = chooser.below(size);
        let lens: Vec<_> =
            (0..size * size).map(|_| chooser.within(0..=longest) * chooser.below(2)).collect();
        let part = |from: usize, to: usize| items(from * size + to, lens[from * size + to]);
        let column = |to| (0..size).map(|from| part(from, to)).collect::<Vec<_>>();
        let call = |kind| Signature::varying(kind, Item::INFO);
        cluster.run(async |rank| {
            let (me, is_root) = (rank.number(), rank.number() == root);
            let row = |count| Offer::parts((0..count).map(|to| part(me, to)));
            let own = || Offer::owned_input(part(me, root));
            let gathered = if is_root { column(root) } else { Vec::new() };
            for (signature, offer, expected) in [
                (call(Kind::Broadcast).at(root), row(usize::from(is_root)), vec![part(root, 0)]),
                (call(Kind::AllToAll), row(size), column(me)),
                (call(Kind::Scatter).at(root), row(size), vec![part(root, me)]),
                (call(Kind::Gather).at(root), own(), gathered),
                (call(Kind::AllGather), own(), column(root)),
            ] {
                assert_eq!(vary(rank, signature, offer).await.unwrap(), expected, "{signature}");
            }
        });
    });
}

#[test]
fn a_float_sum_has_the_same_bits_on_every_rank_and_in_every_run() {
    for_seeds(60, |chooser| {
        let (size, hosts) = (chooser.within(2..=17), chooser.pick(&PLACEMENTS));
        let len = chooser.pick(&[1, 30, 100, 1000]);
        let sums = [(); 2].map(|()| {
            let cluster =
                Cluster::new(size, hosts, SMALL, Profile::choose(&chooser), chooser.clone());
            cluster.run(async |rank| {
                // Their sizes vary so much that any other order of additions shows.
                let value = |[a, b, _]: Item| a as f32 * 0.5f32.powi((b % 40) as i32) - 1e3;
                let mut data =
                    Span::from(Vec::from_iter(items(rank.number(), len).into_iter().map(value)));
                let signature = Signature::fixed::<f32>(Kind::AllReduce, len).with(Operation::Sum);
                let mut fold = by_operator::<f32, _>(Sum).fold;
                rank.call(signature, async |call| {
                    call.run(&Source::None, &mut data, &mut fold).await
                })
                .await
                .1
                .unwrap();
                data.to_vec()
            })
        });
        assert!(sums.iter().flatten().all(|sum| *sum == sums[0][0]));
    });
}
