//! Ranks that leave, die, panic or start other programs.

mod ways;

use std::net::Ipv4Addr;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{self, AssertUnwindSafe};
use std::process::{self, Command, Stdio};
use std::sync::Barrier;

use pinwire::{Any, Buf, ErrorKind, Group};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, waitpid};

use crate::harness::*;

/// Waits for rank 1 in several ways, lets it go, and checks that each wait and each later call fails.
fn expect_departure(world: &Group, len: usize, kind: ErrorKind, cause: &str) {
    let (to, from) = (world.to(1), world.from(1).tag(1));
    let receive = from.start_recv_into(vec![3u8]);
    let send = to.synchronous().start_send(pattern_buf(world, 0, len));
    meet(world);
    let check = |result: pinwire::Result<()>| {
        let error = fails(result, kind, &["rank 0 needs rank 1", cause]);
        assert_eq!(error.rank(), Some(1));
        error
    };
    check(from.recv_into(&mut [0u8]).map(drop));
    assert_eq!(check(receive.wait().map(drop)).take_buffer(), Some(vec![3u8]));
    assert_pattern(&check(send.wait().map(drop)).take_buffer::<Buf<u8>>().unwrap(), 0, len);
    check(to.send(&[0u8]));
    check(to.try_send(&[0u8]).map(drop));
    check(to.give(pattern_buf(world, 0, 8)));
    check(from.try_recv_into(&mut [0u8]).map(drop));
    check(from.probe().map(drop));
    check(world.exchange(1, 1).send_recv(&[0u8], &mut [0]).map(drop));
}

/// Stays until the other rank has its half of the meeting, which a death could destroy.
fn meet_and_linger(world: &Group) {
    world.from(0).tag(u32::MAX).recv_into::<u8>(&mut []).unwrap();
    world.to(0).tag(u32::MAX).synchronous().send::<u8>(&[]).unwrap();
}

#[apply(on_every_transport!)]
fn waiting_for_a_rank_that_has_left_is_an_error_that_names_it(job: Job) {
    job.ranks(2, |world| match world.rank() {
        0 => {
            expect_departure(&world, job.large(), ErrorKind::PeerLeft, "which has left");
            fails(world.from(Any).probe(), ErrorKind::PeerLeft, &["all others are gone"]);
        }
        _ => meet(&world),
    });
}

#[apply(on_every_transport!)]
fn a_panic_is_a_failure_to_the_other_ranks_and_does_not_wait(job: Job) {
    job.ranks(2, |world| {
        if world.rank() == 0 {
            return expect_departure(&world, job.large(), ErrorKind::PeerLost, "panicked");
        }
        let doomed = move || {
            drop(world.to(0).tag(2).synchronous().start_send(vec![0u8]));
            meet_and_linger(&world);
            panic::resume_unwind(Box::new(()))
        };
        panic::catch_unwind(AssertUnwindSafe(doomed)).unwrap_err();
    });
}

#[apply(on_every_transport!)]
fn a_killed_rank_is_named_and_the_survivors_keep_talking(job: Job) {
    job.become_rank(|world| match world.rank() {
        0 => {
            expect_departure(&world, job.large(), ErrorKind::PeerLost, "which has died");
            world.to(2).send(&pattern(2, job.large())).unwrap();
        }
        1 => {
            meet_and_linger(&world);
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        _ => {
            let error = fails(world.from(Any).tag(1).probe(), ErrorKind::PeerLost, &[]);
            assert_eq!(error.rank(), Some(1));
            assert_pattern(&world.from(Any).recv_vec().unwrap().0, 2, job.large());
        }
    });
    let ranks = job.launch((0..3).map(|_| job.rerun(THIS_PROGRAM)));
    assert_eq!(ranks[1].status.signal(), Some(Signal::KILL.as_raw()));
    assert_eq!([succeeded(&ranks[0]), succeeded(&ranks[2])], ["", ""]);
}

#[apply(on_every_transport!)]
fn what_a_rank_sent_can_be_received_after_it_has_left(job: Job) {
    let has_left = Barrier::new(2);
    job.ranks(2, |world| {
        if world.rank() == 0 {
            for len in job.lengths() {
                drop(world.to(1).start_send(pattern(0, len)));
                drop(world.to(1).start_send(pattern_buf(&world, 1, len)));
                drop(world.to(1).start_give(pattern_buf(&world, 2, len)));
            }
            world.close().unwrap();
            has_left.wait();
        } else {
            has_left.wait();
            for len in job.lengths() {
                (0..3).for_each(|seed| expect_pattern(&world, 0, seed, len));
            }
            fails(world.from(0).probe(), ErrorKind::PeerLeft, &[]);
        }
    });
}

#[apply(on_every_transport!)]
fn a_clone_or_a_request_keeps_the_rank_in_the_job(job: Job) {
    job.ranks(2, |world| {
        if world.rank() == 0 {
            let clone = world.clone();
            world.close().unwrap();
            let receive = clone.from(1).start_recv_vec();
            meet(&clone);
            drop(clone);
            assert_pattern(&receive.wait().unwrap().0, 0, job.large());
        } else {
            meet(&world);
            fails(world.from(0).timeout(BRIEF).probe(), ErrorKind::Timeout, &[]);
            world.to(0).send(&pattern(0, job.large())).unwrap();
            fails(world.from(0).probe(), ErrorKind::PeerLeft, &[]);
        }
    });
}

#[apply(on_every_transport!)]
fn close_gives_up_on_a_send_that_nobody_takes(job: Job) {
    let has_closed = Barrier::new(2);
    job.with(|settings| settings.close_timeout(BRIEF)).ranks(2, |world| {
        if world.rank() == 0 {
            drop(world.to(1).synchronous().start_send(vec![0u8]));
            let phrases = ["rank 1 has not taken its last messages", "PINWIRE_CLOSE_TIMEOUT"];
            let result = world.close();
            has_closed.wait();
            assert_eq!(fails(result, ErrorKind::Timeout, &phrases).rank(), Some(1));
        } else {
            has_closed.wait();
        }
    });
}

#[apply(on_every_transport!)]
fn close_reports_a_dropped_send_that_was_refused(job: Job) {
    job.ranks(2, |world| {
        if world.rank() == 0 {
            drop(world.to(1).synchronous().start_send(vec![0u8]));
            fails(world.close(), ErrorKind::PeerLeft, &["rank 1, which has left"]);
        } else {
            world.from(0).probe().unwrap();
        }
    });
}

#[apply(on_every_transport!)]
fn an_exit_with_no_drop_is_a_goodbye(job: Job) {
    let errors = job.processes(2, |world| {
        if world.rank() == 0 {
            let _in_flight = world.to(1).start_send(pattern_buf(&world, 0, job.large()));
            process::exit(0);
        }
        expect_pattern(&world, 0, 0, job.large());
        fails(world.from(0).probe(), ErrorKind::PeerLeft, &[]);
    });
    assert_eq!(errors, ["", ""]);
}

#[apply(on_every_transport!)]
fn a_rank_runs_other_programs_which_inherit_nothing(job: Job) {
    let open_files = || {
        let mut command = Command::new("ls");
        // Setting a group makes this a true fork, which can detach registered pages.
        command.arg("/proc/self/fd").gid(rustix::process::getegid().as_raw());
        String::from_utf8(command.stdin(Stdio::null()).output().unwrap().stdout).unwrap()
    };
    let before = open_files();
    job.processes(2, |world| {
        let (other, len) = (1 - world.rank(), job.large());
        let mut buffers = (world.alloc::<u8>(len).unwrap(), world.alloc::<u8>(len).unwrap());
        for seed in 0..3 {
            buffers.0.copy_from_slice(&pattern(seed, len));
            let send = world.to(other).start_send(buffers.0);
            let receive = world.from(other).start_recv_into(buffers.1);
            assert_eq!(open_files(), before);
            buffers = (send.wait().unwrap(), receive.wait().unwrap().0);
            assert_pattern(&buffers.1, seed, len);
        }
    });
}

#[apply(on_every_transport!)]
fn a_forked_child_drops_what_it_inherits_and_the_rank_goes_on(job: Job) {
    let errors = job.processes(2, |world| {
        let other = 1 - world.rank();
        let window = world.window::<u64>(1).unwrap();
        let listener = world.listen((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let receive = world.from(other).tag(1).timeout(AMPLE).start_recv_vec::<u8>();
        world.to(other).send(&[7u8]).unwrap();
        let mut claim = world.from(other).claim().unwrap();
        #[expect(unsafe_code, reason = "no safe call forks")]
        // SAFETY: the child only runs destructors, which is what is being tested.
        let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
            // SAFETY: the call has no preconditions. It is the child's deadline.
            unsafe { libc::alarm(30) };
            drop((claim, receive, window, world, listener));
            process::exit(0);
        };
        let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
        world.barrier().unwrap();

        assert_eq!(claim.recv_vec::<u8>().unwrap().0, [7]);
        world.to(other).tag(1).send(&[8u8]).unwrap();
        assert_eq!(receive.wait().unwrap().0, [8]);
        assert_eq!(window.fetch_add(other, 0, 1).unwrap(), 0);
        window.close().unwrap();
        let _server = world.connect(listener.local_addr()).unwrap();
        listener.accept().unwrap();
    });
    assert_eq!(errors, ["", ""]);
}

#[apply(on_every_transport!)]
fn a_dropped_receive_of_a_lost_message_does_not_repeat_the_loss(job: Job) {
    job.ranks(3, |world| match world.rank() {
        0 => {
            let mut told = world.from(Any).tag(2).start_recv_vec::<u8>();
            world.from(1).tag(3).probe().unwrap();
            meet(&world);
            fails(world.from(1).probe(), ErrorKind::PeerLost, &[]);
            assert!(told.wait_timeout(AMPLE));
            // That one has the news of the loss, and this one the message that was lost.
            let mut unseen = world.from(Any).tag(3).start_recv_vec::<u8>();
            assert!(unseen.wait_timeout(AMPLE));
            drop(unseen);
            fails(told.wait(), ErrorKind::PeerLost, &[]);
            fails(world.from(Any).timeout(BRIEF).probe(), ErrorKind::Timeout, &[]);
            world.to(2).send(&[0u8]).unwrap();
        }
        1 => {
            let doomed = move || {
                drop(world.to(0).tag(3).synchronous().start_send(vec![0u8]));
                meet_and_linger(&world);
                panic::resume_unwind(Box::new(()))
            };
            panic::catch_unwind(AssertUnwindSafe(doomed)).unwrap_err();
        }
        _ => drop(world.from(0).recv_vec::<u8>().unwrap()),
    });
}

#[apply(on_every_transport!)]
fn a_dropped_receive_from_any_rank_does_not_swallow_a_loss(job: Job) {
    job.ranks(3, |world| match world.rank() {
        0 => {
            let mut unseen = world.from(pinwire::Any).start_probe();
            world.to(1).send(&[0u8]).unwrap();
            assert!(unseen.wait_timeout(AMPLE));
            drop(unseen);
            let error = world.from(pinwire::Any).timeout(AMPLE).probe().unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLost, Some(1)));
            world.to(2).send(&[0u8]).unwrap();
        }
        rank => {
            world.from(0).recv_vec::<u8>().unwrap();
            let end = move || {
                let _world = world;
                if rank == 1 {
                    panic::resume_unwind(Box::new(()));
                }
            };
            assert_eq!(panic::catch_unwind(AssertUnwindSafe(end)).is_err(), rank == 1);
        }
    });
}
