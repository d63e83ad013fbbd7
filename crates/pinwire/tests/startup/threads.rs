use std::panic;
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use pinwire::{Builder, ErrorKind, Transport};

use crate::harness::{all_to_all, fate_of, with_deadline};

#[test]
fn ranks_that_all_speak_at_once_use_the_transport_asked_for() {
    for (transport, to_others) in
        [(None, "shm"), (Some(Transport::Shm), "shm"), (Some(Transport::Tcp), "tcp")]
    {
        let builder = Builder::new().transport(transport);
        let used = with_deadline(|| builder.local(9, |world| all_to_all(&world).unwrap()).unwrap());
        for (rank, used) in used.iter().enumerate() {
            let mut expected = [to_others; 9];
            expected[rank] = "shm";
            assert_eq!(*used, expected.join(" "));
        }
    }
}

#[test]
fn what_a_rank_sent_just_before_it_left_arrives_before_the_news() {
    for transport in [Transport::Shm, Transport::Tcp].repeat(25) {
        let body = |world: pinwire::Group| match world.rank() {
            0 => (1..4).for_each(|peer| {
                assert_eq!(world.from(peer).recv_vec::<u8>().unwrap().0, [7]);
                assert_eq!(fate_of(&world, peer), ErrorKind::PeerLeft);
            }),
            _ => world.to(0).send(&[7u8]).unwrap(),
        };
        with_deadline(move || Builder::new().transport(transport).local(4, body).unwrap());
    }
}

#[test]
fn a_rank_that_leaves_while_it_is_being_called_is_never_taken_for_dead() {
    for transport in [Transport::Shm, Transport::Tcp].repeat(25) {
        let body = |world: pinwire::Group| (world.rank() != 0).then(|| fate_of(&world, 0));
        let fates =
            with_deadline(move || Builder::new().transport(transport).local(4, body).unwrap());
        assert_eq!(fates[1..], [Some(ErrorKind::PeerLeft); 3], "{transport}");
    }
}

#[test]
fn a_panic_releases_the_other_ranks_and_is_the_one_resumed() {
    for leaks_its_group in [false, true] {
        let outcome = with_deadline(move || {
            let (fates, leaked) = (Mutex::new(Vec::new()), Mutex::new(None));
            let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                pinwire::local(3, |world| {
                    if world.rank() == 2 {
                        *leaked.lock().unwrap() = leaks_its_group.then(|| world.clone());
                        panic!("the cause");
                    }
                    let fate = fate_of(&world, 2);
                    fates.lock().unwrap().push(fate);
                    panic!("a consequence");
                })
            }));
            assert_eq!(*fates.lock().unwrap(), [ErrorKind::PeerLost; 2]);
            outcome.map(drop)
        });
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"the cause"));
    }
}

#[test]
fn ranks_meet_through_an_all_gather_that_the_program_supplies() {
    let used = with_deadline(|| {
        let (board, barrier) = (Mutex::new(vec![Vec::new(); 2]), Barrier::new(2));
        let run = |rank: usize| {
            let all_gather = |mine: &[u8]| {
                board.lock().unwrap()[rank] = mine.to_vec();
                barrier.wait();
                let all = board.lock().unwrap().clone();
                barrier.wait();
                Ok::<_, String>(all)
            };
            all_to_all(&Builder::new().init_with(rank, 2, all_gather).unwrap()).unwrap()
        };
        std::thread::scope(|scope| {
            [0, 1].map(|rank| scope.spawn(move || run(rank))).map(|rank| rank.join().unwrap())
        })
    });
    assert_eq!(used, ["shm shm"; 2]);

    let error = Builder::new().init_with(0, 2, |_| Err("MPI said no")).unwrap_err();
    assert_eq!(error.to_string(), "the all-gather failed: MPI said no");
}

#[test]
fn every_builder_method_names_a_setting() {
    let (time, secret) = (Duration::from_secs(60), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&secret, "sesame").unwrap();
    let builder =
        Builder::new().rank(0).size(1).coordinator("@a").interface("lo").ports(4000..=4999);
    let builder =
        builder.device("mlx5_0").gid_index(1).budget(1 << 20).receive_limit(4).nesting_limit(9);
    let builder =
        builder.lend_limit(0).wait_spins(true).helper_spins(true).stall_report(Duration::ZERO);
    let builder = builder.partition_key(1).traffic_class(106).service_level(3).link_timeout(time);
    let builder = builder.startup_timeout(time).silence_timeout(time).close_timeout(time);
    for builder in [builder.clone().secret("sesame"), builder.secret_file(&secret)] {
        assert!(!format!("{builder:?}").contains("sesame"));
        let too_long = with_deadline(|| all_to_all(&builder.init().unwrap()).unwrap_err());
        assert_eq!(too_long.kind(), ErrorKind::Limit);
    }
}

#[test]
fn an_impossible_job_is_an_error_from_local() {
    let failure =
        |builder: Builder, ranks| with_deadline(move || builder.local(ranks, drop).unwrap_err());
    assert_eq!(failure(Builder::new(), 0).kind(), ErrorKind::Setting);
    assert_eq!(failure(Builder::new(), usize::MAX).kind(), ErrorKind::Setting);
    let error = failure(Builder::new().silence_timeout(Duration::ZERO), 2);
    assert!(error.to_string().contains("Builder::silence_timeout"), "{error}");
    let error = failure(Builder::new().transport(Transport::Verbs).device("no_such_device"), 2);
    assert!(error.to_string().contains("verbs"), "{error}");
}
