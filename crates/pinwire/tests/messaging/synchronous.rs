//! A synchronous send ends only when a receive has its message.

use pinwire::{Any, ErrorKind};

use crate::harness::*;

#[apply(on_every_transport!)]
fn the_sparse_exchange_loses_no_message(job: Job) {
    const RANKS: usize = 4;
    let rounds = if job.is_slow() { 20 } else { 200 };
    job.together(RANKS, |world| {
        for round in 0..rounds {
            let target = (world.rank() + 1 + round as usize % (RANKS - 1)) % RANKS;
            let mut send = world.to(target).tag(round).synchronous().start_send(vec![round; 10]);
            let (mut barrier, mut arrived) = (None, 0);
            until(|| {
                let status = world.from(Any).tag(round).try_recv_into(&mut [0u32; 10]).unwrap();
                arrived += status.map_or(0, |status| status.len);
                if barrier.is_none() && send.test() {
                    barrier = Some(world.start_barrier());
                }
                barrier.as_mut()?.test().then_some(())
            });
            assert_eq!(arrived, 10, "in round {round}");
        }
    });
}

#[apply(on_every_transport!)]
fn a_miss_of_try_recv_into_does_not_end_it(job: Job) {
    job.together(2, |world| {
        for len in [0].into_iter().chain(job.lengths()) {
            if world.rank() == 0 {
                let mut send = world.to(1).synchronous().start_send(pattern_buf(world, 0, len));
                meet(world);
                assert!(!send.wait_timeout(5 * BRIEF), "nothing has received {len} bytes");
                meet(world);
                send.wait().unwrap();
                continue;
            }
            let mut bytes = vec![0; len];
            world.from(0).probe().unwrap();
            assert_eq!(world.from(0).try_recv_into(&mut bytes).unwrap(), None);
            meet(world);
            meet(world);
            until(|| world.from(0).try_recv_into(&mut bytes).unwrap());
            assert_pattern(&bytes, 0, len);
        }
    });
}

#[apply(on_every_transport!)]
fn it_times_out_and_is_never_delivered_though_its_bytes_were_fetched(job: Job) {
    job.together(2, |world| {
        for len in job.lengths() {
            if world.rank() == 0 {
                // A timeout acts only once its request is looked at, which is after the fetch.
                let send =
                    world.to(1).synchronous().timeout(BRIEF).start_give(pattern_buf(world, 0, len));
                meet(world);
                fails(send.wait(), ErrorKind::Timeout, &[]);
                drop(world.to(1).start_send(pattern(1, len)));
                meet(world);
                continue;
            }
            world.from(0).probe().unwrap();
            assert_eq!(world.from(0).try_recv_into(&mut vec![0u8; len]).unwrap(), None);
            meet(world);
            meet(world);
            expect_pattern(world, 0, 1, len);
        }
    });
}
