//! Non-blocking operations on borrowed slices.

use std::mem;
use std::panic::{self, AssertUnwindSafe};

use pinwire::{Any, ErrorKind, Result};

use crate::harness::*;

#[apply(on_every_transport!)]
#[expect(clippy::forget_non_drop, reason = "nothing may come to rely on a drop")]
fn a_scope_ends_when_its_operations_have_even_if_they_are_forgotten(job: Job) {
    job.together(2, |world| {
        let (me, other) = (world.rank(), 1 - world.rank());
        for len in job.lengths() {
            let (vec, buf) = (pattern(me, len), pattern_buf(world, me + 2, len));
            let mut halos = world.alloc::<u8>(2 * len).unwrap();
            let (first, second) = halos.split_at_mut(len);
            let result = world.scope(|scope| {
                mem::forget(scope.from(other).tag(1).start_recv_into(second));
                scope.from(Any).start_recv_into(first);
                mem::forget(scope.to(other).start_send(&vec));
                scope.to(other).tag(1).synchronous().start_send(&buf);
                Ok(7)
            });
            assert_eq!(result.unwrap(), 7);
            assert_pattern(&halos[..len], other, len);
            assert_pattern(&halos[len..], other + 2, len);
        }
    });
}

#[apply(on_every_transport!)]
fn a_wait_gives_the_slice_back_inside_the_scope(job: Job) {
    job.together(2, |world| {
        let (other, mut room) = (1 - world.rank(), [0u32; 3]);
        let rounds = world.scope(|scope| {
            let mut room = &mut room[..];
            for round in [&[1], &[2], &[3]] {
                let mut receiving = scope.from(other).start_recv_into(room);
                scope.to(other).start_send(round).wait()?;
                until(|| receiving.test().then_some(()));
                let status;
                (room, status) = receiving.wait()?;
                assert_eq!((room[0], room.len(), status.len), (round[0], 3, 1));
            }
            let timed_out = scope.from(other).tag(1).timeout(BRIEF).start_recv_into(room).wait();
            fails(timed_out, ErrorKind::Timeout, &[]);
            Ok(())
        });
        rounds.unwrap();
    });
}

#[apply(on_every_transport!)]
fn a_scope_that_fails_or_panics_still_sends_and_takes_no_message(job: Job) {
    let len = job.large();
    for way in 0..3 {
        job.pair(
            |world| {
                let (mut buf, mut room) = (pattern_buf(world, 0, len), pattern_buf(world, 9, len));
                let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                    world.scope(|scope| -> Result<()> {
                        scope.to(1).start_send(&buf);
                        scope.from(1).start_recv_into(&mut room);
                        match way {
                            0 => Err(std::io::Error::other("no").into()),
                            1 => panic::resume_unwind(Box::new(())),
                            _ => Ok(_ = scope.to(9).start_send(&[0u8])),
                        }
                    })
                }));
                let kind = outcome.ok().map(|result| result.unwrap_err().kind());
                assert_eq!(kind, [Some(ErrorKind::Io), None, Some(ErrorKind::BadRank)][way]);
                buf.fill(0);
                meet(world);
                expect_pattern(world, 1, 1, len);
                assert_pattern(&room, 9, len);
            },
            |world| {
                meet(world);
                world.to(0).send(&pattern_buf(world, 1, len)).unwrap();
                expect_pattern(world, 0, 0, len);
            },
        );
    }
}

#[apply(on_every_transport!)]
fn an_exchange_whose_receive_fails_sends_what_its_buf_held_then(job: Job) {
    let len = job.large();
    job.pair(
        |world| {
            let mut buf = pattern_buf(world, 0, len);
            fails(world.exchange(1, 1).send_recv(&buf, &mut []), ErrorKind::ShortBuffer, &[]);
            buf.fill(0);
            meet(world);
            world.from(1).claim().unwrap().discard();
        },
        |world| {
            world.to(0).send(&[1u8]).unwrap();
            meet(world);
            expect_pattern(world, 0, 0, len);
        },
    );
}
