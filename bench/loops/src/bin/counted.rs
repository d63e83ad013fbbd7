//! Small messages between two ranks that one thread drives, for `scripts/count`.
//!
//! `counted MESSAGES CALLS`. Each message has left before it is waited for, so idle polls are rare.

#![forbid(unsafe_code)]

use std::mem;

use anyhow::{Context, Result, bail, ensure};
use pinwire::Group;

const USAGE: &str = "usage: counted MESSAGES blocking|beside|requests";

type Ends<'a> = (&'a Group, &'a Group);

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let messages: u64 = arguments.next().context(USAGE)?.parse()?;
    let ranks = pinwire::local(2, |world| world.connect_all().map(|()| world))?;
    let ranks = ranks.into_iter().collect::<Result<Vec<_>, _>>()?;
    let ends = |number: u64| (&ranks[number as usize % 2], &ranks[1 - number as usize % 2]);
    let mut buffers = [vec![0], vec![0]];
    match arguments.next().context(USAGE)?.as_str() {
        "blocking" => run(messages, |number| blocking(ends(number), number))?,
        "beside" => {
            let outstanding = |world: &Group| world.from(1 - world.rank()).tag(1).start_probe();
            let _outstanding: Vec<_> = ranks.iter().map(outstanding).collect();
            run(messages, |number| blocking(ends(number), number))?;
        }
        "requests" => run(messages, |number| requests(ends(number), number, &mut buffers))?,
        _ => bail!(USAGE),
    }
    // Each rank's close waits for the other's.
    std::thread::scope(|scope| ranks.into_iter().for_each(|rank| drop(scope.spawn(|| drop(rank)))));
    Ok(())
}

fn run(messages: u64, mut pass: impl FnMut(u64) -> Result<()>) -> Result<()> {
    for is_counted in [false, true] {
        let passes = if is_counted { counted_passes } else { warming_passes };
        passes(messages, &mut pass)?;
    }
    Ok(())
}

fn warming_passes(messages: u64, pass: &mut dyn FnMut(u64) -> Result<()>) -> Result<()> {
    (1..=messages).try_for_each(pass)
}

/// `scripts/count` names this function.
#[inline(never)]
fn counted_passes(messages: u64, pass: &mut dyn FnMut(u64) -> Result<()>) -> Result<()> {
    (messages + 1..2 * messages + 1).try_for_each(pass)
}

#[inline(always)]
fn blocking((sender, receiver): Ends<'_>, number: u64) -> Result<()> {
    let mut arrived = [0];
    sender.to(receiver.rank()).send(&[number])?;
    receiver.from(sender.rank()).recv_into(&mut arrived)?;
    ensure!(arrived == [number], "corrupt payload");
    Ok(())
}

#[inline(always)]
fn requests(
    (sender, receiver): Ends<'_>,
    number: u64,
    [out, into]: &mut [Vec<u64>; 2],
) -> Result<()> {
    out[0] = number;
    let receive = receiver.from(sender.rank()).start_recv_into(mem::take(into));
    let send = sender.to(receiver.rank()).start_send(mem::take(out));
    // They are kept apart, as a program's would be, so that the compiler cannot see through them.
    let (send, receive) = std::hint::black_box((send, receive));
    (*out, *into) = (send.wait()?, receive.wait()?.0);
    ensure!(into[0] == number, "corrupt payload");
    Ok(())
}
