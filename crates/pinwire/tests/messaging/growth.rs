//! Memory stays in proportion to the work at hand. Each rank is a process, so that its heap is its own.

use std::thread;

use pinwire::{Group, wait_any};

use crate::costs::heap_in_use;
use crate::harness::*;
use crate::sizes::MIB;

#[apply(on_every_transport!)]
fn a_flood_of_tiny_sends_leaves_an_idle_receiver_near_its_budget(job: Job) {
    let count = if job.is_slow() { 12_000 } else { 100_000u64 };
    job.with(|settings| settings.budget(MIB)).processes(2, |world| {
        meet(&world);
        let before = heap_in_use();
        let growth = || heap_in_use().saturating_sub(before);
        if world.rank() == 0 {
            (0..count).for_each(|number| drop(world.to(1).start_send(vec![number])));
        } else {
            let received = || world.counters(0).unwrap().messages_received;
            until(|| {
                let earlier = received();
                thread::sleep(10 * BRIEF);
                (earlier > 100 && received() == earlier).then_some(())
            });
            assert!(growth() < 2 * MIB, "{} messages take {} bytes", received(), growth());
        }
        // This message comes behind the whole flood.
        meet(&world);
        if world.rank() == 1 {
            let from = world.from(0);
            (0..count).for_each(|number| assert_eq!(from.recv_vec::<u64>().unwrap().0, [number]));
        }
        meet(&world);
        let has_gone_back = (0..500).any(|_| {
            thread::sleep(BRIEF);
            growth() < MIB
        });
        assert!(has_gone_back, "{} bytes are kept", growth());
        meet(&world);
    });
}

/// Runs `round` until the tables have grown, and then again, when nothing more may stay.
fn assert_flat(world: &Group, rounds: usize, mut round: impl FnMut()) {
    // A collective would make the pool whenever it first has to wait.
    drop(world.alloc::<u8>(1));
    let mut heap_after = |rounds| {
        (0..rounds).for_each(|_| round());
        meet(world);
        heap_in_use()
    };
    let (before, after) = (heap_after(50), heap_after(rounds));
    assert!(after < before + 50 * rounds, "{rounds} rounds kept {} bytes", after - before);
}

#[apply(on_every_transport!)]
fn dropping_a_group_frees_its_messages_and_those_that_come_later(job: Job) {
    job.with(|settings| settings.budget(MIB)).processes(2, |world| {
        let mut is_late = false;
        assert_flat(&world, 500, || {
            let group = world.duplicate().unwrap();
            is_late = !is_late;
            let group = (world.rank() == 0 || !is_late).then_some(group);
            meet(&world);
            if let Some(group) = group.as_ref().filter(|_| world.rank() == 0) {
                group.to(1).timeout(50 * BRIEF).send(&[0u8; 8000]).unwrap();
            }
            meet(&world);
        });
    });
}

#[apply(on_every_transport!)]
fn nothing_is_kept_of_past_shrinks(job: Job) {
    job.processes(2, |world| {
        let mut group = world.duplicate().unwrap();
        assert_flat(&world, 500, || group = group.shrink().unwrap());
        assert_flat(&world, 500, || drop(world.duplicate().unwrap().shrink().unwrap()));
    });
}

#[apply(on_every_transport!)]
fn wait_any_keeps_the_order_of_a_long_list_and_starves_none_of_it(job: Job) {
    const COUNT: u32 = 1000;
    job.together(1, |world| {
        let start = |tag| {
            world.to(0).tag(tag).send::<u8>(&[]).unwrap();
            world.from(0).tag(tag).start_recv_vec::<u8>()
        };
        let mut tags: Vec<_> = (0..COUNT).collect();
        let mut requests: Vec<_> = tags.iter().copied().map(start).collect();
        // Each request that ends is replaced by one that ends at once, as in a busy server.
        for next in COUNT.. {
            let (index, result) = wait_any(&mut requests).unwrap();
            assert_eq!(result.unwrap().1.tag, tags.remove(index));
            tags.push(next);
            requests.push(start(next));
            if tags[0] >= COUNT {
                break;
            }
            assert!(next < 100 * COUNT, "request {} is starved", tags[0]);
        }
    });
}
