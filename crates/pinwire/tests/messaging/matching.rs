//! Which receive gets which message.

use pinwire::{Any, ErrorKind, Group, Tag};

use crate::harness::*;

#[apply(on_every_transport!)]
fn a_plain_send_never_overtakes_a_synchronous_one(job: Job) {
    let lengths = job.lengths();
    let sizes = lengths.into_iter().flat_map(|first| lengths.map(|second| (first, second)));
    let cases = sizes.flat_map(|sizes| [(sizes, false), (sizes, true)]);
    job.pair(
        |world| {
            for ((six_len, seven_len), waits_in_reverse) in cases.clone() {
                let [first, second] = [(); 2].map(|()| world.from(1).start_recv_vec::<u8>());
                meet(world);
                let mut waits = [(first, 6, six_len), (second, 7, seven_len)];
                waits.rotate_left(waits_in_reverse.into());
                for (receive, value, len) in waits {
                    assert!(receive.wait().unwrap().0 == vec![value; len]);
                }
            }
        },
        |world| {
            for ((six_len, seven_len), _) in cases.clone() {
                meet(world);
                let six = world.to(0).synchronous().start_send(vec![6u8; six_len]);
                world.to(0).send(&vec![7u8; seven_len]).unwrap();
                six.wait().unwrap();
            }
        },
    );
}

#[apply(on_every_transport!)]
fn one_senders_messages_match_in_order_whatever_their_sizes(job: Job) {
    let [small, medium, large] = job.lengths();
    let lengths = [large, small, medium, 0, large, medium, small, large, small];
    job.pair(
        |world| {
            for (seed, len) in lengths.into_iter().enumerate() {
                match seed % 4 {
                    0 => drop(world.to(1).start_send(pattern(seed, len))),
                    1 => drop(world.to(1).start_give(pattern_buf(world, seed, len))),
                    _ => drop(world.to(1).start_send(pattern_buf(world, seed, len))),
                }
            }
            meet(world);
        },
        |world| {
            meet(world);
            for (seed, len) in lengths.into_iter().enumerate() {
                expect_pattern(world, 0, seed, len);
            }
        },
    );
}

#[apply(on_every_transport!)]
fn receives_match_in_the_order_posted_whatever_their_wildcards(job: Job) {
    job.pair(
        |world| {
            world.barrier().unwrap();
            (0..5u8).for_each(|number| world.to(1).tag(3).send(&[number]).unwrap());
        },
        |world| {
            let posted = [
                world.from(Any).tag(3).start_recv_vec::<u8>(),
                world.from(0).tag(3).start_recv_vec(),
                world.from(Any).tag(Any).start_recv_vec(),
                world.from(0).tag(Any).start_recv_vec(),
            ];
            world.barrier().unwrap();
            let mut last = [0u8];
            world.from(0).tag(3).recv_into(&mut last).unwrap();
            assert_eq!(last, [4]);
            assert_eq!(posted.map(|request| request.wait().unwrap().0[0]), [0, 1, 2, 3]);
        },
    );
}

#[apply(on_every_transport!)]
fn a_receive_takes_only_its_source_and_tag(job: Job) {
    const TYPED: Tag<u32> = Tag::new(9);
    let describe = |source: usize, tag: u32| [source as u32, tag];
    job.together(3, |world| {
        let me = world.rank();
        if me != 0 {
            world.to(0).send(&describe(me, 0)).unwrap();
            world.to(0).tag(TYPED).send(&describe(me, 9)).unwrap();
            return world.to(0).tag(u32::MAX).send(&describe(me, u32::MAX)).unwrap();
        }
        let check = |(contents, status): (Vec<u32>, pinwire::Status)| {
            assert_eq!((&contents[..], status.len), (&describe(status.source, status.tag)[..], 2));
            (status.source, status.tag)
        };
        assert_eq!(check(world.from(2).tag(u32::MAX).recv_vec().unwrap()), (2, u32::MAX));
        assert_eq!(check(world.from(1).tag(9).recv_vec().unwrap()), (1, 9));
        assert_eq!(check(world.from(Any).tag(TYPED).recv_vec().unwrap()), (2, 9));
        assert_eq!(check(world.from(2).recv_vec().unwrap()), (2, 0));
        assert_eq!(check(world.from(1).tag(Any).recv_vec().unwrap()), (1, 0));
        assert_eq!(check(world.from(Any).tag(Any).recv_vec().unwrap()), (1, u32::MAX));
    });
}

#[apply(on_every_transport!)]
fn a_wildcard_never_takes_a_collectives_message(job: Job) {
    job.together(2, |world| {
        let mut anything = world.from(Any).tag(Any).start_claim();
        world.barrier().unwrap();
        assert!(anything.cancel());
    });
}

#[apply(on_every_transport!)]
fn a_probe_describes_a_message_and_leaves_it(job: Job) {
    let len = job.large();
    job.pair(
        |world| {
            world.barrier().unwrap();
            world.to(1).tag(5).send(&vec![1.5f32; len]).unwrap();
        },
        |world| {
            let anything = world.from(Any).tag(Any);
            assert_eq!(anything.try_probe().unwrap(), None);
            let early = anything.start_probe();
            world.barrier().unwrap();
            let status = anything.probe().unwrap();
            assert_eq!((status.source, status.tag, status.len), (0, 5, len));
            assert_eq!(early.wait().unwrap(), status);
            assert_eq!(anything.try_probe().unwrap(), Some(status));
            assert!(anything.recv_vec::<f32>().unwrap() == (vec![1.5; len], status));
            assert_eq!(anything.try_probe().unwrap(), None);
        },
    );
}

#[apply(on_every_transport!)]
fn a_claim_hides_its_message_until_it_is_dropped(job: Job) {
    job.together(2, |world| {
        for len in job.lengths() {
            if world.rank() == 0 {
                (0..3).for_each(|seed| drop(world.to(1).start_send(pattern(seed, len))));
                meet(world);
                continue;
            }
            meet(world);
            let claim = world.from(0).claim().unwrap();
            assert!(claim.holds::<u8>() && !claim.holds::<i8>() && !claim.holds_value());
            expect_pattern(world, 0, 1, len);
            drop(claim);
            expect_pattern(world, 0, 0, len);
            expect_pattern(world, 0, 2, len);
        }
    });
}

#[apply(on_every_transport!)]
fn a_claim_is_received_once_in_any_way(job: Job) {
    let len = job.large();
    job.pair(
        |world| {
            (0..5).for_each(|seed| world.to(1).give(pattern_buf(world, seed, len)).unwrap());
            world.to(1).send_value("last").unwrap();
        },
        |world| {
            let claim = || world.from(0).claim().unwrap();
            let mut first = claim();
            fails(first.recv_into(&mut [0u8; 1]), ErrorKind::ShortBuffer, &[]);
            fails(first.recv_value::<String>(), ErrorKind::WrongType, &[]);
            assert_pattern(&first.recv_vec().unwrap().0, 0, len);
            fails(first.take::<u8>(), ErrorKind::BadArgument, &["received already"]);
            assert_pattern(&claim().take().unwrap().0, 1, len);
            assert_pattern(&claim().start_take().wait().unwrap().0, 2, len);
            assert_pattern(&claim().start_recv_vec().wait().unwrap().0, 3, len);
            assert_pattern(&claim().start_recv_into(vec![0; len]).wait().unwrap().0, 4, len);
            assert_eq!(claim().start_recv_value::<String>().wait().unwrap().0, "last");
        },
    );
}

#[apply(on_every_transport!)]
fn a_server_discards_what_it_cannot_read_and_goes_on(job: Job) {
    let serve = |world: &Group| loop {
        let mut claim = world.from(Any).claim().unwrap();
        match claim.recv_value::<String>() {
            Ok((request, _)) => break request,
            Err(_) => claim.discard(),
        }
    };
    job.with(|settings| settings.receive_limit(1000)).pair(
        |world| assert_eq!(serve(world), "at last"),
        |world| {
            let server = world.to(0).synchronous();
            for len in job.lengths() {
                server.send(&pattern(0, len)).unwrap();
                world.to(0).give(pattern_buf(world, 0, len)).unwrap();
            }
            server.send_value(&[1, 2]).unwrap();
            server.send_value(&"long".repeat(1000)).unwrap();
            server.send_value("at last").unwrap();
        },
    );
}

#[apply(on_every_transport!)]
fn a_claim_that_is_used_up_puts_back_what_it_cannot_receive(job: Job) {
    job.pair(
        |world| {
            world.to(1).synchronous().send(&[1u32]).unwrap();
            world.to(1).send_value("no number").unwrap();
            world.to(1).send(&pattern(2, 8)).unwrap();
        },
        |world| {
            let claim = || world.from(0).claim().unwrap();
            let refused = claim().start_recv_into(vec![0u8; 4]).wait();
            let mut error = fails(refused, ErrorKind::WrongType, &["The message is still there"]);
            assert_eq!(error.take_buffer(), Some(vec![0u8; 4]));
            assert_eq!(world.from(0).recv_vec::<u32>().unwrap().0, [1]);
            fails(claim().start_recv_value::<u32>().wait(), ErrorKind::WrongType, &[]);
            assert_eq!(world.from(0).recv_value::<String>().unwrap().0, "no number");
            expect_pattern(world, 0, 2, 8);
        },
    );
}
