//! Operations in flight are dropped, forgotten, cancelled and unwound at random moments.
//!
//! Free blocks are poisoned and checked in test builds, and every buffer that comes back is written
//! over at once, so memory that is let go too early shows as a corrupt message or an abort.

use std::hint::black_box;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem, thread};

use pinwire::{Buf, ErrorKind, Frozen, Group, Request, Result, Scope, ScopedRequest};
use pinwire_sim::Chooser;

use crate::harness::*;

const FORGOTTEN: u32 = 1;
const LEDGER: u32 = 2;
/// The length of the messages that are sent as arrays.
const ARRAY: usize = 50_000;

/// A message is known by its length alone.
fn lengths(job: &Job, dice: &Chooser, count: usize) -> Vec<usize> {
    let bases = [1, 3000, 10_000, 40_000, 140_000, job.large()];
    (0..count).map(|index| dice.pick(&bases) / count * count + index + 1).collect()
}

fn dawdle<T>(request: &mut Request<T>, dice: &Chooser) {
    match dice.below(4) {
        0 => {}
        1 => thread::yield_now(),
        2 => (0..dice.below(20)).for_each(|_| _ = request.test()),
        _ => _ = request.wait_timeout(moment(dice)),
    }
}

fn moment(dice: &Chooser) -> Duration {
    Duration::from_micros(dice.below(500) as u64)
}

fn unwind_with<T>(held: T) {
    let unwind = move || {
        let _held = held;
        panic::resume_unwind(Box::new(()))
    };
    panic::catch_unwind(AssertUnwindSafe(unwind)).unwrap_err();
}

/// `None` if the operation was stopped in time, or met the other sort of message.
fn unless_stopped<T>(result: Result<T>) -> Option<T> {
    result
        .inspect_err(|error| {
            use ErrorKind::{Cancelled, Timeout, WrongType};
            let is_mismatched = error.kind() == WrongType && error.to_string().contains("asks for");
            assert!(matches!(error.kind(), Timeout | Cancelled) || is_mismatched, "{error}")
        })
        .ok()
}

/// Bytes that are written over as soon as they are let go.
struct Overwritten<B: AsMut<[u8]>>(B);

impl AsRef<[u8]> for Overwritten<Vec<u8>> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl<B: AsMut<[u8]>> Drop for Overwritten<B> {
    fn drop(&mut self) {
        black_box(self.0.as_mut()).fill(0x55);
    }
}

/// Runs one operation in a scope that ends in any way. Returns its result if it was waited for.
fn in_scope<'env, T>(
    world: &Group,
    dice: &Chooser,
    start: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> ScopedRequest<'scope, 'env, T>,
) -> Option<T> {
    let scope = || {
        world.scope(|scope| {
            let mut request = start(scope);
            (0..dice.pick(&[0, 1, 20, 500])).for_each(|_| _ = request.test());
            match dice.below(4) {
                0 => return Ok(unless_stopped(request.wait())),
                #[expect(clippy::forget_non_drop, reason = "nothing may come to rely on a drop")]
                1 => mem::forget(request),
                _ => {}
            }
            match dice.one_in(2) {
                true => Err(io::Error::other("the program has failed").into()),
                false => panic::resume_unwind(Box::new(())),
            }
        })
    };
    panic::catch_unwind(AssertUnwindSafe(scope)).ok()?.ok()?
}

/// Says whether the message is to be delivered.
fn send(world: &Group, dice: &Chooser, len: usize) -> bool {
    fn meddle<T>(mut request: Request<T>, dice: &Chooser) -> bool {
        dawdle(&mut request, dice);
        match dice.below(5) {
            0 => drop(request),
            1 => mem::forget(request),
            2 => unwind_with(request),
            3 => {
                let is_cancelled = request.cancel();
                assert_eq!(unless_stopped(request.wait()).is_none(), is_cancelled);
                return !is_cancelled;
            }
            _ => drop(request.wait().unwrap()),
        }
        true
    }

    let to = world.to(1 - world.rank());
    let to = if dice.one_in(4) { to.synchronous() } else { to };
    let buf = || pattern_buf(world, len, len);
    let (vec, registered) = (|| pattern(len, len), || world.register(pattern(len, len)).unwrap());
    match dice.below(14) {
        _ if len == ARRAY => meddle(to.start_send(<[u8; ARRAY]>::try_from(vec()).unwrap()), dice),
        0 => meddle(to.start_send(vec()), dice),
        1 => meddle(to.start_send(buf()), dice),
        2 => meddle(to.start_send(buf().freeze()), dice),
        3 => meddle(to.start_give(buf()), dice),
        4 => meddle(to.start_send(vec().into_boxed_slice()), dice),
        5 => meddle(to.start_send(Arc::<[u8]>::from(vec())), dice),
        6 => meddle(to.start_send(Frozen::from_owner(Overwritten(vec()))), dice),
        7 => meddle(to.start_send(registered()), dice),
        8 => {
            let whole = match dice.below(3) {
                0 => buf().freeze(),
                1 => registered().freeze(),
                _ => Frozen::from_owner(Overwritten(vec())),
            };
            meddle(to.start_send_value(&[whole.slice(..len / 2), whole.slice(len / 2..)]), dice)
        }
        9..12 => {
            let mut bytes = Overwritten(if dice.one_in(2) { buf() } else { registered() });
            let (bytes, is_synchronous) = (&mut bytes.0, dice.one_in(4));
            in_scope(world, dice, |scope| {
                let to = scope.to(1 - world.rank());
                if is_synchronous { to.synchronous() } else { to }.start_send(bytes)
            });
            true
        }
        #[cfg(feature = "ndarray")]
        12 => {
            let pairs = Overwritten(Vec::from_iter(vec().into_iter().flat_map(|byte| [byte, 0])));
            let column = ndarray::aview1(&pairs.0).slice_move(ndarray::s![..;2]);
            in_scope(world, dice, |scope| scope.to(1 - world.rank()).start_send_view(column));
            true
        }
        _ => unless_stopped(to.timeout(moment(dice)).send(&buf())).is_some(),
    }
}

/// Returns the length of the message, if it took one.
fn receive(world: &Group, dice: &Chooser, room: usize) -> Option<usize> {
    fn meddle<T>(mut request: Request<T>, dice: &Chooser) -> Option<T> {
        dawdle(&mut request, dice);
        match dice.below(5) {
            0 => drop(request),
            1 => unwind_with(request),
            2 => {
                let is_cancelled = request.cancel();
                return unless_stopped(request.wait()).inspect(|_| assert!(!is_cancelled));
            }
            _ => return unless_stopped(request.wait()),
        }
        None
    }

    fn check((mut bytes, status): (impl AsMut<[u8]>, pinwire::Status)) -> usize {
        let message = &mut bytes.as_mut()[..status.len];
        assert_pattern(message, status.len, status.len);
        message.fill(0x55);
        status.len
    }

    let from = world.from(1 - world.rank());
    let buf = || -> Buf<u8> { world.alloc_unzeroed(room).unwrap() };
    let registered = || world.register(vec![0u8; room]).unwrap();
    // A receive of plain bytes fails when the next message is a value, and the other way round.
    if dice.one_in(4) {
        let ([first, second], _): ([Frozen<u8>; 2], _) = meddle(from.start_recv_value(), dice)?;
        let len = first.len() + second.len();
        assert_pattern(&[&first[..], &second].concat(), len, len);
        return Some(len);
    }
    match dice.below(11) {
        0 => meddle(from.start_recv_into(buf()), dice).map(check),
        1 => meddle(from.start_recv_vec::<u8>(), dice).map(check),
        2 => meddle(from.start_take::<u8>(), dice).map(check),
        3 => meddle(meddle(from.start_claim(), dice)?.start_take::<u8>(), dice).map(check),
        4 => meddle(from.start_recv_into(registered()), dice).map(check),
        5 => meddle(from.start_recv_into(vec![0u8; room].into_boxed_slice()), dice).map(check),
        6 | 7 => {
            let mut bytes = Overwritten(if dice.one_in(2) { buf() } else { registered() });
            let bytes = &mut bytes.0;
            in_scope(world, dice, |scope| scope.from(1 - world.rank()).start_recv_into(bytes))
                .map(check)
        }
        #[cfg(feature = "ndarray")]
        10 => {
            let mut bytes = Overwritten(vec![0u8; room]);
            let backwards = ndarray::aview_mut1(&mut bytes.0).slice_move(ndarray::s![..;-1]);
            let status = in_scope(world, dice, |scope| {
                scope.from(1 - world.rank()).start_recv_view(backwards)
            })?;
            Some(check((
                Vec::from_iter(bytes.0[room - status.len..].iter().rev().copied()),
                status,
            )))
        }
        way => {
            let mut buf = buf();
            let status = match way {
                8 => unless_stopped(from.try_recv_into(&mut buf)).flatten(),
                _ => unless_stopped(from.timeout(moment(dice)).recv_into(&mut buf)),
            };
            Some(check((buf, status?)))
        }
    }
}

/// Both directions run at once. An empty message ends each.
fn storm(job: &Job, world: &Group, seed: u64) {
    let (other, count) = (1 - world.rank(), if job.is_slow() { 40 } else { 100 });
    let dice = |part: u64| Chooser::seeded(4 * seed + 2 * world.rank() as u64 + part);
    let room = job.large().max(140_000) + count;
    let sending = || {
        let dice = dice(0);
        let mut delivered = lengths(job, &dice, count);
        (0..3).for_each(|_| delivered[dice.below(count)] = ARRAY);
        delivered.retain(|&len| send(world, &dice, len));
        world.to(other).tag(FORGOTTEN).synchronous().give(pattern_buf(world, 0, room)).unwrap();
        world.to(other).send::<u8>(&[]).unwrap();
        world.to(other).tag(LEDGER).send(&delivered).unwrap();
    };
    thread::scope(|scope| {
        scope.spawn(sending);
        mem::forget(world.from(other).tag(FORGOTTEN).start_recv_into(pattern_buf(world, 1, room)));
        let dice = dice(1);
        let attempts = std::iter::repeat_with(|| receive(world, &dice, room));
        let received: Vec<_> = attempts.flatten().take_while(|&len| len > 0).collect();
        assert_eq!(received, world.from(other).tag(LEDGER).recv_vec::<usize>().unwrap().0);
    });
}

#[apply(on_every_transport!)]
fn whatever_becomes_of_requests_each_message_arrives_once_in_order_or_was_cancelled(job: Job) {
    job.with(|settings| settings.budget(64 << 20)).processes(2, |world| {
        for seed in 0..if job.is_slow() { 2 } else { 6 } {
            eprintln!("seed {seed}");
            storm(&job, &world, seed);
        }
    });
}

#[apply(on_every_transport!)]
fn a_rank_that_panics_in_mid_transfer_corrupts_nothing(job: Job) {
    for seed in 0..if job.is_slow() { 4 } else { 12 } {
        println!("seed {seed}");
        let lengths = lengths(&job, &Chooser::seeded(seed), 12);
        job.ranks(2, |world| {
            let (other, dice) = (1 - world.rank(), Chooser::seeded(seed));
            match other {
                0 => world.to(0).tag(1).send::<u8>(&[]).unwrap(),
                _ => _ = world.from(1).tag(1).probe().unwrap(),
            }
            let start = |&len: &usize| {
                let send = world.to(other).start_send(pattern_buf(&world, len, len));
                (len, send, world.from(other).start_take::<u8>())
            };
            let mut flights: Vec<_> = lengths.iter().map(start).collect();
            if other == 1 {
                dawdle(&mut flights[dice.below(lengths.len())].2, &dice);
                unwind_with((flights, world));
                // Whatever that let go of is the program's again.
                return lengths
                    .iter()
                    .for_each(|&len| drop(std::iter::repeat_n(0x55u8, len).collect::<Buf<u8>>()));
            }
            for (len, send, receive) in flights {
                let sent = send.wait().unwrap_or_else(|mut error| error.take_buffer().unwrap());
                assert_pattern(&sent, len, len);
                match receive.wait() {
                    Ok((bytes, _)) => assert_pattern(&bytes, len, len),
                    failed => drop(fails(failed, ErrorKind::PeerLost, &["rank 0"])),
                }
            }
        });
    }
}
