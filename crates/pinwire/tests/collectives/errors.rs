//! Calls that disagree, bad arguments, and ranks that fail.

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use pinwire::ErrorKind::{
    BadArgument, BadRank, Disagreement, Encode, Limit, PeerFailed, PeerLeft, PeerLost, Timeout,
    WrongType,
};
use pinwire::{Buf, Builder, Group, Max, Result, Sum, Transport, wait_all};

use crate::{TIME_LIMIT, fails, on, on_built};

type Call = fn(&Group) -> Result<()>;

#[test]
fn calls_that_differ_fail_on_every_rank_with_both_named() {
    let sum: (Call, _) = (|g| g.all_reduce(&mut [1f64], Sum), "all_reduce of 1 × f64 by Sum");
    let from_0: (Call, _) = (|g| g.broadcast(0, &mut [1u8]), "broadcast of 1 × u8 with root 0");
    let from_2: (Call, _) = (|g| g.broadcast(2, &mut [1u8]), "broadcast of 1 × u8 with root 2");
    let pairs: [[(Call, &str); 2]; 9] = [
        [sum, (Group::barrier, "barrier")],
        [sum, (|g| g.all_reduce(&mut [1i64], Sum), "all_reduce of 1 × i64 by Sum")],
        [sum, (|g| g.all_reduce(&mut [1f64], Max), "all_reduce of 1 × f64 by Max")],
        [sum, (|g| g.all_reduce(&mut [1f64; 500], Sum), "all_reduce of 500 × f64")],
        [
            sum,
            (
                |g| g.start_all_reduce(vec![1f64; 1 << 17], Sum).wait().map(drop),
                "all_reduce of 131072",
            ),
        ],
        [sum, (|g| g.all_gather_value(&1).map(drop), "all_gather_value")],
        [from_0, from_2],
        [from_2, from_0],
        [(|g| g.split(0, 0).map(drop), "split"), (|g| g.duplicate().map(drop), "duplicate")],
    ];
    on(5, move |world| {
        for [(usual, usual_words), (odd, odd_words)] in pairs {
            let result = if world.rank() == 2 { odd(&world) } else { usual(&world) };
            let words =
                [format!("rank 0 called {usual_words}"), format!("rank 2 called {odd_words}")];
            let error = fails(result, Disagreement, &[&words[0], &words[1]]);
            assert_eq!(error.rank(), Some(if world.rank() == 2 { 0 } else { 2 }));
            assert_eq!(world.all_reduce_one(1, Sum)?, 5);
        }
        Ok(())
    });
}

#[test]
fn one_ranks_bad_argument_fails_the_call_everywhere_and_says_why() {
    let unencodable = |g: &Group| {
        use std::os::unix::ffi::OsStringExt;
        let bytes = vec![if g.rank() == 1 { 0xff } else { b'x' }];
        g.all_gather_value(&std::path::PathBuf::from(std::ffi::OsString::from_vec(bytes))).map(drop)
    };
    let cases: [(Call, _, _); 10] = [
        (|g| g.broadcast(g.rank() % 2 * 7, &mut [0]), BadRank, "names rank 7"),
        (|g| g.gather(1, &[0; 2], &mut [0; 5]), BadArgument, "output has 5 elements"),
        (|g| g.start_scatter(1, vec![0; 4], vec![0]).wait().map(drop), BadArgument, "input has 4"),
        (|g| g.all_to_all(&[0; 4][..3 + g.rank() % 2], &mut [0; 3]), BadArgument, "input has 4"),
        (|g| g.scatter_varying(1, vec![vec![0]]).map(drop), BadArgument, "1 parts"),
        (|g| g.broadcast_value::<u8>(1, None).map(drop), BadArgument, "cannot be None"),
        (|g| g.broadcast_varying(1, &mut vec![0u8; 5000]), Limit, "PINWIRE_RECEIVE_LIMIT"),
        (|g| g.start_scatter_value(1, &[0]).wait().map(drop), BadArgument, "1 parts"),
        (|g| g.start_broadcast_varying(1, vec![0u8; 5000]).wait().map(drop), Limit, "5000 bytes"),
        (unencodable, Encode, "cannot serialise"),
    ];
    on_built(Builder::new().receive_limit(4096), 3, move |world| {
        for (call, kind, words) in cases {
            fails(call(&world), if world.rank() == 1 { kind } else { Disagreement }, &[words]);
        }
        fails(world.reduce(3, &mut [0], Sum), BadRank, &["ranks are 0 to 2"]);
        fails(world.reduce_scatter(&[0; 4], &mut [0], Sum), BadArgument, &["3 elements in all"]);
        fails(world.start_broadcast(3, vec![0]).wait(), BadRank, &["ranks are 0 to 2"]);
        assert_eq!(world.completed_collectives(), 0);
        world.barrier()
    });
}

#[test]
fn a_value_of_another_type_fails_only_where_it_is_read() {
    on(2, |world| {
        match world.rank() {
            0 => drop(world.broadcast_value(0, Some(String::from("text")))?),
            _ => drop(fails(world.broadcast_value::<u8>(0, None), WrongType, &["rank 0's value"])),
        }
        world.barrier()
    });
}

#[test]
fn a_value_that_does_not_decode_costs_wait_all_no_message() {
    on(2, |world| {
        if world.rank() == 0 {
            world.to(1).send(&[7u8])?;
            return world.broadcast_value(0, Some(String::from("text"))).map(drop);
        }
        let message = world.from(0).start_recv_into(vec![0u8]);
        let both = wait_all((message, world.start_broadcast_value::<u8>(0, None)));
        fails(both, WrongType, &["rank 0's value"]);
        assert_eq!(world.from(0).recv_vec::<u8>()?.0, [7]);
        Ok(())
    });
}

#[test]
fn the_receive_limit_does_not_bind_a_call_of_fixed_lengths() {
    on_built(Builder::new().receive_limit(4096).lend_limit(0), 3, |world| {
        let mut data = world.alloc_from(vec![1u32; 100_000])?;
        world.all_reduce(&mut data, Sum)?;
        world.all_reduce(&mut data[..], Sum)?;
        assert!(data.iter().all(|&sum| sum == 9));
        Ok(())
    });
}

#[test]
fn a_rank_that_returns_early_is_named_by_all_and_buffers_come_back() {
    for transport in [Transport::Shm, Transport::Tcp].repeat(3) {
        on_built(Builder::new().transport(transport), 6, |world| {
            if world.rank() != 3 {
                let summing = world.start_all_reduce(world.alloc_from([7u8; 9999])?, Sum);
                let mut error = fails(summing.wait(), PeerLeft, &["all_reduce of 9999", "rank 3"]);
                assert_eq!(error.take_buffer::<Buf<u8>>().unwrap()[..], [7; 9999]);
                assert_eq!(fails(world.barrier(), PeerLeft, &["barrier"]).rank(), Some(3));
            }
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_dies_in_the_middle_is_named_by_all() {
    let (sender, outcomes) = std::sync::mpsc::channel();
    let job = move || {
        pinwire::local(4, |world| {
            let combine = |a, b| if world.rank() == 2 { panic!("rank 2 dies") } else { a + b };
            let mut data = world.alloc_from(vec![1u32; 100_000]).unwrap();
            let error = world.all_reduce_with(&mut data, combine).unwrap_err();
            sender
                .send((matches!(error.kind(), PeerFailed | PeerLost), error.rank(), data.len()))
                .unwrap();
        })
    };
    pinwire_sim::deadline(TIME_LIMIT, || panic::catch_unwind(AssertUnwindSafe(job)).unwrap_err());
    assert_eq!(Vec::from_iter(outcomes), [(true, Some(2), 100_000); 3]);
}

#[test]
fn a_closure_that_panics_releases_the_other_ranks_and_messages_go_on() {
    for (is_blocking, transport) in
        [(true, Transport::Shm), (true, Transport::Tcp), (false, Transport::Shm)]
    {
        on_built(Builder::new().transport(transport), 4, move |world| {
            let (me, mut data) = (world.rank(), vec![1u32; 1 << 20]);
            let combine = move |a, b| if me == 2 { panic!("a faulty closure") } else { a + b };
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| match is_blocking {
                true => world.all_reduce_with(&mut data, combine),
                false => {
                    let mut request = world.start_all_reduce_with(data, combine);
                    assert!(request.wait_timeout(TIME_LIMIT));
                    request.wait().map(drop)
                }
            }));
            match outcome {
                Ok(result) => drop(fails(result, PeerFailed, &["rank 2 panicked"])),
                Err(panic) => {
                    assert_eq!((me, panic.downcast_ref()), (2, Some(&"a faulty closure")))
                }
            }
            world.exchange((me + 1) % 4, (me + 3) % 4).send_recv(&[0], &mut [0]).map(drop)
        });
    }
}

#[test]
fn a_timeout_ends_the_groups_collectives_on_every_rank_and_no_others() {
    for is_blocking in [true, false] {
        on(2, move |world| {
            let group = world.duplicate()?;
            if world.rank() == 0 {
                group.set_collective_timeout(Duration::from_millis(20));
                let result = if is_blocking {
                    group.barrier()
                } else {
                    let mut barrier = group.start_barrier();
                    assert!(barrier.wait_timeout(TIME_LIMIT));
                    barrier.wait()
                };
                assert_eq!(fails(result, Timeout, &["barrier", "rank 1"]).rank(), Some(1));
            }
            world.barrier()?;
            fails(group.barrier(), Timeout, &["rank 1 was waited for"]);
            assert_eq!(group.completed_collectives(), 0);
            world.barrier()
        });
    }
}

#[test]
fn a_rank_that_never_sleeps_learns_that_a_collective_has_failed() {
    let calls: [Call; 2] = [Group::barrier, |g| g.broadcast(0, &mut [0u8])];
    on_built(Builder::new().wait_spins(true).stall_report(Duration::ZERO), 2, move |world| {
        for call in calls {
            let group = world.duplicate()?;
            if world.rank() == 0 {
                group.set_collective_timeout(Duration::from_millis(20));
                fails(call(&group), Timeout, &["rank 1"]);
            }
            world.barrier()?;
            if world.rank() == 1 {
                fails(call(&group), Timeout, &["rank 1 was waited for"]);
            }
            // Rank 0 stays, so that no departure ends the wait.
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn no_collective_succeeds_after_one_has_failed_however_promptly_its_messages_come() {
    on(2, |world| {
        let group = world.duplicate()?;
        if world.rank() == 0 {
            group.set_collective_timeout(Duration::from_millis(20));
            fails(group.barrier(), Timeout, &["rank 1"]);
            group.set_collective_timeout(None);
        }
        world.barrier()?;
        if world.rank() == 1 {
            fails(group.barrier(), Timeout, &["rank 1 was waited for"]);
        }
        for _ in 0..100 {
            world.barrier()?;
            fails(group.barrier(), Timeout, &["rank 1 was waited for"]);
            fails(group.broadcast(0, &mut [0u8]), Timeout, &["rank 1 was waited for"]);
        }
        assert_eq!(group.completed_collectives(), 0);
        world.barrier()
    });
}
