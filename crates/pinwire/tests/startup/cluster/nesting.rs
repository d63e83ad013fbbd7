//! Launchers inside each other, and variables that are left over from another.

use std::fs;

use super::networks::make_hosts;
use super::{daemon, sandboxed, shell};
use crate::harness::{Process, Program, eventually, report};

const MPIRUN: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe";
const MPIEXEC: &str = "mpiexec.mpich -launcher fork";
/// What `pinwire run -n 1` and a one-process `torchrun` set.
const JOBS_OF_ONE: [&str; 2] = [
    "PINWIRE_RANK=0 PINWIRE_SIZE=1 PINWIRE_COORDINATOR=@one PINWIRE_SECRET=s",
    "RANK=0 WORLD_SIZE=1 LOCAL_WORLD_SIZE=1 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none",
];
/// Starts a program as Python's `subprocess` does, with only the standard streams.
const CLOSING: &str = r#"eval "exec $PMI_FD>&-"; "$@"; exit"#;

#[track_caller]
fn assert_groups(mut launcher: Process, groups: usize, size: usize) {
    let output = launcher.succeeds();
    for rank in 0..size {
        assert_eq!(output.matches(&format!("rank {rank} of {size}:")).count(), groups, "{output}");
    }
}

#[test]
#[ignore = "needs Open MPI, MPICH and namespaces"]
fn an_mpi_launcher_inside_another_launcher_makes_one_group() {
    let program = Program::new(report);
    sandboxed(|| {
        let start = |line: String| program.start(&format!("TMPDIR=/run {line}"));
        for (outer, inner) in JOBS_OF_ONE.iter().flat_map(|it| [(it, MPIRUN), (it, MPIEXEC)]) {
            assert_groups(start(format!("{outer} {inner} -n 2")), 1, 2);
        }
        assert_groups(start(format!("{MPIEXEC} -n 1 {MPIRUN} -n 2")), 1, 2);
        assert_groups(start(format!("{MPIRUN} -n 1 {MPIEXEC} -n 2")), 1, 2);
        assert_groups(start(format!("{MPIRUN} -n 2 {MPIEXEC} -n 3")), 2, 3);
        assert_groups(start(format!("RANK=1 WORLD_SIZE=2 MASTER_ADDR=node0 {MPIRUN} -n 2")), 1, 2);
        assert_groups(start(format!("PINWIRE_RANK=0 PINWIRE_SIZE=1 {MPIRUN} -n 2")), 2, 1);
    });
}

#[test]
#[ignore = "needs MPICH and namespaces"]
fn a_wrapper_that_closes_the_launchers_socket_is_named() {
    let program = Program::new(report);
    sandboxed(|| {
        fs::write("/run/closing", CLOSING).unwrap();
        let start = |size| program.start(&format!("{MPIEXEC} -n {size} bash /run/closing"));
        start(2).await_output("close_fds=False");
        assert_groups(start(1), 1, 1);
    });
}

const SLURM_CONF: &str = "\
ClusterName=test
SlurmctldHost=node0(10.9.0.254)
SlurmUser=root
AuthInfo=socket=/run/munge/socket
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
TmpFS=/run
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SchedulerParameters=bf_interval=1
ReturnToService=2
NodeName=n[1-2] CPUs=12
PartitionName=all Nodes=n[1-2] Default=YES State=UP
";

/// Starts Slurm, with the nodes `n1` and `n2` in network namespaces of their own.
fn start_slurm() -> Vec<Process> {
    assert!(rustix::process::geteuid().is_root(), "Slurm does not start in a user namespace");
    make_hosts(2, "10.9.0.N/24");
    fs::write("/run/slurm.conf", SLURM_CONF).unwrap();
    shell(
        "ip address add 10.9.0.254/24 dev switch
         printf '127.0.0.1 localhost\n10.9.0.254 node0\n10.9.0.1 n1\n10.9.0.2 n2\n' >/run/hosts
         mkdir /run/munge /run/slurm; mungekey -k /run/munge/key",
    );
    let mut daemons = vec![daemon(
        "cd /run/munge; exec munged --foreground --force --socket=$PWD/socket --key-file=$PWD/key \
         --pid-file=$PWD/pid --seed-file=$PWD/seed",
    )];
    assert!(eventually(|| fs::exists("/run/munge/socket").unwrap()));
    let enter = "nsenter --net=/run/netns";
    for line in
        ["slurmctld", &format!("{enter}/h0 slurmd -N n1"), &format!("{enter}/h1 slurmd -N n2")]
    {
        daemons.push(daemon(&format!("SLURM_CONF=/run/slurm.conf exec {line} -D")));
    }
    let states = || shell("SLURM_CONF=/run/slurm.conf sinfo -h -o %t || true");
    let outputs = || daemons.iter().map(Process::output).collect::<Vec<_>>();
    assert!(eventually(|| states().trim() == "idle"), "{:#?}", outputs());
    daemons
}

fn under_slurm(program: &Program, line: &str) -> Process {
    program.start(&format!("SLURM_CONF=/run/slurm.conf PINWIRE_STARTUP_TIMEOUT=30s {line}"))
}

#[test]
#[ignore = "needs Slurm, MPICH, namespaces and root"]
fn srun_is_used_despite_a_stale_pmi_socket() {
    let program = Program::new(report);
    sandboxed(|| {
        let _slurm = start_slurm();
        let start = |line: String| under_slurm(&program, &line);
        for mode in ["none", "pmix"] {
            let srun = format!("srun --overlap --mpi={mode} -N 1 -n 3");
            assert_groups(start(format!("salloc -N 1 -n 4 srun --mpi=pmi2 -n 1 {srun}")), 1, 3);
            assert_groups(start(format!("{MPIEXEC} -n 1 {srun}")), 1, 3);
        }
        fs::write("/run/closing", CLOSING).unwrap();
        start("srun --mpi=pmi2 -n 2 bash /run/closing".into()).fails_with(&["close_fds=False"]);
        assert_groups(start("salloc -n 4".into()), 1, 1);
        assert_groups(
            start(format!("srun --mpi=pmi2 -N 1 -n 2 {MPIEXEC} -hosts localhost -n 3")),
            2,
            3,
        );
    });
}

#[test]
#[ignore = "needs Slurm, namespaces and root"]
fn variables_that_srun_passes_to_every_task_are_ignored_or_named() {
    let program = Program::new(report);
    sandboxed(|| {
        let _slurm = start_slurm();
        let start = |line: String| under_slurm(&program, &line);
        let srun = "srun --mpi=none -N 1 -n 2";
        for exported in ["WORLD_SIZE=8", "RANK=0", "RANK=0 WORLD_SIZE=2"] {
            assert_groups(start(format!("{exported} {srun}")), 1, 2);
        }
        let torch = "RANK=0 WORLD_SIZE=8 MASTER_ADDR=n1";
        for exported in JOBS_OF_ONE.into_iter().chain([torch]) {
            let first = exported.split('=').next().unwrap();
            start(format!("{exported} {srun}")).fails_with(&[
                "Unset",
                first,
                "SLURM_STEP_NUM_TASKS",
            ]);
        }
        // A script that sets them for each task is a launcher in its own right.
        let script = r#"RANK=$SLURM_PROCID WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 exec "$@""#;
        fs::write("/run/numbering", script).unwrap();
        assert_groups(start(format!("{srun} sh /run/numbering")), 1, 2);
    });
}

#[test]
#[ignore = "needs Slurm, namespaces and root"]
fn a_step_whose_rank_0_is_not_on_its_first_node_makes_one_group() {
    let program = Program::new(report);
    sandboxed(|| {
        let _slurm = start_slurm();
        fs::write("/run/both", r#"exec srun --mpi=none -w n2 -n1 "$@" : -w n1 -n2 "$@""#).unwrap();
        fs::write("/run/order", "n2\nn1\nn1\n").unwrap();
        let arbitrary = "SLURM_HOSTFILE=/run/order srun --mpi=none -m arbitrary -n 3";
        for line in ["sh /run/both", arbitrary] {
            let output = under_slurm(&program, &format!("PINWIRE_SECRET=s {line}")).succeeds();
            for line in ["0 of 3: shm tcp tcp.", "1 of 3: tcp shm shm.", "2 of 3: tcp shm shm."] {
                assert!(output.contains(line), "{output}");
            }
        }
    });
}
