//! At 1,024 ranks, each algorithm takes the steps and sends the bytes that its formula says.

use pinwire_sim::conformance::TIME_LIMIT;
use pinwire_sim::{Chooser, Profile, deadline};

use super::case::{Case, ITEM};
use super::cluster::{Cluster, Hosts, SMALL};
use crate::collective::agreement::DIGEST;
use crate::collective::algorithm::Tuning;
use crate::collective::signature::Kind;

const N: usize = 1024;
const LOG: usize = 10;
/// What the agreement round costs with a host for each rank.
const ROUND: Cost = Cost { steps: LOG, messages: N * LOG, bytes: N * LOG * DIGEST };
/// No message is cut into blocks.
const UNCUT: Tuning = Tuning { block: 1 << 20, ..SMALL };

/// The longest chain of messages, and the totals of all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Cost {
    steps: usize,
    messages: usize,
    bytes: usize,
}

fn measure(hosts: Hosts, tuning: Tuning, case: Case, counts: fn(usize, usize) -> bool) -> Cost {
    deadline(TIME_LIMIT, move || {
        let profile = Profile { gives: true, ..Profile::STEADY };
        let cluster = Cluster::new(case.size, hosts, tuning, profile, Chooser::seeded(0));
        let steps = cluster.count_steps(async |rank| {
            let (data, result) = case.run(rank).await;
            result.unwrap();
            if rank.number() % 500 == 0 {
                assert!(data == case.expected(rank.number()));
            }
        });
        let sent = cluster.sent(counts);
        let (messages, bytes) = (sent.iter().map(|s| s.0).sum(), sent.iter().map(|s| s.1).sum());
        Cost { steps, messages, bytes }
    })
}

fn flat(tuning: Tuning, kind: Kind, len: usize) -> Cost {
    measure(Hosts::Each, tuning, Case::new(kind, N, len), |_, _| true)
}

/// The agreement round, and then this much.
fn after_round(steps: usize, messages: usize, items: usize) -> Cost {
    let bytes = ROUND.bytes + items * ITEM;
    Cost { steps: ROUND.steps + steps, messages: ROUND.messages + messages, bytes }
}

#[test]
fn a_barrier_and_a_short_all_reduce_are_one_butterfly() {
    assert_eq!(flat(SMALL, Kind::Barrier, 0), ROUND);
    assert_eq!(flat(SMALL, Kind::AllReduce, 2), after_round(0, 0, 2 * N * LOG));
}

#[test]
fn only_the_leaders_of_hosts_cross_the_network() {
    let (hosts, log) = (N / 8, LOG - 3);
    let crossing = |kind, len| {
        measure(Hosts::RunsOf(8), UNCUT, Case::new(kind, N, len), |from, to| from / 8 != to / 8)
    };
    let round = Cost { steps: 1 + log + 1, messages: hosts * log, bytes: hosts * log * DIGEST };
    assert_eq!(crossing(Kind::Barrier, 0), round);
    assert_eq!(crossing(Kind::Broadcast, 20).bytes, round.bytes + (hosts - 1) * 20 * ITEM);
    assert_eq!(crossing(Kind::Reduce, 20).bytes, round.bytes + (hosts - 1) * 20 * ITEM);
    let halving = hosts * log + 2 * (hosts - 1) * hosts * ITEM;
    assert_eq!(crossing(Kind::AllReduce, hosts).bytes, round.bytes + halving);
}

#[test]
fn a_broadcast_of_k_blocks_takes_k_plus_log_n_less_one_steps() {
    // Blocks that are too long to be sent unasked keep the ranks in step.
    let block = Profile::STEADY.limits.eager / ITEM + 1;
    let tuning = Tuning { block: block * ITEM, ..SMALL };
    for k in [1, 12] {
        let cost = after_round(k + LOG - 1, k * (N - 1), k * block * (N - 1));
        assert_eq!(flat(tuning, Kind::Broadcast, k * block), cost);
    }
}

#[test]
fn a_long_all_reduce_sends_each_ranks_vector_twice_in_two_log_n_steps() {
    let mut cost = after_round(2 * LOG, 2 * N * LOG, 2 * (N - 1) * N);
    // The round carries one byte, which says whether all ranks have a `Buf`.
    cost.bytes += N * LOG;
    assert_eq!(flat(UNCUT, Kind::AllReduce, N), cost);
}

#[test]
fn reduce_gather_and_scatter_follow_a_binomial_tree() {
    assert_eq!(flat(UNCUT, Kind::Reduce, 20), after_round(LOG, N - 1, 20 * (N - 1)));
    assert_eq!(flat(SMALL, Kind::Gather, 1), after_round(LOG, N - 1, N / 2 * LOG));
    assert_eq!(flat(SMALL, Kind::Scatter, 1), after_round(LOG, N - 1, N / 2 * LOG));
}

#[test]
fn long_parts_go_straight_to_and_from_the_root() {
    assert_eq!(flat(SMALL, Kind::Gather, 5), after_round(1, N - 1, 5 * (N - 1)));
    assert_eq!(flat(SMALL, Kind::Scatter, 5), after_round(1, N - 1, 5 * (N - 1)));
}

#[test]
fn all_gather_and_all_to_all_of_short_parts_take_log_n_steps() {
    assert_eq!(flat(SMALL, Kind::AllGather, 1), after_round(LOG, N * LOG, N * (N - 1)));
    assert_eq!(flat(SMALL, Kind::AllToAll, 1), after_round(LOG, N * LOG, N * N / 2 * LOG));
}

#[test]
fn a_scan_doubles_its_reach_at_each_step() {
    let messages = N * LOG - (N - 1);
    assert_eq!(flat(SMALL, Kind::Scan, 1), after_round(LOG, messages, messages));
}

/// The messages and bytes that a call sends beyond a barrier's.
fn beyond_round(hosts: Hosts, case: Case) -> (usize, usize) {
    let barrier = Case::new(Kind::Barrier, case.size, 0);
    let [round, whole] = [barrier, case].map(|case| measure(hosts, SMALL, case, |_, _| true));
    // An all-reduce has one more byte in each message of its round.
    let flags = if case.kind == Kind::AllReduce { round.messages } else { 0 };
    (whole.messages - round.messages, whole.bytes - round.bytes - flags)
}

/// These send n² messages, so the group is smaller.
#[test]
fn rings_chains_and_pairwise_exchanges_send_each_part_once_a_lap() {
    let (n, part, block) = (49, SMALL.ring_part / ITEM, SMALL.block / ITEM);
    let cost = |hosts, kind, len| beyond_round(hosts, Case::new(kind, n, len));
    let laps = |laps: usize| (laps * n * (n - 1), laps * n * (n - 1) * part * ITEM);
    assert_eq!(cost(Hosts::Each, Kind::AllGather, part), laps(1));
    assert_eq!(cost(Hosts::Each, Kind::AllToAll, part), laps(1));
    assert_eq!(cost(Hosts::Each, Kind::AllReduce, n * part), laps(2));
    assert_eq!(cost(Hosts::One, Kind::AllReduce, n * part), laps(2));

    let chain = (n * (n - 1), n * (n - 1) * block * ITEM);
    assert_eq!(cost(Hosts::Each, Kind::Broadcast, n * block), chain);
    assert_eq!(cost(Hosts::Each, Kind::Scan, n * block), chain);
}
