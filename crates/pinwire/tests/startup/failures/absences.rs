//! What `init` says while it waits for ranks that never call it.

use std::env;
use std::process::{self, Command};

use crate::harness::{Program, by_hand, report};

const PATIENT: &str = "PINWIRE_STALL_REPORT=100ms PINWIRE_STARTUP_TIMEOUT=1h";

#[test]
fn a_long_wait_in_init_reports_whom_it_lacks() {
    let program = Program::new(report);
    let coordinator = format!("@absences-{}", process::id());
    let start = |rank| program.start(&format!("{} {PATIENT}", by_hand(rank, 3, &coordinator)));
    let mut one = start(1);
    one.await_output("in pinwire::init for rank 0");
    let mut zero = start(0);
    zero.await_output("in pinwire::init for rank");
    assert!(zero.output().contains("2 of 3"), "{}", zero.output());
    for rank in [&mut start(2), &mut one, &mut zero] {
        rank.succeeds();
    }
}

#[test]
fn a_child_that_calls_init_is_told_that_its_parent_is_a_rank() {
    let program = Program::new(|| {
        let world = pinwire::init()?;
        if world.rank() == 1 {
            let mut child = Command::new(env::current_exe().unwrap());
            child.args(env::args().skip(1)).env("PINWIRE_STARTUP_TIMEOUT", "1s");
            assert!(!child.status().unwrap().success());
        }
        world.barrier()
    });
    let output = program.job(2, PATIENT).iter_mut().map(|rank| rank.succeeds()).last().unwrap();
    // Once in the report of the wait, and once in the error.
    assert_eq!(output.matches("is already a rank").count(), 2, "{output}");
}
