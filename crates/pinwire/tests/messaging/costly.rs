//! Tests that need gigabytes or valgrind. `scripts/test` runs them once.

use std::process::Command;
use std::{fs, hint};

use pinwire::{Any, Group};

use crate::harness::*;
use crate::sizes::MIB;
use crate::ways::{self, every_pairing};

macro_rules! costly {
    ($(#[$meta:meta])* fn $name:ident $arguments:tt $body:block) => {
        $(#[$meta])* fn $name $arguments $body

        mod $name {
            on_transport!($name, shm, Shm, ignore = "costly");
            on_transport!($name, tcp, Tcp, ignore = "costly");
        }
    };
}

#[apply(costly!)]
fn four_gib_and_a_byte_arrive_whole(job: Job) {
    const LEN: usize = (4 << 30) + 1;
    // Most of the sender's pages are never written, and so take no memory.
    let mark = |index: usize| (index % 251) as u8 + 1;
    job.pair(
        |world| {
            let mut bytes = vec![0u8; LEN];
            bytes.chunks_mut(8 * MIB).enumerate().for_each(|(index, part)| part[0] = mark(index));
            world.to(1).send(&bytes).unwrap();
        },
        |world| {
            let (mut bytes, zeros) = (vec![0xFFu8; LEN], vec![0; 8 * MIB]);
            assert_eq!(world.from(0).recv_into(&mut bytes).unwrap().len, LEN);
            for (index, part) in bytes.chunks(8 * MIB).enumerate() {
                assert!(
                    part[0] == mark(index) && part[1..] == zeros[1..part.len()],
                    "part {index}"
                );
            }
        },
    );
}

#[apply(costly!)]
fn every_send_matches_every_receive_at_64_mib(job: Job) {
    job.processes(2, |world| ways::run(&world, every_pairing(64 * MIB).step_by(2)));
}

/// Matches messages that came first and receives that came first, with each kind of wildcard.
#[inline(never)]
fn counted_matches(world: &Group) {
    matches(world, hint::black_box(200));
}

fn matches(world: &Group, rounds: usize) {
    let (to, from, from_any) = (world.to(0), world.from(0), world.from(Any));
    for _ in 0..rounds {
        let posted = [from.start_probe(), from_any.start_probe(), from.tag(Any).start_probe()];
        (0..3).for_each(|_| to.send(&[0u8]).unwrap());
        pinwire::wait_all(posted).unwrap();
        from.recv_into(&mut [0u8]).unwrap();
        from_any.recv_into(&mut [0u8]).unwrap();
        from.tag(Any).recv_into(&mut [0u8]).unwrap();
    }
}

/// Rank 0 talks to itself, which takes the same instructions every time, amid rank 1's clutter.
#[apply(costly!)]
fn matching_costs_no_more_instructions_when_thousands_wait(job: Job) {
    job.become_rank(|world| {
        let tags = 1..=std::env::var("CLUTTER").unwrap().parse().unwrap();
        if world.rank() == 1 {
            tags.for_each(|tag| world.to(0).tag(tag).send(&[0u8]).unwrap());
            return (0..2).for_each(|_| meet(&world));
        }
        let start = |tag: u32| {
            [
                world.from(1).tag(tag + (1 << 20)).start_probe(),
                world.from(Any).tag(tag + (1 << 21)).start_probe(),
            ]
        };
        let _waiting: Vec<_> = tags.map(start).collect();
        meet(&world);
        matches(&world, 10);
        counted_matches(&world);
        meet(&world);
    });
    let instructions = |clutter: u32| {
        let counts = tempfile::NamedTempFile::new().unwrap();
        let mut counted = Command::new("valgrind");
        counted.args(["--tool=callgrind", "--toggle-collect=*counted_matches*"]);
        counted.arg(format!("--callgrind-out-file={}", counts.path().display()));
        counted.arg(std::env::current_exe().unwrap()).args(job.arguments());
        let mut ranks = [counted, job.rerun(THIS_PROGRAM)];
        ranks.iter_mut().for_each(|rank| _ = rank.env("CLUTTER", clutter.to_string()));
        job.launch(ranks).iter().for_each(|rank| drop(succeeded(rank)));
        let counts = fs::read_to_string(counts).unwrap();
        counts
            .lines()
            .find_map(|line| line.strip_prefix("totals: "))
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let (few, many) = (instructions(1), instructions(10_000));
    println!("{few} instructions with 1 message waiting, and {many} with 10,000");
    assert!(few > 100_000 && many < few + few / 4);
}
