//! Whom `pinwire run` blames when a job of real ranks fails.

use std::process::{self, Command};
use std::time::Duration;
use std::{env, panic, thread};

use pinwire::{Any, Group};
use rustix::process::{Signal, getpid, kill_process};

use crate::harness::*;

/// Runs this test alone in each rank, by way of `wrapper`. In a rank, it runs `main` as Rust would.
fn ranks(main: fn(&str) -> pinwire::Result<()>) -> impl Fn(&str, &[&str], &str) -> Finished {
    if let Ok(case) = env::var("CASE") {
        process::exit(match panic::catch_unwind(|| main(&case)) {
            Ok(outcome) => outcome.inspect_err(|error| eprintln!("Error: {error}")).is_err().into(),
            Err(_) => 101,
        });
    }
    let name = thread::current().name().unwrap().to_owned();
    move |options, wrapper, case| {
        let mut command = pinwire(&format!("run {options} --"));
        command.args(wrapper).arg(env::current_exe().unwrap());
        command.args([&name, "--exact", "--nocapture"]).env("CASE", case);
        finish(command.env("PINWIRE_STARTUP_TIMEOUT", "20s"))
    }
}

#[track_caller]
fn assert_first_notice(job: &Finished, expected: &str) {
    let errors = job.errors();
    let first = errors.lines().find(|line| line.starts_with("pinwire: rank"));
    assert!(first.is_some_and(|line| line.contains(expected)), "no {expected:?} first:\n{errors}");
}

/// Keeps a process from ending, so that the ranks that fail because of it end before it does.
struct Slow;

impl Drop for Slow {
    fn drop(&mut self) {
        thread::sleep(Duration::from_millis(600));
    }
}

fn fail(world: Group, how: &str) -> pinwire::Result<()> {
    match how {
        "panic" => panic!("the cause"),
        "err" => world.to(9).send(&[0u8]),
        "exit" => process::exit(3),
        "operator" => world.all_reduce_with(&mut [0u8], |_, _| panic!("the cause")),
        _ => unreachable!("{:?}", kill_process(getpid(), Signal::KILL)),
    }
}

#[test]
fn the_first_cause_is_named_first_and_gives_the_status_though_it_ends_last() {
    let run = ranks(|how| {
        let mut slow = None;
        let world = pinwire::init()?;
        world.barrier()?;
        if world.rank() == 1 {
            slow.replace(Slow);
            return fail(world, how);
        }
        // Rank 2 fails because of rank 1, and rank 0 because of rank 2.
        world.from(if world.rank() == 0 { 2 } else { 1 }).probe().unwrap_err();
        process::exit(9);
    });
    // The shell reports the end of rank 1 late, even if a signal caused it.
    let late = ["sh", "-c", r#""$@"; s=$?; [ $s = 9 ] || sleep 0.3; exit $s"#, "sh"];
    for options in ["--transport shm", "--transport tcp --keep-going"] {
        for (how, status) in [("panic", 101), ("err", 1), ("exit", 3), ("signal", 137)] {
            let job = run(&format!("-n 3 {options}"), &late, how).exited(status);
            assert_first_notice(&job, &format!("rank 1 exited with status {status}"));
            job.said("rank 0 exited with status 9").said("rank 2 exited with status 9");
        }
    }
    assert_first_notice(&run("-n 3", &[], "signal").exited(137), "rank 1 was killed by SIGKILL");
}

#[test]
fn a_rank_whose_operator_panics_is_the_first_cause() {
    let run = ranks(|how| {
        let world = pinwire::init()?;
        if world.rank() == 1 {
            let _slow = Slow;
            return fail(world.clone(), how);
        }
        world.all_reduce_with(&mut [0u8], |a, _| a)?;
        world.barrier()
    });
    assert_first_notice(&run("-n 2", &[], "operator").exited(101), "rank 1 exited");
}

#[test]
fn a_rank_whose_close_fails_for_a_loss_is_not_the_cause() {
    let run = ranks(|how| {
        let world = pinwire::init()?;
        if world.rank() == 0 {
            drop(world.to(1).synchronous().start_send(vec![0u8]));
            return world.close();
        }
        world.from(0).tag(1).probe().unwrap_err();
        let _slow = Slow;
        fail(world, how)
    });
    assert_first_notice(&run("-n 2", &[], "exit").exited(3), "rank 1 exited");
}

#[test]
fn an_error_is_printed_at_once_whatever_is_outstanding() {
    let run = ranks(|outstanding| {
        let world = pinwire::init()?;
        world.barrier()?;
        if world.rank() != 1 {
            return world.from(1).tag(1).probe().map(drop);
        }
        match outstanding {
            "send" => drop(world.to(0).synchronous().start_send(vec![0u8])),
            _ => drop(world.start_barrier()),
        }
        fail(world, "err")
    });
    for outstanding in ["send", "collective"] {
        let job = run("-n 3", &[], outstanding).exited(1).said("Error: rank 1 names rank 9");
        assert_first_notice(&job.said("which has died"), "rank 1 exited with status 1");
    }
}

#[test]
fn a_failure_is_not_put_down_to_a_rank_that_left_and_goes_on() {
    let run = ranks(|_| {
        let world = pinwire::init()?;
        if world.rank() == 0 {
            world.close()?;
            thread::sleep(Duration::from_secs(200));
            return Ok(());
        }
        world.from(Any).probe().unwrap_err();
        fail(world, "exit")
    });
    let job = run("-n 2", &[], "").exited(3).said("stopping the remaining ranks");
    assert_first_notice(&job, "rank 1 exited with status 3");
}

#[test]
fn a_rank_that_exits_before_init_ends_the_job_at_once() {
    let run = ranks(|_| pinwire::init()?.barrier());
    for (options, absent, status, expected) in
        [("", 0, 0, 1), ("", 2, 0, 1), ("--keep-going", 1, 0, 1), ("--keep-going", 1, 4, 4)]
    {
        let script = format!(r#"[ $PINWIRE_RANK != {absent} ] || exit {status}; "$@""#);
        let job = run(&format!("-n 3 {options}"), &["sh", "-c", &script, "sh"], "");
        let job = job.exited(expected).said("without joining the job");
        assert_first_notice(&job, &format!("rank {absent} exited"));
        assert!(!job.errors().contains("PINWIRE_STARTUP_TIMEOUT"), "{}", job.errors());
    }
}

#[test]
fn a_wrapper_may_run_one_job_after_another() {
    let run = ranks(|_| pinwire::init()?.barrier());
    assert_eq!(run("-n 3", &["sh", "-c", r#""$@" && "$@""#, "sh"], "").exited(0).errors(), "");
}

#[test]
fn a_child_of_one_rank_that_calls_init_is_told_that_its_parent_is_a_rank() {
    let run = ranks(|parent| {
        let world = pinwire::init()?;
        if parent == world.rank().to_string() {
            let mut child = Command::new(env::current_exe().unwrap());
            assert!(child.args(env::args().skip(1)).env("CASE", "").status().unwrap().success());
        }
        world.barrier()
    });
    for parent in ["0", "1"] {
        let job = run("-n 2", &[], parent).exited(101);
        let job = job.said("is already a rank");
        assert!(!job.errors().contains("PINWIRE_STARTUP_TIMEOUT"), "{}", job.errors());
    }
}
