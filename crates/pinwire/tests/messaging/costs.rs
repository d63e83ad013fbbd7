//! What a small message costs in steady state. Each rank is a process, so that every thread counts.

use std::alloc::System;
use std::mem;

use pinwire::{Any, Buf, Group};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::harness::*;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

pub(crate) fn heap_in_use() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

#[cfg(feature = "verbs")]
pub(crate) fn heap_allocated() -> usize {
    HEAP.stats().bytes_allocated
}

fn allocations(work: impl FnOnce()) -> usize {
    let count = || HEAP.stats().allocations + HEAP.stats().reallocations;
    let before = count();
    work();
    count() - before
}

/// Start-up ends on other threads and tables grow when timing first calls for it, so steady state is
/// a whole stretch of work without an allocation. A cost of each message would spoil every stretch.
#[track_caller]
fn assert_settles(world: &Group, what: &str, mut stretch: impl FnMut()) {
    let mut counts = Vec::with_capacity(10);
    while counts.len() < 10 {
        let (mine, mut theirs, other) = (allocations(&mut stretch), [0], 1 - world.rank());
        world.exchange(other, other).tag(9).send_recv(&[mine], &mut theirs).unwrap();
        match mine + theirs[0] {
            0 => return,
            count => counts.push(count),
        }
    }
    panic!("{what}: allocations in each stretch: {counts:?}");
}

/// Each rank sends one message and receives one.
type Round = fn(&Group, &mut [Buf<u64>; 2]);

const ROUNDS: [(&str, Round); 4] = [
    ("blocking, expected", |world, [out, into]| {
        let other = 1 - world.rank();
        for turn in 0..2 {
            match turn == other {
                true => world.to(other).send(out).unwrap(),
                false => assert_eq!(world.from(other).recv_into(into).unwrap().len, 1),
            }
        }
    }),
    ("blocking, unexpected", |world, [out, into]| {
        world.to(1 - world.rank()).send(out).unwrap();
        world.from(Any).probe().unwrap();
        world.from(Any).tag(Any).timeout(AMPLE).recv_into(into).unwrap();
    }),
    ("non-blocking, expected", |world, [out, into]| {
        let other = 1 - world.rank();
        let receive = world.from(other).start_recv_into(mem::take(into));
        if other == 1 {
            *out = world.to(other).start_send(mem::take(out)).wait().unwrap();
        }
        *into = receive.wait().unwrap().0;
        if other == 0 {
            *out = world.to(other).start_send(mem::take(out)).wait().unwrap();
        }
    }),
    ("non-blocking, unexpected", |world, [out, into]| {
        let other = 1 - world.rank();
        let send = world.to(other).start_send(mem::take(out));
        world.from(other).probe().unwrap();
        let receive = world.from(other).start_recv_into(mem::take(into));
        (*out, (*into, _)) = pinwire::wait_all((send, receive)).unwrap();
    }),
];

#[apply(on_every_transport!)]
fn a_small_message_allocates_nothing(job: Job) {
    // With this budget, each stretch spends its credit several times over.
    job.with(|settings| settings.budget(256 << 10)).processes(2, |world| {
        assert_eq!(allocations(|| drop(std::hint::black_box(Box::new(0)))).min(1), 1);
        let mut buffers = [(); 2].map(|()| world.alloc(1).unwrap());
        for (name, round) in ROUNDS {
            assert_settles(&world, name, || (0..200).for_each(|_| round(&world, &mut buffers)));
        }
    });
}

#[apply(on_every_transport!)]
fn a_miss_allocates_nothing(job: Job) {
    job.with(|settings| settings.budget(20_000)).processes(2, |world| {
        let (to, from) = (world.to(1 - world.rank()), world.from(1 - world.rank()));
        let large = pattern(0, job.large());
        // It can never be stored, so from now on every message that needs a request is a miss.
        until(|| to.try_send(&large).unwrap().then_some(()));
        from.probe().unwrap();
        assert_settles(&world, "misses", || {
            for _ in 0..200 {
                assert!(!to.try_send(&large).unwrap() && !to.try_send(&large[..4000]).unwrap());
                assert_eq!(from.tag(1).try_recv_into(&mut [0u8]).unwrap(), None);
                assert_eq!(world.from(Any).tag(1).try_recv_into(&mut [0u8]).unwrap(), None);
            }
        });
        expect_pattern(&world, 1 - world.rank(), 0, job.large());
    });
}

/// The kernel does the counting here, so no other test may use the device meanwhile.
#[cfg(feature = "verbs")]
mod on_a_device {
    use std::process::Command;

    use super::*;

    /// The kernel numbers registrations in sequence, so one that came and went leaves a gap.
    fn latest_registration() -> u32 {
        let listing = Command::new("rdma").args(["resource", "show", "mr"]).output().unwrap();
        let listing = String::from_utf8(listing.stdout).unwrap();
        let number = |rest: &str| rest.split_whitespace().next().unwrap().parse().unwrap();
        listing.split(" mrn ").skip(1).map(number).max().unwrap()
    }

    fn a_small_message_is_one_work_request_and_no_registration(job: Job) {
        const EACH: u64 = 250;
        job.processes(2, |world| {
            let mut buffers = [(); 2].map(|()| world.alloc(1).unwrap());
            meet(&world);
            let registration = latest_registration();
            for (name, round) in ROUNDS {
                let before = device_counter(&world, "rdma_sends");
                meet(&world);
                (0..EACH).for_each(|_| round(&world, &mut buffers));
                world.barrier().unwrap();
                // The rest are the meetings, and the odd note about credit.
                let sends = device_counter(&world, "rdma_sends") - before;
                assert!((2 * EACH - 2..2 * EACH + 12).contains(&sends), "{name}: {sends} sends");
            }
            // This registers the sender's pool, and nothing of the receiver's.
            match world.rank() {
                0 => drop(
                    world.to(1).start_send(pattern_buf(&world, 0, job.large())).wait().unwrap(),
                ),
                _ => expect_pattern(&world, 0, 0, job.large()),
            }
            assert_eq!(latest_registration(), registration + 1);
            // An arena's chunks are part of that pool.
            if world.rank() == 0 {
                let (arena, child) = (pinwire::Arena::new(), pinwire::Arena::new());
                child.alloc(job.large()).unwrap().copy_from_slice(&pattern(0, job.large()));
                arena.join(child);
                arena.into_chunks().try_for_each(|chunk| world.to(1).give(chunk)).unwrap();
            } else {
                expect_pattern(&world, 0, 0, job.large());
            }
            meet(&world);
            assert_eq!(latest_registration(), registration + 1);
            meet(&world);
        });
    }

    mod a_small_message_is_one_work_request_and_no_registration {
        on_transport!(
            a_small_message_is_one_work_request_and_no_registration,
            verbs,
            Verbs,
            ignore = "needs an RDMA device"
        );
    }
}
