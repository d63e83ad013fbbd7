//! pinwire's side of `scripts/compare`, written as any other user of the library would write it.
//!
//! `pinwire-loops SECONDS LOOP SIZE [LOOP SIZE]...` prints the nanoseconds of one operation for each pair.

#![forbid(unsafe_code)]

mod client_server;
// Links to the examples, which `cargo package` follows.
#[expect(dead_code, reason = "only its solver is timed")]
mod conjugate_gradients;
#[expect(dead_code, reason = "only its solver is timed")]
mod jacobi;
mod work;

use std::env;

use anyhow::{Result, bail, ensure};
use pinwire::{Builder, Group};

use crate::work::Work;

const GREETING_WORDS: usize = 8 << 10;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [seconds, name, size, ..] = &arguments[..] else {
        bail!("usage: pinwire-loops SECONDS LOOP SIZE [LOOP SIZE]...");
    };
    let seconds = seconds.parse()?;
    if name == "among-idle" {
        return among_idle(|pair| measure(pair, "pingpong", size, seconds));
    }
    if name == "client-server" {
        return client_server::run(|pair| measure(pair, "pingpong", size, seconds));
    }
    let world = pinwire::init()?;
    if name == "start" {
        world.barrier()?;
        return Ok(world.close()?);
    }
    // Links are made on first use, which is not to fall in a timed loop.
    let greetings = vec![0u64; world.size() * GREETING_WORDS];
    world.all_to_all(&greetings, &mut greetings.clone())?;
    for [name, size] in arguments[1..].as_chunks().0 {
        measure(&world, name, size, seconds)?;
    }
    Ok(world.close()?)
}

fn measure(world: &Group, name: &str, size: &str, seconds: f64) -> Result<()> {
    let size: usize = size.parse()?;
    ensure!(size > 0 && size.is_multiple_of(8), "a size is a positive multiple of 8");
    let nanoseconds = Work::new(world, size / 8, seconds).measure(name)?;
    if world.rank() == 0 {
        println!("{nanoseconds}");
    }
    Ok(())
}

/// Runs ranks 0 and 1 as if each had a core to itself. The rest talk to both once, and then sleep.
fn among_idle(work: impl Fn(&Group) -> Result<()>) -> Result<()> {
    let rank: usize = env::var("PINWIRE_RANK")?.parse()?;
    let is_active = rank < 2;
    let world = Builder::new().wait_spins(is_active).init()?;
    let group = world.split(is_active.into(), 0)?;
    let others = if is_active { 2..world.size() } else { 0..2 };
    let greet = || {
        others.clone().try_for_each(|other| world.to(other).send(&[0u8]))?;
        others.clone().try_for_each(|other| world.from(other).recv_into(&mut [0u8]).map(drop))
    };
    greet()?;
    if is_active {
        pinwire_loops::pin(rank)?;
        work(&group)?;
    }
    greet()?;
    drop(group);
    Ok(world.close()?)
}
