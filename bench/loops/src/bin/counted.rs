//! Small messages between two ranks that one thread drives, for `scripts/count`.
//!
//! `counted MESSAGES`. Each message has left before its receive starts, so idle polls are rare.

#![forbid(unsafe_code)]

use anyhow::{Context, Result, ensure};
use pinwire::Group;

fn main() -> Result<()> {
    let messages: u64 = std::env::args().nth(1).context("usage: counted MESSAGES")?.parse()?;
    let ranks = pinwire::local(2, |world| world.connect_all().map(|()| world))?;
    let ranks = ranks.into_iter().collect::<Result<Vec<_>, _>>()?;
    let ends = |number: u64| (&ranks[number as usize % 2], &ranks[1 - number as usize % 2]);
    (0..messages).try_for_each(|number| pass(ends(number), number))?;
    (0..messages).try_for_each(|number| counted_pass(ends(number), number))?;
    // Each rank's close waits for the other's.
    std::thread::scope(|scope| ranks.into_iter().for_each(|rank| drop(scope.spawn(|| drop(rank)))));
    Ok(())
}

/// `scripts/count` names this function.
#[inline(never)]
fn counted_pass(ends: (&Group, &Group), number: u64) -> Result<()> {
    pass(ends, number)
}

#[inline(always)]
fn pass((sender, receiver): (&Group, &Group), number: u64) -> Result<()> {
    let mut arrived = [0];
    sender.to(receiver.rank()).send(&[number])?;
    receiver.from(sender.rank()).recv_into(&mut arrived)?;
    ensure!(arrived == [number], "corrupt payload");
    Ok(())
}
