//! Peers in other processes, which can be stopped and killed.

use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{self, Command, Stdio};
use std::{env, fs, thread};

use pinwire_engine::transport::{Bulk, Frames, PeerId, StreamId};
use pinwire_memory::Pool;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};

use crate::rank::{DEADLINE, HEADER, PEER, Rank, filled, links, pattern, sockets};

const IS_CHILD: &str = "SHM_TEST_CHILD";
const READY: &str = "the child is ready";

/// This test again, in a process of its own.
struct Child(process::Child);

impl Child {
    /// Runs `script` in the child, which then idles until it is killed. The parent gets a rank that
    /// is linked to it, and `script` starts at once.
    fn start<Kept>(script: impl FnOnce(&mut Rank) -> Kept) -> (Self, Rank) {
        let mut rank = Rank::new();
        if env::var_os(IS_CHILD).is_some() {
            let socket = io::stdin().as_fd().try_clone_to_owned().unwrap();
            rank.shm.attach(PEER, rank.shm.handshaker().handshake(socket.into(), false).unwrap());
            let _kept = script(&mut rank);
            println!("{READY}");
            thread::sleep(DEADLINE);
            process::exit(1);
        }
        let (near, far) = sockets();
        let child = Command::new(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env(IS_CHILD, "1")
            .stdin(OwnedFd::from(far))
            .stdout(Stdio::piped())
            .spawn();
        let child = Self(child.unwrap());
        rank.shm.attach(PEER, rank.shm.handshaker().handshake(near, true).unwrap());
        (child, rank)
    }

    fn await_script(&mut self) {
        let mut lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with(READY)), "the child's script failed");
    }

    fn stop(&self) {
        let pid = Pid::from_child(&self.0);
        rustix::process::kill_process(pid, Signal::STOP).unwrap();
        rustix::process::waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Either fails only if the child has gone already.
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn what_a_killed_peer_wrote_arrives_before_its_end_and_stays_valid() {
    let (mut child, mut rank) = Child::start(|rank| {
        assert!(rank.send(PEER, b"last words"));
        assert_eq!(rank.shm.stream(PEER, StreamId(1), &pattern(100_000)), 100_000);
        rank.shm.give(PEER, &HEADER, filled(Pool::global(), 5000)).unwrap();
    });
    child.await_script();
    // A peer that dies with messages unread resets its socket instead of ending it.
    rank.shm.give(PEER, &HEADER, filled(&Pool::default(), 8)).unwrap();
    drop(child);
    rank.shm.check(&mut rank.log);
    rank.await_close();
    let Rank { shm, log } = rank;
    drop(shm);
    assert!(matches!(log.closed[..], [(PEER, None)]));
    assert_eq!(log.frames[0].2, b"last words");
    assert!(log.streamed[&PEER] == pattern(100_000) && log.gifts[0][..] == pattern(5000));
}

#[test]
fn a_killed_peer_wakes_a_sleeper_and_its_loans_come_back() {
    let (mut child, mut rank) = Child::start(Rank::take);
    let pool = Pool::default();
    rank.shm.give(PEER, &HEADER, filled(&pool, 5000)).unwrap();
    child.await_script();
    rank.settle();
    assert!(rank.shm.arm());
    assert_eq!(pool.blocks_out(), 1);
    drop(child);
    assert!(rank.is_woken_within(DEADLINE));
    rank.await_close();
    assert_eq!(pool.blocks_out(), 0);
}

#[test]
fn a_stopped_peer_is_not_dead_and_keeps_its_loans_even_after_an_abort() {
    let (mut child, mut rank) = Child::start(Rank::take);
    let pool = Pool::default();
    rank.shm.give(PEER, &HEADER, filled(&pool, 5000)).unwrap();
    child.await_script();
    child.stop();
    while rank.send(PEER, &[]) {}
    rank.settle();
    assert!(rank.log.closed.is_empty());

    rank.shm.abort(PEER);
    rank.await_close();
    rank.settle();
    assert_eq!(pool.blocks_out(), 1);
    drop(child);
    rank.wait(|_| pool.blocks_out() == 0);
}

#[test]
fn a_link_costs_each_end_one_descriptor() {
    let (mut child, _rank) = Child::start(|rank| {
        let open = || fs::read_dir("/proc/self/fd").unwrap().count();
        let (mut other, gift) = (Rank::new(), filled(Pool::global(), 8));
        let before = open();
        let (near, far) = links(&rank.shm.handshaker(), &other.shm.handshaker());
        rank.shm.attach(PeerId(1), near);
        other.shm.attach(PEER, far);
        rank.shm.give(PeerId(1), &HEADER, gift).unwrap();
        let _taken = other.take();
        assert_eq!(open(), before + 2);
    });
    child.await_script();
}

#[test]
fn a_gift_to_a_rank_with_no_descriptor_to_spare_names_the_remedy() {
    let (mut child, mut rank) = Child::start(|rank| {
        let limit = Rlimit { current: Some(1), ..rustix::process::getrlimit(Resource::Nofile) };
        rustix::process::setrlimit(Resource::Nofile, limit).unwrap();
        assert!(rank.send(PEER, &[]));
        rank.await_close();
        assert!(rank.log.closed[0].1.as_ref().unwrap().to_string().contains("ulimit -n"));
    });
    rank.wait(|rank| !rank.log.frames.is_empty());
    rank.shm.give(PEER, &HEADER, filled(&Pool::default(), 8)).unwrap();
    child.await_script();
}
