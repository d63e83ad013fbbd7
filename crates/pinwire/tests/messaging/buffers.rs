//! Buffers that are split, frozen and handed over. The memory crate tests what needs no peer.

use std::fs;

use pinwire::{Buf, Transport, wait_all};

use crate::harness::*;

#[apply(on_every_transport!)]
fn pieces_of_a_buffer_travel_apart_and_rejoin(job: Job) {
    job.together(2, |world| {
        let (me, other, len) = (world.rank(), 1 - world.rank(), job.large());
        let mut edge = world.alloc_from((0..3 * len).map(|at| (at + me) as u32)).unwrap();
        let mut middle = edge.split_off(len);
        let halo = middle.split_off(len);
        let moving = (world.to(other).start_send(edge), world.from(other).start_recv_into(halo));
        middle.fill(0);
        let (mut whole, (halo, _)) = wait_all(moving).unwrap();
        whole.rejoin(middle).unwrap();
        whole.rejoin(halo).unwrap();
        let edge_of = |rank| (0..len).map(move |at| (at + rank) as u32);
        assert!(whole.iter().copied().eq(edge_of(me).chain(vec![0; len]).chain(edge_of(other))));
    });
}

#[apply(on_every_transport!)]
fn a_frozen_buffer_is_read_while_it_goes_to_many_and_then_thaws(job: Job) {
    let len = job.large();
    job.together(3, |world| {
        let me = world.rank();
        if me != 0 {
            world.barrier().unwrap();
            expect_pattern(world, 0, 0, len);
            return assert!(
                world.from(0).take::<u8>().unwrap().0[..] == pattern(0, len)[me..len / 2]
            );
        }
        let frozen = pattern_buf(world, 0, len).freeze();
        let parts = |rank| [frozen.clone(), frozen.slice(rank..len / 2)].map(|part| (rank, part));
        let sends: Vec<_> =
            (1..3).flat_map(parts).map(|(rank, part)| world.to(rank).start_send(part)).collect();
        let frozen = frozen.thaw().map(drop).expect_err("it is in flight");
        world.barrier().unwrap();
        assert_pattern(&frozen, 0, len);
        drop(wait_all(sends).unwrap());
        assert_pattern(&frozen.thaw().unwrap(), 0, len);
    });
}

/// Which byte of which file is mapped at the start of `buf`.
fn backing(buf: &Buf<u8>) -> [usize; 2] {
    let hex = |text| usize::from_str_radix(text, 16).unwrap();
    let address = buf.as_ptr().addr();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let found = maps.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        let place = || [fields[4].parse().unwrap(), hex(fields[2]) + address - hex(start)];
        (hex(start)..hex(end)).contains(&address).then(place)
    });
    found.unwrap()
}

#[apply(on_every_transport!)]
fn give_hands_over_the_memory_itself_on_one_host_up_to_the_lend_limit(job: Job) {
    let len = job.large();
    job.with(|settings| settings.lend_limit(2 * LARGE)).processes(2, |world| {
        let lengths = [(len, job.transport == Transport::Shm), (3 * len, false)];
        for (len, is_handed_over) in lengths {
            if world.rank() == 0 {
                let buf = pattern_buf(&world, 0, len);
                world.to(1).send(&backing(&buf)).unwrap();
                world.to(1).give(buf).unwrap();
            } else {
                let origin = world.from(0).recv_vec::<usize>().unwrap().0;
                let (buf, _) = world.from(0).take().unwrap();
                assert_pattern(&buf, 0, len);
                assert_eq!(origin == backing(&buf), is_handed_over);
            }
        }
    });
}

#[apply(on_every_transport!)]
fn a_taken_buffer_can_be_changed_passed_on_and_kept_after_its_giver_has_gone(job: Job) {
    let len = job.large();
    job.processes(3, |world| {
        let (me, next, previous) = (world.rank(), (world.rank() + 1) % 3, (world.rank() + 2) % 3);
        let relay = |buf, seed, to, from| {
            world.to(to).give(buf).unwrap();
            let (mut buf, _) = world.from(from).take::<u8>().unwrap();
            assert_pattern(&buf, seed + from, len);
            buf.copy_from_slice(&pattern(seed + 10 + me, len));
            buf
        };
        let mut buf = pattern_buf(&world, me, len);
        // Out, home, out again, and on to a third rank.
        for (round, (to, from)) in
            [(next, previous), (previous, next), (next, previous), (next, previous)]
                .into_iter()
                .enumerate()
        {
            buf = relay(buf, 10 * round, to, from);
        }
        if me == 0 {
            (1..3).for_each(|rank| drop(world.from(rank).probe().unwrap_err()));
        }
        drop(world);
        buf.resize(2 * len, 7).unwrap();
        assert_pattern(&buf[..len], 40 + me, len);
    });
}
