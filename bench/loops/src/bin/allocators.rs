//! Compares an arena with the pool and the system allocator.
//!
//! Each thread builds 4 MiB of zeroed pieces, keeps them all, and then frees them, as a task that
//! packs a message does. The figures are the nanoseconds of one piece.

#![forbid(unsafe_code)]

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};
use pinwire::{Arena, Group};
use pinwire_loops::time_round;

const BYTES: usize = 4 << 20;
const SECONDS: f64 = 0.5;

type Build = fn(&Group, usize) -> Result<()>;

fn arena(_: &Group, size: usize) -> Result<()> {
    let arena = Arena::<u8>::new();
    let pieces = (0..BYTES / size).map(|_| arena.alloc(size));
    black_box(keep(pieces)?);
    Ok(())
}

fn pool(world: &Group, size: usize) -> Result<()> {
    black_box(keep((0..BYTES / size).map(|_| world.alloc::<u8>(size)))?);
    Ok(())
}

fn system(_: &Group, size: usize) -> Result<()> {
    black_box(keep((0..BYTES / size).map(|_| anyhow::Ok(vec![0u8; size])))?);
    Ok(())
}

fn keep<T, E>(pieces: impl ExactSizeIterator<Item = Result<T, E>>) -> Result<Vec<T>, E> {
    let mut kept = Vec::with_capacity(pieces.len());
    for piece in pieces {
        kept.push(piece?);
    }
    Ok(kept)
}

fn time(world: &Group, build: Build, size: usize, threads: usize) -> Result<f64> {
    let run = |rounds| {
        let (start, work) = (Instant::now(), || (0..rounds).try_for_each(|_| build(world, size)));
        thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|it| it.join().map_err(|_| anyhow!("it panicked"))?)
        })?;
        Ok(start.elapsed().as_secs_f64())
    };
    Ok(time_round(SECONDS, run)? / (BYTES / size) as f64)
}

fn main() -> Result<()> {
    let world = pinwire::init()?;
    println!("{:>6} {:>8} {:>8} {:>8} {:>8}", "bytes", "threads", "arena", "pool", "system");
    for (size, threads) in [(64, 1), (64, 2), (1024, 1), (1024, 2)] {
        print!("{size:>6} {threads:>8}");
        for build in [arena, pool, system] {
            print!(" {:>8.1}", time(&world, build, size, threads)?);
        }
        println!();
    }
    Ok(())
}
