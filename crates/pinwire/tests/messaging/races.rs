//! Cancellations and timeouts that cross a match. Stopping the receiver's process fixes the order.

use std::fs;
use std::time::Instant;

use pinwire::{ErrorKind, Group, Transport, wait_all};
use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::futures::block_on;
use crate::harness::*;

/// Rank 1, which goes on when this is dropped.
struct Stopped(Pid);

impl Stopped {
    fn new(world: &Group) -> Self {
        let id = world.from(1).recv_vec::<i32>().unwrap().0[0];
        let stopped = Self(Pid::from_raw(id).unwrap());
        kill_process(stopped.0, Signal::STOP).unwrap();
        let runs = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| !stat.contains(") T "))
        };
        let threads = || fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten();
        until(|| (!threads().any(runs)).then_some(()));
        stopped
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        _ = kill_process(self.0, Signal::CONT);
    }
}

fn ask_to_be_stopped(world: &Group) {
    world.to(0).send(&[getpid().as_raw_nonzero().get()]).unwrap();
}

#[apply(on_every_transport!)]
fn a_receive_whose_message_is_withdrawn_waits_again_in_its_place(job: Job) {
    job.processes(2, |world| {
        if world.rank() == 1 {
            let receives = [0, 1, 0].map(|tag| world.from(0).tag(tag).start_recv_vec::<u8>());
            ask_to_be_stopped(&world);
            let received = wait_all(receives).unwrap().map(|(bytes, _)| bytes);
            return assert_eq!(received, [[2], [1], [3]]);
        }
        let (_stopped, to) = (Stopped::new(&world), world.to(1));
        let mut withdrawn = to.start_send(pattern(0, job.large()));
        to.tag(1).send(&[1u8]).unwrap();
        assert!(withdrawn.cancel());
        to.send(&[2u8]).unwrap();
        to.send(&[3u8]).unwrap();
    });
}

#[apply(on_every_transport!)]
fn it_fails_instead_if_a_later_receive_has_overtaken_it(job: Job) {
    job.processes(2, |world| {
        if world.rank() == 1 {
            let [first, later @ ..] = [(); 4].map(|()| world.from(0).start_recv_vec::<u8>());
            ask_to_be_stopped(&world);
            fails(first.wait(), ErrorKind::Cancelled, &["rank 0, which cancelled"]);
            return assert_eq!(wait_all(later).unwrap().map(|(bytes, _)| bytes), [[1], [2], [3]]);
        }
        let (_stopped, to) = (Stopped::new(&world), world.to(1));
        let mut withdrawn = to.start_send(pattern(0, job.large()));
        to.send(&[1u8]).unwrap();
        assert!(withdrawn.cancel());
        to.send(&[2u8]).unwrap();
        to.send(&[3u8]).unwrap();
    });
}

#[apply(on_every_transport!)]
fn a_blocking_send_that_has_begun_to_leave_succeeds_when_its_time_is_up(job: Job) {
    let len = job.lengths()[1];
    job.processes(2, |world| {
        if world.rank() == 1 {
            ask_to_be_stopped(&world);
            let sent = world.from(0).tag(1).recv_vec::<usize>().unwrap().0[0];
            (0..sent).for_each(|seed| expect_pattern(&world, 0, seed, len));
            assert_eq!(world.from(0).try_probe().unwrap(), None);
            return meet(&world);
        }
        let stopped = Stopped::new(&world);
        let (mut sent, mut late) = (0, 0);
        let refusal = loop {
            let (mut bytes, start) = (pattern(sent, len), Instant::now());
            let result = world.to(1).timeout(BRIEF).send(&bytes);
            if result.is_err() {
                break result;
            }
            std::hint::black_box(&mut bytes).fill(0);
            (sent, late) = (sent + 1, late + usize::from(start.elapsed() >= BRIEF));
        };
        fails(refusal, ErrorKind::Timeout, &[]);
        // Other links may hold as much as the sender has credit for, and so never fill.
        assert!(late > 0 || job.transport != Transport::Shm, "no send outlasted its timeout");
        drop(stopped);
        world.to(1).tag(1).send(&[sent]).unwrap();
        meet(&world);
    });
}

#[apply(on_every_transport!)]
fn a_receive_whose_bytes_stop_coming_times_out_and_leaves_the_message(job: Job) {
    let len = if job.is_slow() { 1 << 20 } else { 64 << 20 };
    job.processes(2, |world| {
        if world.rank() == 1 {
            let send = world.to(0).tag(1).start_send(pattern(0, len));
            ask_to_be_stopped(&world);
            return drop(send.wait().unwrap());
        }
        let (stopped, from) = (Stopped::new(&world), world.from(1).tag(1));
        let mut bytes = vec![0u8; len];
        fails(from.timeout(BRIEF).recv_into(&mut bytes), ErrorKind::Timeout, &["from rank 1"]);
        fails(from.timeout(BRIEF).recv_vec::<u8>(), ErrorKind::Timeout, &[]);
        let late = block_on(from.timeout(BRIEF).start_recv_into(bytes));
        let mut bytes: Vec<u8> = fails(late, ErrorKind::Timeout, &[]).take_buffer().unwrap();
        drop(stopped);
        from.recv_into(&mut bytes).unwrap();
        assert_pattern(&bytes, 0, len);
    });
}
