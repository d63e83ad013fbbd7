//! Synchronous sends, sends to oneself, exchanges, and the calls that never wait.

use pinwire::{Any, ErrorKind};

use crate::harness::*;

#[apply(on_every_transport!)]
fn a_synchronous_send_ends_only_once_a_receive_has_matched(job: Job) {
    job.together(2, |world| {
        for len in [0].into_iter().chain(job.lengths()) {
            if world.rank() == 0 {
                let to = world.to(1).synchronous();
                let mut send = to.start_send(pattern_buf(world, 0, len));
                let mut gift = to.start_give(pattern_buf(world, 1, len));
                meet(world);
                assert!(!send.wait_timeout(BRIEF) && !gift.test());
                meet(world);
                pinwire::wait_all((send, gift)).unwrap();
            } else {
                world.from(0).probe().unwrap();
                meet(world);
                meet(world);
                (0..2).for_each(|seed| expect_pattern(world, 0, seed, len));
            }
        }
    });
}

#[apply(on_every_transport!)]
fn a_rank_sends_to_itself_before_it_receives(job: Job) {
    job.together(2, |world| {
        let me = world.rank();
        for len in [0, 8, 100_000, LARGE] {
            world.to(me).send(&pattern(0, len)).unwrap();
            world.to(me).start_send(pattern_buf(world, 1, len)).wait().unwrap();
            world.to(me).give(pattern_buf(world, 2, len)).unwrap();
            let synchronous = world.to(me).synchronous().start_send(pattern(3, len));
            (0..4).for_each(|seed| expect_pattern(world, me, seed, len));
            synchronous.wait().unwrap();
        }
        world.to(me).send_value("me").unwrap();
        let (text, status) = world.from(Any).recv_value::<String>().unwrap();
        assert_eq!((&*text, status.source), ("me", me));
    });
}

#[apply(on_every_transport!)]
fn the_first_message_makes_the_connection(job: Job) {
    let ring = |world: pinwire::Group| {
        let (me, next, previous) = (world.rank(), (world.rank() + 1) % 3, (world.rank() + 2) % 3);
        world.to(next).send(&pattern(me, job.large())).unwrap();
        assert_pattern(&world.from(Any).recv_vec().unwrap().0, previous, job.large());
        world.transport_to(next).unwrap()
    };
    assert_eq!(job.builder.clone().local(3, ring).unwrap(), [job.transport; 3]);
}

#[apply(on_every_transport!)]
fn an_exchange_round_a_ring_needs_no_budget(job: Job) {
    job.with(|settings| settings.budget(0)).together(3, |world| {
        let (me, next, previous) = (world.rank(), (world.rank() + 1) % 3, (world.rank() + 2) % 3);
        for (to, from) in [(next, previous), (me, me)] {
            for len in job.lengths() {
                let mut incoming = vec![0; len];
                let status =
                    world.exchange(to, from).tag(4).send_recv(&pattern(me, len), &mut incoming);
                let status = status.unwrap().unwrap();
                assert_eq!((status.source, status.tag, status.len), (from, 4, len));
                assert_pattern(&incoming, from, len);
            }
        }
    });
}

#[apply(on_every_transport!)]
fn an_exchange_skips_an_absent_neighbour(job: Job) {
    job.together(3, |world| {
        let me = world.rank();
        let (left, right) = (me.checked_sub(1), Some(me + 1).filter(|&rank| rank < 3));
        let mut halo = [99];
        assert_eq!(world.exchange(None, None).send_recv(&[me], &mut halo).unwrap(), None);
        let status = world.exchange(right, left).send_recv(&[me], &mut halo).unwrap();
        assert_eq!((status.map(|status| status.source), halo), (left, [left.unwrap_or(99)]));
    });
}

#[apply(on_every_transport!)]
fn an_exchange_whose_receive_fails_still_sends(job: Job) {
    let len = job.large();
    job.pair(
        |world| {
            let mut outgoing = pattern(1, len);
            fails(world.exchange(1, 1).send_recv(&outgoing, &mut []), ErrorKind::ShortBuffer, &[]);
            outgoing.fill(0);
            meet(world);
        },
        |world| {
            world.to(0).send(&[0u8]).unwrap();
            meet(world);
            expect_pattern(world, 0, 1, len);
        },
    );
}

#[apply(on_every_transport!)]
fn try_send_misses_at_a_full_receiver_and_a_miss_sends_nothing(job: Job) {
    job.with(|settings| settings.budget(64 << 10)).pair(
        |world| {
            // The receiver can neither store this nor will it take it, so a miss is sure to come.
            let to = world.to(1);
            let sent =
                (0..).take_while(|&number: &u64| to.try_send(&[number; 100]).unwrap()).count();
            assert!(sent > 0);
            drop(world.to(1).tag(1).start_send(vec![sent as u64]));
        },
        |world| {
            let sent = world.from(0).tag(1).recv_vec::<u64>().unwrap().0[0];
            for number in 0..sent {
                assert_eq!(world.from(0).recv_vec::<u64>().unwrap().0, [number; 100]);
            }
            assert_eq!(world.from(0).try_probe().unwrap(), None);
        },
    );
}

#[apply(on_every_transport!)]
fn ranks_that_only_spin_or_try_still_talk(job: Job) {
    job.with(|settings| settings.wait_spins(true)).together(2, |world| {
        world.connect_all().unwrap();
        let other = 1 - world.rank();
        for len in job.lengths() {
            let (outgoing, mut incoming) = (pattern(len, len), vec![0; len]);
            until(|| world.to(other).try_send(&outgoing).unwrap().then_some(()));
            until(|| world.from(other).try_recv_into(&mut incoming).unwrap());
            assert_pattern(&incoming, len, len);
            world.to(other).send(&outgoing).unwrap();
            expect_pattern(world, other, len, len);
        }
    });
}
