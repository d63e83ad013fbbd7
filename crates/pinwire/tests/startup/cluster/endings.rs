//! What each launcher makes of a rank's end.

use std::ffi::CStr;
use std::os::unix::process::CommandExt;
use std::time::Duration;
use std::{env, fs, mem, process, thread};

use pinwire::{Error, ErrorKind, Sum};
use rustix::process::{Signal, getpid, kill_process};

use super::launchers::start_slurm;
use super::sandboxed;
use crate::harness::{Program, fate_of, report};

const MPIRUN: &str = "TMPDIR=/run mpirun.openmpi --allow-run-as-root --oversubscribe";
const FAILURES: [&str; 4] = ["panic", "err", "exit", "signal"];
const SUCCESSES: [&str; 4] = ["return", "exit0", "close_and_exec", "failing_child"];

/// Rank 1 ends as `END` says, and the others do as `OTHERS` says.
fn rank() -> Result<(), Error> {
    let mut world = pinwire::init()?;
    let end = env::var("END").unwrap();
    if world.rank() != 1 {
        world.to(1).send(&[0u8])?;
        let kind =
            if FAILURES.contains(&&*end) { ErrorKind::PeerLost } else { ErrorKind::PeerLeft };
        match &*env::var("OTHERS").unwrap() {
            "compute" => thread::sleep(Duration::from_secs(3600)),
            _ => assert_eq!(fate_of(&world, 1), kind),
        }
        // Neither may revoke the group before the other has seen rank 1 go.
        let other = 2 - world.rank();
        world.exchange(other, other).send_recv::<u8>(&[], &mut []).ok();
        world = world.shrink()?;
        println!("{} went on", world.all_reduce_one(1, Sum)?);
        return Ok(());
    }
    [0, 2].into_iter().try_for_each(|rank| world.from(rank).recv_vec::<u8>().map(drop))?;
    match &*end {
        "panic" => {
            fork(|| thread::sleep(Duration::from_secs(3600)));
            panic!("the cause")
        }
        "err" => world.to(9).send(&[0u8])?,
        "exit" => process::exit(3),
        "signal" => kill_process(getpid(), Signal::KILL).unwrap(),
        "exit0" => process::exit(0),
        "close_and_exec" => {
            world.close()?;
            panic!("{}", process::Command::new("true").exec());
        }
        "failing_child" => {
            fork(|| ());
            rustix::process::wait(rustix::process::WaitOptions::empty()).unwrap();
        }
        _ => {}
    }
    Ok(())
}

/// The child lets go of the launcher's pipes, runs `body`, and exits with a failure.
fn fork(body: fn()) {
    #[expect(unsafe_code, reason = "no safe call forks")]
    // SAFETY: the child takes no lock that another thread may have held, and uses neither stream.
    if unsafe { libc::fork() == 0 && libc::close(1) + libc::close(2) == 0 } {
        body();
        process::exit(1);
    }
}

fn assert_a_failure_ends_the_job(program: &Program, launcher: &str) {
    for (end, words) in FAILURES.into_iter().zip(["the cause", "names rank 9", "", ""]) {
        let mut job = program.start(&format!("END={end} OTHERS=compute {launcher} -n 3"));
        let status = job.status();
        assert!(!status.success() && job.output().contains(words), "{end}: {}", job.output());
    }
}

fn assert_the_others_go_on(program: &Program, launcher: &str, ends: &[&str]) {
    for end in ends {
        let mut job = program.start(&format!("END={end} OTHERS=shrink {launcher}"));
        let has_succeeded = job.status().success();
        assert!(has_succeeded || FAILURES.contains(end), "{end}: {}", job.output());
        assert_eq!(job.output().matches("2 went on").count(), 2, "{end}: {}", job.output());
    }
}

#[test]
#[ignore = "needs MPICH and namespaces"]
fn mpich_ends_a_job_when_a_rank_fails_and_only_then() {
    let program = Program::new(rank);
    sandboxed(|| {
        assert_the_others_go_on(&program, "mpiexec.mpich -n 3", &SUCCESSES);
        assert_a_failure_ends_the_job(&program, "mpiexec.mpich");
        fs::write("/run/deaf", r#"trap '' USR1; exec "$@""#).unwrap();
        let lenient = "mpiexec.mpich -disable-auto-cleanup -n 3 sh /run/deaf";
        assert_the_others_go_on(&program, lenient, &["err", "exit"]);
    });
}

#[test]
#[ignore = "needs Open MPI and namespaces"]
fn open_mpi_ends_a_job_when_a_rank_fails_and_only_then() {
    let program = Program::new(rank);
    sandboxed(|| {
        assert_the_others_go_on(&program, &format!("{MPIRUN} -n 3"), &SUCCESSES);
        assert_a_failure_ends_the_job(&program, MPIRUN);
    });
}

#[test]
#[ignore = "needs MPICH and namespaces"]
fn a_program_that_also_uses_mpich_finalizes_it_after_closing() {
    let program = Program::new(|| {
        #[expect(unsafe_code, reason = "MPI is a C library")]
        // SAFETY: both functions are MPI's. `MPI_Init` takes two null pointers, and
        // `MPI_Finalize` ignores them.
        let call = |name: &CStr| unsafe {
            let library =
                libc::dlopen(c"libmpich.so.12".as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
            let function: Option<extern "C" fn(usize, usize) -> i32> =
                mem::transmute(libc::dlsym(library, name.as_ptr()));
            assert_eq!(function.expect("MPICH's library")(0, 0), 0);
        };
        call(c"MPI_Init");
        let world = pinwire::init()?;
        println!("{} ranks", world.all_reduce_one(1, Sum)?);
        world.close()?;
        call(c"MPI_Finalize");
        Ok(())
    });
    sandboxed(|| {
        let output = program.start("mpiexec.mpich -n 2").succeeds();
        assert_eq!(output.matches("2 ranks").count(), 2, "{output}");
    });
}

#[test]
#[ignore = "needs MPICH, Open MPI and namespaces"]
fn a_long_wait_in_init_is_reported_under_an_mpi_launcher() {
    let program = Program::new(report);
    sandboxed(|| {
        let script = r#"[ "${PMIX_RANK:-$PMI_RANK}" = 1 ] && exec sleep 999; exec "$@""#;
        fs::write("/run/absent", script).unwrap();
        for (launcher, lacked) in
            [("mpiexec.mpich", "does not say which"), (MPIRUN, "being rank 1")]
        {
            let settings = "PINWIRE_STALL_REPORT=1s PINWIRE_STARTUP_TIMEOUT=1h";
            let mut job = program.start(&format!("{settings} {launcher} -n 2 sh /run/absent"));
            job.await_output("in pinwire::init for other ranks");
            job.await_output(lacked);
        }
    });
}

#[test]
#[ignore = "needs Slurm, namespaces and root"]
fn srun_ends_a_job_when_a_rank_fails_only_if_asked_to() {
    let program = Program::new(rank);
    sandboxed(|| {
        let _daemons = start_slurm();
        for mode in ["none", "pmi2", "pmix"] {
            let srun = format!("SLURM_CONF=/run/slurm.conf srun --mpi={mode} --kill-on-bad-exit");
            assert_the_others_go_on(&program, &format!("{srun}=1 -n 3"), &SUCCESSES);
            assert_the_others_go_on(&program, &format!("{srun}=0 -n 3"), &FAILURES[1..]);
            assert_a_failure_ends_the_job(&program, &format!("{srun}=1"));
        }
    });
}

#[test]
#[ignore = "needs MPICH and namespaces"]
fn a_child_that_calls_init_under_mpich_is_told_that_its_parent_is_a_rank() {
    let program = Program::new(|| {
        let world = pinwire::init()?;
        if world.rank() == 1 {
            let mut child = process::Command::new(env::current_exe().unwrap());
            assert!(!child.args(env::args().skip(1)).status().unwrap().success());
        }
        world.barrier()
    });
    sandboxed(|| {
        let output = program.start("mpiexec.mpich -n 2").succeeds();
        assert!(output.contains("is already a rank"), "{output}");
    });
}
