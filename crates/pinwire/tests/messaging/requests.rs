//! Testing, timing out, cancelling and dropping requests, and waiting for several.

use std::thread;
use std::time::{Duration, Instant};

use pinwire::{Any, Buf, ErrorKind, Request, wait_all, wait_any};

use crate::harness::*;

#[apply(on_every_transport!)]
fn testing_or_waiting_for_a_while_leaves_a_request_going(job: Job) {
    job.pair(
        |world| {
            meet(world);
            world.to(1).send(&pattern(0, job.large())).unwrap();
            world.to(1).send(&pattern(1, 8)).unwrap();
        },
        |world| {
            let [mut first, mut second] = [(); 2].map(|()| world.from(0).start_recv_vec());
            let start = Instant::now();
            assert!(!first.test() && !first.wait_timeout(Duration::ZERO));
            assert!(!first.wait_timeout(BRIEF) && start.elapsed() >= BRIEF);
            meet(world);
            until(|| first.test().then_some(()));
            assert!(second.wait_timeout(Duration::MAX) && first.test());
            assert_pattern(&first.wait().unwrap().0, 0, job.large());
            assert_pattern(&second.wait().unwrap().0, 1, 8);
        },
    );
}

#[apply(on_every_transport!)]
fn every_receive_times_out_and_takes_nothing(job: Job) {
    job.pair(
        |world| {
            let from = world.from(1).tag(7).timeout(BRIEF);
            let attempts: [&dyn Fn() -> pinwire::Result<()>; 8] = [
                &|| from.recv_into(&mut [0u8]).map(drop),
                &|| from.recv_vec::<u8>().map(drop),
                &|| from.take::<u8>().map(drop),
                &|| from.recv_value::<u8>().map(drop),
                &|| from.probe().map(drop),
                &|| from.claim().map(drop),
                &|| wait_any(&mut vec![from.start_probe()]).unwrap().1.map(drop),
                &|| wait_all([from.start_probe()]).map(drop),
            ];
            for attempt in attempts {
                let start = Instant::now();
                let text = "rank 0 timed out waiting for a message from rank 1 with tag 7";
                assert_eq!(fails(attempt(), ErrorKind::Timeout, &[text]).rank(), Some(1));
                assert!(start.elapsed() >= BRIEF);
            }
            let [mut tested, mut awaited] = [(); 2].map(|()| from.start_recv_into(vec![5u8]));
            until(|| tested.test().then_some(()));
            assert!(awaited.wait_timeout(AMPLE));
            for request in [tested, awaited] {
                assert_eq!(
                    fails(request.wait(), ErrorKind::Timeout, &[]).take_buffer(),
                    Some(vec![5u8])
                );
            }
            let anything = world.from(Any).tag(Any).timeout(Duration::ZERO).probe();
            assert_eq!(
                fails(anything, ErrorKind::Timeout, &["any rank with any tag"]).rank(),
                None
            );
            meet(world);
            assert_eq!(from.timeout(Duration::MAX).recv_vec::<u8>().unwrap().0, [1]);
        },
        |world| {
            world.from(0).tag(u32::MAX).probe().unwrap();
            meet(world);
            world.to(0).tag(7).send(&[1u8]).unwrap();
        },
    );
}

#[apply(on_every_transport!)]
fn a_send_that_times_out_is_never_delivered(job: Job) {
    let len = job.large();
    job.pair(
        |world| {
            let to = world.to(1).timeout(BRIEF);
            let text =
                format!("rank 0 timed out waiting for rank 1 to receive {len} bytes with tag 0");
            let error = fails(to.send(&pattern(0, len)), ErrorKind::Timeout, &[&text]);
            assert_eq!(error.rank(), Some(1));
            fails(to.synchronous().send(&[0u8]), ErrorKind::Timeout, &[]);
            fails(to.synchronous().send_value("late"), ErrorKind::Timeout, &[]);
            fails(
                world.exchange(1, None).timeout(BRIEF).send_recv(&pattern(0, len), &mut []),
                ErrorKind::Timeout,
                &[],
            );
            fails(
                world.exchange(1, 1).timeout(BRIEF).send_recv(&pattern(0, len), &mut []),
                ErrorKind::Timeout,
                &[],
            );
            let results = [
                to.start_send(pattern_buf(world, 1, len)).wait().map(drop),
                to.synchronous().give(pattern_buf(world, 1, len)),
            ];
            for result in results {
                let buf: Buf<u8> = fails(result, ErrorKind::Timeout, &[]).take_buffer().unwrap();
                assert_pattern(&buf, 1, len);
            }
            world.to(1).send(&pattern(2, 8)).unwrap();
            meet(world);
        },
        |world| {
            meet(world);
            expect_pattern(world, 0, 2, 8);
        },
    );
}

#[apply(on_every_transport!)]
fn a_receive_that_has_matched_outlasts_its_timeout(job: Job) {
    job.pair(
        |world| world.to(1).send(&pattern(0, job.large())).unwrap(),
        |world| {
            world.from(0).probe().unwrap();
            let mut bytes = vec![0; job.large()];
            world.from(0).timeout(Duration::ZERO).recv_into(&mut bytes).unwrap();
            assert_pattern(&bytes, 0, job.large());
        },
    );
}

#[apply(on_every_transport!)]
fn a_timeout_acts_only_when_its_request_is_looked_at(job: Job) {
    job.pair(
        |world| {
            let unwatched = world.from(1).timeout(Duration::ZERO).start_recv_vec();
            meet(world);
            meet(world);
            assert_pattern(&unwatched.wait().unwrap().0, 0, 8);
        },
        |world| {
            meet(world);
            world.to(0).send(&pattern(0, 8)).unwrap();
            meet(world);
        },
    );
}

#[apply(on_every_transport!)]
fn a_cancel_before_the_match_gives_the_buffer_back_and_nothing_moves(job: Job) {
    job.pair(
        |world| {
            for len in job.lengths() {
                let to = world.to(1).synchronous();
                let mut of_buf = to.start_send(pattern_buf(world, 0, len));
                let mut of_vec = to.start_send(pattern(1, len));
                assert!(of_buf.cancel() && of_vec.cancel() && of_vec.cancel());
                let mut error = fails(of_buf.wait(), ErrorKind::Cancelled, &["rank 0 cancelled"]);
                assert_pattern(&error.take_buffer::<Buf<u8>>().unwrap(), 0, len);
                let mut error = fails(of_vec.wait(), ErrorKind::Cancelled, &[]);
                assert_pattern(&error.take_buffer::<Vec<u8>>().unwrap(), 1, len);
            }
            meet(world);
            meet(world);
            world.to(1).send(&pattern(2, 8)).unwrap();
        },
        |world| {
            meet(world);
            let mut receive = world.from(0).start_recv_into(vec![9u8; 8]);
            assert!(receive.cancel());
            meet(world);
            expect_pattern(world, 0, 2, 8);
            let mut error = fails(receive.wait(), ErrorKind::Cancelled, &[]);
            assert_eq!(error.take_buffer(), Some(vec![9u8; 8]));
        },
    );
}

#[apply(on_every_transport!)]
fn a_cancel_after_the_match_is_too_late_and_changes_nothing(job: Job) {
    job.together(2, |world| {
        for len in job.lengths() {
            if world.rank() == 0 {
                let mut send = world.to(1).start_send(pattern_buf(world, 0, len));
                meet(world);
                assert!(!send.cancel());
                send.wait().unwrap();
            } else {
                world.from(0).probe().unwrap();
                let mut receive = world.from(0).start_take();
                assert!(!receive.cancel());
                assert_pattern(&receive.wait().unwrap().0, 0, len);
                meet(world);
            }
        }
    });
}

#[apply(on_every_transport!)]
fn a_claim_whose_message_is_withdrawn_fails(job: Job) {
    job.pair(
        |world| {
            let mut send = world.to(1).start_send(pattern(0, job.large()));
            meet(world);
            assert!(send.cancel());
            meet(world);
        },
        |world| {
            let mut claim = world.from(0).claim().unwrap();
            meet(world);
            meet(world);
            fails(claim.recv_vec::<u8>(), ErrorKind::Cancelled, &["rank 0, which cancelled"]);
        },
    );
}

#[apply(on_every_transport!)]
fn a_dropped_receive_puts_its_message_back_in_order(job: Job) {
    job.together(2, |world| {
        for (len, lets_them_end) in
            job.lengths().into_iter().flat_map(|len| [(len, false), (len, true)])
        {
            if world.rank() == 0 {
                (0..4).for_each(|seed| drop(world.to(1).start_send(pattern_buf(world, seed, len))));
                meet(world);
                continue;
            }
            meet(world);
            let from = world.from(0);
            let mut first = from.start_recv_into(world.alloc::<u8>(len + 1).unwrap());
            let mut second = from.start_recv_vec::<u8>();
            let mut third = from.start_take::<u8>();
            if lets_them_end {
                assert!(first.wait_timeout(AMPLE) && second.wait_timeout(AMPLE));
                assert!(third.wait_timeout(AMPLE));
            }
            drop((second, first, third));
            (0..4).for_each(|seed| expect_pattern(world, 0, seed, len));
        }
    });
}

#[apply(on_every_transport!)]
fn wait_any_returns_whichever_request_ends(job: Job) {
    job.pair(
        |world| {
            let start = |tag| world.from(1).tag(tag).start_recv_vec::<u8>();
            let mut requests: Vec<_> = (0..3).map(start).collect();
            for (tag, index) in [(1, 1), (2, 1), (0, 0)] {
                meet(world);
                let (ended, result) = wait_any(&mut requests).unwrap();
                assert_eq!((ended, result.unwrap().1.tag), (index, tag));
            }
            assert!(wait_any(&mut requests).is_none());
            let (index, result) =
                wait_any(&mut vec![start(0), world.from(2).start_recv_vec()]).unwrap();
            assert_eq!((index, result.unwrap_err().kind()), (1, ErrorKind::BadRank));
        },
        |world| {
            for tag in [1, 2, 0] {
                meet(world);
                // Long enough for the waiter to fall asleep.
                thread::sleep(BRIEF * tag);
                world.to(0).tag(tag).send(&pattern(0, job.large())).unwrap();
            }
        },
    );
}

#[apply(on_every_transport!)]
fn wait_all_keeps_the_shape_of_its_requests(job: Job) {
    job.together(2, |world| {
        let (other, len) = (1 - world.rank(), job.large());
        let (to, from) = (world.to(other), world.from(other));
        let sends: Vec<_> = (0..3).map(|seed| to.start_send(pattern(seed, len))).collect();
        let value = to.start_send_value("text");
        let [(first, _), (second, _)] = wait_all([from.start_take(), from.start_take()]).unwrap();
        let ((third, _), (text, _), ()) =
            wait_all((from.start_recv_vec(), from.start_recv_value::<String>(), value)).unwrap();
        assert_eq!(text, "text");
        let sent = wait_all(sends).unwrap();
        for (seed, received) in [&first[..], &second, &third].into_iter().enumerate() {
            assert_pattern(received, seed, len);
            assert_pattern(&sent[seed], seed, len);
        }
        assert_eq!(wait_all(Vec::<Request<()>>::new()).unwrap(), []);
    });
}

#[apply(on_every_transport!)]
fn a_failed_wait_all_loses_no_message(job: Job) {
    let len = job.large();
    job.pair(
        |world| {
            let (to, from) = (world.to(1), world.from(1));
            let (good, bad) = (from.start_recv_vec::<u8>(), from.tag(1).start_recv_vec::<u8>());
            let failed = wait_all((good, bad, to.start_send(pattern(1, len))));
            fails(failed, ErrorKind::WrongType, &["a serde value"]);

            // A value fails later than any other receive: when it is decoded.
            let values = from.tag(1);
            let (good, also_good) = (from.start_take::<u8>(), values.start_recv_value::<u8>());
            fails(
                wait_all((good, also_good, values.start_recv_value::<u8>())),
                ErrorKind::WrongType,
                &[],
            );
            fails(
                wait_all([(); 2].map(|()| values.start_recv_value::<u8>())),
                ErrorKind::WrongType,
                &[],
            );

            meet(world);
            assert_pattern(&from.timeout(BRIEF).recv_vec().unwrap().0, 0, len);
            assert_eq!(values.recv_value::<u8>().unwrap().0, 1);
            assert_eq!(values.recv_value::<String>().unwrap().0, "two");
        },
        |world| {
            world.to(0).send(&pattern(0, len)).unwrap();
            world.to(0).tag(1).send_value(&1).unwrap();
            world.to(0).tag(1).send_value("two").unwrap();
            meet(world);
            expect_pattern(world, 0, 1, len);
        },
    );
}

#[apply(on_every_transport!)]
fn wait_all_sees_a_later_failure_while_an_earlier_request_waits(job: Job) {
    job.together(1, |world| {
        let (endless, timed) = (world.from(0), world.from(0).timeout(BRIEF));
        let error = wait_all((endless.start_probe(), timed.start_probe())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
    });
}
