use std::net::TcpListener;
use std::thread::sleep;
use std::time::Duration;

use pinwire_bootstrap::{Job, Meeting, Settings};

use crate::support::{
    assert_fails, by_hand, detect, join, join_all, settings, start, unique_name, unique_port,
};

#[test]
fn ranks_meet_even_when_rank_0_starts_last() {
    for (coordinator, secret) in
        [(unique_name(), "s"), (unique_port(), "s"), (unique_name(), ""), (unique_port(), "")]
    {
        let ranks = (0..3).rev().map(|rank| {
            let variables = by_hand(rank, 3, &coordinator, secret);
            sleep(Duration::from_millis(10));
            start(move || join(&variables).unwrap().roster)
        });
        let rosters: Vec<_> =
            ranks.collect::<Vec<_>>().into_iter().map(|finish| finish()).collect();
        for (rank, roster) in (0..).zip(rosters.iter().rev()) {
            assert_eq!((roster.rank(), roster.size(), roster.host_of(2)), (rank, 3, 0));
            assert_eq!(roster.addresses_of(1), rosters[0].addresses_of(1));
        }
    }
}

#[test]
fn a_job_on_one_host_listens_only_on_loopback() {
    let coordinator = unique_name();
    for job in join_all((0..2).map(|rank| by_hand(rank, 2, &coordinator, "s"))) {
        let roster = job.unwrap().roster;
        let [address] = roster.addresses_of(roster.rank()) else { panic!("one address") };
        assert!(address.ip().is_loopback() && !roster.spans_hosts());
    }
}

#[test]
fn every_rank_hears_which_rank_never_arrived_by_the_earliest_deadline() {
    let coordinator = unique_name();
    let rank = |rank, timeout| {
        format!("{};PINWIRE_STARTUP_TIMEOUT={timeout}", by_hand(rank, 4, &coordinator, "s"))
    };
    for outcome in join_all([rank(0, "1h"), rank(1, "1h"), rank(3, "2s")]) {
        assert_fails(outcome, &["rank 2 of 4 did not arrive", "PINWIRE_STARTUP_TIMEOUT"]);
    }
}

#[test]
fn a_missing_rank_0_is_named_with_its_address() {
    let coordinator = unique_port();
    let variables = format!("{};PINWIRE_STARTUP_TIMEOUT=100ms", by_hand(1, 2, &coordinator, "s"));
    assert_fails(join(&variables), &["rank 1 cannot join rank 0", &coordinator]);
}

#[test]
fn every_rank_hears_of_a_duplicate() {
    for (ranks, twice) in [([0, 1, 1], 1), ([0, 0, 1], 0)] {
        let coordinator = unique_port();
        for outcome in join_all(ranks.map(|rank| by_hand(rank, 3, &coordinator, "s"))) {
            assert_fails(outcome, &[&format!("two processes claim to be rank {twice}")]);
        }
    }
}

#[test]
fn a_rank_too_many_is_named_even_before_it_has_spoken() {
    for (rank, size, phrase) in
        [(1, 2, "two processes claim to be rank 1"), (2, 3, "rank 2 has come")]
    {
        let coordinator = unique_name();
        let [first, second] = [0, 1].map(|rank| by_hand(rank, 2, &coordinator, "s"));
        let first = start(move || join(&first));
        let extra = by_hand(rank, size, &coordinator, "s");
        let _silent =
            Meeting::through(&detect(&extra).unwrap(), &settings(&extra).unwrap()).unwrap();
        assert_fails(join(&second), &[phrase]);
        assert_fails(first(), &[phrase]);
    }
}

#[test]
fn a_rank_of_another_slurm_step_stays_out_though_it_has_the_secret_and_the_port() {
    let coordinator = unique_port();
    let task = |step, rank| {
        format!(
            "SLURM_JOB_ID=7;SLURM_STEP_ID={step};SLURM_PROCID={rank};SLURM_STEP_NUM_TASKS=2;\
             SLURM_STEP_NODELIST=n1;PINWIRE_SECRET=s;PINWIRE_COORDINATOR={coordinator}"
        )
    };
    let first = task(0, 0);
    let first = start(move || join(&first));
    let stray = format!("{};PINWIRE_STARTUP_TIMEOUT=500ms", task(1, 1));
    assert_fails(join(&stray), &["rank 1 cannot join rank 0"]);
    join(&task(0, 1)).unwrap();
    first().unwrap();
}

#[test]
fn every_rank_hears_why_one_could_not_prepare() {
    let ranks = Meeting::among_threads(3).unwrap().into_iter().map(|open| {
        start(move || {
            Job::join_with(open(), &Settings::default(), |roster| match roster.rank() {
                1 => Err("its device is missing".into()),
                _ => Ok(Default::default()),
            })
        })
    });
    for finish in ranks.collect::<Vec<_>>() {
        assert_fails(finish(), &["rank 1 on", "its device is missing"]);
    }
}

#[test]
fn both_ranks_hear_that_they_disagree_on_the_size() {
    let coordinator = unique_name();
    for outcome in join_all([by_hand(0, 2, &coordinator, "s"), by_hand(4, 5, &coordinator, "s")]) {
        assert_fails(
            outcome,
            &["rank 4 was told that the job has 5 ranks, and rank 0 that it has 2"],
        );
    }
}

#[test]
fn both_ranks_hear_that_they_disagree_on_the_transport() {
    let coordinator = unique_name();
    let rank = |rank, transport| {
        format!("{};PINWIRE_TRANSPORT={transport}", by_hand(rank, 2, &coordinator, "s"))
    };
    for outcome in join_all([rank(0, "shm"), rank(1, "tcp")]) {
        assert_fails(outcome, &["rank 0 asks for the transport shm and rank 1 for tcp"]);
    }
}

#[test]
fn a_coordinator_address_that_is_taken_is_an_error() {
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let coordinator = squatter.local_addr().unwrap().to_string();
    assert_fails(
        join(&by_hand(0, 2, &coordinator, "s")),
        &["cannot listen", &coordinator, "in use"],
    );
}

#[test]
fn every_rank_hears_that_one_found_no_free_port() {
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let (coordinator, port) = (unique_name(), squatter.local_addr().unwrap().port());
    let confined =
        format!("{};PINWIRE_TRANSPORT=tcp;PINWIRE_PORTS={port}", by_hand(1, 2, &coordinator, "s"));
    for outcome in join_all([by_hand(0, 2, &coordinator, "s"), confined]) {
        assert_fails(outcome, &["rank 1 on", "PINWIRE_PORTS"]);
    }
}

#[test]
fn a_faulty_all_gather_is_an_error() {
    let join_with = |gather: fn(Vec<u8>) -> Vec<Vec<u8>>| {
        Job::join(Meeting::supplied(0, 2, |mine| Ok(gather(mine.to_vec())))?, &Settings::default())
    };
    assert_fails(join_with(|mine| vec![mine]), &["1 entries for 2 ranks"]);
    assert_fails(join_with(|mine| vec![mine.clone(), mine]), &["entry 1 of 2", "came from rank 0"]);
    assert_fails(join_with(|mine| vec![mine, vec![]]), &["entry of rank 1"]);
    assert_fails(join_with(|mine| vec![mine, vec![99, 1, 2]]), &["rank 1 speaks wire version 99"]);
    assert_fails(Meeting::supplied(2, 2, |_| Ok(Vec::new())), &["ranks run from 0 to 1"]);
}
