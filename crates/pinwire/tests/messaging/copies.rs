//! What verbs moves with no copy by the CPU.
//!
//! The CPU copies a message's bytes only into the pieces that it sends, and out of them. So the kernel's
//! count of sends bounds the copying. No other test may use the device meanwhile.

use std::fs;

use pinwire::{Buf, Frozen, Group, Sum};

use crate::costs::heap_allocated;
use crate::harness::*;

const LEN: usize = 2 << 20;
const PIECE: usize = 8 << 10;
/// Announcements, answers, credit and the meetings.
const FEW: usize = 40;

/// How many sends the device has made for both ranks.
fn sends(world: &Group, work: impl FnOnce()) -> usize {
    let before = device_counter(world, "rdma_sends");
    meet(world);
    work();
    meet(world);
    (device_counter(world, "rdma_sends") - before) as usize
}

#[track_caller]
fn assert_uncopied(world: &Group, work: impl FnOnce()) {
    let sends = sends(world, work);
    assert!(sends < FEW, "it took {sends} sends");
}

/// From rank 0 to rank 1, with blocking calls.
fn pass(world: &Group, bytes: &mut [u8]) {
    if world.rank() == 0 {
        return world.to(1).send(bytes).unwrap();
    }
    world.from(0).recv_into(bytes).unwrap();
    assert_pattern(bytes, 0, bytes.len());
}

fn pinned() -> usize {
    memory("VmPin:")
}

fn memory(kind: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(kind)).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

macro_rules! on_verbs {
    ($(fn $name:ident $arguments:tt $body:block)*) => {$(
        fn $name $arguments $body

        mod $name {
            on_transport!($name, verbs, Verbs, ignore = "needs an RDMA device");
        }
    )*};
}

#[apply(on_verbs!)]
fn a_registered_vec_is_not_copied_and_is_pinned_only_while_it_is_a_buf(job: Job) {
    job.processes(2, |world| {
        let (me, before) = (world.rank(), pinned());
        let mut vec = pattern(me, LEN);
        assert!(sends(&world, || pass(&world, &mut vec)) >= LEN / PIECE, "copies go uncounted");
        for round in 0..2 {
            let mut buf = world.register(pattern(me, LEN)).unwrap();
            assert!(pinned() >= before + LEN);
            assert_uncopied(&world, || pass(&world, &mut buf));
            assert_uncopied(&world, || match me {
                0 => buf = world.to(1).start_send(std::mem::take(&mut buf)).wait().unwrap(),
                _ => {
                    buf = world.from(0).start_recv_into(std::mem::take(&mut buf)).wait().unwrap().0
                }
            });
            let _kept = (round == 0).then(|| buf.into_vec());
            assert!(round == 1 || pinned() == before);
        }
        assert_eq!(pinned(), before);
    });
}

#[apply(on_verbs!)]
fn a_slice_of_a_buf_is_not_copied_by_blocking_calls_scopes_or_collectives(job: Job) {
    job.processes(2, |world| {
        let (me, other) = (world.rank(), 1 - world.rank());
        let [mut ours, mut theirs] = [(); 2].map(|()| world.alloc::<u8>(2 * LEN + 9).unwrap());
        let (ours, theirs) = (&mut ours[9..], &mut theirs[9..]);
        ours.copy_from_slice(&pattern(me, 2 * LEN));
        assert_uncopied(&world, || {
            world.exchange(other, other).send_recv(ours, theirs).unwrap();
            assert_pattern(theirs, other, 2 * LEN);
            pass(&world, ours);
        });
        let scoped = || {
            world.scope(|scope| {
                scope.from(other).start_recv_into(theirs);
                scope.to(other).start_send(ours);
                Ok(())
            })
        };
        assert_uncopied(&world, || { scoped }().unwrap());
        assert_uncopied(&world, || world.broadcast(1, &mut ours[..LEN]).unwrap());
        assert_uncopied(&world, || world.all_reduce(&mut ours[..LEN], Sum).unwrap());
        assert_uncopied(&world, || world.all_gather(&ours[..LEN], theirs).unwrap());
        assert_uncopied(&world, || world.all_to_all(ours, theirs).unwrap());
        let counts = [LEN, LEN - 5];
        assert_uncopied(&world, || {
            drop(world.all_to_all_varying_into(ours, &counts, theirs).unwrap())
        });
    });
}

#[apply(on_verbs!)]
fn a_value_that_holds_64_mib_is_not_copied(job: Job) {
    const BODY: usize = 64 << 20;
    job.processes(2, |world| {
        let body = (world.rank() == 0).then(|| pattern_buf(&world, 0, BODY).freeze());
        let mut arrived = None;
        let heap = heap_allocated();
        assert_uncopied(&world, || match &body {
            Some(body) => world.to(1).send_value(&("key", body)).unwrap(),
            None => arrived = Some(world.from(0).recv_value::<(String, Frozen<u8>)>().unwrap().0.1),
        });
        // A copy into the value or out of it would take as much memory again.
        assert!(memory("VmHWM:") < 2 * BODY && heap_allocated() - heap < 1 << 20);
        assert_pattern(&body.or(arrived).unwrap(), 0, BODY);
    });
}

#[apply(on_verbs!)]
fn a_registered_vec_stays_the_devices_across_a_fork(job: Job) {
    job.processes(2, |world| {
        let mut buf: Buf<u8> = world.register(pattern(9, LEN)).unwrap();
        let mut command = std::process::Command::new("cat");
        #[expect(unsafe_code)]
        // SAFETY: the closure does nothing. It makes the spawn a real fork.
        let command =
            unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, || Ok(())) };
        assert!(command.stdin(std::process::Stdio::null()).status().unwrap().success());
        buf.copy_from_slice(&pattern(world.rank(), LEN));
        assert_uncopied(&world, || pass(&world, &mut buf));
    });
}
