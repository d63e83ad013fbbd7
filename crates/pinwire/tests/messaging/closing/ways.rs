//! Every way for a rank to end, with everything that it may hold at the time.

use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};
use std::{env, mem, process, thread};

use pinwire::{ErrorKind, Group};
use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::harness::*;

/// Far longer than news of an end takes, and far shorter than the harness's close timeout.
const PROMPT: Duration = Duration::from_secs(20);
/// Sent just before the end. Together they fill a socket, and fit the credit.
const LAST_MESSAGES: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Returns,
    ReturnsErr,
    Exits(i32),
    Panics,
    /// The panic takes the rank's handle with it, but the process goes on and succeeds.
    LosesItsHandle,
    /// A side thread panics, and so does a call that is caught. Then it returns.
    SurvivesPanics,
    IsKilled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Held {
    Nothing,
    /// By another thread, for ever.
    Clone,
    SynchronousSend,
    Collective,
}

const HELD: [Held; 4] = [Held::Nothing, Held::Clone, Held::SynchronousSend, Held::Collective];

fn catch(body: impl FnOnce()) -> bool {
    panic::catch_unwind(AssertUnwindSafe(body)).is_err()
}

fn panic_holding<T>(_held: T) {
    panic::resume_unwind(Box::new(()));
}

impl Way {
    fn is_orderly(self) -> bool {
        matches!(self, Self::Returns | Self::Exits(0) | Self::SurvivesPanics)
    }

    /// What Rust's runtime exits with after such a `main`.
    fn status(self) -> Option<i32> {
        match self {
            Self::Returns | Self::LosesItsHandle | Self::SurvivesPanics => Some(0),
            Self::ReturnsErr => Some(1),
            Self::Exits(status) => Some(status),
            Self::Panics => Some(101),
            Self::IsKilled => None,
        }
    }

    /// The `main` of the rank that ends, which is rank 1.
    fn end(self, job: &Job, world: Group, held: Held) {
        meet(&world);
        let _request = match held {
            Held::Nothing => None,
            Held::Clone => {
                let clone = world.clone();
                thread::spawn(move || (thread::sleep(AMPLE), drop(clone)));
                None
            }
            Held::SynchronousSend => {
                let send = world.to(0).tag(1).synchronous().start_send(vec![1u8]);
                Some(Box::new(send) as Box<dyn Send>)
            }
            Held::Collective => Some(Box::new(world.start_barrier()) as _),
        };
        for seed in 0..self.last_messages(job) {
            world.to(0).send(&pattern(seed, job.lengths()[1])).unwrap();
        }
        match self {
            Self::Returns | Self::ReturnsErr => {}
            Self::Exits(status) => process::exit(status),
            Self::Panics | Self::LosesItsHandle => panic_holding(()),
            Self::SurvivesPanics => {
                let clone = world.clone();
                thread::spawn(|| panic_holding(clone)).join().unwrap_err();
                assert!(catch(|| panic_holding(world.clone())));
            }
            Self::IsKilled => kill_process(getpid(), Signal::KILL).unwrap(),
        }
    }

    /// A killed rank runs no code, so it cannot see its last messages out.
    fn last_messages(self, job: &Job) -> usize {
        match self {
            Self::IsKilled => 0,
            _ if job.is_slow() => 3,
            _ => LAST_MESSAGES,
        }
    }

    /// Rank 0, which takes what is outstanding only from a rank that ends in good order.
    fn watch(self, job: &Job, world: &Group, held: Held) {
        // A killed rank must not take its half of the meeting with it.
        world.from(1).tag(u32::MAX).probe().unwrap();
        meet(world);
        // Not reading lets the last messages pile up at their sender.
        thread::sleep(BRIEF);
        for seed in 0..self.last_messages(job) {
            expect_pattern(world, 1, seed, job.lengths()[1]);
        }
        match held {
            Held::SynchronousSend if self.is_orderly() => {
                assert_eq!(world.from(1).tag(1).recv_vec::<u8>().unwrap().0, [1]);
            }
            Held::Collective if self.is_orderly() => world.start_barrier().wait().unwrap(),
            _ => {}
        }
        let kind = if self.is_orderly() { ErrorKind::PeerLeft } else { ErrorKind::PeerLost };
        fails(world.from(1).tag(2).timeout(PROMPT).probe(), kind, &[]);
        // The first may match the one that was outstanding.
        fails(world.barrier().and_then(|()| world.barrier()), kind, &[]);
    }

    fn test_on_processes(self, job: &Job, all_held: &[Held]) {
        job.become_rank(|world| {
            let held = HELD[env::var("HELD").unwrap().parse::<usize>().unwrap()];
            if world.rank() == 0 {
                return self.watch(job, &world, held);
            }
            catch(|| self.end(job, world, held));
            process::exit(self.status().unwrap());
        });
        for held in all_held {
            eprintln!("holding {held:?}");
            let index = HELD.iter().position(|one| one == held).unwrap().to_string();
            let ranks = job.launch((0..2).map(|_| {
                let mut command = job.rerun(THIS_PROGRAM);
                command.env("HELD", &index);
                command
            }));
            assert_eq!(succeeded(&ranks[0]), "");
            assert_eq!(ranks[1].status.code(), self.status());
            assert_eq!(ranks[1].status.signal().is_some(), self == Self::IsKilled);
            assert_eq!(String::from_utf8_lossy(&ranks[1].stderr), "");
        }
    }

    fn test_on_threads(self, job: &Job, all_held: &[Held]) {
        for &held in all_held {
            eprintln!("holding {held:?}");
            let body = |world: Group| match world.rank() {
                0 => self.watch(job, &world, held),
                _ if self == Self::LosesItsHandle => assert!(catch(|| self.end(job, world, held))),
                // This is how a body unwraps an `Err`, when its handles have gone.
                _ if self == Self::ReturnsErr => (self.end(job, world, held), panic_holding(())).1,
                _ => self.end(job, world, held),
            };
            let has_watched = AtomicBool::new(false);
            let has_panicked = catch(|| {
                job.ranks(2, |world| {
                    let is_watcher = world.rank() == 0;
                    body(world);
                    has_watched.fetch_or(is_watcher, Ordering::Relaxed);
                });
            });
            assert!(has_watched.into_inner());
            assert_eq!(has_panicked, self.status() != Some(0));
        }
    }
}

/// With a clone elsewhere the rank would go on.
const NO_CLONE: [Held; 3] = [Held::Nothing, Held::SynchronousSend, Held::Collective];

#[apply(on_every_transport!)]
fn a_main_that_returns_ok_finishes_its_work_and_leaves(job: Job) {
    Way::Returns.test_on_processes(&job, &HELD);
}

#[apply(on_every_transport!)]
fn an_exit_with_zero_finishes_its_work_and_leaves(job: Job) {
    Way::Exits(0).test_on_processes(&job, &HELD);
}

#[apply(on_every_transport!)]
fn a_panic_that_spares_a_handle_is_no_failure(job: Job) {
    Way::SurvivesPanics.test_on_processes(&job, &HELD);
}

#[apply(on_every_transport!)]
fn a_main_that_returns_err_is_lost_at_once_after_what_it_sent(job: Job) {
    Way::ReturnsErr.test_on_processes(&job, &HELD);
}

#[apply(on_every_transport!)]
fn an_exit_with_a_failure_is_lost_at_once_after_what_it_sent(job: Job) {
    Way::Exits(3).test_on_processes(&job, &HELD);
}

#[apply(on_every_transport!)]
fn a_main_that_panics_is_lost_at_once_after_what_it_sent(job: Job) {
    Way::Panics.test_on_processes(&job, &HELD);
}

#[apply(on_every_transport!)]
fn a_panic_that_takes_the_last_handle_is_a_loss_even_if_caught(job: Job) {
    Way::LosesItsHandle.test_on_processes(&job, &NO_CLONE);
}

#[apply(on_every_transport!)]
fn a_killed_rank_is_lost_whatever_it_holds(job: Job) {
    Way::IsKilled.test_on_processes(&job, &HELD);
}

#[apply(on_every_transport!)]
fn a_thread_rank_ends_as_a_process_does(job: Job) {
    for way in [Way::Returns, Way::SurvivesPanics, Way::LosesItsHandle] {
        way.test_on_threads(&job, &NO_CLONE);
    }
    Way::Panics.test_on_threads(&job, &HELD);
    Way::ReturnsErr.test_on_threads(&job, &NO_CLONE);
}

#[apply(on_every_transport!)]
fn a_rank_that_drops_its_group_and_goes_on_is_seen_to_leave(job: Job) {
    let has_seen = Barrier::new(2);
    job.ranks(2, |world| {
        match world.rank() {
            0 => drop(fails(world.from(1).timeout(PROMPT).probe(), ErrorKind::PeerLeft, &[])),
            _ => drop(world),
        }
        has_seen.wait();
    });
}

#[apply(on_every_transport!)]
fn an_exit_waits_for_the_last_drop_of_another_thread(job: Job) {
    let errors = job.processes(2, |world| {
        if world.rank() == 1 {
            drop(world.to(0).synchronous().start_send(pattern(0, job.large())));
            thread::spawn(|| drop(world));
            return thread::sleep(BRIEF);
        }
        // The goodbye comes while the send still waits for this rank.
        fails(world.from(1).tag(1).probe(), ErrorKind::PeerLeft, &[]);
        thread::sleep(10 * BRIEF);
        expect_pattern(&world, 1, 0, job.large());
    });
    assert_eq!(errors, ["", ""]);
}

#[apply(on_every_transport!)]
fn a_failure_cuts_short_a_closing_that_has_begun(job: Job) {
    job.become_rank(|world| {
        if world.rank() == 1 {
            drop((world.start_barrier(), world));
            thread::sleep(Duration::from_secs(1));
            process::exit(1);
        }
        fails(world.from(1).timeout(PROMPT).probe(), ErrorKind::PeerLost, &[]);
    });
    let ranks = job.launch((0..2).map(|_| job.rerun(THIS_PROGRAM)));
    succeeded(&ranks[0]);
    assert_eq!(ranks[1].status.code(), Some(1));
}

/// Rank 1 stops rank 0, sends until the link is full, and panics. The shell command `wait` then says
/// when rank 0 goes on. Returns how many messages were sent and how many arrived.
fn fail_towards_a_stopped_rank(job: &Job, wait: &str) -> [usize; 2] {
    job.become_rank(|world| {
        let pids = world.all_gather_value(&process::id().cast_signed()).unwrap();
        let (message, mut count) = (pattern(0, 4000), 0);
        if world.rank() == 0 {
            world.to(1).send(&[0u8]).unwrap();
            let end = loop {
                match world.from(1).recv_vec::<u8>() {
                    Ok((bytes, _)) => count += usize::from(bytes == message),
                    end => break end,
                }
            };
            fails(end, ErrorKind::PeerLost, &[]);
            return eprint!("{count}");
        }
        world.from(0).recv_vec::<u8>().unwrap();
        kill_process(Pid::from_raw(pids[0]).unwrap(), Signal::STOP).unwrap();
        while world.to(0).try_send(&message).unwrap() {
            count += 1;
        }
        eprintln!("{count}");
        let script = format!("{wait}; kill -CONT {}", pids[0]);
        mem::forget(Command::new("sh").args(["-c", &script]).stdin(Stdio::piped()).spawn());
        catch(|| panic_holding(world));
    });
    let ranks = job.launch((0..2).map(|_| job.rerun(THIS_PROGRAM)));
    [1, 0].map(|rank| succeeded(&ranks[rank]).lines().next().unwrap().parse().unwrap())
}

#[apply(on_every_transport!)]
fn a_panic_loses_no_send_that_had_succeeded(job: Job) {
    let [sent, received] = fail_towards_a_stopped_rank(&job, "sleep 2");
    assert!(sent > 0 && received == sent, "{received} of {sent} arrived");
}

#[apply(on_every_transport!)]
fn a_stopped_receiver_holds_a_rank_that_fails_only_for_the_close_timeout(job: Job) {
    let job = job.with(|settings| settings.close_timeout(BRIEF));
    let started = Instant::now();
    // Its input ends when the rank has exited.
    fail_towards_a_stopped_rank(&job, "cat");
    assert!(started.elapsed() < AMPLE / 2);
}

#[apply(on_every_transport!)]
fn a_forked_child_does_not_hide_the_death_of_its_rank(job: Job) {
    job.become_rank(|world| {
        if world.rank() == 0 {
            let (child, _) = world.from(1).recv_vec::<i32>().unwrap();
            let outcome = world.from(1).timeout(PROMPT).probe();
            kill_process(Pid::from_raw(child[0]).unwrap(), Signal::KILL).unwrap();
            return drop(fails(outcome, ErrorKind::PeerLost, &[]));
        }
        #[expect(unsafe_code, reason = "no safe call forks")]
        // SAFETY: the child only sleeps and exits, which are allowed after a fork.
        let child = unsafe {
            match libc::fork() {
                0 => libc::_exit(libc::sleep(AMPLE.as_secs() as u32).cast_signed()),
                child => child,
            }
        };
        world.to(0).synchronous().send(&[child]).unwrap();
        kill_process(getpid(), Signal::KILL).unwrap();
    });
    succeeded(&job.launch((0..2).map(|_| job.rerun(THIS_PROGRAM)))[0]);
}

#[apply(on_every_transport!)]
fn a_newcomer_that_fails_is_lost_and_one_that_returns_has_left(job: Job) {
    let job = job.with(|settings| settings.secret("sesame"));
    for way in [Way::Returns, Way::Panics, Way::ReturnsErr] {
        let (address, fate) = (OnceLock::new(), OnceLock::new());
        let has_panicked = catch(|| {
            job.ranks(2, |world| {
                if world.rank() == 0 {
                    let listener = world.listen("127.0.0.1:0").unwrap();
                    address.set(listener.local_addr()).unwrap();
                    let client = listener.accept().unwrap();
                    expect_pattern(&client, 1, 0, 8);
                    return fate.set(client.from(1).probe().unwrap_err().kind()).unwrap();
                }
                let server = world.connect(address.wait()).unwrap();
                server.to(0).send(&pattern(0, 8)).unwrap();
                match way {
                    Way::Panics => panic_holding(server),
                    Way::ReturnsErr => (drop(server), panic_holding(())).1,
                    _ => {}
                }
            });
        });
        assert_eq!(has_panicked, !way.is_orderly());
        let expected = if way.is_orderly() { ErrorKind::PeerLeft } else { ErrorKind::PeerLost };
        assert_eq!(fate.get(), Some(&expected), "{way:?}");
    }
}
